"""Subclasses of stock layers that train faster. Their weights and float32 inference are unchanged."""

from functools import reduce
from typing import Any

from advskm_tf.backend import keras, tape_record, tf
from advskm_tf.networks import winograd

# Below these, Winograd's transforms and their compilation cost more than the products that it saves.
_MIN_PRODUCTS_PER_VALUE = 200
_MIN_PRODUCTS = 10**8
# From a width of 14 or 15, by processor, oneDNN computes a kernel's gradient 200 times more slowly.
_MAX_PIECE_WIDTH = 10
# From this many channels, a kernel's bfloat16 gradient takes about half the time as one matrix product.
_MIN_CHANNELS_FOR_MATMUL = 32


class Conv1D(keras.layers.Conv1D):
    """A convolution with "same" padding and no bias. In training its output has the type `precision`."""

    def __init__(self, *args: Any, precision: str, cpu_kernels: bool, **kwargs: Any) -> None:
        super().__init__(*args, autocast=False, **kwargs)
        self.precision = precision
        self.cpu_kernels = cpu_kernels

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return super().call(inputs)
        if inputs.shape[1] < self.kernel_size[0]:
            # oneDNN's bfloat16 gradient of a kernel that is wider than its input can be wrong.
            return tf.cast(super().call(tf.cast(inputs, tf.float32)), self.precision)
        inputs = tf.cast(inputs, self.precision)
        if self.cpu_kernels and self._is_winograd_faster(inputs.shape):
            return winograd.apply_convolution(inputs, tf.convert_to_tensor(self.kernel))
        if self.cpu_kernels and self.kernel_size[0] > _MAX_PIECE_WIDTH:
            return _convolve_in_pieces(inputs, tf.cast(self.kernel, self.precision), self.strides[0])
        kernel, stride = tf.cast(self.kernel, self.precision), self.strides[0]
        if self.cpu_kernels and self.precision == "bfloat16" and inputs.shape[2] >= _MIN_CHANNELS_FOR_MATMUL:
            return _convolve_with_matmul_gradient(inputs, kernel, stride)
        return tf.nn.conv1d(inputs, kernel, stride, "SAME")

    def _is_winograd_faster(self, shape: tf.TensorShape) -> bool:
        width, channels, filters = self.kernel.shape
        return (
            width in winograd.WIDTHS
            and self.strides == (1,)
            and width * channels * filters >= _MIN_PRODUCTS_PER_VALUE * (channels + filters)
            and shape.is_fully_defined()
            and shape.num_elements() * width * filters >= _MIN_PRODUCTS
        )


def _pad_like_same(x: tf.Tensor, width: int, stride: int, value: float = 0) -> tuple[tf.Tensor, int]:
    """Return `x` with "same" padding, and the index at which the last output's inputs start."""
    last_start = (x.shape[1] - 1) // stride * stride
    padding = max(last_start + width - x.shape[1], 0)
    paddings = [[0, 0], [padding // 2, padding - padding // 2], [0, 0]]
    return tf.pad(x, paddings, constant_values=tf.cast(value, x.dtype) if value else 0), last_start


def _convolve_with_matmul_gradient(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    width, channel_count, filter_count = kernel.shape
    with tape_record.stop_recording():
        y = tf.nn.conv1d(x, kernel, stride, "SAME")

    def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        padded, last_start = _pad_like_same(x, width, stride)
        patches = tf.gather(padded, tf.range(0, last_start + 1, stride)[:, None] + tf.range(width), axis=1)
        kernel_gradient = tf.matmul(
            tf.reshape(patches, (-1, width * channel_count)),
            tf.reshape(upstream, (-1, filter_count)),
            transpose_a=True,
        )
        input_gradient = tf.nn.conv1d_transpose(upstream, kernel, tf.shape(x), stride, "SAME")
        return input_gradient, tf.reshape(kernel_gradient, kernel.shape)

    tape_record.record_operation("ConvolutionWithMatmulGradient", [y], [x, kernel], compute_gradients)
    return y


def _convolve_in_pieces(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    width = kernel.shape[0]
    padded, last_start = _pad_like_same(x, width, stride)
    sums = []
    for start in range(0, width, _MAX_PIECE_WIDTH):
        piece = kernel[start : start + _MAX_PIECE_WIDTH]
        inputs = padded[:, start : start + last_start + piece.shape[0]]
        sums.append(tf.nn.conv1d(inputs, piece, stride, "VALID"))
    return tf.add_n(sums)


class BatchNormalization(keras.layers.BatchNormalization):
    """Normalises [window, time, channel] in one fused op, in the input's type with float32 statistics."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return super().call(inputs, training=False)
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            tf.expand_dims(inputs, 1), self.gamma, self.beta, epsilon=self.epsilon
        )
        # The op reports the unbiased variance, and Keras keeps the biased one.
        count = tf.cast(tf.size(inputs) // inputs.shape[-1], tf.float32)
        variance *= (count - 1) / count
        for average, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            average.assign(average * self.momentum + value * (1 - self.momentum))
        return tf.squeeze(outputs, 1)


class MaxPooling1D(keras.layers.MaxPooling1D):
    """Max-pooling with "same" padding, as a maximum over shifted slices.

    XLA has no deterministic implementation of the pooling op's gradient.
    """

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        padded, last_start = _pad_like_same(inputs, self.pool_size[0], self.strides[0], -float("inf"))
        slices = [
            padded[:, start : start + last_start + 1 : self.strides[0]] for start in range(self.pool_size[0])
        ]
        return reduce(tf.maximum, slices)


class GlobalAveragePooling1D(keras.layers.GlobalAveragePooling1D):
    """Returns float32. As a sum, its gradient is divided before it is broadcast over time, not after."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.cast(inputs, tf.float32), 1) / inputs.shape[1]
