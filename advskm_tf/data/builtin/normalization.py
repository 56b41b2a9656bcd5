"""CoDATS's `--normalize`: each channel of a domain is scaled by the statistics of its training windows."""

from collections.abc import Callable

import numpy as np

from advskm_tf.data.types import Split, Windows

NORMALIZATIONS = ("none", "minmax", "meanstd")
DEFAULT = "meanstd"
_EPSILON = 1e-5


def fit_scaler(samples: np.ndarray, normalize: str) -> Callable[[np.ndarray], np.ndarray]:
    """Return a scaling function fitted to `samples`, [..., channel]. It maps non-finite values to 0."""
    # Float32 sums depend on the summation order. This is CoDATS's: by time step, then by window.
    channels = [channel[np.isfinite(channel)] for channel in samples.T]
    channels = [channel if channel.size else np.zeros(1, np.float32) for channel in channels]
    mean, std, minimum, maximum = (
        np.array([statistic(channel) for channel in channels])
        for statistic in (np.mean, np.std, np.min, np.max)
    )

    def scale_values(x: np.ndarray) -> np.ndarray:
        if normalize == "meanstd":
            x = (x - mean) / (std + _EPSILON)
        elif normalize == "minmax":
            x = (x - minimum) / (maximum - minimum + _EPSILON) - 0.5
        return np.nan_to_num(x, posinf=0, neginf=0)

    return scale_values


def normalize_splits(splits: dict[Split, Windows], normalize: str) -> dict[Split, Windows]:
    """Scale every split by the statistics of the train split."""
    scale_values = fit_scaler(splits["train"].x, normalize)
    return {name: Windows(scale_values(windows.x), windows.y) for name, windows in splits.items()}


def detect_normalization(train: np.ndarray) -> str:
    """Infer `--normalize` from the statistics of the training windows, since records do not store it."""
    channels = [channel for channel in train.T if np.ptp(channel) > 0]
    if channels and all(channel.min() == -0.5 and 0.49 < channel.max() <= 0.5 for channel in channels):
        return "minmax"
    if channels and all(
        abs(channel.mean(dtype=float)) < 0.01 and 0.99 < channel.std(dtype=float) < 1.01
        for channel in channels
    ):
        return "meanstd"
    return "none"
