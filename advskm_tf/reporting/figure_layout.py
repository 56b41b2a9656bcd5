"""The style that all figures share. It uses the Okabe-Ito palette, and markers differ in shape too."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from advskm_tf.reporting.formats import replace_unprintable
from advskm_tf.sweep.variants import Variant

RC_PARAMS: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    # Text is stored as text, so that any script renders. The fixed salt makes the files reproducible.
    "svg.fonttype": "none",
    "svg.hashsalt": "advskm",
}
COLORS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#F0E442")
MARKERS = "os^Dv<>P"


@dataclass(frozen=True)
class Plot:
    """A figure with its caption, and the name that its file name is built from."""

    name: str
    caption: str
    figure: Figure


def limit_variants(variants: list[Variant], max_count: int) -> tuple[list[Variant], str]:
    """Return the `max_count` variants with the fewest changes, and a caption note if any are omitted."""
    selected = set(sorted(variants, key=lambda variant: len(variant.changes))[:max_count])
    note = f" {max_count} of {len(variants)} are drawn." if len(variants) > max_count else ""
    return [variant for variant in variants if variant in selected], note


def create_panels(
    titles: Sequence[str], panel_size: tuple[float, float], max_column_count: int = 5, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """Return a figure with a grid of titled panels, each of `panel_size` inches."""
    row_count = -(-len(titles) // max_column_count)
    column_count = -(-len(titles) // row_count)
    figure = Figure((panel_size[0] * column_count + 1, panel_size[1] * row_count + 0.7), layout="constrained")
    panels: list[Axes] = []
    for index, title in enumerate(titles, 1):
        panels.append(
            figure.add_subplot(
                row_count, column_count, index, sharey=panels[0] if panels and sharey else None
            )
        )
        panels[-1].set_title(wrap_text(title))
    return figure, panels


def wrap_text(text: str, width: int = 30) -> str:
    """Return printable text of at most three lines."""
    return textwrap.fill(replace_unprintable(text), width, max_lines=3, placeholder="…")
