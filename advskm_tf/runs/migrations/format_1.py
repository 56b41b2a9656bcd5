"""Format 1, which release 0.1.0 wrote. Each function returns newer content unchanged."""

from collections.abc import Collection, Mapping
from typing import Any

from advskm_tf.config import SETTINGS, Config, Role, get_defaults
from advskm_tf.data import task

# Format 1 has only the unbounded kernel, and no setting for it. These methods have a kernel.
_KERNEL_METHODS = ("advskm", "advskm_plus", "smd", "smd2", "mg")
# Format 1 lacks these settings, and behaves as their defaults do.
_ADDED_SETTINGS = (
    *("labels", "epochs", "weight_decay", "standardize_domains", "finalize_models", "entropy_weight"),
    *("consistency_weight", "mix_ratio", "mix_length", "fourier_modes", "period"),
)
# By (method, preset), the format-1 values of defaults that have changed since.
_CHANGED_DEFAULTS: dict[tuple[str, str], dict[str, Any]] = {
    ("advskm", "fast"): {"alpha": 0.1, "adv_steps": 1, "lr_kernel_mult": 0.3},
    **{(method, "fast"): {"alpha": 0.1} for method in ("ddc", "dan", "coral", "cmd", "homm")},
}
# A checkpoint's root for the optimiser of the group "main", and for that of any other group.
_MAIN_OPTIMIZER_ROOT, _SECOND_OPTIMIZER_ROOT = "opt_opt", "opt_d_opt"


def migrate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the content of `config.yaml`, or its copy in a result file, a scorecard or a pickle."""
    if "bounded_kernel" in settings:
        return dict(settings)
    added = {name: SETTINGS[name].default for name in _ADDED_SETTINGS}
    return {"bounded_kernel": settings.get("method") not in _KERNEL_METHODS, **added, **settings}


def migrate_run_file(content: Mapping[str, Any], settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Convert the content of `run.yaml`, by adding the defaults at the run's start, and its classes."""
    if content["format_version"] > 1:
        return content
    method, preset = settings["method"], settings["preset"]
    defaults = get_defaults(method, preset, Role.LEARNING) | _CHANGED_DEFAULTS.get((method, preset), {})
    return {
        **content,
        "defaults": defaults | {"bounded_kernel": method not in _KERNEL_METHODS},
        "class_names": content["description"]["class_names"],
        "rms_ranges": [],
        "has_checkpoints": True,
        "labeled_window_count": 0,
        "parent": None,
    }


def get_method_class(method: str) -> type | None:
    """Return the class that has the variables of `method`'s checkpoints, if that is not today's."""
    if method != "advskm_plus":
        return None
    from advskm_tf.runs.migrations.plus_method import Format1Plus

    return Format1Plus


def migrate_variables(values: Mapping[str, Any], variable_names: Collection[str]) -> Mapping[str, Any]:
    """Rename variables from `<root>/<position>` to `variable_names`, which must be in Keras's order.

    A root with another number of variables keeps its names, and so fails the caller's comparison.
    """
    if not any(name.endswith("/000") for name in values):
        return values
    names_by_root: dict[str, list[str]] = {}
    for name in variable_names:
        root, group = name.split("/")[:2]
        if root.startswith("optimizer_"):
            root = root.replace(
                "optimizer", _MAIN_OPTIMIZER_ROOT if group == "main" else _SECOND_OPTIMIZER_ROOT
            )
        names_by_root.setdefault(root, []).append(name)
    migrated = dict(values)
    for root, names in names_by_root.items():
        old_names = sorted(
            (name for name in values if name.startswith(f"{root}/")), key=lambda n: (len(n), n)
        )
        if root.startswith("opt_"):
            # A copy of each trained variable lies between the step counter and the slots.
            del old_names[1 : 1 + sum(name.endswith("/momentum") for name in names)]
        if len(old_names) == len(names):
            migrated |= {
                name: migrated.pop(old_name) for name, old_name in zip(names, old_names, strict=True)
            }
    return migrated


def migrate_estimator_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a pickled estimator, which held its `Config`, `Layout` and weights, to format 2."""
    state = {"channels_first": False, **state}
    if "_saved" not in state:
        return state
    from advskm_tf.training.ensemble import Ensemble, assign_variables

    layout, weights = state.pop("_saved")
    settings = migrate_settings({k: v for k, v in vars(state["config_"]).items() if k in SETTINGS})
    config, input_spec = Config.from_dict(settings), task.InputSpec.from_dict(vars(layout))
    ensemble = Ensemble(config, input_spec, method_class=get_method_class(config.method))
    variables = ensemble.get_named_variables()
    assign_variables(variables, migrate_variables(weights, variables))
    model = {"keras": ensemble.build_inference_model().to_bytes(), "trust": None, "novelty": None}
    return state | {
        "config_": settings,
        "_fitted": model,
        "_output_classes": state["classes_"],
        "labeled_window_count_": 0,
    }


class _PickledLayout:
    """Receives the attributes of the class `data.task.Layout`, to which format-1 pickles refer."""


# pickle imports the estimator's module, and through it this one, before it looks up that class.
vars(task)["Layout"] = _PickledLayout
