"""Methods, models and presets by name. Code is referenced by import path, so that no lookup loads it."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from advskm_tf.utils.errors import UserError

# The method that adaptation is compared with.
BASELINE_METHOD = "none"


@dataclass(frozen=True)
class MethodSpec:
    """How to build a method, and what it needs and supports.

    Parameters
    ----------
    class_path : str or type
        The `Method` subclass, or its path as `module:name` inside `advskm_tf`.
    function_path : str, optional
        The discrepancy or kernel builder that is passed to its constructor.
    backbone_path : str, optional
        The method's own backbone, which replaces the setting `model`.
    preset : str
        The default preset.
    preset_overrides : mapping
        By preset, the defaults that differ for this method.
    uses_target : bool
        Whether batches hold unlabelled target windows.
    needs_class_prior : bool
        Whether it needs the target's class proportions.
    supports_source_free : bool
        Whether it can train without sources.
    is_closed_form : bool
        Whether it is fitted by the package `plus`, with or without a target, and has no `class_path`.
    fit_path : str, optional
        For a classical baseline, which has no `class_path` and runs only in sweeps, its training function.
    required_module : str, optional
        An optional dependency, from the extra `bench`.
    channel_matching : {"pad", "drop"}, optional
        How sides with different numbers of channels get the same number.
    baseline : str
        The method without adaptation that a report compares it with.
    is_quantizable : bool
        Whether its inference model has only operations that int8 supports.
    """

    class_path: str | type
    function_path: str | None = None
    backbone_path: str | None = None
    preset: str = "paper"
    preset_overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    uses_target: bool = True
    needs_class_prior: bool = False
    supports_source_free: bool = False
    is_closed_form: bool = False
    fit_path: str = ""
    required_module: str | None = None
    channel_matching: Literal["pad", "drop"] | None = None
    baseline: str = BASELINE_METHOD
    is_quantizable: bool = True

    @property
    def needs_target(self) -> bool:
        return (self.uses_target and not self.is_closed_form) or bool(self.channel_matching or self.fit_path)


# What each preset changes in the defaults of `Config`, which are the paper's.
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "fast": {
        "model": "fcn_small",
        "steps": 500,
        "train_batch": 64,
        "lr": 0.003,
        "lr_schedule": "cosine",
        "label_smoothing": 0.1,
        "alpha": 0.1,
        "ramp": 0.5,
        "adv_steps": 1,
        "kernel_width": 128,
        "lr_kernel_mult": 0.3,
        "log_train_steps": 100,
        "log_val_steps": 100,
    },
    # The protocol of AdaTime, on which the code of RAINCOAT, CoTMix and ACON is built.
    "authors": {
        "model": "cnn",
        "epochs": 40,
        "train_batch": 64,
        "lr": 0.001,
        "weight_decay": 0.0001,
        "standardize_domains": True,
    },
}

_UNADAPTED = "methods.base:Method"
_KERNEL = "methods.matching:KernelMatching"
_DANN = "methods.dann:Dann"
_LINEAR_DANN = "methods.dann:LinearDann"
_UNBOUNDED = {preset: {"bounded_kernel": False} for preset in PRESETS}


def _define_discrepancy(function_name: str, fast_alpha: float) -> MethodSpec:
    overrides = {"fast": {"alpha": fast_alpha}}
    return MethodSpec(
        "methods.matching:FixedMatching", f"methods.discrepancies:{function_name}", preset_overrides=overrides
    )


def _define_recent_method(
    class_path: str, weights: dict[str, float], authors: dict[str, Any], fast_alpha: float, **fields: Any
) -> MethodSpec:
    """`weights` are the published ones for UCI HAR, relative to the task loss. They apply in every preset."""
    overrides = {"paper": weights, "authors": weights | authors, "fast": weights | {"alpha": fast_alpha}}
    return MethodSpec(class_path, preset="authors", preset_overrides=overrides, **fields)


# `python -m benchmarks.comparison --tune` selects each alpha of the preset "fast".
METHODS = {
    BASELINE_METHOD: MethodSpec(_UNADAPTED, uses_target=False, supports_source_free=True),
    "advskm": MethodSpec(
        _KERNEL,
        "networks.kernels:build_hybrid_spectral_kernel",
        preset_overrides={"fast": {"alpha": 1.5, "adv_steps": 3, "lr_kernel_mult": 0.1}},
    ),
    "advskm_plus": MethodSpec("", preset="fast", is_closed_form=True, is_quantizable=False),
    "ddc": _define_discrepancy("compute_ddc_loss", fast_alpha=0.01),
    "dan": _define_discrepancy("compute_dan_loss", fast_alpha=0.5),
    "coral": _define_discrepancy("compute_coral_loss", fast_alpha=50.0),
    "cmd": _define_discrepancy("compute_cmd_loss", fast_alpha=0.02),
    "homm": _define_discrepancy("compute_homm_loss", fast_alpha=20.0),
    "dann": MethodSpec(_DANN),
    "codats": MethodSpec(_DANN),
    "dann_linear": MethodSpec(_LINEAR_DANN),
    "daws": MethodSpec("methods.dann:WeaklySupervisedDann", needs_class_prior=True),
    "rdann": MethodSpec(_LINEAR_DANN, backbone_path="networks.recurrent:build_lstm"),
    "vrada": MethodSpec("methods.dann:Vrada", backbone_path="networks.recurrent:build_vrnn"),
    "smd": MethodSpec(_KERNEL, "networks.kernels:build_smd_kernel", preset_overrides=_UNBOUNDED),
    "smd2": MethodSpec(_KERNEL, "networks.kernels:build_smd2_kernel", preset_overrides=_UNBOUNDED),
    "mg": MethodSpec(_KERNEL, "networks.kernels:build_mg_kernel", preset_overrides=_UNBOUNDED),
    "cdan": _define_recent_method(
        "methods.cdan:Cdan", {"entropy_weight": 0.135}, {"weight_decay": 1e-5}, fast_alpha=0.2
    ),
    "dsan": _define_recent_method(
        "methods.dsan:Dsan", {"alpha": 0.85}, {"weight_decay": 5e-5}, fast_alpha=0.2
    ),
    "dirt_t": _define_recent_method(
        "methods.dirt_t:DirtT",
        {"alpha": 0.2, "entropy_weight": 0.63, "consistency_weight": 4.0},
        {"lr": 0.005, "weight_decay": 1e-5},
        fast_alpha=0.2,
    ),
    "cotmix": _define_recent_method(
        "methods.cotmix:CoTMix", {"alpha": 0.128, "entropy_weight": 0.5}, {}, fast_alpha=0.5
    ),
    "raincoat": _define_recent_method(
        "methods.raincoat:Raincoat",
        {},
        {"model": "cnn_shallow", "epochs": 50, "lr": 0.0005},
        fast_alpha=0.2,
        is_quantizable=False,
    ),
    "acon": _define_recent_method(
        "methods.acon:Acon", {"entropy_weight": 0.01}, {"epochs": 50, "lr": 0.01}, fast_alpha=0.2
    ),
    "none_pad": MethodSpec(_UNADAPTED, uses_target=False, channel_matching="pad", baseline="none_pad"),
    "dann_pad": MethodSpec(_DANN, channel_matching="pad", baseline="none_pad"),
    "none_drop": MethodSpec(_UNADAPTED, uses_target=False, channel_matching="drop", baseline="none_drop"),
    "dann_drop": MethodSpec(_DANN, channel_matching="drop", baseline="none_drop"),
    "forest": MethodSpec("", fit_path="sweep.baselines:train_forest", uses_target=False),
    "minirocket": MethodSpec(
        "", fit_path="sweep.baselines:train_minirocket", uses_target=False, required_module="aeon"
    ),
}

NETWORK_METHODS = [name for name, spec in METHODS.items() if spec.class_path]

MODELS = {
    "fcn": "networks.backbones:build_fcn",
    "fcn_small": "networks.backbones:build_fcn_small",
    "cnn": "networks.backbones:build_cnn",
    "cnn_shallow": "networks.backbones:build_cnn_shallow",
    "lstmfcn": "networks.backbones:build_lstmfcn",
    "resnet": "networks.backbones:build_resnet",
    "inceptiontime": "networks.backbones:build_inceptiontime",
    "mlp": "networks.backbones:build_mlp",
}

# Methods and models that CoDATS has and this package does not.
UNSUPPORTED = {
    *("dann_gs", "dann_smooth", "dann_dg", "sleep_dg", "aflac_dg", "ciddg_dg"),
    *("dann_hda", "daws_hda"),
    *("timenet", "images_dann_mnist", "images_dann_svhn", "images_dann_gtsrb"),
    *("images_vada_small", "images_vada_large", "images_resnet50"),
}


def needs_class_prior(method: str) -> bool:
    """Return whether `method`, which may be one that only CoDATS has, needs class proportions."""
    return METHODS[method].needs_class_prior if method in METHODS else method == "daws_hda"


def is_adaptive(method: str) -> bool:
    """Return whether `method` trains on the target. One that only CoDATS has is taken to."""
    return method not in METHODS or METHODS[method].uses_target


def require_stored_model(method: str) -> None:
    """Raise `UserError` for a classical baseline."""
    if METHODS[method].fit_path:
        raise UserError(f"{method} is a baseline for `advskm sweep`, which scores it and stores no model")


def register_method(name: str, method_class: type, **fields: Any) -> None:
    """Make a method of your own available to the estimator and to `train`, in this process.

    Parameters
    ----------
    name : str
        Letters, digits and underscores. It must not be a built-in method's.
    method_class : type
        A subclass of `advskm_tf.methods.base.Method`.
    **fields
        Further fields of `MethodSpec`.

    Examples
    --------
    >>> register_method("infomax", InfoMax, preset="fast")  # doctest: +SKIP
    """
    if not name.isidentifier() or (name in METHODS and isinstance(METHODS[name].class_path, str)):
        raise UserError(f"a method's name must be an identifier that no built-in method has, not {name!r}")
    METHODS[name] = MethodSpec(method_class, **fields)


def import_object(path: str | type) -> Any:
    """Return the object at `module:name` inside `advskm_tf`, or `path` itself if it is a class."""
    return pkgutil.resolve_name(f"advskm_tf.{path}") if isinstance(path, str) else path
