"""Measure a whole run's time outside the steps, and its peak memory. Takes the flags of `advskm train`.

python -m benchmarks.whole_run --dataset=ucihar --sources=14 --target=19 --method=advskm
"""

import resource
import sys
import time
from typing import Any
from unittest import mock

from benchmarks.measuring import get_peak_gigabytes


def get_peak_megabytes() -> float:
    """Return this process's peak resident memory, in MB."""
    return 1e3 * get_peak_gigabytes(resource.getrusage(resource.RUSAGE_SELF))


def main() -> None:
    """Train in this process, timing each call of `Trainer.run_steps`."""
    start_time = time.perf_counter()
    from advskm_tf.cli.main import main as run_cli
    from advskm_tf.training.trainer import Trainer

    run_steps, call_seconds, peaks = Trainer.run_steps, [], []

    def run_timed_steps(trainer: Trainer, until: int) -> Any:
        call_start_time = time.perf_counter()
        metrics = run_steps(trainer, until)
        call_seconds.append(time.perf_counter() - call_start_time)
        peaks.append(get_peak_megabytes())
        return metrics

    with mock.patch.object(Trainer, "run_steps", run_timed_steps):
        run_cli(["train", *sys.argv[1:]])
    total_seconds = time.perf_counter() - start_time
    # The first call traces and compiles, so it counts as overhead.
    overhead_seconds = total_seconds - sum(call_seconds[1:])
    print(
        f"{total_seconds:.0f} s in all, of which {overhead_seconds:.1f} s "
        f"({overhead_seconds / total_seconds:.1%}) outside the steps"
    )
    quarter_peaks = [f"{peaks[(len(peaks) - 1) * quarter // 4]:.0f}" for quarter in (1, 2, 3)]
    print(f"peak memory after each quarter: {', '.join(quarter_peaks)} and {get_peak_megabytes():.0f} MB")


if __name__ == "__main__":
    main()
