"""One data set's runs, indexed by variant, pair and seed, and the statistics over them."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from scipy.special import stdtrit

from advskm_tf.evaluation.selection import LAST, SELECTIONS
from advskm_tf.registry import BASELINE_METHOD, METHODS
from advskm_tf.reporting.collection import Run
from advskm_tf.sweep.pairs import Pair
from advskm_tf.sweep.variants import ADAPTATION_SETTINGS, UPPER_BOUND_METHOD, Variant

TARGET_LABELS_MARK = "†"
# No data set has this name, since theirs have no hyphen.
POOLED_NAME = "all-datasets"
# With fewer pairs, an interval or a rank test says next to nothing.
MIN_PAIR_COUNT = 5
# Scores are ratios of small counts, so a smaller difference than this is a rounding error.
_TIE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class MeanStd:
    """A mean and a sample standard deviation, which is None where it is undefined, as for a single run."""

    mean: float
    std: float | None


@dataclass(frozen=True)
class Gain:
    """A variant's score minus its baseline's, for each pair on which both are scored."""

    by_pair: dict[Pair, float]
    # Student's 95% interval of the mean, or None for fewer than `MIN_PAIR_COUNT` pairs.
    confidence_interval: tuple[float, float] | None

    @property
    def mean(self) -> float:
        """The mean gain over pairs."""
        return statistics.fmean(self.by_pair.values())

    @property
    def negative_count(self) -> int:
        """The number of pairs on which the variant scores below its baseline."""
        return sum(gain < -_TIE_TOLERANCE for gain in self.by_pair.values())


def compute_mean_std(values: Sequence[float]) -> MeanStd:
    """Return the mean and the sample standard deviation of `values`."""
    return MeanStd(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


class Comparison:
    """The runs of one data set, as a table of variants by pairs.

    Parameters
    ----------
    dataset : str
    runs : sequence of Run
        The runs on `dataset`, with or without scores.
    primary_metric : str
        The metric of the summary's gains and of the figures.

    Attributes
    ----------
    variants : list of Variant
        The rows, in the order of the method registry, with upper bounds last.
    pairs : list of Pair
        The columns. Upper bounds have their own only if no run has sources and a target.
    selections : list of str
        The checkpoint selections that have scores.
    primary_selection : str
        The selection of the summary and the figures: `last`, unless result files hold only other ones.
    metrics : list of str
        Balanced accuracy is among them only if some run has a confusion matrix.
    labels : dict of Variant to str
        The row labels.
    """

    def __init__(self, dataset: str, runs: Sequence[Run], primary_metric: str = "accuracy") -> None:
        self.dataset, self.runs, self.primary_metric = dataset, runs, primary_metric
        self.metrics = ["accuracy", "macro_f1"] + ["balanced_accuracy"] * any(
            map(_has_balanced_accuracy, runs)
        )
        self._cells: dict[Variant, dict[Pair, list[Run]]] = {}
        for run in runs:
            self._cells.setdefault(run.variant, {}).setdefault(run.pair, []).append(run)
        self.variants = sorted(self._cells, key=_get_sort_key)
        pairs = list(dict.fromkeys(run.pair for run in runs))
        self.pairs = [pair for pair in pairs if pair.sources] or pairs
        scored_selections = {name for run in runs if run.pair in self.pairs for name in run.scores}
        self.selections = [name for name in SELECTIONS if name in scored_selections] or [LAST]
        self.primary_selection = self.selections[0]
        self.labels = _build_labels(self.variants)

    def get_cell_runs(self, variant: Variant, pair: Pair) -> list[Run]:
        """Return the runs of `variant` on `pair`. An upper bound applies to every pair with its target."""
        is_upper_bound = variant.method == UPPER_BOUND_METHOD
        return self._cells.get(variant, {}).get(Pair((), pair.target) if is_upper_bound else pair, [])

    def get_variant_runs(self, variant: Variant) -> list[Run]:
        """Return the runs of `variant` on all pairs."""
        return [run for runs in self._cells[variant].values() for run in runs]

    def get_scores(self, variant: Variant, pair: Pair, selection: str, metric: str) -> dict[int | str, float]:
        """Return `metric` by seed, for the runs of `variant` on `pair` that have it."""
        scores_by_seed = {
            run.seed: run.scores.get(selection, {}) for run in self.get_cell_runs(variant, pair)
        }
        return {seed: scores[metric] for seed, scores in scores_by_seed.items() if metric in scores}

    def compute_overall_score(self, variant: Variant, selection: str, metric: str) -> MeanStd | None:
        """Return the mean over pairs, and its standard deviation between seeds if all pairs have the same.

        The result is None if a pair has no score, because omitting a difficult pair would bias the mean.
        """
        cells = [self.get_scores(variant, pair, selection, metric) for pair in self.pairs]
        if not all(cells):
            return None
        if all(cell.keys() == cells[0].keys() for cell in cells):
            return compute_mean_std([statistics.fmean(cell[seed] for cell in cells) for seed in cells[0]])
        return MeanStd(statistics.fmean(statistics.fmean(cell.values()) for cell in cells), None)

    def find_baseline(self, variant: Variant) -> Variant | None:
        """Return the unadapted variant that differs from `variant` in the fewest settings, or None."""
        method = METHODS[variant.method].baseline if variant.method in METHODS else BASELINE_METHOD
        if variant.method == method:
            return None
        return min(
            (baseline for baseline in self.variants if baseline.method == method),
            key=lambda baseline: len(list_differing_settings(variant, baseline)),
            default=None,
        )

    def compute_gain(self, variant: Variant, selection: str, metric: str) -> Gain | None:
        """Return the gain over the baseline, or None if no pair has scores of both.

        The confidence interval is over pairs, because the seeds of one pair are not independent.
        """
        baseline, gains_by_pair = self.find_baseline(variant), {}
        if baseline is None:
            return None
        for pair in self.pairs:
            scores = self.get_scores(variant, pair, selection, metric)
            baseline_scores = self.get_scores(baseline, pair, selection, metric)
            if scores and baseline_scores:
                gains = [scores[seed] - baseline_scores[seed] for seed in scores if seed in baseline_scores]
                gains_by_pair[pair] = gains or [
                    statistics.fmean(scores.values()) - statistics.fmean(baseline_scores.values())
                ]
        if not gains_by_pair:
            return None
        means = {pair: statistics.fmean(gains) for pair, gains in gains_by_pair.items()}
        return Gain(means, _compute_confidence_interval(list(means.values())))

    def compute_cpu_seconds(self, variant: Variant) -> float | None:
        """Return the median CPU time of training, which a process's first, slower run does not affect."""
        times = [run.scorecard.get("cpu_seconds") for run in self.get_variant_runs(variant)]
        return statistics.median(known) if (known := [time for time in times if time is not None]) else None


