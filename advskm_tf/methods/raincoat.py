"""The closed-set part of RAINCOAT (He, Queen, Koker, Cuevas, Tsiligkaridis and Zitnik, ICML 2023)."""

from advskm_tf.backend import keras, tf
from advskm_tf.config import Config
from advskm_tf.data.task import InputSpec
from advskm_tf.methods.base import LossDict
from advskm_tf.methods.batch import Batch, Outputs
from advskm_tf.methods.domainwise import DomainwiseMethod
from advskm_tf.methods.tensor_ops import compute_pairwise_distances
from advskm_tf.networks.factory import LayerFactory, Tensor
from advskm_tf.networks.fourier import add_fourier_layer, create_inverse_fourier_basis

_LOGIT_TEMPERATURE = 0.1
_RECONSTRUCTION_WEIGHT = 1e-4
# With this regularisation, the authors' stopping rule ends after two iterations.
_SINKHORN_EPSILON, _SINKHORN_ITERATION_COUNT = 1e-3, 2


class Raincoat(DomainwiseMethod):
    """Aligns joint time and frequency features by optimal transport, and reconstructs the windows."""

    def __init__(self, config: Config, input_spec: InputSpec, factory: LayerFactory) -> None:
        super().__init__(config, input_spec, factory)
        self.decoder = self._build_decoder(factory.create_scope("decoder"))

    @property
    def mode_count(self) -> int:
        return min(self.config.fourier_modes, self.input_spec.window_length // 2 + 1)

    def build_network(self, factory: LayerFactory) -> keras.Model:
        windows = keras.Input(self.input_spec.window_shape, name="windows")
        scaled, scope = self.scale_windows(windows), factory.create_scope("frequency")
        temporal = self.build_backbone(scaled, factory).features
        spectrum = add_fourier_layer(keras.ops.cos(scaled), scope, scaled.shape[1], self.mode_count)

        def concatenate_modes(*parts: Tensor) -> Tensor:
            return keras.layers.Reshape((2 * self.mode_count, scaled.shape[2]))(
                keras.layers.Concatenate(1)(parts)
            )

        x = concatenate_modes(spectrum.compute_amplitude(), spectrum.compute_phase())
        pooling = keras.layers.Conv1D(
            1, 3, padding="same", use_bias=False, kernel_initializer=scope.create_initializer()
        )
        x = keras.layers.Flatten()(scope.register_layer("pooling", pooling)(x))
        x = scope.add_relu(scope.add_batch_norm(x, "batch_norm", momentum=0.9))
        features = keras.layers.UnitNormalization()(keras.layers.Concatenate()([x, temporal]))
        logits = factory.add_dense(features, "task_head/logits", self.input_spec.class_count, use_bias=False)
        outputs = {"features": features, "logits": logits * (1 / _LOGIT_TEMPERATURE)}
        return keras.Model(windows, outputs | {"spectrum": concatenate_modes(*spectrum), "scaled": scaled})

    def build_inference_outputs(self) -> dict[str, Tensor]:
        return {name: self.network.output[name] for name in ("features", "logits")}

    def compute_adaptation_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        joint = outputs.joint
        inputs = [joint["spectrum"], joint["features"][:, 2 * self.mode_count :]]
        error = tf.reduce_sum(tf.abs(self.decoder(inputs, training=True) - joint["scaled"]))
        return {
            "transport": compute_sinkhorn_cost(outputs.source["features"], outputs.target["features"]),
            "reconstruction": _RECONSTRUCTION_WEIGHT * error,
        }

    def _build_decoder(self, factory: LayerFactory) -> keras.Model:
        """Add the inverse transform of the spectrum to a linear map of the temporal features."""
        length, channel_count = shape = self.input_spec.window_shape
        spectrum = keras.Input((2 * self.mode_count, channel_count))
        temporal = keras.Input((self.feature_width - 2 * self.mode_count,))
        inverse = keras.layers.Dense(length, use_bias=False, kernel_initializer="zeros", trainable=False)
        low = keras.layers.Permute((2, 1))(
            factory.register_layer("transform", inverse)(keras.layers.Permute((2, 1))(spectrum))
        )
        inverse.set_weights([create_inverse_fourier_basis(length, self.mode_count).T])
        high = keras.layers.Reshape(shape)(factory.add_dense(temporal, "dense", length * channel_count))

        def normalize_part(x: Tensor, name: str) -> Tensor:
            # The authors' code passes the window length as epsilon, which damps the reconstruction.
            return factory.register_layer(name, keras.layers.BatchNormalization(epsilon=length))(x)

        output = normalize_part(low, "low_norm") + factory.add_relu(normalize_part(high, "high_norm"))
        return keras.Model([spectrum, temporal], output)


def compute_sinkhorn_cost(source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Return the squared Euclidean cost of the entropic transport plan. The gradient includes the plan's."""
    source_count, target_count = source.shape[0], target.shape[0]
    cost = compute_pairwise_distances(tf.concat([source, target], 0))[:source_count, source_count:]
    log_plan = -cost / _SINKHORN_EPSILON
    for _ in range(_SINKHORN_ITERATION_COUNT):
        # The constant that sets the rows' sums would cancel in the columns' normalisation.
        log_plan = tf.nn.log_softmax(tf.nn.log_softmax(log_plan, 1), 0)
    return tf.reduce_sum(tf.exp(log_plan) * cost) / target_count
