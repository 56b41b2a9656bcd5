"""The interface between a method and the shared training step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from advskm_tf import registry
from advskm_tf.backend import keras, tf
from advskm_tf.config import Config
from advskm_tf.data.task import InputSpec, Task
from advskm_tf.methods.batch import Batch, Outputs
from advskm_tf.methods.tensor_ops import compute_cross_entropy
from advskm_tf.networks.backbones import BackboneOutput
from advskm_tf.networks.factory import LayerFactory, Tensor

LossDict = dict[str, tf.Tensor]


@dataclass(frozen=True)
class ParameterGroup:
    """Variables that one Adam optimiser updates. A variable may be in several groups.

    Parameters
    ----------
    name : str
        The optimiser's name in checkpoints.
    variables : list of keras.Variable
    learning_rate : float
    objective : callable, optional
        A function of the batch and the forward pass's outputs. It is optimised with those outputs held
        fixed, before the total loss is computed. None optimises the total loss.
    maximize : bool
        The direction of the updates.
    update_count : int
        The number of updates in each step. Without an `objective`, they apply the same gradient.
    use_schedule : bool
        Whether the setting `lr_schedule` applies.
    use_moving_average : bool
        Whether to keep a moving average of the variables, which is then used for inference.
    """

    name: str
    variables: list[keras.Variable]
    learning_rate: float
    objective: Callable[[Batch, Outputs], tf.Tensor] | None = None
    maximize: bool = False
    update_count: int = 1
    use_schedule: bool = True
    use_moving_average: bool = False


class Method(keras.layers.Layer):
    """A classifier trained on labelled windows alone, and the base class of every adaptation method.

    A subclass creates all its layers in `__init__`, through `factory`, and its other state with
    `add_state`. It usually overrides `compute_adaptation_losses`.

    Parameters
    ----------
    config : Config
    input_spec : InputSpec
    factory : LayerFactory

    Attributes
    ----------
    network : keras.Model
        Maps windows to a dict of "features", "logits" and any further outputs, with one row per window.
    """

    def __init__(self, config: Config, input_spec: InputSpec, factory: LayerFactory) -> None:
        super().__init__()
        self.config, self.input_spec, self._factory = config, input_spec, factory
        self._state_names: dict[int, str] = {}
        self.network = self.build_network(factory)
        self.built = True

    @property
    def feature_width(self) -> int:
        return self.network.output["features"].shape[-1]

    def build_network(self, factory: LayerFactory) -> keras.Model:
        """Build the input scaling, the backbone and the task head."""
        windows = keras.Input(self.input_spec.window_shape, name="windows")
        backbone = self.build_backbone(self.scale_windows(windows), factory)
        logits = self.build_task_head(backbone, factory.create_scope("task_head"))
        return keras.Model(windows, {"features": backbone.features, "logits": logits} | backbone.extras)

    def build_backbone(self, x: Tensor, factory: LayerFactory) -> BackboneOutput:
        """Apply the method's own backbone, or else the one that the setting `model` names."""
        path = registry.METHODS[self.config.method].backbone_path or registry.MODELS[self.config.model]
        return registry.import_object(path)(x, factory.create_scope("backbone"))

    def build_task_head(self, backbone: BackboneOutput, factory: LayerFactory) -> Tensor:
        """Return the class logits."""
        x = backbone.features if backbone.classifier_input is None else backbone.classifier_input
        return factory.add_dense(x, "logits", self.input_spec.class_count)

    def build_inference_outputs(self) -> dict[str, Tensor]:
        """Return the symbolic outputs of the inference model, as functions of `network.input`.

        `evaluation.metrics` scores the optional outputs "domain_logits", "class_prior" and "<name>_loss".
        """
        return dict(self.network.output)

    def add_state(self, name: str, shape: tuple[int, ...]) -> keras.Variable:
        """Return a non-trainable variable of zeros, which checkpoints store as `state/<name>`."""
        variable = self.add_weight(shape, "zeros", trainable=False, name=name)
        self._state_names[id(variable)] = f"state/{name}"
        return variable

    def get_named_variables(self) -> dict[str, keras.Variable]:
        """Return every weight and random state by its name in checkpoints."""
        names = dict(self._state_names)
        # A layer that contains others is registered after them, and names only its remaining variables.
        for layer_name, layer in self._factory.named_layers.items():
            for variable in layer.variables:
                names.setdefault(id(variable), f"{layer_name}/{variable.name}")
        named = {names[id(variable)]: variable for variable in self.variables if id(variable) in names}
        if len(named) < len(self.variables):
            raise ValueError(
                f"{type(self).__name__} has a variable without a unique name; "
                "create it with add_state, or pass its layer to LayerFactory.register_layer"
            )
        return named

    def get_parameter_groups(self) -> list[ParameterGroup]:
        """Return the groups that the step updates, in order."""
        return [self.create_main_group(self.trainable_variables)]

    def create_main_group(self, variables: list[keras.Variable]) -> ParameterGroup:
        """Return the group that minimises the total loss at the learning rate `lr`."""
        return ParameterGroup(
            "main", variables, self.config.lr, use_moving_average=self.config.moving_average
        )

    def on_train_begin(self, task: Task) -> None:
        """Set the state that depends on the training data. This runs once, outside the graph."""

    def on_step_begin(self, batch: Batch) -> None:
        """Update state before the forward pass. This runs in the graph, without gradients."""

    def compute_outputs(self, batch: Batch) -> Outputs:
        """Run one training pass over all parts, so that they share batch normalisation statistics."""
        joint = self.network(batch.concatenate_parts("windows"), training=True)
        return Outputs(joint, batch.row_counts)

    def compute_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        """Return the weighted loss terms by name. The total loss is their sum."""
        ramp = tf.minimum(batch.progress / self.config.ramp, 1.0) if self.config.ramp else 1.0
        losses = self.compute_task_losses(batch, outputs)
        for name, loss in self.compute_adaptation_losses(batch, outputs).items():
            losses[name] = self.config.alpha * ramp * loss
        return losses

    def compute_adaptation_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        """Return the loss terms that the settings `alpha` and `ramp` weigh."""
        return {}

    def compute_task_losses(self, batch: Batch, outputs: Outputs, output_name: str = "logits") -> LossDict:
        """Return the cross-entropy of each part that has labels."""
        return {
            f"{name}_task": compute_cross_entropy(
                part.labels, outputs.parts[name][output_name], self.config.label_smoothing
            )
            for name, part in batch.parts.items()
            if part.labels is not None
        }

    def scale_windows(self, windows: Tensor) -> Tensor:
        """Standardise raw windows by the statistics in `input_spec`."""
        mean, std = self.input_spec.channel_mean, self.input_spec.channel_std
        if not mean:
            return windows
        # Two layers: one would scale before it subtracts, and so magnify the rounding of a large mean.
        centered = keras.layers.Rescaling(1.0, [-value for value in mean])(windows)
        return keras.layers.Rescaling([1 / value for value in std])(centered)


def build_method(
    config: Config, input_spec: InputSpec, factory: LayerFactory, method_class: Any = None, **options: Any
) -> Method:
    """Build the method that `config` names, or `method_class`, with further constructor `options`."""
    spec = registry.METHODS[config.method]
    functions = [registry.import_object(spec.function_path)] if spec.function_path else []
    return (method_class or registry.import_object(spec.class_path))(
        config, input_spec, factory, *functions, **options
    )
