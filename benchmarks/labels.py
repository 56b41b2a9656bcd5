"""Compute the tables of docs/adapting.md. An interrupted command resumes.

python -m benchmarks.labels [--windows=DIRECTORY] [--jobs=2] [--report]
"""

from collections.abc import Iterable

import numpy as np

from benchmarks.label_trials import LABELS_PER_CLASS, MAIN_BUDGET, run_trial
from benchmarks.measuring import print_row
from benchmarks.result_store import SEEDS, ResultStore, Trial, expand_trials, format_number, run_benchmark
from benchmarks.tasks import CODATS_ROWS, SUITE_ROWS, DomainPair

Rows = dict[str, list[DomainPair]]

LABEL_ROWS = SUITE_ROWS | {name: CODATS_ROWS[name] for name in ("UCI HAR", "WISDM windows")}
# The suite's rows that reach an accuracy near 80 or above.
NOVELTY_ROWS = {
    name: pairs for name, pairs in SUITE_ROWS.items() if name.startswith(("EMG", "Wrist", "Bearings"))
}
NETWORK_ROWS = SUITE_ROWS | {"UCI HAR": CODATS_ROWS["UCI HAR"]}


def list_trials() -> list[Trial]:
    """Return all trials, the most important first."""
    groups = [("labels", LABEL_ROWS, SEEDS), ("novelty", NOVELTY_ROWS, (0,)), ("network", NETWORK_ROWS, (0,))]
    return expand_trials(groups)


def compute_mean(store: ResultStore, kind: str, name: str, rows: Rows, seeds: Iterable[int]) -> float:
    """Return the mean over `rows` of each one's mean."""
    return float(np.mean([store.get_values(kind, name, pairs, seeds).mean() for pairs in rows.values()]))


def report_main_budget(store: ResultStore) -> None:
    """Print the gain over adaptation without labels: of SHOT, and of `MAIN_BUDGET` labels for each class."""
    print_row("", "SHOT", "Suggested", "Random", "Forest, random", header=True)
    rows = {name: {name: pairs} for name, pairs in LABEL_ROWS.items()} | {"Suite": SUITE_ROWS}
    names = [f"{name}/{MAIN_BUDGET}" for name in ("suggested", "random", "forest")]
    for title, selected in rows.items():
        means = [compute_mean(store, "labels", name, selected, SEEDS) for name in names]
        means.insert(0, compute_mean(store, "network", "shot", selected, [0]))
        reference = compute_mean(store, "labels", "suggested/0", selected, SEEDS)
        print_row(title, *(format_number(mean - reference, "+z.1f") for mean in means))


def report_curve(store: ResultStore) -> None:
    """Print the suite's mean gain over adaptation without labels, by labels a class, with seed 0."""
    reference = compute_mean(store, "labels", "suggested/0", SUITE_ROWS, [0])
    budgets = (0, *LABELS_PER_CLASS)
    print_row("Labels a class", *budgets, header=True)
    for name in ("suggested", "random", "target only", "forest", "fine-tuning"):
        kind = "network" if name == "fine-tuning" else "labels"
        means = (compute_mean(store, kind, f"{name}/{budget}", SUITE_ROWS, [0]) for budget in budgets)
        print_row(name, *(format_number(mean - reference, "+z.1f") for mean in means))


def report_novelty(store: ResultStore) -> None:
    """Print a later class's AUROC, the known windows flagged, and how often a hidden class is suggested."""
    print_row("", "AUROC", "Known windows flagged", "Suggested", header=True)
    for title, rows in (
        {name: {name: pairs} for name, pairs in NOVELTY_ROWS.items()} | {"Mean": NOVELTY_ROWS}
    ).items():
        formats = {"auroc": ".2f", "flagged": ".1%", "suggested": ".0%"}
        print_row(
            title,
            *(
                format_number(compute_mean(store, "novelty", name, rows, [0]), f)
                for name, f in formats.items()
            ),
        )


if __name__ == "__main__":
    run_benchmark(
        __doc__,
        "results/labels.jsonl",
        list_trials(),
        run_trial,
        (report_main_budget, report_curve, report_novelty),
    )
