"""The report's tables, independent of the output format. Scores are in percent."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from advskm_tf.evaluation.selection import LAST, uses_target_labels
from advskm_tf.reporting.collection import Run
from advskm_tf.reporting.comparison import (
    TARGET_LABELS_MARK,
    Comparison,
    MeanStd,
    compute_mean_std,
    list_differing_settings,
)
from advskm_tf.sweep.pairs import Pair
from advskm_tf.sweep.variants import Variant

METRIC_NAMES = {"accuracy": "Accuracy", "macro_f1": "Macro F1", "balanced_accuracy": "Balanced accuracy"}
SELECTION_DESCRIPTIONS = {
    LAST: "the last step",
    "best_source": "the checkpoint that was best on the sources",
    "best_target": f"the checkpoint that was best on the target's labels{TARGET_LABELS_MARK}",
}
_GAIN_HEADER = ("Gain over none [95% CI]", "Pairs made worse")
_PLACEHOLDER = "–"


@dataclass(frozen=True)
class Cell:
    """A table cell. In CSV, each of its `numbers` has a column, and `text` is used if there are none."""

    text: str
    numbers: dict[str, float | None] = field(default_factory=dict)
    is_best: bool = False
    is_incomplete: bool = False


@dataclass(frozen=True)
class Table:
    """A table with its caption, and the name that its file names are built from."""

    name: str
    caption: str
    header: list[str]
    rows: list[list[Cell]]


def build_summary_table(comparison: Comparison) -> Table:
    """Return each variant's mean scores over pairs, its gain, its CPU time and its number of runs."""
    selection, other_selections = comparison.primary_selection, comparison.selections[1:]
    metric, rows = comparison.primary_metric, []
    for variant in comparison.variants:
        runs = comparison.get_variant_runs(variant)
        scored_count = sum(selection in run.scores for run in runs)
        rows.append(
            [
                Cell(comparison.labels[variant]),
                *(_build_overall_cell(comparison, variant, selection, name) for name in comparison.metrics),
                *_build_gain_cells(comparison, variant, selection, metric),
                *(_build_overall_cell(comparison, variant, name, metric) for name in other_selections),
                _build_time_cell(comparison.compute_cpu_seconds(variant)),
                _build_seed_count_cell(comparison, variant),
                _build_count_cell(scored_count, len(runs), is_incomplete=scored_count < len(runs)),
            ]
        )
    selection_header = [name + TARGET_LABELS_MARK * uses_target_labels(name) for name in other_selections]
    caption = (
        f"{comparison.dataset}: target test scores of {SELECTION_DESCRIPTIONS[selection]}, in percent; "
        f"mean over {_format_count(len(comparison.pairs), 'pair')} ± deviation between seeds. "
        f"Gains and other checkpoints are by {METRIC_NAMES[metric].lower()}."
    )
    metric_header = [METRIC_NAMES[name] for name in comparison.metrics]
    header = ["Method", *metric_header, *_GAIN_HEADER, *selection_header, "CPU seconds", "Seeds", "Runs"]
    return _annotate_table(
        Table("summary", caption, header, rows), comparison, range(1, len(metric_header) + 1)
    )


def build_dataset_table(pooled: Comparison, comparisons: Sequence[Comparison], selection: str) -> Table:
    """Return each variant's mean score, with a column for each data set and one for all their pairs."""
    metric = pooled.primary_metric
    rows = [
        [
            Cell(pooled.labels[variant]),
            *(_build_overall_cell(part, variant, selection, metric) for part in (*comparisons, pooled)),
        ]
        for variant in pooled.variants
    ]
    caption = (
        f"{METRIC_NAMES[metric]} by data set: target test scores of {SELECTION_DESCRIPTIONS[selection]}, "
        "in percent; mean over pairs ± deviation between seeds."
    )
    header = ["Method", *(comparison.dataset for comparison in comparisons), "All pairs"]
    return _annotate_table(
        Table(f"datasets-{selection}", caption, header, rows), pooled, range(1, len(header))
    )


