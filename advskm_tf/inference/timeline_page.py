"""The page of `predict --plot`: the signals, the timeline, and the time in each class."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from advskm_tf.data.importer.name_normalization import group_indices
from advskm_tf.data.importer.window_index import WindowIndex
from advskm_tf.inference import svg
from advskm_tf.inference.predict import Prediction
from advskm_tf.inference.segments import Segments

_UNKNOWN_COLOR = "#8c8c8c"
_MAX_DRAWN_SEGMENT_COUNT = 2000
_TICK_COUNT = 5


def build_timelines(
    prediction: Prediction, segments: Segments, sample_rate: float | None
) -> Iterator[dict[str, Any]]:
    """Yield the drawing of each domain of a recording. Its size does not grow with the recording."""
    index, names, table = prediction.index, prediction.class_names, segments.build_table(prediction)
    colors = [*map(svg.get_color, range(len(names) - 1)), _UNKNOWN_COLOR]
    segment_indices = np.repeat(np.arange(len(table)), segments.lasts - segments.firsts + 1)
    axis = index.origins["time" if "time" in index.origins.columns else "start"]
    for code, indices in group_indices(index.target_windows.domain_codes).items():
        counts = np.bincount(segments.classes[segment_indices[indices]], minlength=len(names))
        drawn = segment_indices[indices[:: -(-len(indices) // _MAX_DRAWN_SEGMENT_COUNT)]]
        edges = np.flatnonzero(np.diff(drawn, prepend=-1, append=-1))
        samples = _sample_signals(index, indices)
        yield {
            "title": f"{prediction.files[0].path.name}: {index.domain_names[code]}",
            "signals": zip(
                index.channel_names, svg.build_paths(samples, *svg.compute_value_range(samples)), strict=False
            ),
            "channel_count": len(index.channel_names),
            "segments": [
                {
                    "left": svg.WIDTH * left / len(drawn),
                    "width": svg.WIDTH * (right - left) / len(drawn),
                    "color": colors[segments.classes[drawn[left]]],
                    "row": table.row(int(drawn[left]), named=True),
                }
                for left, right in pairwise(edges)
            ],
            "axis_name": "time" if axis.name == "time" else "window" if index.is_presegmented else "row",
            "ticks": axis.gather(
                indices[np.linspace(0, len(indices) - 1, _TICK_COUNT).astype(int)]
            ).to_list(),
            "totals": [
                {
                    "name": name,
                    "color": color,
                    "fraction": count / len(indices),
                    "duration": _format_duration(count, index.stride, sample_rate),
                }
                for name, color, count in zip(names, colors, counts.tolist(), strict=True)
                if count
            ],
        }


def render_timeline_page(timelines: Sequence[dict[str, Any]], run_name: str) -> str:
    """Return the HTML of the results of `build_timelines`."""
    return svg.render_template(
        "timeline.html.jinja", timelines=timelines, run_name=run_name, max_channels=svg.MAX_CHANNEL_COUNT
    )


def _sample_signals(index: WindowIndex, indices: np.ndarray) -> np.ndarray:
    """Return the windows' consecutive samples [sample, channel], or the extremes of groups of windows."""
    view = index.window_view[:, : index.stride, : svg.MAX_CHANNEL_COUNT]
    view_indices = index.target_windows.view_indices[indices]
    if len(indices) <= 4 * svg.WIDTH:
        return np.concatenate(view[view_indices])
    groups = (view[group] for group in np.array_split(view_indices, svg.WIDTH))
    return np.concatenate([[group.min((0, 1)), group.max((0, 1))] for group in groups])


def _format_duration(window_count: int, stride: int, sample_rate: float | None) -> str:
    if not sample_rate:
        return f"{window_count:,} windows"
    seconds = window_count * stride / sample_rate
    unit, size = ("h", 3600) if seconds >= 7200 else ("min", 60) if seconds >= 120 else ("s", 1)
    return f"{seconds / size:,.1f} {unit}"
