"""The interface of a trained model, whichever runtime computes it."""

from abc import ABC, abstractmethod
from collections.abc import Collection

import numpy as np

from advskm_tf.utils.arrays import compute_softmax

# One ensemble member's outputs by name, with one row per window.
MemberOutputs = dict[str, np.ndarray]


class Classifier(ABC):
    """Maps NumPy windows [window, time, channel] to each member's "logits", "features" and other outputs."""

    @property
    @abstractmethod
    def window_shape(self) -> tuple[int, int]:
        """The number of time steps and of channels."""

    @abstractmethod
    def compute_outputs(self, windows: np.ndarray, exclude: Collection[str] = ()) -> list[MemberOutputs]:
        """Return each member's outputs, except those named in `exclude`, for at least one window."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """Return the content of the model's file."""

    def to_tflite(self) -> bytes | None:
        """Return a copy that runs without TensorFlow, if the model needs one."""
        return None

    def predict_probabilities(self, windows: np.ndarray) -> np.ndarray:
        """Return [window, class] probabilities, averaged over the members."""
        return average_probabilities(self.compute_outputs(windows, exclude=["features"]))

    def compute_features(self, windows: np.ndarray) -> np.ndarray:
        """Return [window, feature] features, concatenated over the members."""
        return concatenate_features(self.compute_outputs(windows))


def average_probabilities(members: list[MemberOutputs], output_name: str = "logits") -> np.ndarray:
    """Return the members' mean softmax of the logits named `output_name`."""
    return np.mean([compute_softmax(outputs[output_name]) for outputs in members], axis=0)


def concatenate_features(members: list[MemberOutputs]) -> np.ndarray:
    """Return the members' features side by side."""
    return np.hstack([outputs["features"] for outputs in members])
