"""The trained model: the views, a projection of each, and one linear layer."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from advskm_tf.classifier import Classifier, MemberOutputs
from advskm_tf.plus.array_ops import NUMPY_OPS, Array, ArrayOps
from advskm_tf.plus.calibration import DomainCalibration
from advskm_tf.plus.extraction import map_chunks
from advskm_tf.plus.source_statistics import MAX_Z_SCORE, SourceStatistics, ViewStatistics
from advskm_tf.plus.views import compute_views, concatenate_views
from advskm_tf.utils.stored_format import add_key_prefix, decode_arrays, encode_arrays, select_key_prefix


@dataclass(frozen=True)
class PlusModel(Classifier):
    """A model of advskm_plus. It includes the sources' statistics, so it can be adapted again.

    Attributes
    ----------
    domain : DomainCalibration
        The target's.
    centers, projections : dict of ndarray
        By view: the value that is subtracted from each feature, and the matrix [feature, dimension].
    weights : ndarray of shape (view × dimension, class)
    bias : ndarray of shape (class,)
    """

    source: SourceStatistics
    domain: DomainCalibration
    centers: dict[str, np.ndarray]
    projections: dict[str, np.ndarray]
    weights: np.ndarray
    bias: np.ndarray

    @property
    def window_shape(self) -> tuple[int, int]:
        return self.source.calibration.window_length, len(self.source.calibration.channel_mean)

    def apply_layers(self, ops: ArrayOps, windows: Array) -> dict[str, Array]:
        """Return "features" and "logits", as NumPy arrays or as Keras tensors."""
        return self.classify_views(ops, compute_views(ops, windows, self.source.calibration, self.domain))

    def classify_views(self, ops: ArrayOps, views: Mapping[str, Array]) -> dict[str, Array]:
        """Apply the layers that follow `compute_views`."""
        parts = [
            ops.multiply_matrix(
                compute_z_scores(ops, views[name], view, self.centers[name]), self.projections[name]
            )
            for name, view in self.source.views.items()
        ]
        features = ops.concatenate(parts, 1)
        return {"features": features, "logits": ops.multiply_matrix(features, self.weights) + self.bias}

    def compute_outputs(self, windows: np.ndarray, exclude: Collection[str] = ()) -> list[MemberOutputs]:
        def compute_chunk(chunk: np.ndarray) -> MemberOutputs:
            return {name: x for name, x in self.apply_layers(NUMPY_OPS, chunk).items() if name not in exclude}

        return [concatenate_views(map_chunks(compute_chunk, windows))]

    def to_bytes(self) -> bytes:
        arrays = {"weights": self.weights, "bias": self.bias}
        parts: dict[str, Mapping[str, np.ndarray]] = {
            "source": self.source.to_arrays(),
            "domain": self.domain.to_arrays(),
            "centers": self.centers,
            "projections": self.projections,
        }
        for prefix, part in parts.items():
            arrays |= add_key_prefix(prefix, part)
        return encode_arrays(arrays)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Load the result of `to_bytes`."""
        arrays = decode_arrays(content)
        return cls(
            SourceStatistics.from_arrays(select_key_prefix("source", arrays)),
            DomainCalibration.from_arrays(select_key_prefix("domain", arrays)),
            select_key_prefix("centers", arrays),
            select_key_prefix("projections", arrays),
            arrays["weights"],
            arrays["bias"],
        )


def compute_z_scores(ops: ArrayOps, features: Array, view: ViewStatistics, center: np.ndarray) -> Array:
    """Select, standardise and clip a view's features."""
    if len(view.feature_indices) < features.shape[1]:
        features = ops.take(features, view.feature_indices.tolist(), 1)
    return ops.clip((features - center) / view.std, -MAX_Z_SCORE, MAX_Z_SCORE)
