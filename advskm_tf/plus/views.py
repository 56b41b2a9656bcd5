"""The views of a window: families of fixed features. Stored models depend on their exact definition."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from advskm_tf.plus import signals
from advskm_tf.plus.array_ops import Array, ArrayOps
from advskm_tf.plus.calibration import NOISE_FLOOR, DomainCalibration, InputCalibration, list_scales
from advskm_tf.plus.signals import build_filter_bank, compute_rms, flatten_rows

# "orientation_free" exists only if 3-axis sensors are declared.
VIEW_NAMES = ("statistics", "spectrum", "peaks", "envelope", "waveform", "convolutions", "orientation_free")
# The further output of `compute_views`: each channel's mean, and last the RMS about the means.
LEVELS = "levels"

_POWER_FLOOR = 0.01
_FRAME_LENGTH = 256
_MAX_POSITION_COUNT = 128


def compute_views(
    ops: ArrayOps, windows: Array, calibration: InputCalibration, domain: DomainCalibration
) -> dict[str, Array]:
    """Return each view's [window, feature] values, and `LEVELS`, from raw [window, time, channel]."""
    mean, centered, std = signals.center_signals(ops, calibration.scale_windows(ops, windows))
    rms = ops.expand_dims(compute_rms(ops, std), 1)
    log_rms = ops.log(rms + NOISE_FLOOR)
    normalized = centered / ops.expand_dims(rms + NOISE_FLOOR, 2)
    standardized = centered / ops.expand_dims(std + 2 * NOISE_FLOOR, 2)
    mixed = calibration.mix_channels(ops, normalized)
    energy, offset = [rms, log_rms], _compute_level_offset(ops, mean, domain.reference_levels)
    envelope = compute_rms(ops, signals.compute_slope(normalized), 1)
    envelope = ops.expand_dims(
        envelope / ops.expand_dims(ops.average_last_axis(envelope) + 2 * NOISE_FLOOR, 1), 1
    )
    relative_std = ops.log(std + NOISE_FLOOR) - log_rms
    parts = {
        "statistics": [mean, *offset, *energy, relative_std, *_compute_moments(ops, standardized)],
        "spectrum": [*energy, *_compute_spectra(ops, standardized, std)],
        "peaks": _compute_peaks(ops, mixed, domain.whitening),
        "envelope": [_compute_envelope_spectrum(ops, envelope)],
        "waveform": _compute_waveform(ops, normalized, envelope),
        "convolutions": [*offset, *energy, *_compute_responses(ops, mixed, calibration.kernels, True)],
        LEVELS: [mean, rms],
    }
    if calibration.sensors:
        free_parts = _compute_orientation_free(ops, mean, centered, log_rms, calibration)
        parts["orientation_free"] = [*offset, *energy, *free_parts]
    return {name: ops.concatenate([flatten_rows(ops, x) for x in part], 1) for name, part in parts.items()}


