"""A check that new windows have the scale of the training data, which fails for other units."""

from collections.abc import Sequence

import numpy as np

from advskm_tf.data.types import Sensors
from advskm_tf.utils.errors import UserError

# The median window may lie this factor outside the training data's range.
_TOLERANCE = 2.5
_MAX_WINDOW_COUNT = 1000


def compute_rms_ranges(
    domains: Sequence[np.ndarray], sensors: Sensors, known_ranges: Sequence[Sequence[float]] = ()
) -> list[list[float]]:
    """Return the lowest and highest window RMS of each channel group in `domains`, and in `known_ranges`."""
    quantiles = np.array([np.quantile(_compute_rms(x, sensors), [0.01, 0.99], 0) for x in domains])
    if known_ranges:
        quantiles = np.concatenate([quantiles, np.transpose(known_ranges)[None]])
    return np.stack([quantiles[:, 0].min(0), quantiles[:, 1].max(0)], 1).tolist()


def require_training_scale(
    x: np.ndarray,
    rms_ranges: Sequence[Sequence[float]],
    sensors: Sensors,
    channel_names: Sequence[str],
    origin: object,
) -> None:
    """Raise `UserError`, naming `origin`, if the median window of `x` is far outside `rms_ranges`."""
    groups = _get_channel_groups(x.shape[2], sensors)
    for group, rms, (low, high) in zip(
        groups, np.median(_compute_rms(x, sensors), 0), rms_ranges, strict=False
    ):
        if high and not low / _TOLERANCE <= rms <= high * _TOLERANCE:
            names = ", ".join(channel_names[channel] for channel in group)[:200]
            raise UserError(
                f"{origin}: the RMS of {names} is {rms:.3g}, but was {low:.3g} to {high:.3g} in training. "
                "Convert the values to the training data's units, or pass --nocheck_scale if they are right"
            )


def _get_channel_groups(channel_count: int, sensors: Sensors) -> list[Sequence[int]]:
    """Return all channels, each sensor, and each other channel. A rotation keeps a sensor's RMS."""
    other_channels = sorted(set(range(channel_count)).difference(*sensors))
    return [range(channel_count), *sensors, *([channel] for channel in other_channels)]


def _compute_rms(x: np.ndarray, sensors: Sensors) -> np.ndarray:
    x = x[:: -(-len(x) // _MAX_WINDOW_COUNT)]
    power = np.einsum("wtc,wtc->wc", x, x, dtype=np.float64) / x.shape[1]
    return np.sqrt([power[:, group].sum(1) for group in _get_channel_groups(x.shape[2], sensors)]).T
