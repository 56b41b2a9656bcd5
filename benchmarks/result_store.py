"""A resumable file of benchmark results, with one JSON object per line."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from advskm_tf.utils.workers import count_usable_cores, create_worker_pool
from benchmarks import suite_data
from benchmarks.tasks import DataDirectories, DomainPair

SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class Trial:
    """One unit of work. Its result maps names to measurements."""

    kind: str
    pair: DomainPair
    seed: int = 0


class ResultStore:
    """The results in `path`, which need not exist."""

    def __init__(self, path: Path) -> None:
        self._path = path
        records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        self.results: dict[Trial, dict[str, Any]] = {
            Trial(kind, DomainPair(*pair), seed): result for (kind, pair, seed), result in records
        }

    def run_pending(
        self, trials: Iterable[Trial], run_trial: Callable[[Trial], Any], worker_count: int
    ) -> None:
        """Run the trials that have no result, with one thread each, and append their results."""
        pending = [trial for trial in dict.fromkeys(trials) if trial not in self.results]
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with create_worker_pool(worker_count, thread_count=1) as pool, self._path.open("a") as file:
            for number, (trial, result) in enumerate(
                zip(pending, pool.map(run_trial, pending), strict=True), 1
            ):
                self.results[trial] = result
                print(json.dumps([astuple(trial), result]), file=file, flush=True)
                print(f"{number}/{len(pending)} {trial}", file=sys.stderr)

    def get_values(
        self, kind: str, name: str, pairs: list[DomainPair], seeds: Iterable[int] = SEEDS
    ) -> np.ndarray:
        """Return the measurement `name` as [seed, pair], with NaN where it is absent."""
        return np.array(
            [
                [self.results.get(Trial(kind, pair, seed), {}).get(name, np.nan) for pair in pairs]
                for seed in seeds
            ],
            float,
        )


def expand_trials(groups: Iterable[tuple[str, dict[str, list[DomainPair]], Iterable[int]]]) -> list[Trial]:
    """Return a trial for each kind, seed and pair of `groups`, which hold a kind, its rows and its seeds."""
    return [
        Trial(kind, pair, seed)
        for kind, rows, seeds in groups
        for seed in seeds
        for pairs in rows.values()
        for pair in pairs
    ]


def format_number(value: float, format_spec: str = ".1f") -> str:
    """Format `value`, or NaN as a dash."""
    return "–" if np.isnan(value) else format(value, format_spec)


def run_benchmark(
    description: str | None,
    default_path: str,
    trials: Iterable[Trial],
    run_trial: Callable[..., Any],
    reports: Iterable[Callable[[ResultStore], None]],
) -> None:
    """Parse the command line, run the pending trials whose data is available, and print the reports."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--datadir", type=Path, default="datasets")
    parser.add_argument("--windows", type=Path, default="datasets", help="holds the two *_windows.npz files")
    parser.add_argument("--suite", type=Path, default="datasets/suite", help="missing files are built there")
    parser.add_argument("--results", type=Path, default=default_path)
    parser.add_argument("--jobs", type=int, default=count_usable_cores())
    parser.add_argument("--report", action="store_true", help="only print what the results file holds")
    options = parser.parse_args()
    store, directories = (
        ResultStore(options.results),
        DataDirectories(options.datadir, options.windows, options.suite),
    )
    if not options.report:
        for name in suite_data.NAMES:
            suite_data.get_suite_path(name, options.suite)
        available = (trial for trial in trials if directories.has_dataset(trial.pair.dataset))
        store.run_pending(available, partial(run_trial, directories=directories), options.jobs)
    for print_report in reports:
        print_report(store)
