"""The figures of one data set's runs.

Each `plot_*` function yields nothing if the runs lack the data for its figure.
"""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from advskm_tf.data.types import UNLABELED
from advskm_tf.evaluation.selection import LAST
from advskm_tf.reporting.comparison import Comparison
from advskm_tf.reporting.figure_layout import COLORS, MARKERS, Plot, create_panels, limit_variants, wrap_text
from advskm_tf.reporting.formats import replace_unprintable
from advskm_tf.reporting.tables import METRIC_NAMES, SELECTION_DESCRIPTIONS
from advskm_tf.sweep.pairs import Pair
from advskm_tf.sweep.scorecard import FEATURES_FILE_NAME, read_features
from advskm_tf.sweep.variants import Variant

_SETTING_LABELS = {"alpha": "λ (alpha)", "adv_steps": "L (adv_steps)"}
_MAX_PANEL_COUNT = 20
_MAX_GAIN_ROW_COUNT = 60
_MAX_ANNOTATED_CLASS_COUNT, _MAX_NAMED_CLASS_COUNT = 10, 30
_MAX_TICK_LABEL_LENGTH = 20


def plot_gains(comparison: Comparison) -> Iterator[Plot]:
    """Yield a figure of each variant's accuracy gain: by pair, and as a mean with its 95% interval."""
    selection, metric = comparison.primary_selection, comparison.primary_metric
    gains = {
        variant: gain
        for variant in comparison.variants
        if (gain := comparison.compute_gain(variant, selection, metric))
    }
    variants, note = limit_variants(list(gains), _MAX_GAIN_ROW_COUNT)
    if not variants:
        return
    figure = Figure((7.5, 1.1 + 0.3 * len(variants)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="grey", linewidth=0.8)
    for row, gain in enumerate(gains[variant] for variant in variants):
        points = 100 * np.array(list(gain.by_pair.values()))
        (pair_handle,) = axes.plot(points, np.full(len(points), row), "x", color=COLORS[3], markersize=4)
        if gain.confidence_interval:
            axes.plot(100 * np.array(gain.confidence_interval), [row, row], color=COLORS[0])
        (mean_handle,) = axes.plot(100 * gain.mean, row, "o", color=COLORS[0])
    axes.set_yticks(range(len(variants)), [wrap_text(comparison.labels[variant], 50) for variant in variants])
    axes.set(
        ylim=(len(variants) - 0.5, -0.5), xlabel=f"{METRIC_NAMES[metric]} gained over no adaptation (points)"
    )
    mean_label = (
        "mean and 95% interval" if any(gain.confidence_interval for gain in gains.values()) else "mean"
    )
    figure.legend([mean_handle, pair_handle], [mean_label, "one pair"], loc="outside upper right", ncols=2)
    yield Plot(
        "gains",
        f"Gain in test {METRIC_NAMES[metric].lower()} of {SELECTION_DESCRIPTIONS[selection]}.{note}",
        figure,
    )


def plot_sensitivities(comparison: Comparison) -> Iterator[Plot]:
    """Yield a figure per swept numeric setting, with a panel per group of variants that differ only in it."""
    selection = comparison.primary_selection
    setting_names = {
        name
        for variant in comparison.variants
        for name, value in variant.changes
        if type(value) in (int, float)
    }
    for name in sorted(setting_names):
        groups: dict[Variant, dict[float, Variant]] = {}
        for variant in comparison.variants:
            is_scored = any(selection in run.scores for run in comparison.get_variant_runs(variant))
            if is_scored and type(value := variant.settings.get(name, "")) in (int, float):
                other_changes = tuple(change for change in variant.changes if change[0] != name)
                groups.setdefault(Variant(variant.method, variant.preset, other_changes), {})[value] = variant
        keys, note = limit_variants(
            [key for key, group in groups.items() if len(group) > 1], _MAX_PANEL_COUNT
        )
        if not keys:
            continue
        titles = [comparison.labels.get(key) or " ".join([key.method, *key.assignments]) for key in keys]
        figure, panels = create_panels(titles, (4.6, 3.2), max_column_count=2, sharey=True)
        setting_label = _SETTING_LABELS.get(name, name)
        handles: dict[str, Line2D] = {}
        for axes, key in zip(panels, keys, strict=True):
            handles |= _draw_sensitivity(axes, comparison, dict(sorted(groups[key].items())))
            axes.set(xlabel=replace_unprintable(setting_label), ylabel="Target test accuracy (%)")
        figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=4)
        yield Plot(f"sensitivity-{name}", f"Accuracy against {setting_label}.{note}", figure)


