"""Compute the tables and figures of docs/comparison.md. An interrupted command resumes.

python -m benchmarks.comparison [--windows=DIRECTORY] [--seeds=1] [--tune] [--report]
"""

import argparse
import shlex
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from advskm_tf.cli.main import main as run_advskm
from advskm_tf.data.catalog import BUILT_IN_DATASETS
from advskm_tf.data.importer.dataset_info import list_imported_datasets, read_dataset_info
from advskm_tf.evaluation.selection import LAST
from advskm_tf.reporting.collection import collect_runs
from advskm_tf.sweep.pairs import PUBLISHED_PAIRS
from benchmarks import suite_data
from benchmarks.measuring import print_row

# Every network gets three values of one setting: this one, a fifth of it, and five times it. For a fixed
# discrepancy its gradient then roughly equals the task loss's; otherwise it is near the published value.
TUNING_CENTERS = {
    **{"cdan": 1.0, "dsan": 1.0, "dirt_t": 0.2, "cotmix": 0.1, "raincoat": 1.0, "acon": 1.0},
    **{"advskm": 0.3, "ddc": 0.05, "dan": 0.5, "coral": 10.0, "cmd": 0.02, "homm": 20.0, "dann": 1.0},
}
# dann has a fixed schedule instead of alpha.
_TUNED_SETTINGS = defaultdict(lambda: "alpha", dann="lr_domain_mult")
METHODS = ("advskm_plus", "none", "forest", "minirocket", "upper", *TUNING_CENTERS)
_ACCELEROMETER_DATASETS = ("ucihhar_windows", "wisdm_ar_windows", "wisdm_watch")
_PROTOCOL = ("--preset=fast", "--test", "--nofinalize_models", "--log_train_steps=0")


def import_datasets(datadir: Path, windows_directory: Path, suite_directory: Path) -> list[str]:
    """Import the data sets that are not built in, and return the names of all that are available."""
    for name in PUBLISHED_PAIRS["comparison"]:
        if name in BUILT_IN_DATASETS or read_dataset_info(name, datadir):
            continue
        is_suite = name in suite_data.NAMES
        path = (
            suite_data.get_suite_path(name, suite_directory)
            if is_suite
            else windows_directory / f"{name}.npz"
        )
        if not path.exists():
            print(f"{path} does not exist, so {name} is omitted.")
            continue
        sensors = ["--sensors=0,1,2"] * (name in _ACCELEROMETER_DATASETS)
        run_command("import", str(path), f"--name={name}", f"--datadir={datadir}", *sensors)
    available = {*BUILT_IN_DATASETS, *list_imported_datasets(datadir)}
    return [name for name in PUBLISHED_PAIRS["comparison"] if name in available]


def run_command(*arguments: str) -> None:
    """Print and run an `advskm` command."""
    print("advskm", shlex.join(arguments), flush=True)
    run_advskm(arguments)


def list_tuning_values(method: str) -> list[float]:
    """Return the three values of the method's tuned setting."""
    return [float(f"{factor * TUNING_CENTERS[method]:g}") for factor in (0.2, 1, 5)]


def report_tuning(directory: Path) -> None:
    """Print each method's mean balanced accuracy on the tuning pairs for each value, and the best value."""
    scores = defaultdict(list)
    for run in collect_runs(directory):
        if run.scores:
            key = run.variant.method, run.variant.settings[_TUNED_SETTINGS[run.variant.method]]
            scores[key].append(100 * run.scores[LAST]["balanced_accuracy"])
    print_row("Method", "Centre", "÷ 5", "× 1", "× 5", "Chosen", "Runs", header=True)
    for method, center in TUNING_CENTERS.items():
        cells = {value: scores[method, value] for value in list_tuning_values(method)}
        if all(cells.values()):
            means = {value: fmean(cell) for value, cell in cells.items()}
            chosen, run_count = max(means, key=means.__getitem__), sum(map(len, cells.values()))
            print_row(
                f"`{method}`", f"{center:g}", *(f"{x:.1f}" for x in means.values()), f"{chosen:g}", run_count
            )


def main() -> None:
    """Import the data, run the sweep or the tuning, and report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datadir", type=Path, default="datasets")
    parser.add_argument("--windows", type=Path, default="datasets", help="holds the two *_windows.npz files")
    parser.add_argument("--suite", type=Path, default="datasets/suite", help="missing files are built there")
    parser.add_argument("--results", type=Path, default="results")
    parser.add_argument("--methods", type=lambda text: text.split(","), default=METHODS)
    parser.add_argument("--tune", action="store_true", help="run the tuning pairs instead")
    parser.add_argument("--report", action="store_true", help="only report on the runs so far")
    options, sweep_flags = parser.parse_known_args()
    pair_list = "tuning" if options.tune else "comparison"
    directory = options.results / pair_list
    if not options.report:
        names = import_datasets(options.datadir, options.windows, options.suite)
        datasets = ",".join(name for name in names if name in PUBLISHED_PAIRS[pair_list])
        sweep = ["sweep", f"--dataset={datasets}", f"--pairs={pair_list}", "--seeds=1", *_PROTOCOL]
        sweep += [f"--datadir={options.datadir}", f"--outdir={directory}", *sweep_flags]
        if not options.tune:
            run_command(*sweep, f"--methods={','.join(options.methods)}")
        for method in filter(TUNING_CENTERS.__contains__, options.methods) if options.tune else ():
            values = ",".join(map(str, list_tuning_values(method)))
            run_command(
                *sweep, f"--methods={method}", f"--{_TUNED_SETTINGS[method]}={values}", "--log_val_steps=0"
            )
    if options.tune:
        report_tuning(directory)
    else:
        run_command("report", str(directory), "--notsne")


if __name__ == "__main__":
    main()
