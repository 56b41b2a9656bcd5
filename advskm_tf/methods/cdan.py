"""Conditional adversarial domain adaptation (Long, Cao, Wang and Jordan, NeurIPS 2018)."""

from advskm_tf.backend import tf
from advskm_tf.config import Config
from advskm_tf.data.task import InputSpec
from advskm_tf.methods.base import LossDict
from advskm_tf.methods.batch import Batch, Outputs, TensorDict
from advskm_tf.methods.domainwise import DiscriminatorMethod
from advskm_tf.methods.tensor_ops import compute_entropies, compute_outer_products
from advskm_tf.networks.factory import LayerFactory


class Cdan(DiscriminatorMethod):
    """CDAN+E: the discriminator reads predictions ⊗ features, and confident rows weigh more."""

    def __init__(self, config: Config, input_spec: InputSpec, factory: LayerFactory) -> None:
        super().__init__(config, input_spec, factory)
        self.build_discriminator(factory, input_spec.class_count * self.feature_width, hidden_width=64)

    def get_discriminator_input(self, outputs: TensorDict) -> tf.Tensor:
        return compute_outer_products(tf.stop_gradient(tf.nn.softmax(outputs["logits"])), outputs["features"])

    def get_row_weights(self, outputs: TensorDict) -> tf.Tensor:
        return tf.stop_gradient(1 + tf.exp(-compute_entropies(outputs["logits"])))

    def compute_adaptation_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        entropy = tf.reduce_mean(compute_entropies(outputs.target["logits"]))
        return {
            "domain": self.compute_confusion_loss(outputs),
            "entropy": self.config.entropy_weight * entropy,
        }
