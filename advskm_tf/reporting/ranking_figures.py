"""The figures that compare all variants at once: by rank, and by accuracy against time."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from advskm_tf.reporting.comparison import Comparison
from advskm_tf.reporting.figure_layout import COLORS, Plot, limit_variants, wrap_text
from advskm_tf.reporting.ranking import rank_variants
from advskm_tf.reporting.tables import METRIC_NAMES, SELECTION_DESCRIPTIONS

_MAX_VARIANT_COUNT = 40


def plot_critical_differences(comparison: Comparison) -> Iterator[Plot]:
    """Yield a critical-difference diagram, in which a bar joins variants that do not differ significantly."""
    selection, metric = comparison.primary_selection, comparison.primary_metric
    if len(comparison.variants) > _MAX_VARIANT_COUNT or not (
        ranking := rank_variants(comparison, selection, metric)
    ):
        return
    cliques, count = ranking.list_cliques(), len(ranking.mean_ranks)
    left_count, first_row = -(-count // 2), 0.4 * len(cliques) + 1
    figure = Figure((7.5, 1 + 0.22 * (first_row + left_count)), layout="constrained")
    axes = figure.subplots()
    for index, (variant, rank) in enumerate(ranking.mean_ranks.items()):
        is_left = index < left_count
        row, edge = (first_row + index, 1) if is_left else (first_row + count - 1 - index, count)
        axes.plot([rank, rank, edge], [0, row, row], color="grey", linewidth=0.8, clip_on=False)
        text = f" {wrap_text(comparison.labels[variant], 50)} ({rank:.1f}) "
        axes.text(edge, row, text, ha="right" if is_left else "left", va="center")
    for index, (low, high) in enumerate(cliques, 1):
        axes.plot([low, high], [0.4 * index] * 2, color=COLORS[0], linewidth=3, clip_on=False)
    axes.set(xlim=(1, count), ylim=(first_row + left_count - 0.5, 0), xticks=range(1, count + 1), yticks=[])
    axes.set_xlabel("Mean rank (1 is best)")
    axes.xaxis.set(ticks_position="top", label_position="top")
    for name, spine in axes.spines.items():
        spine.set_visible(name == "top")
    caption = (
        f"Mean rank by {METRIC_NAMES[metric].lower()} of {SELECTION_DESCRIPTIONS[selection]}, over "
        f"{len(comparison.pairs)} pairs. A bar joins methods that do not differ at the 5% level: Friedman's "
        f"p = {ranking.p_value:.2g}, and Nemenyi's critical difference is {ranking.critical_difference:.2f}."
    )
    yield Plot("ranks", caption, figure)


def plot_accuracy_against_time(comparison: Comparison) -> Iterator[Plot]:
    """Yield a figure of each variant's mean score against its median CPU time."""
    selection, metric = comparison.primary_selection, comparison.primary_metric
    points = {
        variant: (seconds, 100 * score.mean)
        for variant in comparison.variants
        if (seconds := comparison.compute_cpu_seconds(variant))
        and (score := comparison.compute_overall_score(variant, selection, metric))
    }
    variants, note = limit_variants(list(points), _MAX_VARIANT_COUNT)
    if len(variants) < 2:
        return
    figure = Figure((7.5, max(4, 1 + 0.2 * len(variants))), layout="constrained")
    axes = figure.subplots()
    # The labels form a column in the order of the scores, so that close points stay legible.
    variants.sort(key=lambda variant: points[variant][1])
    for variant, height in zip(variants, np.linspace(0.03, 0.97, len(variants)), strict=True):
        marker, color = ("^", "grey") if variant.uses_target_labels else ("o", COLORS[0])
        axes.plot(*points[variant], marker, color=color)
        axes.annotate(
            wrap_text(comparison.labels[variant], 50),
            points[variant],
            (1.04, height),
            textcoords="axes fraction",
            va="center",
            arrowprops={"arrowstyle": "-", "color": "silver", "linewidth": 0.6, "relpos": (0, 0.5)},
        )
    axes.set(xscale="log", xlabel="CPU seconds to train (median)", ylabel=f"{METRIC_NAMES[metric]} (%)")
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=FormatStrFormatter("%g"),
        minor_formatter=NullFormatter(),
    )
    yield Plot("time", f"Test score of {SELECTION_DESCRIPTIONS[selection]} against CPU time.{note}", figure)
