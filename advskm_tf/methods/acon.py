"""Adversarial co-learning networks (Liu, Chen, Shu, Li, Guan and Nie, NeurIPS 2024)."""

import numpy as np

from advskm_tf.backend import keras, tf
from advskm_tf.config import Config
from advskm_tf.data.task import InputSpec
from advskm_tf.methods.base import LossDict
from advskm_tf.methods.batch import Batch, Outputs, TensorDict
from advskm_tf.methods.domainwise import DiscriminatorMethod
from advskm_tf.methods.tensor_ops import compute_entropies, compute_kl_divergences, compute_outer_products
from advskm_tf.networks.factory import LayerFactory
from advskm_tf.networks.fourier import add_fourier_layer

# The discriminator reads the frequency features averaged into this many groups.
_GROUP_COUNT = 10


class Acon(DiscriminatorMethod):
    """A temporal and a frequency classifier teach each other, and their features' product is aligned.

    Only the temporal classifier predicts.
    """

    def __init__(self, config: Config, input_spec: InputSpec, factory: LayerFactory) -> None:
        super().__init__(config, input_spec, factory)
        self.frequency_network = self._build_frequency_network(factory.create_scope("frequency"))
        self.build_discriminator(factory, _GROUP_COUNT * self.feature_width, hidden_width=128)

    def get_classifier_variables(self) -> list[keras.Variable]:
        return self.network.trainable_variables + self.frequency_network.trainable_variables

    def compute_outputs(self, batch: Batch) -> Outputs:
        frequency_outputs = self.frequency_network(batch.concatenate_parts("windows"))
        return Outputs(self.run_network(batch.side_windows) | frequency_outputs, batch.row_counts)

    def get_discriminator_input(self, outputs: TensorDict) -> tf.Tensor:
        features = outputs["frequency_features"]
        groups = tf.matmul(features, create_pooling_matrix(features.shape[1], _GROUP_COUNT))
        return compute_outer_products(tf.nn.softmax(groups), outputs["features"])

    def compute_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        task_losses = self.compute_task_losses(batch, outputs, "frequency_logits")
        return super().compute_losses(batch, outputs) | {f"frequency_{k}": v for k, v in task_losses.items()}

    def compute_adaptation_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        source, target, config = outputs.source, outputs.target, self.config
        # The authors' code averages each divergence over the classes too, and trains both of its sides.
        weight = config.consistency_weight / self.input_spec.class_count
        source_divergences = compute_kl_divergences(source["frequency_logits"], source["logits"])
        target_divergences = compute_kl_divergences(target["logits"], target["frequency_logits"])
        entropies = compute_entropies(target["logits"]) + compute_entropies(target["frequency_logits"])
        return {
            "domain": self.compute_confusion_loss(outputs),
            "source_consistency": weight * tf.reduce_mean(source_divergences),
            "target_consistency": weight * tf.reduce_mean(target_divergences),
            "entropy": config.entropy_weight * tf.reduce_mean(entropies),
        }

    def _build_frequency_network(self, factory: LayerFactory) -> keras.Model:
        windows = keras.Input(self.input_spec.window_shape)
        period = min(self.config.period, self.input_spec.window_length)
        spectrum = add_fourier_layer(self.scale_windows(windows), factory, period, period // 2 + 1)
        x = keras.layers.Flatten()(keras.ops.mean(spectrum.compute_amplitude(), 1))
        features = factory.add_dense(x, "features", x.shape[1])
        logits = factory.add_dense(features, "logits", self.input_spec.class_count)
        return keras.Model(windows, {"frequency_features": features, "frequency_logits": logits})


def create_pooling_matrix(input_width: int, output_width: int) -> np.ndarray:
    """Return the matrix that averages each of `output_width` equal intervals, with the inputs at its ends."""
    starts, indices = np.arange(output_width) * input_width, np.arange(input_width)[:, None] * output_width
    is_member = (indices + output_width > starts) & (indices < starts + input_width)
    return (is_member / is_member.sum(0)).astype(np.float32)
