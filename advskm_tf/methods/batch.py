"""The inputs of one training step, and the network's outputs for them, by part."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple

from advskm_tf.backend import tf

TensorDict = dict[str, tf.Tensor]


class BatchPart(NamedTuple):
    """Windows [row, time, channel] and their labels [row]. A part that the task lacks has no rows."""

    windows: tf.Tensor
    domain_labels: tf.Tensor
    labels: tf.Tensor | None = None

    @property
    def row_count(self) -> int:
        return self.windows.shape[0]


class Batch(NamedTuple):
    """The input of one step, for one ensemble member."""

    # All sources, pooled.
    source: BatchPart
    # Its `labels` are always None.
    target: BatchPart
    # Target windows that the user labelled for training.
    labeled_target: BatchPart
    # The fraction of the run's updates that are complete.
    progress: tf.Tensor
    # For stateless random ops. It depends on the run's seed, the member and the step.
    seed: tf.Tensor

    @property
    def parts(self) -> dict[str, BatchPart]:
        """The parts that have rows, by name."""
        parts = {"source": self.source, "target": self.target, "labeled_target": self.labeled_target}
        return {name: part for name, part in parts.items() if part.row_count}

    @property
    def row_counts(self) -> dict[str, int]:
        return {name: part.row_count for name, part in self.parts.items()}

    @property
    def side_windows(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The sources' windows, and the target's, labelled or not."""
        return self.source.windows, tf.concat([self.target.windows, self.labeled_target.windows], 0)

    def concatenate_parts(self, field_name: str) -> tf.Tensor:
        """Return one field of all parts, with rows in the order of `Outputs.joint`."""
        return tf.concat([getattr(part, field_name) for part in self.parts.values()], 0)


class Outputs:
    """The named outputs of one forward pass over several parts of a batch.

    Parameters
    ----------
    joint : dict of tf.Tensor
        Each output for the rows of all parts.
    row_counts : mapping of str to int
        The parts' names and sizes, in the order of the rows.
    """

    def __init__(self, joint: TensorDict, row_counts: Mapping[str, int]) -> None:
        self.joint, self._row_counts = joint, row_counts
        split_outputs = {name: self.split_rows(rows) for name, rows in joint.items()}
        # Each output for the rows of one part, by the part's name.
        self.parts = {part: {name: split_outputs[name][part] for name in joint} for part in row_counts}

    @property
    def source(self) -> TensorDict:
        return self.parts["source"]

    @property
    def target(self) -> TensorDict:
        return self.parts["target"]

    def split_rows(self, rows: tf.Tensor) -> TensorDict:
        """Split a tensor that has the rows of `joint` by part."""
        bounds = pairwise(accumulate(self._row_counts.values(), initial=0))
        return {part: rows[start:stop] for part, (start, stop) in zip(self._row_counts, bounds, strict=True)}
