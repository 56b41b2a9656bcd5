"""A 1-D convolution in under half the multiplications, for training on a CPU.

Winograd's algorithm F(m, k) finds m outputs of a kernel of width k from m + k - 1 products, not m·k.
Tiles of the input and the kernel are evaluated at that many points, multiplied point by point (one
matrix product each, over the channels), and interpolated back. The backward pass is the transpose of
each of these linear maps, and reuses the transformed tiles.

The transforms are bound by memory, so XLA fuses each into one pass. The matrix products stay outside
XLA, where oneDNN runs them faster, and in bfloat16 where the processor has it.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from advskm_tf.backend import tf

# Finite evaluation points by their total, which counts infinity. Reciprocal pairs keep rounding small.
_POINTS = {6: (0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5)), 8: (0, 1, -1, 1 / 2, -1 / 2, 2, -2)}
# Four outputs a tile. Longer tiles have larger rounding errors, and their transforms cost what they save.
_POINTS_FOR_WIDTH = {3: 6, 5: 8}
WIDTHS = tuple(_POINTS_FOR_WIDTH)

_compile_with_xla = tf.function(jit_compile=True, autograph=False)


class _Tiling(NamedTuple):
    batch_size: int
    length: int
    width: int
    point_count: int

    @property
    def left_padding(self) -> int:
        return self.width // 2

    @property
    def tile_length(self) -> int:
        return self.point_count - self.width + 1

    @property
    def tile_count(self) -> int:
        return -(-self.length // self.tile_length)

    @property
    def overlap(self) -> int:
        """The number of following tiles that an input tile overlaps."""
        return (self.point_count - 1) // self.tile_length


def apply_convolution(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`tf.nn.conv1d(x, kernel, 1, "SAME")` in `x`'s type, for a float32 kernel of one of the `WIDTHS`."""
    batch, length, _ = x.shape
    width = kernel.shape[0]
    tiling = _Tiling(batch, length, width, _POINTS_FOR_WIDTH[width])

    @tf.custom_gradient
    def compute_output(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        tiles, weights = _transform_input(x, tiling), _transform_kernel(kernel, tiling, x.dtype)

        def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            products = _transform_output_gradient(upstream, tiling)
            return (
                _compute_input_gradient(tf.matmul(products, weights, transpose_b=True), tiling),
                _compute_kernel_gradient(tf.matmul(tiles, products, transpose_a=True), tiling),
            )

        return _interpolate_outputs(tf.matmul(tiles, weights), tiling), compute_gradients

    return compute_output(x, kernel)


@cache
def _get_evaluation_matrix(points: int, terms: int) -> np.ndarray:
    """Maps a polynomial's coefficients to its values at the points; at infinity, the leading one."""
    return np.vstack([np.vander(_POINTS[points], terms, increasing=True), np.eye(terms)[-1]])


def _get_interpolation_matrix(points: int) -> np.ndarray:
    return np.linalg.inv(_get_evaluation_matrix(points, points))


def _multiply_parts(matrix: np.ndarray, parts: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """`matrix @ parts` in float32, as sums that XLA can fuse."""
    parts = [tf.cast(part, tf.float32) for part in parts]
    return [
        reduce(tf.add, [part * float(c) for c, part in zip(row, parts, strict=True) if abs(c) > 1e-9])
        for row in matrix
    ]


def _cast_parts(parts: Sequence[tf.Tensor], dtype: tf.DType) -> list[tf.Tensor]:
    return [tf.cast(part, dtype) for part in parts]


def _pad_time(x: tf.Tensor, before: int, after: int) -> tf.Tensor:
    return tf.pad(x, [[0, 0], [before, after], [0, 0]])


@_compile_with_xla
def _transform_input(x: tf.Tensor, tiling: _Tiling) -> tf.Tensor:
    channels = x.shape[-1]
    tiles = tiling.tile_count + tiling.overlap
    padded = _pad_time(
        x, tiling.left_padding, tiles * tiling.tile_length - tiling.length - tiling.left_padding
    )
    phases = tf.split(tf.reshape(padded, [tiling.batch_size, tiles, -1]), tiling.tile_length, axis=2)
    offsets = (divmod(point, tiling.tile_length) for point in range(tiling.point_count))
    samples = [
        phases[phase][:, tile_offset : tile_offset + tiling.tile_count] for tile_offset, phase in offsets
    ]
    values = _cast_parts(_multiply_parts(_get_interpolation_matrix(tiling.point_count).T, samples), x.dtype)
    return tf.stack([tf.reshape(value, [-1, channels]) for value in values])


@_compile_with_xla
def _compute_input_gradient(values: tf.Tensor, tiling: _Tiling) -> tf.Tensor:
    channels = values.shape[-1]
    parts = [
        tf.reshape(value, [tiling.batch_size, tiling.tile_count, channels]) for value in tf.unstack(values)
    ]
    samples = [
        _pad_time(sample, point // tiling.tile_length, tiling.overlap - point // tiling.tile_length)
        for point, sample in enumerate(_multiply_parts(_get_interpolation_matrix(tiling.point_count), parts))
    ]
    phases = [reduce(tf.add, samples[phase :: tiling.tile_length]) for phase in range(tiling.tile_length)]
    padded = tf.reshape(tf.concat(_cast_parts(phases, values.dtype), 2), [tiling.batch_size, -1, channels])
    return padded[:, tiling.left_padding : tiling.left_padding + tiling.length]


@_compile_with_xla
def _transform_kernel(kernel: tf.Tensor, tiling: _Tiling, dtype: tf.DType) -> tf.Tensor:
    return tf.stack(
        _cast_parts(
            _multiply_parts(_get_evaluation_matrix(tiling.point_count, tiling.width), tf.unstack(kernel)),
            dtype,
        )
    )


@_compile_with_xla
def _compute_kernel_gradient(values: tf.Tensor, tiling: _Tiling) -> tf.Tensor:
    return tf.stack(
        _multiply_parts(_get_evaluation_matrix(tiling.point_count, tiling.width).T, tf.unstack(values))
    )


@_compile_with_xla
def _interpolate_outputs(products: tf.Tensor, tiling: _Tiling) -> tf.Tensor:
    phases = _cast_parts(
        _multiply_parts(
            _get_evaluation_matrix(tiling.point_count, tiling.tile_length).T, tf.unstack(products)
        ),
        products.dtype,
    )
    return tf.reshape(tf.concat(phases, 1), [tiling.batch_size, -1, products.shape[-1]])[:, : tiling.length]


@_compile_with_xla
def _transform_output_gradient(upstream: tf.Tensor, tiling: _Tiling) -> tf.Tensor:
    padded = _pad_time(upstream, 0, tiling.tile_count * tiling.tile_length - tiling.length)
    phases = tf.split(
        tf.reshape(padded, [tiling.batch_size * tiling.tile_count, -1]), tiling.tile_length, axis=1
    )
    return tf.stack(
        _cast_parts(
            _multiply_parts(_get_evaluation_matrix(tiling.point_count, tiling.tile_length), phases),
            upstream.dtype,
        )
    )
