"""Learned kernels. Each is a feature map Ξ, with K(h, h′) = ⟨Ξ(h), Ξ(h′)⟩.

A bounded kernel scales each row of Ξ to unit length, so that K(h, h) = 1 and the MMD² is at most 4.
"""

from collections.abc import MutableMapping
from typing import Any, Self

from advskm_tf.backend import keras, tf
from advskm_tf.networks.factory import LayerFactory

_EPSILON = 1e-3


class KernelLayer(keras.layers.Layer):
    """A hybrid of a spectral map and an arc-cosine map, on projections that are normalised over the batch.

    A kernel only compares the rows of one batch, so the layer keeps no moving statistics.

    Parameters
    ----------
    spectral_units : int
        The number of units that each sum `frequency_count` cosines. A projection's offset is its phase.
    arc_cosine_units : int
        The number of ReLU units.
    frequency_count : int
        2 makes the kernel non-stationary.
    initializer : keras.Initializer
        For the projection matrix.
    learn_scale : bool
        Whether each normalised projection has a learned scale, as in the authors' code. Otherwise the
        output of M units has the random-feature factor 1/√M.
    """

    def __init__(
        self,
        spectral_units: int,
        arc_cosine_units: int,
        frequency_count: int,
        initializer: keras.Initializer,
        learn_scale: bool,
    ) -> None:
        super().__init__()
        self.spectral_units, self.arc_cosine_units = spectral_units, arc_cosine_units
        self.frequency_count, self.initializer, self.learn_scale = frequency_count, initializer, learn_scale
        self.units = spectral_units + arc_cosine_units

    def build(self, shape: tuple) -> None:
        width = self.frequency_count * self.spectral_units + self.arc_cosine_units
        self.projection = self.add_weight((shape[-1], width), self.initializer, name="projection")
        self.scale = self.add_weight((width,), "ones", name="scale") if self.learn_scale else 1.0
        self.offset = self.add_weight((width,), "zeros", name="offset")

    def call(self, features: tf.Tensor) -> tf.Tensor:
        projected = tf.matmul(features, self.projection)
        centered = projected - tf.reduce_mean(projected, 0)
        gain = self.scale * tf.math.rsqrt(tf.reduce_mean(tf.square(centered), 0) + _EPSILON)
        sizes = [self.spectral_units] * self.frequency_count + [self.arc_cosine_units]
        *angles, linear = tf.split(centered * gain + self.offset, sizes, axis=1)
        # Scaled so that the sum has the variance of one cosine.
        spectral = tf.add_n([tf.cos(angle) for angle in angles]) * self.frequency_count**-0.5
        outputs = tf.concat([spectral, tf.nn.relu(linear)], 1)
        return outputs if self.learn_scale else outputs * self.units**-0.5

    def compute_output_shape(self, shape: tuple) -> tuple:
        return shape[0], self.units


