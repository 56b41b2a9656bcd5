"""Mean ranks over pairs, and which of them differ significantly (Demšar, JMLR 2006)."""

import statistics
from dataclasses import dataclass

import numpy as np

from advskm_tf.reporting.comparison import MIN_PAIR_COUNT, Comparison
from advskm_tf.sweep.variants import Variant

_SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class Ranking:
    """Mean ranks in ascending order, where 1 is the best, with Friedman's and Nemenyi's tests."""

    mean_ranks: dict[Variant, float]
    p_value: float
    critical_difference: float

    def list_cliques(self) -> list[tuple[float, float]]:
        """Return the lowest and highest rank of each maximal group that has no significant difference."""
        ranks = list(self.mean_ranks.values())
        if self.p_value >= _SIGNIFICANCE_LEVEL:
            return [(ranks[0], ranks[-1])]
        first_by_last: dict[int, int] = {}
        for first, rank in enumerate(ranks):
            last = int(np.searchsorted(ranks, rank + self.critical_difference, "right")) - 1
            first_by_last.setdefault(last, first)
        return [(ranks[first], ranks[last]) for last, first in first_by_last.items() if first < last]


def rank_variants(comparison: Comparison, selection: str, metric: str) -> Ranking | None:
    """Rank the variants that use no target labels and have every pair. Return None for too few."""
    variants = [
        variant
        for variant in comparison.variants
        if not variant.uses_target_labels and comparison.compute_overall_score(variant, selection, metric)
    ]
    pair_count, variant_count = len(comparison.pairs), len(variants)
    if pair_count < MIN_PAIR_COUNT or variant_count < 3:
        return None
    from scipy import stats  # It is slow to import.

    scores = np.round(
        [
            [
                statistics.fmean(comparison.get_scores(variant, pair, selection, metric).values())
                for pair in comparison.pairs
            ]
            for variant in variants
        ],
        6,
    )
    mean_ranks = stats.rankdata(-scores, axis=0).mean(1)
    # The statistic is undefined if all variants tie on every pair.
    p_value = stats.friedmanchisquare(*scores).pvalue if np.ptp(scores, axis=0).any() else 1.0
    quantile = stats.studentized_range.ppf(1 - _SIGNIFICANCE_LEVEL, variant_count, np.inf)
    return Ranking(
        {variants[index]: float(mean_ranks[index]) for index in np.argsort(mean_ranks, kind="stable")},
        float(p_value),
        float(quantile * np.sqrt(variant_count * (variant_count + 1) / (12 * pair_count))),
    )
