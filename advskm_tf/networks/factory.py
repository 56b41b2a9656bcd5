"""Creation of seeded, named layers, either stock or tuned for a device."""

import copy
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from advskm_tf.backend import keras
from advskm_tf.networks import fast_layers

Tensor = Any  # A symbolic Keras tensor.


@dataclass(frozen=True)
class ComputePolicy:
    """How layers compute in training. A network has the same weights under every policy."""

    precision: str = "float32"
    # The device that the layers are tuned for, or "stock" for unmodified Keras layers.
    device: Literal["stock", "cpu", "gpu"] = "stock"


STOCK_POLICY = ComputePolicy()


class LayerFactory:
    """Adds layers to a functional model, and records the checkpoint name of each layer that has variables.

    Parameters
    ----------
    seed, member_index : int
        Together they determine every layer's seed. No global random state is used.
    policy : ComputePolicy
        Selects stock or fast layers.

    Examples
    --------
    >>> factory = LayerFactory()
    >>> x = factory.create_scope("backbone").add_conv(keras.Input((16, 3)), "conv", filters=8, width=3)
    >>> list(factory.named_layers)
    ['backbone/conv']
    """

    def __init__(self, seed: int = 0, member_index: int = 0, policy: ComputePolicy = STOCK_POLICY) -> None:
        self.named_layers: dict[str, keras.Layer] = {}
        self._rng = np.random.default_rng([seed, member_index])
        self._policy = policy
        self._prefix = ""

    def create_scope(self, name: str) -> Self:
        """Return a factory that shares this one's state, and prefixes layer names with `name/`."""
        scope = copy.copy(self)
        scope._prefix += f"{name}/"
        return scope

    def register_layer(self, name: str, layer: keras.Layer) -> keras.Layer:
        """Return `layer`, whose variables are then saved in checkpoints as `<scope>/<name>/<variable>`."""
        if self.named_layers.setdefault(self._prefix + name, layer) is not layer:
            raise ValueError(f"two layers are named {self._prefix + name!r}")
        return layer

    def generate_seed(self) -> int:
        return int(self._rng.integers(2**31 - 1))

    def create_initializer(self) -> keras.Initializer:
        return keras.initializers.GlorotNormal(self.generate_seed())

    def create_lstm_options(self) -> dict[str, Any]:
        """Return seeded constructor arguments for an LSTM layer or cell."""
        return {
            "recurrent_initializer": keras.initializers.Orthogonal(seed=self.generate_seed()),
            "kernel_initializer": self.create_initializer(),
            "seed": self.generate_seed(),
        }

    def add_conv(self, x: Tensor, name: str, filters: int, width: int, stride: int = 1) -> Tensor:
        """Apply a 1-D convolution with "same" padding and no bias."""
        options = {"padding": "same", "use_bias": False, "kernel_initializer": self.create_initializer()}
        if self._policy == STOCK_POLICY:
            layer = keras.layers.Conv1D(filters, width, stride, **options)
        else:
            options.update(precision=self._policy.precision, cpu_kernels=self._policy.device == "cpu")
            layer = fast_layers.Conv1D(filters, width, stride, **options)
        return self.register_layer(name, layer)(x)

    def add_batch_norm(self, x: Tensor, name: str, momentum: float = 0.99) -> Tensor:
        """Apply batch normalisation to [window, time, channel] or [window, feature]."""
        if self._policy.device == "cpu" and len(x.shape) == 3:
            layer = fast_layers.BatchNormalization(momentum=momentum)
        else:
            layer = keras.layers.BatchNormalization(momentum=momentum, autocast=False)
        return self.register_layer(name, layer)(x)

    def add_relu(self, x: Tensor) -> Tensor:
        return keras.layers.ReLU(autocast=False)(x)

    def add_conv_block(
        self, x: Tensor, name: str, filters: int, width: int, stride: int = 1, momentum: float = 0.99
    ) -> Tensor:
        """Apply a convolution, batch normalisation and ReLU."""
        x = self.add_conv(x, f"{name}/conv", filters, width, stride)
        return self.add_relu(self.add_batch_norm(x, f"{name}/batch_norm", momentum))

    def add_max_pooling(self, x: Tensor, width: int, stride: int = 1) -> Tensor:
        """Apply max-pooling with "same" padding."""
        layers = fast_layers if self._policy.device == "gpu" else keras.layers
        return layers.MaxPooling1D(width, stride, padding="same", autocast=False)(x)

    def add_global_pooling(self, x: Tensor) -> Tensor:
        """Average over time."""
        layers = keras.layers if self._policy == STOCK_POLICY else fast_layers
        return layers.GlobalAveragePooling1D()(x)

    def add_dense(
        self, x: Tensor, name: str, units: int, activation: str | None = None, use_bias: bool = True
    ) -> Tensor:
        layer = keras.layers.Dense(units, activation, use_bias, kernel_initializer=self.create_initializer())
        return self.register_layer(name, layer)(x)

    def add_dropout(self, x: Tensor, name: str, rate: float, autocast: bool = True) -> Tensor:
        layer = keras.layers.Dropout(rate, seed=self.generate_seed(), autocast=autocast)
        return self.register_layer(name, layer)(x)

    def add_lstm(self, x: Tensor, name: str, units: int) -> Tensor:
        # On a GPU the step is compiled by XLA, which cannot compile cuDNN's LSTM.
        layer = keras.layers.LSTM(units, use_cudnn=False, **self.create_lstm_options())
        return self.register_layer(name, layer)(x)
