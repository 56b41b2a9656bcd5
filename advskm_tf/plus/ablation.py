"""The switches with which the benchmark measures each component."""

from dataclasses import dataclass

from advskm_tf.plus.views import VIEW_NAMES


@dataclass(frozen=True)
class AblationConfig:
    """The components that are enabled."""

    views: tuple[str, ...] = VIEW_NAMES
    augmentation: bool = True
    domain_calibration: bool = True
    centering: bool = True
    self_training: bool = True
    label_propagation: bool = True
    class_balancing: bool = True
    view_reweighting: bool = True
    source_anchoring: bool = True
    class_prior_check: bool = True


ALL_COMPONENTS = AblationConfig()
