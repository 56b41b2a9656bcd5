"""Time `main.py --time_training` against the plain step at UCI HAR's shape, and `--help` and flag errors.

python -m benchmarks.commands [flags for main.py]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import Usage, format_milliseconds, print_row, run_advskm, run_python

ROOT = Path(__file__).parents[1]
ROUND_COUNT = 3
WRITE_RECORDS_SCRIPT = """
import pathlib, numpy as np
from advskm_tf.data import records, types
rng = np.random.default_rng(0)
for domain in ("14", "19"):
    for split in types.SPLITS:
        windows = types.Windows(rng.normal(size=(240, 128, 9)).astype("f"), np.arange(240, dtype="i") % 6)
        path = records.get_record_path(pathlib.Path("datasets"), "ucihar", domain, split)
        records.write_record(path, windows)
"""


def parse_step_seconds(runs: list[Usage]) -> np.ndarray:
    """Return the step times in the `step,seconds` lines that `runs` printed."""
    return np.array([float(line.split(",")[1]) for run in runs for line in run.stdout.splitlines()])


def main(directory: Path) -> None:
    """Run the commands in `directory`, and print the tables."""
    run_python(directory, "-c", WRITE_RECORDS_SCRIPT)
    flags = "--dataset=ucihar --sources=14 --target=19 --method=advskm --time_training --steps=99"
    runs: dict[str, list[Usage]] = {"plain": [], "main.py": []}
    for _ in range(ROUND_COUNT):
        runs["plain"].append(run_python(ROOT, "-m", "benchmarks.plain"))
        runs["main.py"].append(run_python(directory, str(ROOT / "main.py"), *flags.split(), *sys.argv[1:]))
    print_row("Step", "ms (quartiles)", "Speed-up", "Peak GB", header=True)
    for name, usages in runs.items():
        speedup = np.median(parse_step_seconds(runs["plain"])) / np.median(parse_step_seconds(usages))
        peak_gigabytes = max(usage.peak_gigabytes for usage in usages)
        print_row(
            name, format_milliseconds(parse_step_seconds(usages)), f"{speedup:.2f}×", f"{peak_gigabytes:.2f}"
        )

    print_row("Command", "Seconds", header=True)
    for flag, status in (("--help", 0), ("--stesp=1", 1), ("--method=advskn", 1)):
        seconds = np.median(
            [run_advskm(directory, "train", flag, expected_status=status).seconds for _ in range(ROUND_COUNT)]
        )
        print_row(f"`train {flag}`", f"{seconds:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
