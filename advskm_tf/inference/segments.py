"""Smoothing of window predictions over time, into segments of one class."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from advskm_tf.inference.predict import Prediction, build_origin_table, escape_names

# A window's evidence against any class is limited to this many nats, and a change of class costs the next.
# So a segment inside another needs about three independent windows, and one between two others needs two.
_MAX_EVIDENCE, _SWITCH_COST = 3.0, 3.5


@dataclass(frozen=True)
class Segments:
    """Runs of one class: the index of each one's first and last window, its class and its confidence."""

    firsts: np.ndarray
    lasts: np.ndarray
    classes: np.ndarray
    confidences: np.ndarray
    # For each window, whether it follows the previous one without a gap.
    is_contiguous: np.ndarray

    @classmethod
    def from_prediction(cls, prediction: Prediction) -> Self:
        """Smooth each contiguous part of a recording. Ready windows count as consecutive in each domain."""
        index, is_unknown = prediction.index, prediction.is_unknown[:, None]
        windows = index.target_windows
        part_ids = windows.domain_codes if index.is_presegmented else windows.segment_ids
        is_contiguous = np.append(False, np.diff(part_ids) == 0)
        # Overlapping windows repeat their evidence.
        overlap = max(index.window_length / index.stride, 1)
        probabilities = np.hstack([prediction.probabilities * ~is_unknown, is_unknown])
        costs = -np.log(
            np.maximum(probabilities / probabilities.max(1, keepdims=True), np.exp(-_MAX_EVIDENCE))
        )
        # A window describes its middle, but a segment begins where its first window does.
        delay = int((overlap - 1) / 2)
        paths = [
            find_cheapest_path(part, _SWITCH_COST * overlap)[np.maximum(np.arange(len(part)) - delay, 0)]
            for part in np.split(costs, np.flatnonzero(~is_contiguous)[1:])
        ]
        classes = np.concatenate(paths)
        firsts = np.flatnonzero(~is_contiguous | (classes != np.roll(classes, 1)))
        lengths = np.diff(firsts, append=len(classes))
        confidences = np.add.reduceat(probabilities[np.arange(len(classes)), classes], firsts) / lengths
        return cls(firsts, firsts + lengths - 1, classes[firsts], confidences, is_contiguous)

    def build_table(self, prediction: Prediction) -> pl.DataFrame:
        """Return each segment's origin, class and confidence. It ends where the next begins, or at a gap."""
        origins = build_origin_table(prediction.index, prediction.files)
        has_successor = pl.Series(np.append(self.is_contiguous[1:], False)[self.lasts])
        ends = {
            end: origins[start]
            .shift(-1)
            .gather(self.lasts)
            .zip_with(has_successor, origins[end].gather(self.lasts))
            for start, end in (("start", "end"), ("time", "end_time"))
            if end in origins.columns
        }
        columns: dict[str, pl.Series | np.ndarray] = {
            "class": escape_names(prediction.class_names, self.classes),
            "confidence": self.confidences,
        }
        return origins[self.firsts].with_columns(**ends, **columns)


def find_cheapest_path(costs: np.ndarray, switch_cost: float) -> np.ndarray:
    """Return the classes that minimise `costs` [step, class] plus `switch_cost` for each change (Viterbi)."""
    totals = np.empty_like(costs)
    current = np.zeros(costs.shape[1], costs.dtype)
    for step_costs, row in zip(costs, totals, strict=True):
        np.add(current, step_costs, out=row)
        row -= min(row.tolist())
        current = np.minimum(row, switch_cost)
    best_classes, path = totals.argmin(1).tolist(), np.empty(len(costs), int)
    label = best_classes[-1]
    for step in range(len(costs) - 1, -1, -1):
        path[step] = label = label if totals.item(step, label) <= switch_cost else best_classes[step]
    return path