def concatenate_views(chunks: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Stack the rows of several results of `compute_views`."""
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _compute_level_offset(ops: ArrayOps, mean: Array, reference_levels: np.ndarray) -> list[Array]:
    """Return a window's mean relative to its domain's nearest reference levels, and the log distance."""
    center = reference_levels.mean(0)
    mean, levels = mean - center, reference_levels - center
    logits = ops.multiply_matrix(mean, 4 * levels.T) - 2 * np.vecdot(levels, levels)
    weights = ops.exp(logits - ops.max(logits, 1, keepdims=True))
    offset = mean - ops.multiply_matrix(weights / ops.sum(weights, 1, keepdims=True), levels)
    return [offset, ops.log(compute_rms(ops, offset) + 0.1)]


def _compute_moments(ops: ArrayOps, standardized: Array) -> list[Array]:
    """Return the shape statistics and the correlations of the signals and of their slopes."""
    slope = signals.compute_slope(standardized)
    slope_rms = compute_rms(ops, slope) + 2 * NOISE_FLOOR
    slope = slope / ops.expand_dims(slope_rms, 2)
    parts = [ops.log(slope_rms)]
    for x in (standardized, slope):
        skewness = ops.average_product(x * x, x)
        parts += [ops.sign(skewness) * ops.log(1 + ops.abs(skewness)), ops.average_last_axis(ops.abs(x))]
        parts += [ops.log(1 + ops.maximum(extreme, 0.0)) for extreme in (ops.max(x, 2), -ops.min(x, 2))]
    if standardized.shape[1] > 1:
        pairs = ((standardized, standardized), (standardized[:, :, 1:], slope), (slope, slope))
        parts += [signals.compute_correlations(ops, *pair) for pair in pairs]
    return parts


def _compute_log_bands(ops: ArrayOps, power: Array, band_count: int, log_offset: float = 0) -> Array:
    bank = build_filter_bank(power.shape[-1], band_count, log_offset)
    return ops.log(ops.multiply_matrix(power, bank) + _POWER_FLOOR)


def _normalize_power(ops: ArrayOps, power: Array, floor: float = 1e-9) -> Array:
    """Scale to a mean of 1, unless the power is below `floor`."""
    return power / ops.expand_dims(ops.average_last_axis(power) + floor, 1)


def _compute_spectra(ops: ArrayOps, standardized: Array, std: Array) -> list[Array]:
    """Return each channel's band powers, and the total's spectrum, cumulative sum and autocorrelation."""
    power = signals.compute_power(ops, standardized, _FRAME_LENGTH)
    total = _normalize_power(ops, ops.sum(power * ops.expand_dims(std * std, 2), 1))
    return [
        _compute_log_bands(ops, power, 12, 4),
        _compute_log_bands(ops, power, max(192 // power.shape[1], 8)),
        ops.log(total + _POWER_FLOOR),
        ops.multiply_matrix(total, _build_shape_matrix(power.shape[2])),
    ]


@lru_cache(16)
def _build_shape_matrix(bin_count: int) -> np.ndarray:
    cumulative = np.cumsum(build_filter_bank(bin_count, 24, 4)[::-1], 0)[::-1]
    autocorrelation = np.cos(2 * np.pi * np.outer(np.arange(bin_count), np.arange(1, 33)) / 128)
    return (np.hstack([cumulative, autocorrelation]) / bin_count).astype(np.float32)


def _compute_peaks(ops: ArrayOps, mixed: Array, whitening: np.ndarray) -> list[Array]:
    """Return the log spectrum of the spatially whitened signals, and its excess over its local mean."""
    whitened = ops.transpose(ops.multiply_matrix(ops.transpose(mixed, (0, 2, 1)), whitening), (0, 2, 1))
    power = ops.mean(signals.compute_power(ops, whitened, 2 * _FRAME_LENGTH), 1)
    log_power = ops.log(_normalize_power(ops, power, 1e-3) + _POWER_FLOOR)
    return [log_power - ops.multiply_matrix(log_power, _build_smoothing_matrix(power.shape[1])), log_power]


@lru_cache(16)
def _build_smoothing_matrix(bin_count: int) -> np.ndarray:
    distances = np.subtract.outer(np.arange(bin_count), np.arange(bin_count)) / 4
    weights = np.exp(-(distances**2) / 2) * (np.abs(distances) < 5)
    return (weights / weights.sum(0)).astype(np.float32)


def _compute_envelope_spectrum(ops: ArrayOps, envelope: Array) -> Array:
    pooled = signals.pool_samples(ops, envelope, -(-envelope.shape[2] // _FRAME_LENGTH))
    centered = pooled - ops.expand_dims(ops.average_last_axis(pooled), 2)
    return _compute_log_bands(ops, signals.compute_power(ops, centered, _FRAME_LENGTH), 48, 8)


def _compute_waveform(ops: ArrayOps, normalized: Array, envelope: Array) -> list[Array]:
    """Return the signals and their envelope in bins of time, for events that are aligned to the window."""
    _, channel_count, length = normalized.shape
    return [
        ops.multiply_matrix(normalized, build_filter_bank(length, min(max(128 // channel_count, 8), 32))),
        ops.log(ops.multiply_matrix(envelope, build_filter_bank(envelope.shape[2], 16)) + 0.1),
    ]


def _compute_responses(ops: ArrayOps, x: Array, kernels: np.ndarray, with_extremes: bool) -> list[Array]:
    """Return the energy and the tails of the responses to random kernels, at several time scales."""
    parts = []
    for scale, kernel in zip(list_scales(x.shape[2]), kernels, strict=True):
        pooled = signals.pool_samples(ops, x, factor := max(scale // 2, 1))
        stride = max(pooled.shape[2] // _MAX_POSITION_COUNT, 1)
        response = ops.convolve_signals(pooled, kernel, scale // factor, stride)
        rms = compute_rms(ops, response, 1) + 2 * NOISE_FLOOR
        threshold = ops.expand_dims(rms / 2, 1)
        upper = ops.mean(ops.maximum(response, threshold), 1)
        lower = ops.mean(ops.minimum(response, -threshold), 1)
        parts += [ops.log(rms), (upper + lower) / rms, (upper - lower) / rms]
        if with_extremes:
            parts += [ops.max(response, 1) / rms, ops.min(response, 1) / rms]
    return parts


def _compute_orientation_free(
    ops: ArrayOps, mean: Array, centered: Array, log_rms: Array, calibration: InputCalibration
) -> list[Array]:
    """Return features of each sensor's motion along its mean, magnitude, and magnitude of slope."""
    indices, length = np.ravel(calibration.sensors).tolist(), centered.shape[2]
    shape = (-1, len(calibration.sensors), 3)
    raw_mean = mean + calibration.channel_mean / calibration.channel_std
    direction = ops.reshape(ops.take(raw_mean, indices, 1), shape)
    direction = direction / ops.expand_dims(compute_rms(ops, direction) * 3**0.5 + 1e-6, 2)
    motion = ops.reshape(ops.take(centered, indices, 1), (*shape, length))
    along_mean = ops.sum(motion * ops.expand_dims(direction, 3), 2)
    magnitudes = [compute_rms(ops, x, 2) * 3**0.5 for x in (motion, motion[..., 1:] - motion[..., :-1])]
    derived = ops.concatenate([along_mean[:, :, 1:], magnitudes[0][:, :, 1:], magnitudes[1]], 1)
    _, derived, derived_std = signals.center_signals(ops, derived)
    derived = derived / ops.expand_dims(derived_std + 2 * NOISE_FLOOR, 2)

    # The traces of the covariance's powers determine its eigenvalues.
    trace = ops.average_product(magnitudes[0], magnitudes[0]) + NOISE_FLOOR**2
    products = ops.matmul(motion, ops.transpose(motion, (0, 1, 3, 2)))
    covariance = products / ops.reshape(trace * length, (*shape[:2], 1, 1))
    return [
        ops.log(trace),
        ops.sum(covariance * covariance, (2, 3)),
        ops.sum(ops.matmul(covariance, covariance) * covariance, (2, 3)),
        ops.log(derived_std + NOISE_FLOOR) - log_rms,
        *_compute_moments(ops, derived),
        _compute_log_bands(ops, signals.compute_power(ops, derived, _FRAME_LENGTH), 12, 4),
        *_compute_responses(ops, derived, calibration.sensor_kernels, False),
    ]