def _draw_sensitivity(axes: Axes, comparison: Comparison, group: dict[float, Variant]) -> dict[str, Line2D]:
    """Draw accuracy against the keys of `group`, and return the legend's handles by label."""

    def compute_accuracy(variant: Variant, pair: Pair) -> float:
        scores = comparison.get_scores(variant, pair, comparison.primary_selection, "accuracy")
        return 100 * statistics.fmean(scores.values()) if scores else np.nan

    pairs = comparison.pairs
    accuracies = np.array([[compute_accuracy(variant, pair) for variant in group.values()] for pair in pairs])
    handles, is_scored = {}, np.isfinite(accuracies)
    color_by_pair = len(pairs) < len(COLORS)
    for index in np.flatnonzero(is_scored.sum(1) > 1):
        style: Any = (
            {"color": COLORS[index], "marker": MARKERS[index]} if color_by_pair else {"color": "silver"}
        )
        (line,) = axes.plot(accuracies[index], linewidth=1, markersize=4, **style)
        handles[wrap_text(str(pairs[index])) if color_by_pair else "one pair"] = line
    if (is_complete := is_scored.all(1)).sum() > 1:
        (handles["mean"],) = axes.plot(accuracies[is_complete].mean(0), color="black", linewidth=2.5)
    if is_complete.any() and (baseline := comparison.find_baseline(next(iter(group.values())))):
        baseline_mean = np.array([compute_accuracy(baseline, pair) for pair in pairs])[is_complete].mean()
        if np.isfinite(baseline_mean):
            handles["mean without adaptation"] = axes.axhline(baseline_mean, color="black", linestyle=":")
    axes.set_xticks(range(len(group)), [f"{value:g}" for value in group])
    return handles


def plot_learning_curves(comparison: Comparison) -> Iterator[Plot]:
    """Yield a figure of each variant's held-out accuracy by step, as median and quartiles over its runs."""
    curves = {
        variant: [run.scorecard["curves"] for run in comparison.get_variant_runs(variant) if run.scorecard]
        for variant in comparison.variants
    }
    variants, note = limit_variants([variant for variant in curves if curves[variant]], _MAX_PANEL_COUNT)
    if not variants:
        return
    titles = [comparison.labels[variant] for variant in variants]
    figure, panels = create_panels(titles, (2.1, 1.9), sharey=True)
    handles = {}
    for axes, variant in zip(panels, variants, strict=True):
        for side, color, line_style in (("source", COLORS[0], "--"), ("target", COLORS[3], "-")):
            accuracies_by_step: dict[int, list[float]] = {}
            for step, accuracy in (point for by_side in curves[variant] for point in by_side.get(side, [])):
                accuracies_by_step.setdefault(step, []).append(100 * accuracy)
            if steps := sorted(accuracies_by_step):
                quartiles = [np.percentile(accuracies_by_step[step], [25, 50, 75]) for step in steps]
                low, median, high = np.transpose(quartiles)
                (handles[side],) = axes.plot(steps, median, line_style, color=color)
                axes.fill_between(steps, low, high, color=color, alpha=0.15, linewidth=0)
        axes.locator_params(nbins=3)
    figure.supxlabel("Step", fontsize=9)
    figure.supylabel("Held-out accuracy (%)", fontsize=9)
    figure.legend(handles.values(), handles.keys(), loc="outside upper right", ncols=2)
    yield Plot("curves", f"Learning curves: median and quartiles over pairs and seeds.{note}", figure)


