"""Domain-adversarial methods, which train a domain head through gradient reversal (Ganin et al., 2016)."""

from advskm_tf.backend import keras, tf
from advskm_tf.config import Config
from advskm_tf.data.task import InputSpec, Task
from advskm_tf.methods.base import LossDict, Method, ParameterGroup
from advskm_tf.methods.batch import Batch, Outputs
from advskm_tf.methods.tensor_ops import compute_cross_entropy
from advskm_tf.networks.backbones import BackboneOutput
from advskm_tf.networks.factory import LayerFactory, Tensor


class Dann(Method):
    """CoDATS (Wilson, Doppa and Cook, KDD 2020). The domain head has one output for each domain."""

    def __init__(self, config: Config, input_spec: InputSpec, factory: LayerFactory) -> None:
        super().__init__(config, input_spec, factory)
        features, scope = keras.Input((self.feature_width,)), factory.create_scope("domain_head")
        logits = scope.add_dense(self.add_hidden_layers(features, scope), "logits", input_spec.domain_count)
        self.domain_head = keras.Model(features, logits)

    def add_hidden_layers(self, x: Tensor, factory: LayerFactory) -> Tensor:
        """Apply the layers that precede the domain head's logits."""
        for index in range(2):
            x = factory.add_dense(x, f"dense_{index}", 500, use_bias=False)
            x = factory.add_relu(factory.add_batch_norm(x, f"batch_norm_{index}"))
            x = factory.add_dropout(x, f"dropout_{index}", 0.3)
        return x

    def build_inference_outputs(self) -> dict[str, Tensor]:
        outputs = super().build_inference_outputs()
        return outputs | {"domain_logits": self.domain_head(outputs["features"])}

    def get_parameter_groups(self) -> list[ParameterGroup]:
        # CoDATS updates the head a second time on the domain loss, which is the only term that reaches it.
        learning_rate = self.config.lr * self.config.lr_domain_mult
        head_group = ParameterGroup("domain_head", self.domain_head.trainable_variables, learning_rate)
        return [*super().get_parameter_groups(), head_group]

    def compute_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        coefficient = 2 / (1 + tf.exp(-10 * batch.progress)) - 1
        logits = self.domain_head(_reverse_gradient(outputs.joint["features"], coefficient), training=True)
        losses = super().compute_losses(batch, outputs)
        return losses | {"domain": compute_cross_entropy(batch.concatenate_parts("domain_labels"), logits)}


class LinearDann(Dann):
    """DANN whose heads have three linear hidden layers, as in R-DANN and the AdvSKM paper's baseline."""

    def add_hidden_layers(self, x: Tensor, factory: LayerFactory) -> Tensor:
        for index in range(3):
            x = factory.add_dense(x, f"dense_{index}", 50)
        return x

    def build_task_head(self, backbone: BackboneOutput, factory: LayerFactory) -> Tensor:
        hidden = self.add_hidden_layers(backbone.features, factory)
        return factory.add_dense(hidden, "logits", self.input_spec.class_count)


class Vrada(LinearDann):
    """VRADA (Purushotham et al., ICLR 2017): adds the backbone's variational loss on all rows."""

    def compute_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        return super().compute_losses(batch, outputs) | {"vrnn": tf.reduce_mean(outputs.joint["vrnn_loss"])}


class WeaklySupervisedDann(Dann):
    """CoDATS-WS: adds the KL divergence of the target's mean prediction from its class prior."""

    def __init__(self, config: Config, input_spec: InputSpec, factory: LayerFactory) -> None:
        super().__init__(config, input_spec, factory)
        self.class_prior = self.add_state("class_prior", (input_spec.class_count,))

    def on_train_begin(self, task: Task) -> None:
        self.class_prior.assign(task.class_prior)

    def build_inference_outputs(self) -> dict[str, Tensor]:
        outputs = super().build_inference_outputs()
        # A stock layer that outputs the same constant for every window.
        # TFLite's converter fails on a scale of 0.
        constant = keras.layers.Rescaling(1e-30, self.class_prior.numpy().tolist())
        return outputs | {"class_prior": constant(outputs["logits"])}

    def compute_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        losses = super().compute_losses(batch, outputs)
        mean_prediction = tf.reduce_mean(tf.nn.softmax(outputs.target["logits"]), 0)
        return losses | {"weak": keras.losses.kl_divergence(self.class_prior, mean_prediction)}


def _reverse_gradient(features: tf.Tensor, coefficient: tf.Tensor) -> tf.Tensor:
    # Not a `tf.custom_gradient`, which would keep every run's graph alive until the process ends.
    detached = tf.stop_gradient(features)
    return detached - coefficient * (features - detached)
