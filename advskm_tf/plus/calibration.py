"""The constants of the views that are computed from data: of the sources, and of each domain."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from advskm_tf.data.types import Sensors, parse_sensors
from advskm_tf.plus import signals
from advskm_tf.plus.array_ops import NUMPY_OPS, Array, ArrayOps

# Standard deviations below this fraction of the sources' count as noise.
NOISE_FLOOR = 0.01

# The samples of shorter windows are repeated.
_MIN_WINDOW_LENGTH = 10
# More channels are averaged in groups before they are whitened or convolved.
_MAX_MIXED_CHANNEL_COUNT = 32
_SCALE_COUNT, _KERNEL_WIDTH, _KERNELS_PER_SCALE = 5, 9, 24
_REFERENCE_LEVEL_COUNT = 32
# A window is active above this fraction of the variance of the sources' least active reference windows.
_ACTIVE_VARIANCE_FRACTION = 0.3
# A domain with fewer active windows uses the sources' reference levels.
_MIN_ACTIVE_FRACTION = 0.15


@dataclass(frozen=True)
class InputCalibration:
    """How raw windows are scaled, and the random kernels [scale, tap, channel, filter]."""

    window_length: int
    sensors: Sensors
    is_padded: bool
    channel_mean: np.ndarray
    channel_std: np.ndarray
    kernels: np.ndarray
    sensor_kernels: np.ndarray

    @classmethod
    def fit(cls, windows: np.ndarray, sensors: Sensors, rng: np.random.Generator) -> Self:
        """Compute the calibration from the sources' windows."""
        _, window_length, channel_count = windows.shape
        is_padded = _is_padded(windows)
        if is_padded:
            windows = signals.remove_padding(NUMPY_OPS, windows)
        samples = windows.reshape(-1, channel_count)
        variance = samples.var(0, dtype=np.float64) * (np.ptp(samples, 0) > 0)
        for sensor in map(list, sensors):
            variance[sensor] = variance[sensor].mean()
        length = _get_repeat_count(window_length) * window_length
        mixed_count = min(channel_count, _MAX_MIXED_CHANNEL_COUNT)
        return cls(
            window_length,
            sensors,
            is_padded,
            samples.mean(0, dtype=np.float64).astype(np.float32),
            np.where(variance > 0, np.sqrt(variance), 1).astype(np.float32),
            _draw_kernels(length, mixed_count, _KERNELS_PER_SCALE, rng),
            _draw_kernels(length - 1, 3 * len(sensors), _KERNELS_PER_SCALE // 2, rng),
        )

    def scale_windows(self, ops: ArrayOps, windows: Array) -> Array:
        """Map raw [window, time, channel] to [window, channel, time], in units of the sources' deviation."""
        if self.is_padded:
            windows = signals.remove_padding(ops, windows)
        if (repeat_count := _get_repeat_count(self.window_length)) > 1:
            windows = ops.take(windows, np.repeat(np.arange(self.window_length), repeat_count).tolist(), 1)
        x = ops.swap_time_and_channels(windows)
        return (x - self.channel_mean[:, None]) / self.channel_std[:, None]

    def mix_channels(self, ops: ArrayOps, x: Array) -> Array:
        """Reduce [window, channel, time] to at most `_MAX_MIXED_CHANNEL_COUNT` channels."""
        if x.shape[1] <= _MAX_MIXED_CHANNEL_COUNT:
            return x
        bank = signals.build_filter_bank(x.shape[1], _MAX_MIXED_CHANNEL_COUNT)
        mixed = ops.multiply_matrix(ops.transpose(x, (0, 2, 1)), bank / np.linalg.norm(bank, axis=0))
        return ops.transpose(mixed, (0, 2, 1))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the stored form."""
        return {
            "window_length": np.array(self.window_length),
            "sensors": np.array(self.sensors, int),
            "is_padded": np.array(self.is_padded),
            "channel_mean": self.channel_mean,
            "channel_std": self.channel_std,
            "kernels": self.kernels,
            "sensor_kernels": self.sensor_kernels,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the object that `to_arrays` serialised."""
        return cls(
            int(arrays["window_length"]),
            parse_sensors(arrays["sensors"].tolist()),
            bool(arrays["is_padded"]),
            *(arrays[name] for name in ("channel_mean", "channel_std", "kernels", "sensor_kernels")),
        )


@dataclass(frozen=True)
class DomainCalibration:
    """How a domain's sensors are mounted.

    Attributes
    ----------
    reference_levels : ndarray of shape (level, channel)
        Channel means of active windows. Unlike the domain's mean, they barely depend on its class prior.
    whitening : ndarray of shape (mixed channel, mixed channel)
        Decorrelates the channels (Euclidean alignment; He and Wu, IEEE TBME 2020).
    active_variance : float
        The variance above which a window is active.
    """

    reference_levels: np.ndarray
    whitening: np.ndarray
    active_variance: float

    @classmethod
    def fit(cls, windows: np.ndarray, calibration: InputCalibration, source: Self | None = None) -> Self:
        """Calibrate a source, or with `source` a target, from a sample of its raw windows."""
        ops = NUMPY_OPS
        mean, centered, std = signals.center_signals(ops, calibration.scale_windows(ops, windows))
        rms = signals.compute_rms(ops, std)
        mixed = calibration.mix_channels(ops, centered / (rms + NOISE_FLOOR)[:, None, None])
        covariance = (mixed @ mixed.transpose(0, 2, 1)).mean(0, dtype=np.float64) / mixed.shape[2]
        # An overflow is reported when the views are computed.
        eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(covariance))
        whitening = (eigenvectors / np.sqrt(np.maximum(eigenvalues, 0) + 1e-3)).astype(np.float32)
        variance = rms.astype(np.float64) ** 2
        if source is None:
            indices = _select_reference_windows(variance)
            return cls(
                mean[indices], whitening, _ACTIVE_VARIANCE_FRACTION * np.quantile(variance[indices], 0.1)
            )
        is_active = variance > source.active_variance
        if is_active.mean() < _MIN_ACTIVE_FRACTION:
            return cls(source.reference_levels, whitening, source.active_variance)
        levels = mean[is_active][_select_reference_windows(variance[is_active])]
        return cls(levels, whitening, source.active_variance)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the stored form."""
        return {
            "reference_levels": self.reference_levels,
            "whitening": self.whitening,
            "active_variance": np.array(self.active_variance),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the object that `to_arrays` serialised."""
        return cls(arrays["reference_levels"], arrays["whitening"], float(arrays["active_variance"]))


