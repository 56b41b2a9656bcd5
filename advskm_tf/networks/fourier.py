"""Learned maps of a window's spectrum, in real arithmetic and stock layers, which every runtime has."""

from typing import NamedTuple

import numpy as np

from advskm_tf.backend import keras
from advskm_tf.networks.factory import LayerFactory, Tensor

# Keeps the gradients of the amplitude and the phase finite where a coefficient is 0.
_EPSILON = 1e-6


class Spectrum(NamedTuple):
    """Complex coefficients [window, period, mode, channel]."""

    real: Tensor
    imaginary: Tensor

    def compute_amplitude(self) -> Tensor:
        return keras.ops.sqrt(self.real * self.real + self.imaginary * self.imaginary + _EPSILON**2)

    def compute_phase(self) -> Tensor:
        return keras.ops.arctan2(self.imaginary, self.real + _EPSILON)


def create_fourier_basis(length: int, mode_count: int) -> np.ndarray:
    """Return the orthonormal DFT as [time, 2 * mode]: the real parts, and then the imaginary parts."""
    angles = -2 * np.pi * np.outer(np.arange(length), np.arange(mode_count)) / length
    return (np.hstack([np.cos(angles), np.sin(angles)]) / length**0.5).astype(np.float32)


def create_inverse_fourier_basis(length: int, mode_count: int) -> np.ndarray:
    """Return the matrix [time, 2 * mode] that maps those coefficients back to a real signal."""
    # Every mode but the constant one and the Nyquist frequency also stands for its conjugate.
    multiplicity = np.where(2 * np.arange(mode_count) % length == 0, 1, 2).astype(np.float32)
    return create_fourier_basis(length, mode_count) * np.tile(multiplicity, 2)


def add_fourier_layer(x: Tensor, factory: LayerFactory, period: int, mode_count: int) -> Spectrum:
    """Transform each period of a window, and mix the channels of each mode by a learned complex matrix.

    Parameters
    ----------
    x : Tensor of shape (window, time, channel)
        It is padded with zeros to a multiple of `period`.
    factory : LayerFactory
    period : int
    mode_count : int
        The number of lowest modes to keep, at most `period // 2 + 1`.

    Returns
    -------
    Spectrum
    """
    _, length, channel_count = x.shape
    period_count = -(-length // period)
    if padding := period_count * period - length:
        x = keras.layers.ZeroPadding1D((0, padding))(x)
    # [window, period, channel, time], so that the transform is one matrix product.
    x = keras.layers.Permute((1, 3, 2))(keras.layers.Reshape((period_count, period, channel_count))(x))
    transform = keras.layers.Dense(
        2 * mode_count, use_bias=False, kernel_initializer="zeros", trainable=False
    )
    x = factory.register_layer("transform", transform)(x)
    transform.set_weights([create_fourier_basis(period, mode_count)])
    # The real parts of all periods precede the imaginary parts, so that one split separates them.
    shape = (2 * period_count, mode_count, channel_count)
    x = keras.layers.Reshape((period_count, channel_count, 2, mode_count))(x)
    x = keras.layers.Reshape(shape)(keras.layers.Permute((3, 1, 4, 2))(x))

    def multiply_parts(name: str) -> list[Tensor]:
        initializer = keras.initializers.RandomUniform(0, channel_count**-2.0, factory.generate_seed())
        layer = keras.layers.EinsumDense("brmi,mio->brmo", shape, kernel_initializer=initializer)
        return keras.ops.split(factory.register_layer(name, layer)(x), 2, axis=1)

    (real_real, imaginary_real), (real_imaginary, imaginary_imaginary) = map(
        multiply_parts, ("mixing_real", "mixing_imaginary")
    )
    return Spectrum(real_real - imaginary_imaginary, imaginary_real + real_imaginary)
