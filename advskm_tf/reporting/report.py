"""The HTML report with every table and figure, and their separate files for use in a paper."""

import base64
import hashlib
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import matplotlib

from advskm_tf import __version__
from advskm_tf.data.builtin.public import SCORE_NOTICES
from advskm_tf.evaluation.selection import LAST, uses_target_labels
from advskm_tf.reporting import figures, ranking_figures, tables
from advskm_tf.reporting.collection import Run
from advskm_tf.reporting.comparison import Comparison, pool_comparisons
from advskm_tf.reporting.figure_layout import RC_PARAMS, Plot
from advskm_tf.reporting.formats import FORMATTERS, format_csv
from advskm_tf.sweep.pairs import Pair
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.files import atomic_write, write_text
from advskm_tf.utils.templates import render_html

# By file format. Omitting the date makes the files reproducible.
_FIGURE_METADATA: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


def build_comparisons(runs: Sequence[Run]) -> list[Comparison]:
    """Return a comparison for each data set in `runs`."""
    runs_by_dataset: dict[str, list[Run]] = {}
    for run in runs:
        runs_by_dataset.setdefault(run.dataset, []).append(run)
    return [Comparison(*item) for item in runs_by_dataset.items()]


def write_report(
    root: Path,
    runs: Sequence[Run],
    tsne: bool = True,
    tsne_pair: Pair | None = None,
    figure_format: str = "svg",
) -> Path:
    """Write `report.html`, `tables/` and `figures/`.

    Parameters
    ----------
    root : Path
        The output directory, whose name is the report's title.
    runs : sequence of Run
    tsne : bool
        Whether to plot t-SNE of the stored features.
    tsne_pair : Pair, optional
        The pair for t-SNE. A data set that does not have it uses its first pair.
    figure_format : {"svg", "pdf", "png"}
        The format of the files in `figures/`. The HTML file always embeds SVG.

    Returns
    -------
    Path
        The HTML file.
    """
    comparisons = build_comparisons(runs)
    if tsne_pair and not any(tsne_pair in comparison.pairs for comparison in comparisons):
        raise UserError(f"no run in {root} has the pair {tsne_pair}")
    sections = []
    if len(comparisons) > 1:
        pooled = pool_comparisons(comparisons)
        dataset_tables = [tables.build_dataset_table(pooled, comparisons, name) for name in pooled.selections]
        section_tables = [tables.build_summary_table(pooled), *dataset_tables]
        sections.append(_write_section(root, pooled, section_tables, _plot_overview(pooled), figure_format))
    for comparison in comparisons:
        section_tables = [
            tables.build_summary_table(comparison),
            *(
                tables.build_pair_table(comparison, selection, metric)
                for selection in comparison.selections
                for metric in comparison.metrics
            ),
            tables.build_settings_table(comparison),
        ]
        pair = (tsne_pair if tsne_pair in comparison.pairs else comparison.pairs[0]) if tsne else None
        plots = chain(
            _plot_overview(comparison),
            figures.plot_sensitivities(comparison),
            figures.plot_embeddings(comparison, pair) if pair else (),
            figures.plot_learning_curves(comparison),
            figures.plot_confusion_matrices(comparison),
        )
        section = _write_section(root, comparison, section_tables, plots, figure_format)
        if (trust_table := tables.build_trust_table(comparison)).rows:
            _write_table(root, comparison, section.setdefault("trust_table", trust_table))
        sections.append(section)
    write_text(root / "tables" / "runs.csv", format_csv(tables.build_runs_table(comparisons)))

    training_versions = {
        item for run in runs if run.scorecard for item in run.scorecard["versions"]["training"].items()
    }
    html = render_html(
        "advskm_tf.reporting",
        "report.html.jinja",
        title=root.resolve().name,
        run_count=len(runs),
        sections=sections,
        unscored_table=tables.build_unscored_table(runs),
        version=__version__,
        training_versions=sorted(training_versions),
        LAST=LAST,
        uses_target_labels=uses_target_labels,
    )
    write_text(root / "report.html", html)
    return root / "report.html"


def _plot_overview(comparison: Comparison) -> Iterator[Plot]:
    yield from figures.plot_gains(comparison)
    yield from ranking_figures.plot_critical_differences(comparison)
    yield from ranking_figures.plot_accuracy_against_time(comparison)


def _write_section(
    root: Path,
    comparison: Comparison,
    section_tables: list[tables.Table],
    plots: Iterable[Plot],
    figure_format: str,
) -> dict[str, Any]:
    """Write the files of a section's tables and figures, and return what the template shows."""
    for table in section_tables:
        _write_table(root, comparison, table)
    return {
        "comparison": comparison,
        "tables": section_tables,
        "images": list(_write_figures(root / "figures", comparison, plots, figure_format)),
        "is_simulated": any(run.scorecard.get("simulated") for run in comparison.runs),
        "notice": SCORE_NOTICES.get(comparison.dataset),
    }


def _write_table(root: Path, comparison: Comparison, table: tables.Table) -> None:
    for suffix, format_table in FORMATTERS.items():
        write_text(
            root / "tables" / f"{_build_file_stem(comparison, table.name)}.{suffix}", format_table(table)
        )


def _write_figures(
    directory: Path, comparison: Comparison, plots: Iterable[Plot], figure_format: str
) -> Iterator[dict[str, str]]:
    """Write each figure to `directory`, and yield its name, caption and Base64 SVG for the template."""
    with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():
        if figure_format == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser's fonts render the text.
        for plot in plots:
            buffers = {}
            for suffix in {"svg", figure_format}:
                buffers[suffix] = io.BytesIO()
                plot.figure.savefig(
                    buffers[suffix], format=suffix, dpi=150, metadata=_FIGURE_METADATA[suffix]
                )
            path = directory / f"{_build_file_stem(comparison, plot.name)}.{figure_format}"
            with atomic_write(path) as partial_path:
                partial_path.write_bytes(buffers[figure_format].getvalue())
            svg = base64.b64encode(buffers["svg"].getvalue()).decode()
            yield {"name": plot.name, "caption": plot.caption, "svg": svg}


def _build_file_stem(comparison: Comparison, name: str) -> str:
    """Return a stem that cannot point outside its directory, and that differs between data sets."""
    stem = f"{comparison.dataset}-{name}"
    safe_stem = re.sub(r"[^\w-]", "_", stem)[:60]
    return stem if safe_stem == stem else f"{safe_stem}-{hashlib.sha256(stem.encode()).hexdigest()[:8]}"