def build_hybrid_spectral_kernel(width: int, bounded: bool, factory: LayerFactory) -> keras.Sequential:
    """Build AdvSKM's kernel (Liu and Xue, IJCAI 2021): two hybrid layers with two frequencies each."""
    layers = [
        KernelLayer(units, units, 2, _create_gaussian_initializer(factory), not bounded)
        for units in (width // 2, width // 4)
    ]
    return _stack_layers(layers, bounded, factory)


def build_smd2_kernel(width: int, bounded: bool, factory: LayerFactory) -> keras.Sequential:
    """Build the kernel of the authors' code: two hybrid layers with one frequency each."""
    layers = [
        KernelLayer(units, units, 1, _create_uniform_initializer(factory), not bounded)
        for units in (width // 2, width // 4)
    ]
    return _stack_layers(layers, bounded, factory)


def build_smd_kernel(width: int, bounded: bool, factory: LayerFactory) -> keras.Sequential:
    """Build a kernel of two cosine layers."""
    layers = [
        KernelLayer(units, 0, 1, _create_uniform_initializer(factory), not bounded)
        for units in (width, width // 2)
    ]
    return _stack_layers(layers, bounded, factory)


def build_mg_kernel(width: int, bounded: bool, factory: LayerFactory) -> keras.Sequential:
    """Build a kernel of one ReLU layer."""
    layer = keras.layers.Dense(width // 2, "relu", kernel_initializer=_create_uniform_initializer(factory))
    return _stack_layers([layer], bounded, factory)


def compute_mean_distance(source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Return ‖mean source − mean target‖²: the biased MMD² of the kernel that has these features."""
    return tf.reduce_sum(tf.square(tf.reduce_mean(source, 0) - tf.reduce_mean(target, 0)))


def compute_mmd(kernel: keras.Model, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Return the biased MMD² under a learned kernel, which normalises both sides as one batch."""
    mapped = kernel(tf.concat([source, target], 0))
    source_count = keras.ops.shape(source)[0]
    return compute_mean_distance(mapped[:source_count], mapped[source_count:])


@keras.saving.register_keras_serializable("advskm_tf")
class SpectralMMD(keras.layers.Layer):
    """AdvSKM's discrepancy, as a layer of source and target features, each [row, feature].

    Train this layer's weights to maximise the result, and the backbone's to minimise it.

    Parameters
    ----------
    width : int
        The width of the kernel network's first layer. The second is half as wide.
    seed : int
        Determines the initial weights.
    bounded : bool
        Whether K(h, h) = 1, which keeps the result between 0 and 4. False selects the normalisation of
        the authors' code, under which the result can grow without limit. Loading saved weights also
        restores the kernel that they belong to.

    References
    ----------
    Liu and Xue, "Adversarial Spectral Kernel Matching for Unsupervised Time Series Domain Adaptation",
    IJCAI 2021.

    Examples
    --------
    >>> source, target = keras.random.normal((32, 8), seed=0), keras.random.normal((16, 8), 1.0, seed=1)
    >>> 0 < float(SpectralMMD(width=64)(source, target)) <= 4
    True
    """

    def __init__(self, width: int = 256, seed: int = 0, bounded: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.seed, self.bounded = width, seed, bounded
        self.kernel = build_hybrid_spectral_kernel(width, bounded, LayerFactory(seed))

    def build(self, source_shape: tuple, target_shape: tuple) -> None:
        self.kernel.build((None, source_shape[-1]))

    def call(self, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        return compute_mmd(self.kernel, source, target)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"width": self.width, "seed": self.seed, "bounded": self.bounded}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        # Format 1 has only the unbounded kernel, and no such key.
        return cls(**{"bounded": False} | config)

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        store["bounded"] = int(self.bounded)

    def load_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Switch to the stored kernel, before Keras loads its weights. A weights file has no config."""
        bounded = "bounded" in store.keys() and bool(store["bounded"][()])  # noqa: SIM118
        if bounded == self.bounded:
            return
        self.bounded, input_shape = bounded, self.kernel.input_shape
        while self.kernel.layers:
            self.kernel.pop(rebuild=False)
        for layer in build_hybrid_spectral_kernel(self.width, bounded, LayerFactory(self.seed)).layers:
            self.kernel.add(layer, rebuild=False)
        self.kernel.build(input_shape)


def _stack_layers(layers: list[keras.Layer], bounded: bool, factory: LayerFactory) -> keras.Sequential:
    for index, layer in enumerate(layers):
        factory.register_layer(f"kernel/layer_{index}", layer)
    return keras.Sequential([*layers, keras.layers.UnitNormalization()] if bounded else layers)


def _create_gaussian_initializer(factory: LayerFactory) -> keras.Initializer:
    return keras.initializers.TruncatedNormal(stddev=0.03, seed=factory.generate_seed())


def _create_uniform_initializer(factory: LayerFactory) -> keras.Initializer:
    return keras.initializers.RandomUniform(-0.05, 0.05, seed=factory.generate_seed())
