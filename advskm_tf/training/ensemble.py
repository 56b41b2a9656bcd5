"""The members that a run trains, and their variables by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from advskm_tf.backend import keras
from advskm_tf.config import Config
from advskm_tf.data.task import InputSpec
from advskm_tf.methods.base import build_method
from advskm_tf.networks.factory import STOCK_POLICY, ComputePolicy, LayerFactory
from advskm_tf.training.device import configure_device, use_device
from advskm_tf.training.inference_model import InferenceModel

NamedVariables = Mapping[str, keras.Variable]
NamedArrays = Mapping[str, np.ndarray]


class VariableMismatchError(ValueError):
    """Stored values do not have exactly the names and shapes of a model's variables."""


def assign_variables(variables: NamedVariables, values: NamedArrays) -> None:
    """Assign `values` by name. Unless the names and shapes match exactly, raise and assign nothing."""
    if missing_names := sorted(variables.keys() - values.keys()):
        raise VariableMismatchError(f"it lacks the variable {missing_names[0]}")
    if extra_names := sorted(values.keys() - variables.keys()):
        raise VariableMismatchError(f"it has the unknown variable {extra_names[0]}")
    for name, variable in variables.items():
        if np.shape(values[name]) != variable.shape:
            raise VariableMismatchError(
                f"{name} has the shape {np.shape(values[name])}, not {variable.shape}"
            )
    for name, variable in variables.items():
        variable.assign(values[name])


class Ensemble:
    """`config.ensemble` independent instances of a method, whose probabilities are averaged.

    Parameters
    ----------
    config : Config
    input_spec : InputSpec
    policy : ComputePolicy
    **method_options
        Further arguments of the method's constructor.
    """

    def __init__(
        self,
        config: Config,
        input_spec: InputSpec,
        policy: ComputePolicy = STOCK_POLICY,
        **method_options: Any,
    ) -> None:
        self.config, self.input_spec = config, input_spec
        configure_device()
        with use_device():
            self.members = [
                build_method(config, input_spec, LayerFactory(config.seed, index, policy), **method_options)
                for index in range(config.ensemble)
            ]

    def get_named_variables(self, root: str = "model") -> dict[str, keras.Variable]:
        """Return every weight and random state by `<root>_<member>/<name>`."""
        return {
            f"{root}_{index}/{name}": variable
            for index, member in enumerate(self.members)
            for name, variable in member.get_named_variables().items()
        }

    def get_weights(self, root: str = "model") -> dict[str, np.ndarray]:
        """Return the values of `get_named_variables`."""
        return {name: variable.numpy() for name, variable in self.get_named_variables(root).items()}

    def build_inference_model(self) -> InferenceModel:
        """Return a model that shares the members' layers, and omits those that only training needs."""
        members = [
            keras.Model(member.network.input, member.build_inference_outputs(), name=f"member_{index}")
            for index, member in enumerate(self.members)
        ]
        return InferenceModel.from_members(members, self.config.eval_batch)