def build_pair_table(comparison: Comparison, selection: str, metric: str) -> Table:
    """Return each variant's `metric` at the checkpoint of `selection`, with a column for each pair."""
    rows = [
        [
            Cell(comparison.labels[variant]),
            *(_build_pair_cell(comparison, variant, pair, selection, metric) for pair in comparison.pairs),
            _build_overall_cell(comparison, variant, selection, metric),
            *_build_gain_cells(comparison, variant, selection, metric),
        ]
        for variant in comparison.variants
    ]
    caption = (
        f"{METRIC_NAMES[metric]} on {comparison.dataset}: target test scores of "
        f"{SELECTION_DESCRIPTIONS[selection]}, in percent; mean ± deviation between seeds."
    )
    header = ["Method", *map(str, comparison.pairs), "Mean", *_GAIN_HEADER]
    table = Table(f"{metric}-{selection}", caption, header, rows)
    return _annotate_table(table, comparison, score_columns=range(1, len(comparison.pairs) + 2))


def build_settings_table(comparison: Comparison) -> Table:
    """Return each variant's preset, changed settings and baseline."""
    rows = []
    for variant in comparison.variants:
        baseline = comparison.find_baseline(variant)
        texts = [
            comparison.labels[variant],
            variant.preset,
            ", ".join(variant.assignments),
            comparison.labels[baseline] if baseline else "",
            ", ".join(list_differing_settings(variant, baseline)) if baseline else "",
        ]
        rows.append([Cell(text or _PLACEHOLDER) for text in texts])
    header = ["Method", "Preset", "Changes to the preset", "Baseline", "Also differs from it in"]
    return Table("settings", f"{comparison.dataset}: the settings behind each row.", header, rows)


def build_trust_table(comparison: Comparison) -> Table:
    """Return each run's diagnosis, beside its accuracy and its number of labelled target windows."""
    rows = []
    for run in comparison.runs:
        if run.trust:
            accuracy = run.scores.get(comparison.primary_selection, {}).get("accuracy")
            rows.append(
                [
                    *map(Cell, (comparison.labels[run.variant], str(run.pair), str(run.seed))),
                    Cell(str(run.labeled_window_count), {"": run.labeled_window_count}),
                    Cell(
                        _PLACEHOLDER if accuracy is None else f"{100 * accuracy:.1f}",
                        {"": _to_percent(accuracy)},
                    ),
                    Cell(run.trust["level"]),
                    Cell(" ".join(run.trust["findings"]) or _PLACEHOLDER),
                ]
            )
    header = ["Method", "Pair", "Seed", "Target labels", "Accuracy", "Trust", "Findings"]
    return Table(
        "trust", f"{comparison.dataset}: each run's diagnosis, which reads no evaluation label.", header, rows
    )


def build_unscored_table(runs: Sequence[Run]) -> Table:
    """Return the state and the reason of each run that has no scores."""
    rows = [[Cell(run.name), Cell(run.state), Cell(run.reason)] for run in runs if not run.scores]
    return Table("missing", "Runs without a score.", ["Run", "State", "Reason"], rows)


def build_runs_table(comparisons: Sequence[Comparison]) -> Table:
    """Return a row for each run and selection, for CSV. A run without scores has one row."""
    rows = []
    for comparison in comparisons:
        for run in comparison.runs:
            identity = (run.name, run.dataset, run.pair, comparison.labels[run.variant], run.seed)
            for selection, scores in (run.scores or {"": {}}).items():
                state = "scored" if run.scores else run.state
                score_cells = [Cell("", {"": _to_percent(scores.get(metric))}) for metric in METRIC_NAMES]
                rows.append([*(Cell(str(text)) for text in (*identity, state, selection)), *score_cells])
                rows[-1].append(Cell("", {"": run.scorecard.get("cpu_seconds")}))
    header = ["run", "dataset", "pair", "method", "seed", "state", "selection", *METRIC_NAMES, "cpu_seconds"]
    return Table("runs", "Every run.", header, rows)