def pool_comparisons(comparisons: Sequence[Comparison]) -> Comparison:
    """Return one comparison of the pairs of all data sets, by balanced accuracy if every score has it."""
    runs = [
        replace(run, pair=replace(run.pair, target=f"{run.pair.target} ({run.dataset})"))
        for comparison in comparisons
        for run in comparison.runs
    ]
    is_balanced = all(_has_balanced_accuracy(run) for run in runs if run.scores)
    return Comparison(POOLED_NAME, runs, "balanced_accuracy" if is_balanced else "accuracy")


def _has_balanced_accuracy(run: Run) -> bool:
    return any("balanced_accuracy" in scores for scores in run.scores.values())


def list_differing_settings(variant: Variant, baseline: Variant) -> list[str]:
    """Return the names of the settings in which two variants differ, except `ADAPTATION_SETTINGS`."""
    settings, baseline_settings = variant.settings, baseline.settings
    return [
        name
        for name in settings | baseline_settings
        if name not in ADAPTATION_SETTINGS and settings.get(name) != baseline_settings.get(name)
    ]


def _compute_confidence_interval(sample: list[float]) -> tuple[float, float] | None:
    summary = compute_mean_std(sample)
    if summary.std is None or len(sample) < MIN_PAIR_COUNT:
        return None
    half_width = float(stdtrit(len(sample) - 1, 0.975)) * summary.std / len(sample) ** 0.5
    return summary.mean - half_width, summary.mean + half_width


def _get_sort_key(variant: Variant) -> tuple:
    methods = list(METHODS)
    method_index = methods.index(variant.method) if variant.method in methods else len(methods)

    def get_value_key(value: Any) -> tuple:
        return (0, value) if isinstance(value, int | float) else (1, str(value))

    changes = [(name, get_value_key(value)) for name, value in variant.changes]
    is_upper_bound = variant.method == UPPER_BOUND_METHOD
    return is_upper_bound, method_index, variant.method, variant.preset, len(changes), changes


def _build_labels(variants: Sequence[Variant]) -> dict[Variant, str]:
    """Label each variant with its method, and with the settings that are not common to all `variants`."""
    assignments = {variant: [f"preset={variant.preset}", *variant.assignments] for variant in variants}
    common_assignments = set.intersection(*map(set, assignments.values()))
    labels = {}
    for variant in variants:
        details = ", ".join(text for text in assignments[variant] if text not in common_assignments)
        mark = TARGET_LABELS_MARK * variant.uses_target_labels
        labels[variant] = f"{variant.method} ({details}){mark}" if details else variant.method + mark
    return labels
