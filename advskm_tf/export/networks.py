"""The Keras model that is exported: from the data set's windows to class probabilities."""

from typing import Any

from advskm_tf.backend import keras
from advskm_tf.data.run_data import count_padding_channels, get_channel_indices
from advskm_tf.networks.recurrent import VariationalRnn
from advskm_tf.plus.keras_model import build_keras_model
from advskm_tf.plus.model import PlusModel
from advskm_tf.runs.stored_models import TrainedRun
from advskm_tf.training.inference_model import InferenceModel

# Keras traverses a graph recursively, so a recurrence is unrolled as repeats of a block of this length.
_BLOCK_LENGTH = 16


def build_classifier(run: TrainedRun, scale_input: bool = True, unroll: bool = False) -> keras.Model:
    """Return a model that trims stored windows as the run did, and outputs the mean probabilities.

    Parameters
    ----------
    run : TrainedRun
    scale_input : bool
        False omits a network's scaling by `InputSpec.channel_mean` and `channel_std`.
    unroll : bool
        Whether to replace a `VariationalRnn` by stock layers.

    Returns
    -------
    keras.Model
    """

    def call_layer(layer: keras.Layer, *arguments: Any, **options: Any) -> Any:
        if isinstance(layer, keras.layers.Rescaling) and not scale_input:
            return arguments[0]
        if isinstance(layer, VariationalRnn) and unroll:
            return _unroll_variational_rnn(layer, arguments[0]), arguments[0]
        return layer(*arguments, **options)

    info, window_length = run.metadata.dataset_info, run.metadata.input_spec.window_length
    x = windows = keras.Input((info.window_length, len(info.channel_names)), name="windows")
    if window_length < info.window_length:
        x = keras.layers.Cropping1D((0, info.window_length - window_length))(x)
    channels = get_channel_indices(run.config, info, is_target=bool(run.config.target))
    if channels != list(range(x.shape[-1])):
        x = keras.ops.take(x, channels, axis=2)
    if padding := count_padding_channels(run.config, is_target=True):
        x = keras.ops.pad(x, ((0, 0), (0, 0), (0, padding)))
    if isinstance(run.model, PlusModel):
        members = [build_keras_model(run.model)]
    else:
        members = InferenceModel.from_bytes(run.model.to_bytes()).members
    outputs = []
    for member in members:
        member = keras.Model(member.input, member.output["logits"], name=member.name)
        if not scale_input or (unroll and any(isinstance(layer, VariationalRnn) for layer in member.layers)):
            member = keras.models.clone_model(
                member, clone_function=lambda layer: layer, call_function=call_layer
            )
        outputs.append(keras.layers.Softmax()(member(x)))
    mean = keras.layers.Add()(outputs) * (1 / len(outputs)) if len(outputs) > 1 else outputs[0]
    return keras.Model(windows, keras.layers.Identity(name="probabilities")(mean), name="classifier")


def _unroll_variational_rnn(layer: VariationalRnn, windows: Any) -> Any:
    """Return the last encoded latent, as in inference, where the latent is the posterior's mean."""
    cell, (_, length, channel_count) = layer.rnn.cell, windows.shape

    def create_inputs(*shape: int) -> list[Any]:
        return [keras.Input(shape), *(keras.Input((size,)) for size in cell.state_size)]

    sample, *states = inputs = create_inputs(channel_count)
    hidden = cell.posterior.hidden(keras.ops.concatenate([sample, states[0]], 1))
    latent = cell.latent_encoder(cell.posterior.mean(hidden))
    _, next_states = cell.lstm_cell(keras.ops.concatenate([sample, latent], 1), states)
    step = keras.Model(inputs, [latent, *next_states])

    def apply_steps(samples: Any, states: list[Any]) -> list[Any]:
        for index in range(samples.shape[1]):
            latent, *states = step([samples[:, index], *states])
        return [latent, *states]

    samples = layer.sample_encoder(windows)
    zeros = keras.layers.Dense(cell.state_size[0], kernel_initializer="zeros", trainable=False)(windows[:, 0])
    outputs, inputs = [zeros] * 3, create_inputs(_BLOCK_LENGTH, channel_count)
    block = keras.Model(inputs, apply_steps(inputs[0], inputs[1:]))
    for start in range(0, length, _BLOCK_LENGTH):
        part = samples[:, start : min(start + _BLOCK_LENGTH, length)]
        outputs = (
            block([part, *outputs[1:]]) if part.shape[1] == _BLOCK_LENGTH else apply_steps(part, outputs[1:])
        )
    return outputs[0]
