"""Detection of windows that fit no class: far from the target's known windows, or from a faulty sensor."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from advskm_tf.classifier import Classifier, MemberOutputs, average_probabilities, concatenate_features
from advskm_tf.plus.array_ops import NUMPY_OPS
from advskm_tf.plus.extraction import get_sample_size
from advskm_tf.utils.arrays import compute_squared_distances, sample_indices
from advskm_tf.utils.stored_format import decode_arrays, encode_arrays

# The score of a constant, clipped or wrongly scaled window. Other scores are lower.
FAULT_SCORE = 100.0

_MAX_WINDOW_COUNT, _MAX_VALUE_COUNT = 2048, 2**23
_MAX_PROTOTYPE_COUNT, _WINDOWS_PER_PROTOTYPE = 64, 8
# The signal limits flag a few more.
_FLAGGED_FRACTION = 0.008
_BLOCK_COUNT, _FOLD_COUNT = 40, 4
# A class with fewer windows takes the signal limits of all classes together.
_MIN_CLASS_SIZE = 8


@dataclass(frozen=True)
class NoveltyDetector:
    """Scores a window by its distance to the nearest prototype. About 1% of known windows score over 1.

    Attributes
    ----------
    prototypes : ndarray of shape (prototype, feature)
        k-means centres of the model's features.
    radii : ndarray of shape (prototype,)
        The distance from each that scores 1.
    signal_limits : ndarray of shape (class, 2, channel + 2)
        For each predicted class, the lowest and highest value of `compute_signal_statistics`.
    allows_constant : bool
        Whether constant windows occur in the labelled sources, as with a machine that is switched off.
    threshold : float
        A window is unknown from this score. Without a target, only faulty windows are.
    """

    prototypes: np.ndarray
    radii: np.ndarray
    signal_limits: np.ndarray
    allows_constant: bool
    threshold: float

    @classmethod
    def fit(cls, model: Classifier, windows: np.ndarray, is_target: bool, allows_constant: bool) -> Self:
        """Describe `windows`, which are the target's, or the sources' if the model has no target."""
        size = get_sample_size(windows.shape[1:], _MAX_WINDOW_COUNT, _MAX_VALUE_COUNT)
        windows = exclude_constant_windows(windows[sample_indices(len(windows), size)], allows_constant)
        return cls.from_outputs(windows, model.compute_outputs(windows), is_target, allows_constant)

    @classmethod
    def from_outputs(
        cls, windows: np.ndarray, members: list[MemberOutputs], is_target: bool, allows_constant: bool
    ) -> Self:
        """Do as `fit`, from the model's outputs for `windows`."""
        features, probabilities = concatenate_features(members), average_probabilities(members)
        prototypes, radii = _fit_prototypes(features)
        # Consecutive windows may overlap, so the percentile is measured on held-out blocks of them.
        folds = np.arange(len(features)) * min(_BLOCK_COUNT, len(features)) // len(features) % _FOLD_COUNT
        scores = [
            _compute_distance_scores(features[folds == fold], *_fit_prototypes(features[folds != fold]))
            for fold in (np.unique(folds) if len(features) > 1 else ())
        ]
        scale = np.quantile(np.concatenate(scores), 1 - _FLAGGED_FRACTION) if scores else np.inf
        statistics, classes = compute_signal_statistics(windows), probabilities.argmax(1)
        limits = [
            _compute_signal_limits(statistics[mask] if mask.sum() >= _MIN_CLASS_SIZE else statistics)
            for mask in classes == np.arange(probabilities.shape[1])[:, None]
        ]
        # With under 100 windows, the 99th percentile lies beyond the highest score.
        scale *= max(100 / len(features), 1) ** 0.25
        radii = (radii * max(scale, 1)).astype(np.float32)
        return cls(prototypes, radii, np.array(limits), allows_constant, 1.0 if is_target else FAULT_SCORE)

    def compute_scores(self, windows: np.ndarray, members: list[MemberOutputs]) -> np.ndarray:
        """Return the score of each window, given the model's outputs for them."""
        with np.errstate(all="ignore"):
            scores = _compute_distance_scores(concatenate_features(members), self.prototypes, self.radii)
            statistics = compute_signal_statistics(windows)
        limits = self.signal_limits[average_probabilities(members).argmax(1)]
        is_normal = ((statistics >= limits[:, 0]) & (statistics <= limits[:, 1])).all(1)
        if not self.allows_constant:
            is_normal &= statistics[:, :-2].min(1) < 1
        return np.where(is_normal, np.fmin(scores, FAULT_SCORE - 1), FAULT_SCORE).astype(np.float32)

    def to_bytes(self) -> bytes:
        """Return the content of the detector's `.npz` file."""
        return encode_arrays(
            {
                "prototypes": self.prototypes,
                "radii": self.radii,
                "signal_limits": self.signal_limits,
                "allows_constant": self.allows_constant,
                "threshold": self.threshold,
            }
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Load the result of `to_bytes`."""
        arrays = decode_arrays(content)
        prototypes, radii, limits = (arrays[name] for name in ("prototypes", "radii", "signal_limits"))
        return cls(prototypes, radii, limits, bool(arrays["allows_constant"]), float(arrays["threshold"]))


def find_constant_windows(windows: np.ndarray) -> np.ndarray:
    """Return a mask of the windows in which no channel changes."""
    return (windows == windows[:, :1]).all((1, 2))


def exclude_constant_windows(windows: np.ndarray, allows_constant: bool) -> np.ndarray:
    """Drop a dead sensor's windows, which would distort a domain's mean and its class proportions."""
    if allows_constant or (is_constant := find_constant_windows(windows)).all() or not is_constant.any():
        return windows
    return windows[~is_constant]


def compute_signal_statistics(windows: np.ndarray) -> np.ndarray:
    """Return each channel's fraction of samples at its extremes, which is 1 if it is constant.

    Two further columns hold the log norm of the window, with and without its means.
    """
    x = np.ascontiguousarray(windows.transpose(0, 2, 1), np.float32)
    low, high = x.min(2, keepdims=True), x.max(2, keepdims=True)
    extreme_counts = np.count_nonzero((x == low) | (x == high), 2) - (low < high)[..., 0] * 2
    rows = [part.reshape(len(x), -1) for part in (x, x - NUMPY_OPS.average_last_axis(x)[..., None])]
    log_norms = [np.log(np.vecdot(part, part) + 1e-30) / 2 for part in rows]
    return np.column_stack([extreme_counts / x.shape[2], *log_norms])


def _compute_signal_limits(statistics: np.ndarray) -> np.ndarray:
    """Use inner quantiles, since the unlabelled windows may include faulty ones."""
    low, high, highest = np.quantile(statistics, [0.1, 0.9, 0.97], 0)
    tie_limits = np.maximum(2 * high + 0.06, np.minimum(1.25 * highest, 0.9))[:-2]
    margins = np.clip(2 * (high - low)[-2:], np.log([2, 3.5]), [np.log(3), np.inf])
    return np.array([[*0 * tie_limits, *low[-2:] - margins], [*tie_limits, *high[-2:] + margins]])


def _fit_prototypes(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return k-means centres, and each cluster's radius, drawn towards the mean radius."""
    count = int(np.clip(len(features) // _WINDOWS_PER_PROTOTYPE, 1, _MAX_PROTOTYPE_COUNT))
    centers = features[np.linspace(0, len(features) - 1, count).astype(int)]
    for _ in range(4):
        distances = compute_squared_distances(features, centers)
        members = (distances.argmin(1) == np.arange(len(centers))[:, None]).astype(np.float32)
        # A centre of one window would be that window.
        members = members[members.sum(1) >= min(2, len(features))]
        centers = members @ features / members.sum(1, keepdims=True)
    distances = compute_squared_distances(features, centers).min(1)
    return centers, np.sqrt((members @ distances + 4 * distances.mean()) / (members.sum(1) + 3)) + 1e-6


def _compute_distance_scores(features: np.ndarray, prototypes: np.ndarray, radii: np.ndarray) -> np.ndarray:
    return np.sqrt((compute_squared_distances(features, prototypes) / np.square(radii)).min(1))
