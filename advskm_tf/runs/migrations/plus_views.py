"""The network of advskm_plus in format 1: two views of a window, its waveform and its statistics."""

import numpy as np

from advskm_tf.backend import keras
from advskm_tf.networks.factory import LayerFactory, Tensor

ops = keras.ops

REFERENCE_LEVEL_COUNT = 32

# Standard deviations below this fraction of the sources' count as noise.
_NOISE_FLOOR = 0.01
# Longer windows are split into frames, whose spectra are averaged.
_MAX_FRAME_LENGTH = 512
# Each channel is correlated with this many of the next, so that cost stays linear in the channels.
_CORRELATED_CHANNEL_COUNT = 8
# oneDNN is very slow with wider kernels.
_MAX_STRIDE = 10
_MOMENTUM = 0.9


class FeatureExtractor:
    """The fixed part of the network. Its statistics of each domain are in non-trainable embeddings.

    Both models, `unpadding_model` and `feature_model`, take windows and each window's domain label.
    """

    def __init__(
        self, window_length: int, channel_count: int, domain_count: int, factory: LayerFactory
    ) -> None:
        windows, domain_labels = keras.Input((window_length, channel_count)), keras.Input((), dtype="int32")
        widths = {
            "is_padded": 1,
            "channel_mean": channel_count,
            "channel_std": channel_count,
            "reference_levels": REFERENCE_LEVEL_COUNT * channel_count,
        }
        self._tables = [
            factory.register_layer(
                name,
                keras.layers.Embedding(domain_count, width, embeddings_initializer="ones", trainable=False),
            )
            for name, width in widths.items()
        ]
        is_padded, mean, std, reference_levels = (table(domain_labels) for table in self._tables)
        self.unpadding_model = keras.Model([windows, domain_labels], remove_padding(windows, is_padded))
        centered = ops.transpose(windows, (0, 2, 1)) - ops.expand_dims(mean, 2)
        scaled = centered / ops.expand_dims(std, 2)
        reference_levels = keras.layers.Reshape((REFERENCE_LEVEL_COUNT, channel_count))(reference_levels)
        features = _compute_features(scaled, reference_levels, factory)
        self.feature_model = keras.Model([windows, domain_labels], features)


def build_waveform_view(waveform: Tensor, factory: LayerFactory) -> Tensor:
    """Build a small FCN whose first stride, and so its receptive field, grows with the window length."""
    x, (_, window_length, channel_count) = waveform, waveform.shape
    first_stride = max(round(window_length / 32), 1)
    if first_stride > _MAX_STRIDE:
        # The same filters, as narrow ones over blocks of time steps.
        x = keras.layers.ZeroPadding1D((0, -window_length % first_stride))(x)
        x, first_stride = keras.layers.Reshape((-1, first_stride * channel_count))(x), 1
    blocks = ((32, 2 * first_stride, first_stride), (64, 5, 2), (64, 3, 2))
    for index, (filters, width, stride) in enumerate(blocks):
        x = factory.add_conv_block(x, f"block_{index}", filters, width, stride, _MOMENTUM)
    return factory.add_global_pooling(x)


def build_statistics_view(statistics: Tensor, factory: LayerFactory) -> Tensor:
    """Build one dense layer on the normalised statistics."""
    x = factory.add_dropout(factory.add_batch_norm(statistics, "input_batch_norm", _MOMENTUM), "dropout", 0.2)
    x = factory.add_dense(x, "dense", 64, use_bias=False)
    return factory.add_relu(factory.add_batch_norm(x, "batch_norm", _MOMENTUM))


def remove_padding(windows: Tensor, is_padded: Tensor) -> Tensor:
    """Where `is_padded` is 1, stretch the samples before a constant tail over the whole window."""
    length = windows.shape[1]
    differs = ops.sign(ops.max(ops.abs(windows - windows[:, -1:]), 2))
    last_index = ops.max(differs * np.arange(length, dtype=np.float32), 1, keepdims=True)
    last_index = is_padded * last_index + (1 - is_padded) * (length - 1)
    return resample_windows(windows, last_index * np.arange(length, dtype=np.float32) / (length - 1))


def resample_windows(windows: Tensor, times: Tensor) -> Tensor:
    """Interpolate [window, time, channel] linearly at each window's own `times`."""
    left = ops.minimum(ops.floor(times), windows.shape[1] - 2.0)
    first, second = (_gather_samples(windows, ops.cast(left, "int32") + offset) for offset in (0, 1))
    return first + (second - first) * ops.expand_dims(times - left, 2)


def _gather_samples(windows: Tensor, indices: Tensor) -> Tensor:
    return ops.take_along_axis(windows, ops.expand_dims(indices, 2), axis=1)


