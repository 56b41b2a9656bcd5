"""A model of advskm_plus in stock Keras layers, for export."""

from typing import Any

import numpy as np

from advskm_tf.backend import keras
from advskm_tf.plus.array_ops import Array, ArrayOps
from advskm_tf.plus.model import PlusModel


class KerasOps(ArrayOps):
    """The operations on symbolic tensors. Constant matrices become the weights of frozen layers."""

    def __getattr__(self, name: str) -> Any:
        return getattr(keras.ops, name)

    def multiply_matrix(self, x: Array, matrix: np.ndarray) -> Array:
        return _apply_frozen_layer(keras.layers.Dense, x, matrix)

    def swap_time_and_channels(self, x: Array) -> Array:
        return keras.ops.transpose(x, (0, 2, 1))

    def average_last_axis(self, x: Array) -> Array:
        return keras.ops.mean(x, -1)

    def average_product(self, first: Array, second: Array, axis: int = -1) -> Array:
        return keras.ops.mean(first * second, axis)

    def convolve_signals(self, x: Array, kernel: np.ndarray, dilation: int, stride: int) -> Array:
        # Conv1D cannot have both a stride and a dilation, so the kernel is filled with zeros.
        dilated = np.zeros(((len(kernel) - 1) * dilation + 1, *kernel.shape[1:]), np.float32)
        dilated[::dilation] = kernel
        return _apply_frozen_layer(
            keras.layers.Conv1D, self.swap_time_and_channels(x), dilated, len(dilated), stride
        )

    def gather_samples(self, windows: Array, indices: Array) -> Array:
        return keras.ops.take_along_axis(
            windows, keras.ops.expand_dims(keras.ops.cast(indices, "int32"), 2), 1
        )


def build_keras_model(model: PlusModel) -> keras.Model:
    """Return a model from windows to a dict of "features" and "logits"."""
    windows = keras.Input(model.window_shape, name="windows")
    return keras.Model(windows, model.apply_layers(KerasOps(), windows), name="member_0")


def _apply_frozen_layer(
    layer_class: type[keras.Layer], x: Array, kernel: np.ndarray, *arguments: int
) -> Array:
    layer = layer_class(
        kernel.shape[-1], *arguments, use_bias=False, kernel_initializer="zeros", trainable=False
    )
    result = layer(x)
    layer.kernel.assign(kernel)
    return result
