"""Time `advskm import` on large files, and `advskm predict` against stock Keras on the same network.

python -m benchmarks.own_data [import] [files] [predict]
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measuring import run_advskm, time_calls

CHANNELS = [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"]
IMPORT_FLAGS = [
    "--name=big",
    "--domain_column=person",
    "--label_column=activity",
    "--window=128",
    "--stride=64",
]


def write_recordings(file: Path, row_count: int) -> None:
    """Write a CSV of ten subjects at 50 Hz, with ISO timestamps, a counter, six channels and six classes."""
    rng = np.random.default_rng(0)
    with file.open("wb") as stream:
        for first_row in range(0, row_count, 100_000):
            row_indices = np.arange(first_row, min(first_row + 100_000, row_count))
            columns = {
                "time": np.datetime64("2024-01-01", "ms") + 20 * row_indices,
                "sample": row_indices,
                "person": row_indices * 10 // row_count,
                **{name: rng.normal(size=len(row_indices)) for name in CHANNELS},
                "activity": np.array(["walk", "run", "sit", "stand", "up", "down"])[row_indices // 3000 % 6],
            }
            pl.DataFrame(columns).write_csv(stream, include_header=not first_row, float_precision=5)


def time_import(directory: Path) -> None:
    """Print the time and peak memory of importing 1 million and 10 million rows."""
    for row_count in (10**6, 10**7):
        write_recordings(directory / "big.csv", row_count)
        usage = run_advskm(directory, "import", "big.csv", *IMPORT_FLAGS)
        print(
            f"import of {row_count:,} rows ({(directory / 'big.csv').stat().st_size / 1e6:.0f} MB): {usage}"
        )


def time_small_files(directory: Path) -> None:
    """Print the time and peak memory of importing 10,000 files of 200 rows, from 25 domains and 8 classes."""
    rng, times = np.random.default_rng(0), np.arange(200) / 50
    for index in range(10_000):
        file = directory / f"files/class{index % 8}/person{index % 25}/{index}.csv"
        file.parent.mkdir(parents=True, exist_ok=True)
        pl.DataFrame({"time": times} | {name: rng.normal(size=200) for name in CHANNELS}).write_csv(
            file, float_precision=5
        )
    flags = ["--name=small", "--path_pattern={label}/{domain}/*.csv", "--window=128", "--stride=64"]
    print(f"import of 10,000 files: {run_advskm(directory, 'import', 'files', *flags)}")


def time_predict(directory: Path) -> None:
    """Print the throughput on extracted windows, and Keras's at two batch sizes, in 3 interleaved rounds."""
    from advskm_tf.data.importer.diagnostics import Diagnostics
    from advskm_tf.data.importer.options import ImportOptions
    from advskm_tf.data.importer.paths import list_input_files
    from advskm_tf.data.importer.pipeline import read_windows
    from advskm_tf.export.networks import build_classifier
    from advskm_tf.runs.directory import RunDirectory
    from advskm_tf.runs.stored_models import load_run

    write_recordings(directory / "big.csv", 500_000)
    run_advskm(directory, "import", "big.csv", *IMPORT_FLAGS)
    options, diagnostics = ImportOptions(128, 64, "person"), Diagnostics()
    index = read_windows(
        list_input_files([directory / "big.csv"], options, diagnostics), options, diagnostics
    )
    x = index.get_windows(index.target_windows.view_indices)
    for method in ("advskm", "advskm_plus"):
        flags = f"--dataset=big --sources=0 --target=1 --method={method} --steps=1 --uid=a"
        run_advskm(directory, "train", *flags.split())
        run = load_run(RunDirectory.from_logdir(directory / "logs" / f"big-a-{method}"))
        keras_model = build_classifier(run)
        calls: dict[str, Callable] = {
            "ours": run.model.predict_probabilities,
            **{
                f"Keras, batch {batch_size}": partial(keras_model.predict, batch_size=batch_size, verbose=0)
                for batch_size in (32, 256)
            },
        }
        seconds = time_calls({name: partial(call, x) for name, call in calls.items()}, 3)
        rates = "; ".join(f"{name} {len(x) / np.median(times):,.0f}" for name, times in seconds.items())
        print(f"{method}, windows per second: {rates}")
        usage = run_advskm(directory, "predict", f"--run=big-a-{method}", "big.csv")
        print(f"{method}, the whole command on {len(x):,} windows: {usage}")


CASES = {"import": time_import, "files": time_small_files, "predict": time_predict}

if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as temporary_directory:
            CASES[case](Path(temporary_directory))
