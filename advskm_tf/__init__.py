"""Adapt a time-series classifier from labelled sources to an unlabelled target."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from advskm_tf.estimator import AdvSKMClassifier, score_held_out_domains
    from advskm_tf.networks.kernels import SpectralMMD
    from advskm_tf.registry import register_method

__version__ = "0.2.0"
__all__ = ["AdvSKMClassifier", "SpectralMMD", "register_method", "score_held_out_domains"]

# Imported on first use, since they load scikit-learn and TensorFlow.
_MODULES = {
    "AdvSKMClassifier": "estimator",
    "score_held_out_domains": "estimator",
    "register_method": "registry",
    "SpectralMMD": "networks.kernels",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
