"""Timing, memory measurement and table output for all benchmarks."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Usage(NamedTuple):
    """The wall time, CPU time, peak resident memory and standard output of a child process."""

    seconds: float
    cpu_seconds: float
    peak_gigabytes: float
    stdout: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s wall, {self.cpu_seconds:.1f} s CPU, {self.peak_gigabytes:.2f} GB peak"


def get_peak_gigabytes(usage: resource.struct_rusage) -> float:
    """Return the peak resident memory in `usage`, in GB."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def run_python(directory: Path, *arguments: str, expected_status: int = 0) -> Usage:
    """Run Python in `directory` and return its usage. Exit unless it ends with `expected_status`.

    A child's peak memory starts at its parent's size at the fork, so call this from a small process.
    """
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        child = subprocess.Popen([sys.executable, *arguments], cwd=directory, stdout=stdout, stderr=stderr)
        _, wait_status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if os.waitstatus_to_exitcode(wait_status) != expected_status:
            sys.exit(f"{' '.join(arguments)} failed:\n{stderr.read()}")
        return Usage(seconds, usage.ru_utime + usage.ru_stime, get_peak_gigabytes(usage), stdout.read())


def run_advskm(directory: Path, *arguments: str, expected_status: int = 0) -> Usage:
    """Run the `advskm` command through `run_python`."""
    return run_python(directory, "-m", "advskm_tf", *arguments, expected_status=expected_status)


def time_calls(calls: dict[str, Callable[[], Any]], round_count: int) -> dict[str, np.ndarray]:
    """Return each call's seconds in each of `round_count` rounds, after one warm-up round.

    The calls are interleaved, so that noise affects all of them equally.
    """
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(round_count + 1):
        for name, call in calls.items():
            start_time = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start_time)
    return {name: np.array(times[1:]) for name, times in seconds.items()}


def format_milliseconds(seconds: np.ndarray) -> str:
    """Format the median and the quartiles of `seconds`, in milliseconds."""
    low, median, high = np.percentile(seconds, [25, 50, 75]) * 1e3
    return f"{median:.1f} ({low:.1f}–{high:.1f})"


def print_row(*cells: Any, header: bool = False) -> None:
    """Print a row of a Markdown table. A `header` row starts a new table."""
    print("\n" * header + "| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|" + "---|" * len(cells))