def _compute_features(x: Tensor, reference_levels: Tensor, factory: LayerFactory) -> dict[str, Tensor]:
    """Return each view's input from [window, channel, time], in units of the sources' deviation."""
    mean = ops.mean(x, 2)
    centered = x - ops.expand_dims(mean, 2)
    std = _compute_rms(centered)
    energy = _compute_rms(std, keepdims=True)
    log_energy = ops.log(energy + _NOISE_FLOOR)
    normalized = centered / ops.expand_dims(energy + _NOISE_FLOOR, 2)
    offset = _compute_level_offset(mean, reference_levels)
    distance = ops.log(_compute_rms(offset, keepdims=True) + 0.1)

    context = ops.concatenate([2 * offset, log_energy / 2, distance], 1)
    waveform = [ops.transpose(normalized, (0, 2, 1)), keras.layers.RepeatVector(x.shape[2])(context)]
    standardized = centered / ops.expand_dims(std + 2 * _NOISE_FLOOR, 2)
    time_bins = _build_filter_bank(np.arange(x.shape[2]), 8, normalize=True)
    statistics = [
        *(mean, offset, distance, energy, log_energy, ops.log(std + _NOISE_FLOOR) - log_energy),
        _multiply_by_constant(normalized, time_bins, "time_bins", factory),
        *_compute_moments_and_correlations(standardized),
        *_compute_spectra(standardized, std, factory),
    ]
    return {
        "waveform": ops.concatenate(waveform, 2),
        "statistics": ops.concatenate([keras.layers.Flatten()(part) for part in statistics], 1),
    }


def _compute_level_offset(mean: Tensor, reference_levels: Tensor) -> Tensor:
    """Return a window's mean relative to the nearest reference levels of its domain."""
    offsets = ops.expand_dims(mean, 1) - reference_levels
    weights = ops.softmax(-2 * ops.sum(ops.square(offsets), 2))
    return ops.sum(ops.expand_dims(weights, 2) * offsets, 1)


def _compute_moments_and_correlations(standardized: Tensor) -> list[Tensor]:
    """Return them for the signals, and for their first differences."""
    _, channel_count, length = standardized.shape
    slope = standardized[:, :, 1:] - standardized[:, :, :-1]
    slope_rms = _compute_rms(slope) + 2 * _NOISE_FLOOR
    slope = slope / ops.expand_dims(slope_rms, 2)
    parts = [ops.log(slope_rms)]
    pair_indices = [
        i * channel_count + j
        for i in range(channel_count)
        for j in range(i + 1, channel_count)[:_CORRELATED_CHANNEL_COUNT]
    ]
    for signal, other in ((standardized, standardized), (slope, standardized[:, :, 1:])):
        skew = ops.mean(signal * ops.square(signal), 2)
        parts += [ops.sign(skew) * ops.log(1 + ops.abs(skew)), ops.mean(ops.abs(signal), 2)]
        if pair_indices:
            products = ops.matmul(other, ops.transpose(signal, (0, 2, 1)))
            parts.append(ops.take(keras.layers.Flatten()(products), pair_indices, 1) / length)
    return parts


def _compute_spectra(standardized: Tensor, std: Tensor, factory: LayerFactory) -> list[Tensor]:
    """Return each channel's band powers, and the total's fine bands, cumulative sum and autocorrelation."""
    _, channel_count, length = standardized.shape
    frame_count = -(-length // _MAX_FRAME_LENGTH)
    frame_length = length // frame_count
    bins = np.arange(frame_length // 2 + 1)
    angles = 2 * np.pi * np.outer(np.arange(frame_length), bins) / frame_length
    fourier = np.hstack([np.cos(angles), np.sin(angles)]) * np.hanning(frame_length)[:, None]
    frames = standardized[:, :, : frame_count * frame_length]
    frames = keras.layers.Reshape((channel_count * frame_count, frame_length))(frames)
    squares = ops.square(_multiply_by_constant(frames, fourier, "fourier", factory))
    power = ops.sum(keras.layers.Reshape((channel_count, 2 * frame_count, len(bins)))(squares), 2) / length

    total = ops.sum(power * ops.expand_dims(ops.square(std), 2), 1)
    total = total / (ops.sum(total, 1, keepdims=True) + 1e-9)
    bands = _build_filter_bank(np.log(np.maximum(bins, 1)), 14) * (bins > 0)[:, None]
    fine_bands = _build_filter_bank(np.log(bins + 4), 24)
    cumulative = np.triu(np.ones((len(bins), len(bins)))) @ _build_filter_bank(np.log(bins + 4), 24, True)
    autocorrelation = np.cos(2 * np.pi * np.outer(bins, np.arange(1, 33) / 128))
    return [
        ops.log(_multiply_by_constant(power, bands, "bands", factory) + 0.05),
        ops.log(_multiply_by_constant(total, fine_bands, "fine_bands", factory) + 0.001),
        _multiply_by_constant(total, np.hstack([cumulative, autocorrelation]), "spectrum_shape", factory),
    ]


def _build_filter_bank(positions: np.ndarray, band_count: int, normalize: bool = False) -> np.ndarray:
    """Return [position, band] weights of triangular bands, which sum or, with `normalize`, average."""
    centers, spacing = np.linspace(positions[0], positions[-1], band_count, retstep=True)
    weights = np.maximum(1 - np.abs(positions[:, None] - centers) / spacing, 0)
    return weights / np.maximum(weights.sum(0), 1e-9) if normalize else weights


def _multiply_by_constant(x: Tensor, matrix: np.ndarray, name: str, factory: LayerFactory) -> Tensor:
    layer = keras.layers.Dense(matrix.shape[1], use_bias=False, kernel_initializer="zeros", trainable=False)
    product = factory.register_layer(name, layer)(x)
    layer.kernel.assign(matrix.astype(np.float32))
    return product


def _compute_rms(x: Tensor, keepdims: bool = False) -> Tensor:
    return ops.sqrt(ops.mean(ops.square(x), -1, keepdims=keepdims))
