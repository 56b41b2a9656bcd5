"""The recurrent backbones of R-DANN and VRADA (Purushotham et al., ICLR 2017)."""

from typing import Any

from advskm_tf.backend import keras, tf
from advskm_tf.networks.backbones import BackboneOutput
from advskm_tf.networks.factory import LayerFactory, Tensor

_UNITS = 100
_EPSILON = 1e-9


def build_lstm(x: Tensor, factory: LayerFactory) -> BackboneOutput:
    """Build R-DANN's backbone: an LSTM's last output, and three linear layers."""
    return BackboneOutput(_add_projection(factory.add_lstm(x, "lstm", _UNITS), factory))


def build_vrnn(x: Tensor, factory: LayerFactory) -> BackboneOutput:
    """Build VRADA's backbone, which also outputs each window's variational loss."""
    layer = VariationalRnn(x.shape[-1], factory.create_scope("vrnn"))
    last_latent, loss = factory.register_layer("vrnn", layer)(x)
    return BackboneOutput(_add_projection(last_latent, factory), extras={"vrnn_loss": loss})


def _add_projection(x: Tensor, factory: LayerFactory) -> Tensor:
    for index in range(3):
        x = factory.add_dense(x, f"dense_{index}", _UNITS)
    return x


class _GaussianHead(keras.layers.Layer):
    """Outputs a mean and a standard deviation, each `units` wide, from one hidden layer."""

    def __init__(self, input_width: int, units: int, factory: LayerFactory) -> None:
        super().__init__()
        self.hidden = _build_dense(factory, "hidden", input_width, units, "relu")
        self.mean = _build_dense(factory, "mean", units, units)
        self.std = _build_dense(factory, "std", units, units, "softplus")
        self.built = True

    def call(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        hidden = self.hidden(x)
        return self.mean(hidden), self.std(hidden)


class _VariationalCell(keras.layers.Layer):
    """Maps [encoded sample, noise] to [previous state, posterior mean, posterior std, encoded latent]."""

    def __init__(self, channel_count: int, factory: LayerFactory) -> None:
        super().__init__()
        self.state_size = [_UNITS, _UNITS]
        self.output_size = 4 * _UNITS
        self.posterior = _GaussianHead(channel_count + _UNITS, _UNITS, factory.create_scope("posterior"))
        self.latent_encoder = _build_dense(factory, "latent_encoder", _UNITS, _UNITS, "relu")
        lstm_cell = keras.layers.LSTMCell(_UNITS, **factory.create_lstm_options())
        self.lstm_cell = factory.register_layer("lstm_cell", lstm_cell)
        self.lstm_cell.build((None, channel_count + _UNITS))
        self.built = True

    def call(self, inputs: tf.Tensor, states: list[tf.Tensor]) -> tuple[tf.Tensor, Any]:
        sample, noise = inputs[:, :-_UNITS], inputs[:, -_UNITS:]
        mean, std = self.posterior(tf.concat([sample, states[0]], -1))
        latent = self.latent_encoder(mean + std * noise)
        _, next_states = self.lstm_cell(tf.concat([sample, latent], -1), states)
        return tf.concat([states[0], mean, std, latent], -1), next_states


@keras.saving.register_keras_serializable("advskm_tf")
class VariationalRnn(keras.layers.Layer):
    """A variational RNN that returns the last encoded latent, and each window's loss.

    In inference the latent is the posterior's mean, so that predictions are deterministic.

    Stored inference models hold this layer, and Keras saves its weights under the attribute names of the
    classes in this module. Renaming one changes the stored format.
    """

    def __init__(self, channel_count: int, factory: LayerFactory | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        factory = factory or LayerFactory()
        self.channel_count = channel_count
        self.sample_encoder = _build_dense(factory, "sample_encoder", channel_count, channel_count)
        self.rnn = keras.layers.RNN(_VariationalCell(channel_count, factory), return_sequences=True)
        self.rnn.build((None, None, channel_count + _UNITS))
        self.prior = _GaussianHead(_UNITS, _UNITS, factory.create_scope("prior"))
        self.decoder = _GaussianHead(2 * _UNITS, channel_count, factory.create_scope("decoder"))
        self.noise_seed = keras.random.SeedGenerator(factory.generate_seed())
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "channel_count": self.channel_count}

    def compute_output_shape(self, shape: tuple) -> tuple[tuple, tuple]:
        return (shape[0], _UNITS), (shape[0],)

    def call(self, x: tf.Tensor, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        shape = (keras.ops.shape(x)[0], x.shape[1], _UNITS)
        noise = keras.random.normal(shape, seed=self.noise_seed) if training else tf.zeros(shape)
        sequence = self.rnn(tf.concat([self.sample_encoder(x), noise], -1))
        state, mean, std, latent = tf.split(sequence, 4, axis=-1)

        prior_mean, prior_std = self.prior(state)
        second_moment = (std**2 + (mean - prior_mean) ** 2) / _clip_below(prior_std**2)
        kl_divergence = _compute_log(prior_std) - _compute_log(std) + (second_moment - 1) / 2
        decoded_mean, decoded_std = self.decoder(tf.concat([latent, state], -1))
        nll = ((decoded_mean - x) ** 2 / _clip_below(decoded_std**2) + _compute_log(decoded_std**2)) / 2
        return latent[:, -1], tf.reduce_mean(kl_divergence, [1, 2]) + tf.reduce_mean(nll, [1, 2])


def _build_dense(
    factory: LayerFactory, name: str, input_width: int, units: int, activation: str | None = None
) -> keras.layers.Dense:
    layer = keras.layers.Dense(units, activation, kernel_initializer=factory.create_initializer())
    layer.build((None, input_width))
    return factory.register_layer(name, layer)


def _clip_below(x: tf.Tensor) -> tf.Tensor:
    return tf.maximum(x, _EPSILON)


def _compute_log(x: tf.Tensor) -> tf.Tensor:
    return tf.math.log(_clip_below(x))
