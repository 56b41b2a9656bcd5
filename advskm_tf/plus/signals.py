"""Signal processing on `ArrayOps`. Signals are [window, channel, time], unless stated."""

from functools import lru_cache

import numpy as np

from advskm_tf.plus.array_ops import Array, ArrayOps

# Channels are correlated within groups of at most this size, so that cost is linear in the channels.
_MAX_GROUP_SIZE = 16


def compute_rms(ops: ArrayOps, x: Array, axis: int = -1) -> Array:
    """Return the root mean square over `axis`."""
    return ops.sqrt(ops.average_product(x, x, axis))


def center_signals(ops: ArrayOps, x: Array) -> tuple[Array, Array, Array]:
    """Return the mean, the signals minus it, and their standard deviation."""
    # Counted from its first sample, a constant signal is exactly 0, without rounding errors to normalise.
    shifted = x - x[:, :, :1]
    mean = ops.average_last_axis(shifted)
    centered = shifted - ops.expand_dims(mean, 2)
    return mean + x[:, :, 0], centered, compute_rms(ops, centered)


def compute_slope(x: Array) -> Array:
    """Return the first differences."""
    return x[:, :, 1:] - x[:, :, :-1]


def flatten_rows(ops: ArrayOps, x: Array) -> Array:
    """Return one row for each window."""
    return ops.reshape(x, (-1, int(np.prod(x.shape[1:]))))


def pool_samples(ops: ArrayOps, x: Array, factor: int) -> Array:
    """Average blocks of `factor` time steps."""
    if factor == 1:
        return x
    length = x.shape[2] // factor
    return ops.average_last_axis(ops.reshape(x[:, :, : length * factor], (-1, x.shape[1], length, factor)))


def resample_windows(ops: ArrayOps, windows: Array, times: Array) -> Array:
    """Interpolate [window, time, channel] linearly at each window's own `times`."""
    left = ops.minimum(ops.floor(times), windows.shape[1] - 2.0)
    first, second = (ops.gather_samples(windows, left + offset) for offset in (0, 1))
    return first + (second - first) * ops.expand_dims(times - left, 2)


def remove_padding(ops: ArrayOps, windows: Array) -> Array:
    """Stretch the samples before a constant tail over the whole of [window, time, channel]."""
    steps = np.arange(windows.shape[1], dtype=np.float32)
    differs = ops.sign(ops.max(ops.abs(windows - windows[:, -1:]), 2))
    return resample_windows(ops, windows, ops.max(differs * steps, 1, keepdims=True) * (steps / steps[-1]))


def compute_correlations(ops: ArrayOps, first: Array, second: Array) -> Array:
    """Return the mean product of each channel in `first` with the later ones of its group in `second`."""
    _, channel_count, length = first.shape
    group_count = -(-channel_count // _MAX_GROUP_SIZE)
    size = channel_count // group_count
    first, second = (
        ops.reshape(x[:, : group_count * size], (-1, group_count, size, length)) for x in (first, second)
    )
    products = flatten_rows(ops, ops.matmul(first, ops.transpose(second, (0, 1, 3, 2))))
    indices = np.flatnonzero(np.triu(np.ones((group_count, size, size)), 1))
    return ops.take(products, indices.tolist(), 1) / length


def compute_power(ops: ArrayOps, x: Array, frame_length: int) -> Array:
    """Return Welch's spectrum [window, channel, bin], from frames of about `frame_length` time steps."""
    _, channel_count, length = x.shape
    frame_count = max(round(2 * length / frame_length) - 1, 1)
    if frame_count > 1:
        hop = length // (frame_count + 1)
        blocks = ops.reshape(x[:, :, : hop * (frame_count + 1)], (-1, channel_count, frame_count + 1, hop))
        x = ops.concatenate([blocks[:, :, :-1], blocks[:, :, 1:]], 3)
    spectra = ops.multiply_matrix(x, _build_fourier_matrix(x.shape[-1], 1.0 if frame_count > 1 else 0.5))
    parts = ops.reshape(spectra, (-1, channel_count, 2 * frame_count, spectra.shape[-1] // 2))
    return 2 * ops.average_product(parts, parts, 2)


@lru_cache(64)
def build_filter_bank(bin_count: int, band_count: int, log_offset: float = 0) -> np.ndarray:
    """Return [bin, band] weights that average triangular bands, evenly spaced or in log(bin + offset)."""
    positions = np.log(np.arange(bin_count) + log_offset) if log_offset else np.arange(bin_count)
    centers, spacing = np.linspace(positions[0], positions[-1], min(band_count, bin_count), retstep=True)
    weights = np.maximum(1 - np.abs(positions[:, None] - centers) / spacing, 0)
    return (weights / np.maximum(weights.sum(0), 1e-9)).astype(np.float32)


@lru_cache(16)
def _build_fourier_matrix(length: int, taper_fraction: float) -> np.ndarray:
    """Return [time, 2 × bin]: cosines and sines, times a Tukey window of unit energy."""
    edge_distance = np.minimum(np.arange(length), length - np.arange(length)) / length
    taper = np.sin(np.pi / 2 * np.minimum(2 * edge_distance / taper_fraction, 1)) ** 2
    angles = 2 * np.pi * np.outer(np.arange(length), np.arange(length // 2 + 1)) / length
    matrix = np.hstack([np.cos(angles), np.sin(angles)]) * (taper / np.linalg.norm(taper))[:, None]
    return matrix.astype(np.float32)
