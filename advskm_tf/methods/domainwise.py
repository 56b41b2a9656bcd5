"""The base classes of methods whose sources and target pass through the network separately."""

from collections.abc import Sequence

from advskm_tf.backend import keras, tf
from advskm_tf.methods.base import Method, ParameterGroup
from advskm_tf.methods.batch import Batch, Outputs, TensorDict
from advskm_tf.networks.factory import LayerFactory


class DomainwiseMethod(Method):
    """Batch normalisation uses each side's own statistics, as in AdaTime and the code derived from it."""

    def compute_outputs(self, batch: Batch) -> Outputs:
        return Outputs(self.run_network(batch.side_windows), batch.row_counts)

    def run_network(self, side_windows: Sequence[tf.Tensor]) -> TensorDict:
        """Make a training pass over each of `side_windows`, and concatenate the outputs."""
        sides = [self.network(windows, training=True) for windows in side_windows]
        return {name: tf.concat([side[name] for side in sides], 0) for name in sides[0]}


class DiscriminatorMethod(DomainwiseMethod):
    """Each step updates a binary domain discriminator, and then the classifier against swapped labels.

    A subclass calls `build_discriminator` in its constructor, and adds `compute_confusion_loss`.
    """

    def build_discriminator(self, factory: LayerFactory, input_width: int, hidden_width: int) -> None:
        """Create `discriminator`, whose one output is the logit of "source"."""
        scope = factory.create_scope("discriminator")
        x = inputs = keras.Input((input_width,))
        for index in range(2):
            x = scope.add_dense(x, f"dense_{index}", hidden_width, "relu")
        self.discriminator = keras.Model(inputs, scope.add_dense(x, "logit", 1))

    def get_discriminator_input(self, outputs: TensorDict) -> tf.Tensor:
        """Return [row, input_width]."""
        return outputs["features"]

    def get_row_weights(self, outputs: TensorDict) -> tf.Tensor:
        """Return each row's relative weight within its side."""
        return tf.ones(outputs["logits"].shape[0])

    def get_classifier_variables(self) -> list[keras.Variable]:
        """Return the variables that minimise the total loss."""
        return self.network.trainable_variables

    def get_parameter_groups(self) -> list[ParameterGroup]:
        discriminator_group = ParameterGroup(
            "discriminator",
            self.discriminator.trainable_variables,
            self.config.lr * self.config.lr_domain_mult,
            objective=lambda _, outputs: -self._compute_domain_loss(outputs, source_sign=1),
            maximize=True,
        )
        return [discriminator_group, self.create_main_group(self.get_classifier_variables())]

    def compute_confusion_loss(self, outputs: Outputs) -> tf.Tensor:
        """Return the discriminator's cross-entropy against swapped domain labels."""
        return self._compute_domain_loss(outputs, source_sign=-1)

    def _compute_domain_loss(self, outputs: Outputs, source_sign: int) -> tf.Tensor:
        """The sides weigh equally, whatever their row counts."""
        logits = outputs.split_rows(self.discriminator(self.get_discriminator_input(outputs.joint))[:, 0])
        losses = []
        for side, sign in (("source", source_sign), ("target", -source_sign)):
            weights = self.get_row_weights(outputs.parts[side])
            row_losses = tf.nn.softplus(-sign * logits[side])
            losses.append(tf.reduce_sum(weights * row_losses) / tf.reduce_sum(weights))
        return tf.add_n(losses) / 2
