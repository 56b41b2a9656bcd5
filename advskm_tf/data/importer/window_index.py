"""The windows of an import, as indices into its samples."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from advskm_tf.data.importer.diagnostics import Diagnostics


@dataclass
class WindowSet:
    """One entry per window."""

    view_indices: np.ndarray
    domain_codes: np.ndarray
    label_codes: np.ndarray
    # The contiguous recording that the window is from, and its first sample there.
    segment_ids: np.ndarray
    starts: np.ndarray

    def __len__(self) -> int:
        return len(self.view_indices)


@dataclass
class WindowIndex:
    """Windows, which are copied out of the samples only on request, with their metadata."""

    # [view index, time, channel]: every possible window, as a view of the samples.
    window_view: np.ndarray
    # A source's windows restart at each change of label. A target's are independent of the labels.
    source_windows: WindowSet
    target_windows: WindowSet
    # For each target window: its "file" index, its "start" row there, and the row after its last, "end".
    # For a trained model's recordings also its "time" and "end_time", as written.
    origins: pl.DataFrame
    domain_names: list[str]
    label_names: list[str]
    # The label codes, in the order of the class indices.
    class_order: list[int]
    channel_names: list[str]
    diagnostics: Diagnostics
    # Fields of `ImportedDatasetInfo`, and reading options, that were determined from the files.
    dataset_fields: dict[str, Any] = field(default_factory=dict)
    reading_options: dict[str, Any] = field(default_factory=dict)
    is_presegmented: bool = False
    # By view index, the index in `SPLITS` that the files assign, or -1. None if they assign no split.
    split_ids: np.ndarray | None = None

    @property
    def window_length(self) -> int:
        """The number of samples in a window."""
        return self.window_view.shape[1]

    @property
    def stride(self) -> int:
        """The number of samples from one window's start to the next. Ready windows count as adjacent."""
        return self.reading_options.get("stride", self.window_length)

    def get_windows(self, view_indices: np.ndarray) -> np.ndarray:
        """Return a contiguous copy, [window, time, channel], of the windows at `view_indices`."""
        return np.ascontiguousarray(self.window_view[view_indices])
