"""The page of `suggest`: each window in its context."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from advskm_tf.data.importer.window_index import WindowIndex
from advskm_tf.inference import svg
from advskm_tf.utils.arrays import sample_indices

# The window lengths that are drawn on each side.
_CONTEXT_LENGTH = 2


def render_window_page(
    index: WindowIndex,
    indices: np.ndarray,
    table: pl.DataFrame,
    confidences: np.ndarray,
    class_names: Sequence[str],
) -> str:
    """Return the HTML for the target windows at `indices`, whose rows in the CSV file are `table`."""
    windows, length = index.target_windows, index.window_length
    view = index.window_view[:, :, : svg.MAX_CHANNEL_COUNT]
    shown = view[
        np.append(windows.view_indices[sample_indices(len(windows), 200)], windows.view_indices[indices])
    ]
    low, high = svg.compute_value_range(shown.reshape(-1, view.shape[2]))
    items = []
    for position, row, confidence in zip(indices, table.iter_rows(named=True), confidences, strict=True):
        if index.is_presegmented:
            neighbors = np.arange(
                max(position - _CONTEXT_LENGTH, 0), min(position + _CONTEXT_LENGTH + 1, len(windows))
            )
            neighbors = neighbors[windows.domain_codes[neighbors] == windows.domain_codes[position]]
            starts, offset = windows.view_indices[neighbors], np.count_nonzero(neighbors < position)
        else:
            start, segment = (
                windows.starts[position],
                windows.starts[windows.segment_ids == windows.segment_ids[position]],
            )
            starts = start + length * np.arange(-_CONTEXT_LENGTH, _CONTEXT_LENGTH + 1)
            starts = starts[(starts >= segment[0]) & (starts <= segment[-1])]
            offset = np.count_nonzero(starts < start)
        paths = svg.build_paths(np.concatenate(view[starts]), low, high)
        extent = {"left": svg.WIDTH * offset / len(starts), "width": svg.WIDTH / len(starts)}
        items.append({"row": row, "confidence": confidence, "paths": paths, **extent})
    return svg.render_template(
        "windows.html.jinja", items=items, channel_names=index.channel_names, class_names=class_names
    )
