"""Keras's Adam, with each variable's update as one op instead of twenty, which traces and runs faster."""

from typing import Any

from advskm_tf.backend import keras, tf

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-7


class Adam(keras.optimizers.Optimizer):
    """An optimiser that is built for `variables` at once, and can keep their moving average."""

    def __init__(
        self, variables: list[keras.Variable], learning_rate: Any, use_ema: bool = False, l2_weight: float = 0
    ) -> None:
        super().__init__(learning_rate, use_ema=use_ema, ema_momentum=0.99)
        self.model_variables, self._l2_weight = variables, l2_weight
        self._slots: dict[int, dict[str, keras.Variable]] = {id(variable.value): {} for variable in variables}
        self.build(variables)
        self.add_optimizer_variables(variables, ["momentum", "velocity"])

    def add_variable_from_reference(
        self, reference_variable: keras.Variable, name: str = "", initializer: Any = "zeros"
    ) -> keras.Variable:
        """Create a slot, as Keras does for the moments and the average, and record whose it is."""
        slot = super().add_variable_from_reference(reference_variable, name, initializer)
        self._slots[id(reference_variable.value)][name] = slot
        return slot

    def get_named_state(self, variable_names: dict[int, str]) -> dict[str, keras.Variable]:
        """Return the step counter and the slots, named after `variable_names`, which is keyed by `id`."""
        slot_names = {
            id(slot): f"{variable_names[id(variable)]}/{name}"
            for variable in self.model_variables
            for name, slot in self._slots[id(variable.value)].items()
        }
        slots = {slot_names[id(slot)]: slot for slot in self.variables if id(slot) in slot_names}
        return {"iterations": self.iterations} | slots

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: Any) -> None:
        slots = self._slots[id(variable)]
        step = tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=slots["momentum"].value.handle,
            v=slots["velocity"].value.handle,
            beta1_power=_BETA_1**step,
            beta2_power=_BETA_2**step,
            lr=learning_rate,
            beta1=_BETA_1,
            beta2=_BETA_2,
            epsilon=_EPSILON,
            # Unlike Keras's `weight_decay`, and like PyTorch's, this enters the moments.
            grad=gradient + self._l2_weight * variable if self._l2_weight else gradient,
        )
