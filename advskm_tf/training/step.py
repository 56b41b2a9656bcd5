"""The training step that every method shares."""

from typing import NamedTuple

from advskm_tf.backend import keras, tf
from advskm_tf.config import Config
from advskm_tf.methods.base import Method, ParameterGroup
from advskm_tf.methods.batch import Batch, Outputs
from advskm_tf.training.adam import Adam


class StepMetrics(NamedTuple):
    """One step's total loss, and the sum of the groups' own objectives before and after their updates."""

    loss: float
    objective_before: float
    objective_after: float


class TrainStep:
    """Updates the parameter groups of one ensemble member.

    A step runs the forward pass once. It then optimises each group that has its own objective, with the
    outputs held fixed, and finally updates the other groups from one gradient of the total loss.
    """

    def __init__(self, method: Method, config: Config) -> None:
        self.method = method
        self.groups = method.get_parameter_groups()
        self.optimizers = {group.name: _create_optimizer(group, config) for group in self.groups}

    @property
    def has_objective(self) -> bool:
        return any(group.objective for group in self.groups)

    def __call__(self, batch: Batch) -> tf.Tensor:
        """Make one update, and return its `StepMetrics` as a vector."""
        self.method.on_step_begin(batch)
        objective_values = tf.zeros(2)
        with tf.GradientTape() as tape:
            outputs = self.method.compute_outputs(batch)
            with tape.stop_recording():
                for group in self.groups:
                    if group.objective:
                        objective_values += self._optimize_objective(group, batch, outputs)
            loss = tf.add_n(list(self.method.compute_losses(batch, outputs).values()))
        groups = [group for group in self.groups if not group.objective]
        gradients_by_group = tape.gradient(loss, [group.variables for group in groups])
        for group, gradients in zip(groups, gradients_by_group, strict=True):
            for _ in range(group.update_count):
                signed = [-gradient for gradient in gradients] if group.maximize else gradients
                self.optimizers[group.name].apply(signed, group.variables)
        return tf.concat([[loss], objective_values], 0)

    def get_optimizer_variables(self) -> dict[str, keras.Variable]:
        """Return the optimisers' state by `<group>/<name>`."""
        names = {id(variable): name for name, variable in self.method.get_named_variables().items()}
        return {
            f"{group_name}/{name}": variable
            for group_name, optimizer in self.optimizers.items()
            for name, variable in optimizer.get_named_state(names).items()
        }

    def _optimize_objective(self, group: ParameterGroup, batch: Batch, outputs: Outputs) -> tf.Tensor:
        """Return the objective's value before and after the group's updates."""
        assert group.objective is not None
        sign = tf.constant(-1.0 if group.maximize else 1.0)
        values = []
        for _ in range(group.update_count):
            with tf.GradientTape() as tape:
                values.append(group.objective(batch, outputs))
            gradients = tape.gradient(values[-1], group.variables, output_gradients=sign)
            self.optimizers[group.name].apply(gradients, group.variables)
        values.append(group.objective(batch, outputs))
        return tf.stack([values[0], values[-1]])


def _create_optimizer(group: ParameterGroup, config: Config) -> Adam:
    learning_rate = float(group.learning_rate)
    if group.use_schedule and config.lr_schedule == "cosine":
        learning_rate = keras.optimizers.schedules.CosineDecay(learning_rate, config.steps + 1)
    return Adam(group.variables, learning_rate, group.use_moving_average, config.weight_decay)