def list_scales(length: int) -> list[int]:
    """Return the time steps between a kernel's taps at each scale. The widest spans half the window."""
    return sorted(set(np.geomspace(1, max(length / 16, 1), _SCALE_COUNT).round().astype(int).tolist()))


def _get_repeat_count(window_length: int) -> int:
    return -(-_MIN_WINDOW_LENGTH // window_length)


def _is_padded(windows: np.ndarray) -> bool:
    """Return whether most windows vary, and then hold a shared constant for their last tenth."""
    tail = windows[:, -max(windows.shape[1] // 10, 2) :]
    has_constant_tail = (tail == np.median(windows[:, -1], 0)).all((1, 2))
    if has_constant_tail.mean() <= 0.5:
        return False
    return bool(np.mean(has_constant_tail & (windows != windows[:, -1:]).any((1, 2))) > 0.5)


def _draw_kernels(length: int, channel_count: int, filter_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return zero-mean, unit-norm kernels, each of which reads one to three channels."""
    scale_count = len(list_scales(length))
    kernels = rng.normal(size=(scale_count, _KERNEL_WIDTH, channel_count, filter_count))
    ranks = rng.random((scale_count, 1, channel_count, filter_count)).argsort(2)
    kernels = (kernels - kernels.mean(1, keepdims=True)) * (ranks < rng.integers(1, 4, filter_count))
    return (kernels / np.sqrt(np.square(kernels).sum((1, 2), keepdims=True))).astype(np.float32)


def _select_reference_windows(variance: np.ndarray) -> np.ndarray:
    """Return the windows at fixed quantiles of the cumulative variance."""
    order = np.argsort(variance, kind="stable")
    cumulative = np.cumsum(variance[order] + 1e-12)
    return order[np.searchsorted(cumulative, cumulative[-1] * np.linspace(0.1, 0.99, _REFERENCE_LEVEL_COUNT))]
