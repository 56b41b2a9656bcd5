"""Time a sweep against the same runs as separate commands, and a report over 1,000 runs.

usage: python -m benchmarks.sweep_speed [sweep] [report]
"""

import json
import shutil
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

from advskm_tf.sweep.scorecard import SCORES_FILE_NAME, write_scorecard
from advskm_tf.utils.files import write_yaml
from benchmarks.measuring import run_advskm

COMMON_FLAGS = ["--dataset=demo", "--preset=fast", "--steps=100"]
METHODS = ("none", "advskm", "ddc", "dan", "coral", "cmd", "homm", "dann_linear", "codats", "rdann")


def time_commands(name: str, directory: Path, *commands: list[str]) -> float:
    """Run `advskm` commands in sequence, print their total time under `name`, and return its seconds."""
    usages = [run_advskm(directory, *command) for command in commands]
    seconds = sum(usage.seconds for usage in usages)
    print(f"{name}: {seconds:.1f} s, {sum(usage.cpu_seconds for usage in usages):.1f} s of CPU", flush=True)
    return seconds


def time_sweep(directory: Path) -> None:
    """Time 20 runs as a sweep, which also scores the test split, and as `train` commands, which do not."""
    flags = ["--pairs=1:2,1:3", "--methods=none,advskm", "--seeds=5", "--outdir=sweep"]
    sweep_seconds = time_commands("20 runs as a sweep", directory, ["sweep", *COMMON_FLAGS, *flags])
    train_commands = [
        [
            "train",
            *COMMON_FLAGS,
            "--sources=1",
            f"--target={target}",
            f"--method={method}",
            f"--debugnum={seed}",
        ]
        for target, method, seed in product("23", ("none", "advskm"), range(5))
    ]
    separate_seconds = time_commands("20 runs one by one", directory, *train_commands)
    print(f"ratio: {sweep_seconds / separate_seconds:.0%}")


def time_report(directory: Path) -> None:
    """Time a report on copies of one run with random scores: 4 data sets × 5 pairs × 10 methods × 5 seeds."""
    flags = ["--pairs=1:2", "--methods=advskm", "--seeds=1", "--log_val_steps=20", "--outdir=one"]
    time_commands("one run to copy", directory, ["sweep", *COMMON_FLAGS, *flags])
    (original_logdir,) = directory.glob("one/logs/*")
    scorecard, rng = json.loads((original_logdir / SCORES_FILE_NAME).read_text()), np.random.default_rng(0)
    for index, run in enumerate(product("abcd", "23456", METHODS, range(5))):
        logdir = shutil.copytree(
            original_logdir, directory / "many" / str(index), ignore=shutil.ignore_patterns("*.npz")
        )
        scorecard["config"] |= dict(zip(("dataset", "target", "method", "seed"), run, strict=True))
        scorecard["scores"]["last"] |= {
            "accuracy": rng.random(),
            "confusion": rng.integers(1, 9, (5, 5)).tolist(),
        }
        write_yaml(logdir / "config.yaml", scorecard["config"])
        write_scorecard(logdir, scorecard)
    time_commands("report over 1,000 runs, without t-SNE", directory, ["report", "many", "--notsne"])


if __name__ == "__main__":
    for name in sys.argv[1:] or ("sweep", "report"):
        with tempfile.TemporaryDirectory() as temporary_directory:
            {"sweep": time_sweep, "report": time_report}[name](Path(temporary_directory))
