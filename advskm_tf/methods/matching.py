"""Methods that minimise a discrepancy between the pooled sources' features and the target's."""

from collections.abc import Callable

from advskm_tf.backend import keras, tf
from advskm_tf.config import Config
from advskm_tf.data.task import InputSpec
from advskm_tf.methods.base import LossDict, Method, ParameterGroup
from advskm_tf.methods.batch import Batch, Outputs
from advskm_tf.networks.factory import LayerFactory
from advskm_tf.networks.kernels import compute_mmd

Discrepancy = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
KernelBuilder = Callable[[int, bool, LayerFactory], keras.Model]


class FixedMatching(Method):
    """Adds `alpha` times `discrepancy(source_features, target_features)` to the loss."""

    def __init__(
        self, config: Config, input_spec: InputSpec, factory: LayerFactory, discrepancy: Discrepancy
    ) -> None:
        super().__init__(config, input_spec, factory)
        self.discrepancy = discrepancy

    def compute_discrepancy(self, batch: Batch, outputs: Outputs) -> tf.Tensor:
        return self.discrepancy(outputs.source["features"], outputs.target["features"])

    def compute_adaptation_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        return {"discrepancy": self.compute_discrepancy(batch, outputs)}


class KernelMatching(FixedMatching):
    """AdvSKM (Liu and Xue, IJCAI 2021) and its ablations: an MMD whose kernel is trained to maximise it."""

    def __init__(
        self, config: Config, input_spec: InputSpec, factory: LayerFactory, build_kernel: KernelBuilder
    ) -> None:
        super().__init__(config, input_spec, factory, lambda *features: compute_mmd(self.kernel, *features))
        self.kernel = build_kernel(config.kernel_width, config.bounded_kernel, factory)
        self.kernel.build((None, self.feature_width))

    def get_parameter_groups(self) -> list[ParameterGroup]:
        kernel_group = ParameterGroup(
            "kernel",
            self.kernel.trainable_variables,
            self.config.lr * self.config.lr_kernel_mult,
            objective=self.compute_discrepancy,
            maximize=True,
            update_count=self.config.adv_steps,
            use_schedule=False,
        )
        return [kernel_group, self.create_main_group(self.network.trainable_variables)]