def _build_pair_cell(
    comparison: Comparison, variant: Variant, pair: Pair, selection: str, metric: str
) -> Cell:
    runs = comparison.get_cell_runs(variant, pair)
    scores = comparison.get_scores(variant, pair, selection, metric)
    counts = {"runs": len(scores), "planned": len(runs)}
    if not scores:
        states = sorted({run.state for run in runs if not run.scores})
        text = ", ".join(states) or _PLACEHOLDER
        return Cell(text, {"mean": None, "deviation": None, **counts}, is_incomplete=bool(states))
    cell = _build_score_cell(compute_mean_std(list(scores.values())))
    suffix = f" ({len(scores)} of {len(runs)})" if len(scores) < len(runs) else ""
    return Cell(cell.text + suffix, cell.numbers | counts, is_incomplete=bool(suffix))


def _build_overall_cell(comparison: Comparison, variant: Variant, selection: str, metric: str) -> Cell:
    if score := comparison.compute_overall_score(variant, selection, metric):
        return _build_score_cell(score)
    pairs = comparison.pairs
    scored_count = sum(bool(comparison.get_scores(variant, pair, selection, metric)) for pair in pairs)
    text = f"{scored_count} of {len(pairs)} pairs" if scored_count else _PLACEHOLDER
    return Cell(text, {"mean": None, "deviation": None}, is_incomplete=True)


def _build_gain_cells(comparison: Comparison, variant: Variant, selection: str, metric: str) -> list[Cell]:
    gain, baseline = comparison.compute_gain(variant, selection, metric), comparison.find_baseline(variant)
    if gain is None or baseline is None:
        return [
            Cell(_PLACEHOLDER, dict.fromkeys(keys)) for keys in (("mean", "low", "high"), ("count", "of"))
        ]
    low, high = gain.confidence_interval or (None, None)
    text = _format_signed_percent(gain.mean)
    if gain.confidence_interval:
        text += f" [{', '.join(map(_format_signed_percent, gain.confidence_interval))}]"
    if list_differing_settings(variant, baseline):
        text += " ‡"
    numbers = {"mean": _to_percent(gain.mean), "low": _to_percent(low), "high": _to_percent(high)}
    return [Cell(text, numbers), _build_count_cell(gain.negative_count, len(gain.by_pair))]


def _build_score_cell(score: MeanStd) -> Cell:
    text = f"{100 * score.mean:.1f}" + ("" if score.std is None else f" ± {100 * score.std:.1f}")
    return Cell(text, {"mean": _to_percent(score.mean), "deviation": _to_percent(score.std)})


def _build_time_cell(seconds: float | None) -> Cell:
    return Cell(_PLACEHOLDER if seconds is None else f"{seconds:.1f}", {"median": seconds})


def _build_seed_count_cell(comparison: Comparison, variant: Variant) -> Cell:
    selection = comparison.primary_selection
    counts = [len(comparison.get_scores(variant, pair, selection, "accuracy")) for pair in comparison.pairs]
    low, high = min(counts), max(counts)
    return Cell(f"{low}–{high}" if low < high else str(low), {"minimum": low, "maximum": high})


def _build_count_cell(count: int, total: int, is_incomplete: bool = False) -> Cell:
    return Cell(f"{count} of {total}", {"count": count, "of": total}, is_incomplete=is_incomplete)


def _annotate_table(table: Table, comparison: Comparison, score_columns: range) -> Table:
    """Mark each score column's maximum among the rows that use no target labels, and add the footnotes."""
    eligible_rows = [
        row
        for row, variant in zip(table.rows, comparison.variants, strict=True)
        if not variant.uses_target_labels
    ]
    for column in score_columns if len(eligible_rows) > 1 else ():
        best_mean = max((row[column].numbers["mean"] or 0 for row in eligible_rows), default=0)
        for row in eligible_rows:
            row[column] = replace(row[column], is_best=row[column].numbers["mean"] == best_mean)
    table_text = "".join([table.caption, *table.header, *(cell.text for row in table.rows for cell in row)])
    notes_by_mark = {
        TARGET_LABELS_MARK: "Uses the target's labels.",
        "‡": "The baseline has other training settings.",
    }
    footnotes = [f"{mark} {note}" for mark, note in notes_by_mark.items() if mark in table_text]
    return replace(table, caption=" ".join([table.caption, *footnotes]))


def _to_percent(value: float | None) -> float | None:
    return None if value is None else round(100 * value, 4)


def _format_signed_percent(value: float) -> str:
    return f"{100 * value:+z.1f}".replace("-", "−")


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
