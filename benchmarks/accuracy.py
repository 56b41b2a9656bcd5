"""Compute the tables of docs/advskm-plus.md and docs/trust.md. An interrupted command resumes.

python -m benchmarks.accuracy [--windows=DIRECTORY] [--jobs=2] [--report]
"""

from functools import partial

import numpy as np

from benchmarks.measuring import print_row
from benchmarks.result_store import SEEDS, ResultStore, Trial, expand_trials, format_number, run_benchmark
from benchmarks.tasks import CODATS_ROWS, EXTRA_ROWS, HARD_CASES, SUITE_ROWS, TUNING_ROWS
from benchmarks.trials import ABLATION_CASE, ABLATIONS, run_trial

ALL_ROWS = SUITE_ROWS | CODATS_ROWS | EXTRA_ROWS
HARD_CASE_ROWS = SUITE_ROWS | {name: pairs[:5] for name, pairs in CODATS_ROWS.items()}
ABLATION_ROWS = {name: pairs[:16] for name, pairs in TUNING_ROWS.items()}
# Refitted thresholds allow this fraction of "high" runs under 80 on the other data sets.
_MAX_ERROR_FRACTION = 0.02


def list_trials() -> list[Trial]:
    """Return all trials, the most important first."""
    groups = [
        ("plus", ALL_ROWS, SEEDS),
        ("hard cases", HARD_CASE_ROWS, SEEDS),
        ("ablation", ABLATION_ROWS, (0,)),
        ("none", HARD_CASE_ROWS, SEEDS),
    ]
    return expand_trials(groups)


def report_accuracy(store: ResultStore) -> None:
    """Print each row's mean, its gain over the method's own unadapted model, and its spread."""
    print_row("", "Mean", "Gain by adaptation", "Deviation between seeds", "Worst pair", header=True)
    for name, pairs in ALL_ROWS.items():
        values, unadapted = (store.get_values("plus", key, pairs) for key in ("", "unadapted"))
        numbers = (
            values.mean(),
            (values - unadapted).mean(),
            values.std(0, ddof=1).mean(),
            values.mean(0).min(),
        )
        print_row(name, *map(format_number, numbers))


def report_hard_cases(store: ResultStore) -> None:
    """Print the gain over the method's own unadapted model, and in brackets over `none`."""
    print_row("", *HARD_CASES, header=True)
    for name, pairs in HARD_CASE_ROWS.items():
        cells = []
        for case in HARD_CASES:
            adapted, unadapted, network = (
                store.get_values(*key, pairs).mean()
                for key in (("hard cases", case), ("hard cases", f"{case}/unadapted"), ("none", case))
            )
            over_network = "" if np.isnan(network) else f" ({adapted - network:+z.0f})"
            cells.append(format_number(adapted - unadapted, "+z.1f") + over_network)
        print_row(name, *cells)


def report_ablation(store: ResultStore) -> None:
    """Print the effect of removing each component, and its mean's range as each data set is left out."""
    print_row("", *ABLATION_ROWS, "Mean", "Leaving one out", header=True)
    names = {name: (name, "advskm_plus") for name in ABLATIONS if name != "advskm_plus"}
    names[f"no class_prior_check, {ABLATION_CASE}"] = ("no class_prior_check/hard", "advskm_plus/hard")
    for name, keys in names.items():
        ablated, whole = (
            np.array(
                [store.get_values("ablation", key, pairs, [0]).mean() for pairs in ABLATION_ROWS.values()]
            )
            for key in keys
        )
        changes = ablated - whole
        left_out = (changes.sum() - changes) / (len(changes) - 1)
        format_change = partial(format_number, format_spec="+z.1f")
        extent = f"{format_change(left_out.min())} to {format_change(left_out.max())}"
        print_row(name.replace("_", " "), *map(format_change, (*changes, changes.mean())), extent)


def report_trust(store: ResultStore) -> None:
    """Print the balanced accuracy at each level, and at "high" with thresholds from the other data sets."""
    runs = [
        (trial.pair.dataset, value)
        for trial, result in store.results.items()
        for name, value in result.items()
        if name.endswith("/trust")
    ]
    if not runs:
        return
    datasets = np.array([dataset for dataset, _ in runs])
    levels, accuracy, ratios, measures = (
        np.array([run[key] for _, run in runs])
        for key in ("level", "accuracy", "proportion_ratio", "measures")
    )
    masks = {level: levels == level for level in ("high", "medium", "low")}
    masks["high, refitted"] = refitted = np.zeros(len(runs), bool)
    for dataset in np.unique(datasets):
        is_other, has_all_classes = datasets != dataset, ratios >= 0.35
        if (is_good := is_other & has_all_classes & (accuracy > 95)).any():
            for quantile in np.arange(0, 0.5, 0.01):
                is_high = has_all_classes & (measures >= np.quantile(measures[is_good], quantile, 0)).all(1)
                if np.sum(accuracy[is_high & is_other] < 80) <= _MAX_ERROR_FRACTION * np.sum(
                    is_high & is_other
                ):
                    break
            refitted[~is_other] = is_high[~is_other]
    print_row("Level", "Runs", "Mean accuracy", "Runs under 80", "Share of the runs over 95", header=True)
    for name, mask in masks.items():
        if mask.any():
            fractions = np.mean(accuracy[mask] < 80), np.mean(mask[accuracy > 95])
            print_row(
                name, mask.sum(), format_number(accuracy[mask].mean()), *(f"{x:.1%}" for x in fractions)
            )


if __name__ == "__main__":
    reports = (report_accuracy, report_hard_cases, report_ablation, report_trust)
    run_benchmark(__doc__, "results/accuracy.jsonl", list_trials(), run_trial, reports)
