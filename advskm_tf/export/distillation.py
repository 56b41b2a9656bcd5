"""A small convolutional network that imitates a model (Hinton, Vinyals and Dean, 2015)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from advskm_tf.backend import keras, tf
from advskm_tf.export.quantization import InputScaling
from advskm_tf.networks.factory import STOCK_POLICY, LayerFactory, Tensor
from advskm_tf.training.device import choose_execution, use_device

_STEP_COUNT, _BATCH_SIZE, _LEARNING_RATE = 1200, 48, 0.01
_TRANSFER_WINDOW_COUNT, _MAX_TRANSFER_VALUE_COUNT = 10_000, 2**25
_SOURCE_FRACTION = 0.15
# The number of weights in the filter bank, which is most of the model.
_FILTER_BANK_SIZE = 9000
_MOMENTUM = 0.9
_INPUT_LIMIT = 6.0


def distill_model(
    teacher: Callable[[np.ndarray], np.ndarray], target: np.ndarray, sources: np.ndarray, seed: int
) -> tuple[keras.Model, InputScaling]:
    """Train a network on the teacher's probabilities for random variations of the windows.

    Parameters
    ----------
    teacher : callable
        Maps raw windows to probabilities.
    target, sources : ndarray of shape (window, time, channel)
        `sources` may be empty.
    seed : int

    Returns
    -------
    student : keras.Model
        Maps scaled windows to probabilities.
    scaling : InputScaling
    """
    rng = np.random.default_rng(seed)
    count = int(np.clip(_MAX_TRANSFER_VALUE_COUNT // target[0].size, 512, _TRANSFER_WINDOW_COUNT))
    source_count = int(_SOURCE_FRACTION * count) * bool(len(sources))
    parts = [(target, count - source_count), (sources, source_count)]
    windows = np.concatenate([_generate_variations(x, teacher(x).argmax(1), n, rng) for x, n in parts if n])
    probabilities = teacher(windows)
    std = target.std((0, 1), dtype=np.float64)
    scaling = InputScaling(
        target.mean((0, 1), dtype=np.float64).astype(np.float32),
        np.float32(1) / np.where(std > 0, std, 1).astype(np.float32),
    )
    windows = scaling.scale_windows(windows).clip(-_INPUT_LIMIT, _INPUT_LIMIT)
    policy = replace(choose_execution().policy, precision="float32")
    with use_device():
        trained, student = (
            _build_student(windows.shape[1:], probabilities.shape[1], LayerFactory(seed, policy=layer_policy))
            for layer_policy in (policy, STOCK_POLICY)
        )
        _train_student(
            trained, windows, probabilities, rng.integers(len(windows), size=(_STEP_COUNT, _BATCH_SIZE))
        )
        student.set_weights(trained.get_weights())
    return keras.Model(student.input, keras.layers.Softmax()(student.output)), scaling


def _generate_variations(
    windows: np.ndarray, classes: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Shift windows in time, change their gain, and blend pairs that mostly have the same class."""
    weights = np.bincount(classes)[classes] ** -0.5
    firsts = rng.choice(len(windows), count, p=weights / weights.sum())
    order, class_sizes = np.argsort(classes, kind="stable"), np.bincount(classes)
    offsets = np.cumsum(class_sizes)[classes[firsts]] - 1 - rng.integers(class_sizes[classes[firsts]])
    seconds = np.where(rng.random(count) < 0.8, order[offsets], rng.integers(len(windows), size=count))
    means, length = windows.mean(1, keepdims=True), windows.shape[1]
    motion = np.lib.stride_tricks.sliding_window_view(
        np.tile(windows - means, (1, 2, 1)), length, 1
    ).swapaxes(2, 3)
    # Half of the shifts are small, for events that are aligned to the window.
    limits = np.where(rng.random(count) < 0.5, length // 32 + 1, length)
    shifts = rng.integers(-limits + 1, limits, (2, count)) % length
    angles = (rng.uniform(0, np.pi / 4, (count, 1, 1)) * (rng.random((count, 1, 1)) < 0.7)).astype(np.float32)
    gains = np.exp(0.1 * rng.standard_normal((count, 1, windows.shape[2]), np.float32))
    blended = np.cos(angles) * motion[firsts, shifts[0]] + np.sin(angles) * motion[seconds, shifts[1]]
    return gains * blended + np.cos(angles) ** 2 * means[firsts] + np.sin(angles) ** 2 * means[seconds]


def _build_student(window_shape: tuple[int, ...], class_count: int, factory: LayerFactory) -> keras.Model:
    """Join a bank of long filters, which measures spectra, and a deep branch, which finds shapes."""
    length, channel_count = window_shape
    x = windows = keras.Input(window_shape, name="windows")
    if channel_count > 16:
        x, channel_count = factory.add_conv(x, "mixing", 16, 1), 16
    width = int(np.clip(length // 4, 1, 64))
    filter_count = int(np.clip(_FILTER_BANK_SIZE // (width * channel_count), 24, 64))
    bank = _add_block(x, "bank", filter_count, width, max(length // 32, 1), factory)
    _initialize_filter_bank(factory.named_layers["bank/conv"], factory)
    stride = max(length // 32, 1)
    deep = _add_block(x, "block_0", 24, min(2 * stride, 64), stride, factory)
    for index in (1, 2):
        deep = _add_block(deep, f"block_{index}", 32, 5, 2, factory)
    pooled = [keras.layers.GlobalAveragePooling1D()(branch) for branch in (bank, deep)]
    pooled = [
        factory.add_dense(part, f"dense_{index}", 48, use_bias=False) for index, part in enumerate(pooled)
    ]
    hidden = factory.add_relu(factory.add_batch_norm(keras.layers.Add()(pooled), "hidden", _MOMENTUM))
    return keras.Model(windows, factory.add_dense(hidden, "logits", class_count))


def _add_block(x: Tensor, name: str, filters: int, width: int, stride: int, factory: LayerFactory) -> Tensor:
    x = factory.add_batch_norm(
        factory.add_conv(x, f"{name}/conv", filters, width, stride), f"{name}/norm", _MOMENTUM
    )
    # A bounded range leaves more of the 256 levels for small values.
    return keras.layers.ReLU(6)(x)


def _initialize_filter_bank(layer: keras.layers.Conv1D, factory: LayerFactory) -> None:
    """Start from band-pass filters at evenly spaced frequencies, each with a random mix of the channels."""
    width, channel_count, filter_count = layer.kernel.shape
    rng = np.random.default_rng(factory.generate_seed())
    phases = np.outer(np.arange(width), np.pi * (np.arange(filter_count) + 0.5) / filter_count)[:, None]
    waves = (
        np.cos(phases)
        * np.hanning(width + 2)[1:-1, None, None]
        * rng.normal(size=(channel_count, filter_count))
    )
    layer.kernel.assign(2 * waves / np.linalg.norm(waves, axis=(0, 1)))


def _train_student(
    student: keras.Model, windows: np.ndarray, probabilities: np.ndarray, batches: np.ndarray
) -> None:
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, len(batches)))
    optimizer.build(student.trainable_variables)

    def run_step(x: tf.Tensor, expected: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(
                tf.nn.softmax_cross_entropy_with_logits(expected, student(x, training=True))
            )
        optimizer.apply(tape.gradient(loss, student.trainable_variables), student.trainable_variables)

    step_function = tf.function(run_step, autograph=False)
    for indices in batches:
        step_function(windows[indices], probabilities[indices])