def plot_confusion_matrices(comparison: Comparison) -> Iterator[Plot]:
    """Yield a figure of each variant's row-normalised confusion matrix at the last step, over its runs."""
    scored_runs = {
        variant: [run for run in comparison.get_variant_runs(variant) if run.scorecard.get("scores")]
        for variant in comparison.variants
    }
    variants, note = limit_variants(
        [variant for variant, runs in scored_runs.items() if runs], _MAX_PANEL_COUNT
    )
    if not variants:
        return
    class_names = scored_runs[variants[0]][0].scorecard["class_names"]
    tick_labels = [_shorten_name(name) for name in class_names]
    titles = [comparison.labels[variant] for variant in variants]
    figure, panels = create_panels(titles, (2.2, 2.2))
    figure.set_size_inches(*figure.get_size_inches() + 0.06 * max(map(len, tick_labels)))
    for axes, variant in zip(panels, variants, strict=True):
        counts = np.sum([run.scores[LAST]["confusion"] for run in scored_runs[variant]], axis=0)
        percentages = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
        image = axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100, interpolation="none")
        if len(class_names) <= _MAX_NAMED_CLASS_COUNT:
            # Only the outer panels name the classes, since text is what takes the time to draw.
            index, column_count = panels.index(axes), axes.get_gridspec().ncols  # type: ignore[union-attr]
            style: Any = {"size": min(8, 130 / len(class_names))}
            x_labels = tick_labels * (index + column_count >= len(panels))
            y_labels = tick_labels * (index % column_count == 0)
            axes.set_xticks(
                range(len(x_labels)), x_labels, rotation=60, ha="right", rotation_mode="anchor", **style
            )
            axes.set_yticks(range(len(y_labels)), y_labels, **style)
        if len(class_names) <= _MAX_ANNOTATED_CLASS_COUNT:
            for row, column in np.argwhere(percentages >= 0.5):
                color = "white" if percentages[row, column] > 55 else "black"
                text = f"{percentages[row, column]:.0f}"
                axes.text(column, row, text, ha="center", va="center", color=color, size=7, in_layout=False)
    figure.colorbar(image, ax=panels, label="% of the true class", aspect=30, shrink=0.8)
    figure.supxlabel("Predicted class", fontsize=9)
    figure.supylabel("True class", fontsize=9)
    caption = "Confusion on the target's test split at the last step, over all pairs and seeds."
    if len(class_names) > _MAX_NAMED_CLASS_COUNT or tick_labels != list(class_names):
        caption += f" Classes: {', '.join(f'{index} {name}' for index, name in enumerate(class_names))}."
    yield Plot("confusion", caption + note, figure)


def _shorten_name(name: str) -> str:
    """Cut the middle, since long class names often differ only at their ends."""
    name, half = replace_unprintable(name), _MAX_TICK_LABEL_LENGTH // 2
    return name if len(name) <= _MAX_TICK_LABEL_LENGTH else f"{name[: half - 1]}…{name[-half:]}"


def plot_embeddings(comparison: Comparison, pair: Pair) -> Iterator[Plot]:
    """Yield a figure of the t-SNE of each variant's stored features on `pair`, for its lowest seed."""
    runs = {}
    for variant in comparison.variants:
        candidates = [
            run
            for run in comparison.get_cell_runs(variant, pair)
            if run.scorecard
            and run.pair.sources
            and run.logdir
            and (run.logdir / FEATURES_FILE_NAME).exists()
        ]
        if candidates:
            runs[variant] = min(candidates, key=lambda run: run.seed)
    variants, note = limit_variants(list(runs), _MAX_PANEL_COUNT)
    if not variants:
        return
    from advskm_tf.evaluation.embeddings import compute_tsne  # scikit-learn is slow to import.

    class_names = runs[variants[0]].scorecard["class_names"]
    color_by_class = len(class_names) <= len(COLORS)
    figure, panels = create_panels([comparison.labels[variant] for variant in variants], (2.3, 2.4))
    for axes, variant in zip(panels, variants, strict=True):
        features, labels, is_target = read_features(runs[variant].logdir or Path())
        colors = np.array(COLORS)[labels if color_by_class else is_target.astype(int)]
        colors[labels == UNLABELED] = "#777777"
        points = (
            compute_tsne(features)
            if len(features) > 3 and np.ptp(features, axis=0).any()
            else features[:, :2]
        )
        style: Any = {"linewidths": 0.6, "rasterized": True}
        x, y = points[~is_target].T
        axes.scatter(x, y, s=14, facecolors="none", edgecolors=colors[~is_target], alpha=0.5, **style)
        x, y = points[is_target].T
        axes.scatter(x, y, s=11, marker="x", c=colors[is_target], **style)
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="silver")
    # Each legend entry is a label, a marker, an edge colour and a face colour.
    entries = [("source", "o", "black" if color_by_class else COLORS[0], "none")]
    entries += [("target", "x", "black" if color_by_class else COLORS[1], "none")]
    if color_by_class:
        entries += [(name, "s", color, color) for name, color in zip(class_names, COLORS, strict=False)]
    handles = [
        Line2D([], [], marker=marker, color=edge_color, mfc=face_color, linestyle="")
        for _, marker, edge_color, face_color in entries
    ]
    legend_labels = [wrap_text(entry[0]) for entry in entries]
    figure.legend(handles, legend_labels, loc="outside lower center", ncols=2 * min(len(variants), 4))
    yield Plot("tsne", f"t-SNE of the last step's features on {pair}, first seed.{note}", figure)
