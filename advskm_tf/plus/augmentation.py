"""Class-preserving random transformations of source windows, which stand for shifts between domains."""

import numpy as np

from advskm_tf.plus.array_ops import NUMPY_OPS
from advskm_tf.plus.calibration import InputCalibration
from advskm_tf.plus.signals import remove_padding, resample_windows

_MAX_LOG_SPEED = 0.2
_MAX_SHIFT_FRACTION = 1 / 24
_LOG_AMPLITUDE_STD, _LOG_CHANNEL_GAIN_STD = 0.25, 0.15
_ROTATION_STD_RADIANS = 0.25
# A sensor's mean often encodes its tilt, which separates postures, so it is rotated only partly.
_MEAN_ROTATION_FRACTION = 0.5
# Below this lag-1 autocorrelation, interpolation would attenuate the signal.
_MIN_AUTOCORRELATION = 0.6


def is_high_frequency(windows: np.ndarray, calibration: InputCalibration) -> bool:
    """Return whether successive samples are too weakly correlated to interpolate, as in vibration."""
    motion = (windows - windows.mean(1, keepdims=True)) / calibration.channel_std
    return bool(np.vdot(motion[:, 1:], motion[:, :-1]) <= _MIN_AUTOCORRELATION * np.vdot(motion, motion))


def augment_windows(
    windows: np.ndarray, calibration: InputCalibration, can_interpolate: bool, rng: np.random.Generator
) -> np.ndarray:
    """Change each window's speed, time offset and gains, and rotate its 3-axis sensors together."""
    if calibration.is_padded:
        windows = remove_padding(NUMPY_OPS, windows)
    row_count, length, channel_count = windows.shape
    speed, shift = rng.uniform(-1, 1, (2, row_count, 1))
    last_index = length - 1
    times = (np.arange(length) - last_index / 2) * np.exp(_MAX_LOG_SPEED * can_interpolate * speed)
    # Time is reflected at both ends.
    times = last_index - np.abs(last_index - np.abs(times + last_index * (0.5 + _MAX_SHIFT_FRACTION * shift)))
    if can_interpolate:
        windows = resample_windows(NUMPY_OPS, windows, times.astype(np.float32))
    else:
        windows = NUMPY_OPS.gather_samples(windows, times.round())
    log_gains = _LOG_AMPLITUDE_STD * rng.normal(size=(row_count, 1, 1))
    log_gains = log_gains + _LOG_CHANNEL_GAIN_STD * rng.normal(size=(row_count, 1, channel_count))
    mean = np.full((1, length), 1 / length, np.float32) @ windows
    motion = (windows - mean) * np.exp(log_gains, dtype=np.float32)
    augmented = mean + motion
    rotation = _build_rotation(_ROTATION_STD_RADIANS * rng.normal(size=(row_count, 3)))
    for sensor in map(list, calibration.sensors):
        augmented[..., sensor] += (
            motion[..., sensor] + _MEAN_ROTATION_FRACTION * mean[..., sensor]
        ) @ rotation
    return augmented


def _build_rotation(axis: np.ndarray) -> np.ndarray:
    """Return R − I, [window, 3, 3], by Cayley's formula."""
    cross = np.cross(axis[:, None] / 2, np.eye(3))
    return (2 * (cross + cross @ cross) / (1 + np.vecdot(axis, axis) / 4)[:, None, None]).astype(np.float32)
