"""The operations that the model is written in, so that one definition serves NumPy and Keras."""

from typing import Any

import numpy as np

Array = Any  # A NumPy array, or a symbolic Keras tensor.


class ArrayOps:
    """NumPy's functions, and those that `keras.ops` spells differently. Constants must be float32."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def multiply_matrix(self, x: Array, matrix: np.ndarray) -> Array:
        """Multiply the last axis by a constant matrix."""
        return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], -1)

    def swap_time_and_channels(self, x: Array) -> Array:
        """Transpose the last two of three axes, in memory too."""
        return np.ascontiguousarray(x.transpose(0, 2, 1))

    def average_last_axis(self, x: Array) -> Array:
        """Return the mean over the last axis."""
        return x @ np.full(x.shape[-1], 1 / x.shape[-1], np.float32)

    def average_product(self, first: Array, second: Array, axis: int = -1) -> Array:
        """Return the mean of the elementwise product over `axis`."""
        first, second = np.moveaxis(first, axis, -1), np.moveaxis(second, axis, -1)
        return np.einsum("...t,...t->...", first, second) / first.shape[-1]

    def convolve_signals(self, x: Array, kernel: np.ndarray, dilation: int, stride: int) -> Array:
        """Map [window, channel, time] to [window, position, filter]. `kernel` is [tap, channel, filter]."""
        # With windows innermost in memory, both the copy and the reductions over positions are vectorised.
        x = np.ascontiguousarray(x.transpose(1, 2, 0))
        spans = np.lib.stride_tricks.sliding_window_view(x, (len(kernel) - 1) * dilation + 1, 1)
        patches = spans[:, ::stride, :, ::dilation].transpose(3, 0, 1, 2)
        matrix = kernel.reshape(-1, kernel.shape[2])
        return (matrix.T @ patches.reshape(len(matrix), -1)).reshape(-1, *patches.shape[2:]).T

    def gather_samples(self, windows: Array, indices: Array) -> Array:
        """Select each window's own time steps, given as floats, from [window, time, channel]."""
        flat_indices = indices.astype(np.intp) + windows.shape[1] * np.arange(len(windows))[:, None]
        return windows.reshape(-1, windows.shape[2]).take(flat_indices, 0)


NUMPY_OPS = ArrayOps()
