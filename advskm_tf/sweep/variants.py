"""The method and settings that distinguish runs of the same pair and seed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from advskm_tf.config import SETTINGS, Role, get_defaults
from advskm_tf.registry import BASELINE_METHOD, is_adaptive, needs_class_prior

# The baseline, trained on the target's own labels.
UPPER_BOUND_METHOD = "upper"

# These have no effect on a run that does not adapt.
ADAPTATION_SETTINGS = {
    *("alpha", "ramp", "adv_steps", "kernel_width", "bounded_kernel"),
    *("lr_kernel_mult", "lr_domain_mult", "target_proportions"),
    *("entropy_weight", "consistency_weight", "mix_ratio", "mix_length", "fourier_modes", "period"),
}
_IDENTITY_SETTINGS = {"method", "dataset", "sources", "target", "seed"}
# These may change when a run resumes, but affect its scores.
_EXTRA_VARIANT_SETTINGS = {"precision", "log_val_steps"}
VARIANT_SETTINGS = [
    name
    for name, setting in SETTINGS.items()
    if name in _EXTRA_VARIANT_SETTINGS or (setting.role is Role.LEARNING and name not in _IDENTITY_SETTINGS)
]


@dataclass(frozen=True)
class Variant:
    """A method and its settings. Scores are averaged only within a variant."""

    method: str
    preset: str
    # The (name, value) of each setting that differs from the preset's, sorted by name.
    changes: tuple[tuple[str, Any], ...]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Return a run's variant. `settings` may be another program's: unknown ones count as changes."""
        is_upper_bound = settings["method"] == BASELINE_METHOD and not settings["target"]
        method = UPPER_BOUND_METHOD if is_upper_bound else str(settings["method"])
        preset = str(settings.get("preset", "paper"))
        defaults = _get_variant_defaults(method, preset)
        changes = {
            name: value
            for name, value in settings.items()
            if (value != defaults[name] if name in defaults else _is_unknown_or_unsupported(name, value))
            and not (name in ADAPTATION_SETTINGS and not is_adaptive(str(settings["method"])))
        }
        return cls(method, preset, tuple(sorted(changes.items())))

    @property
    def settings(self) -> dict[str, Any]:
        """The preset's values of `VARIANT_SETTINGS`, updated with the changes."""
        return _get_variant_defaults(self.method, self.preset) | dict(self.changes)

    @property
    def assignments(self) -> list[str]:
        """The changes as `name=value` strings."""
        return [f"{name}={value}" for name, value in self.changes]

    @property
    def uses_target_labels(self) -> bool:
        """Whether training reads the target's labels, directly or to compute the class prior."""
        computes_class_prior = needs_class_prior(self.method) and not self.settings["target_proportions"]
        return self.method == UPPER_BOUND_METHOD or computes_class_prior


def _get_variant_defaults(method: str, preset: str) -> dict[str, Any]:
    defaults = get_defaults(method, preset)
    return {name: defaults[name] for name in VARIANT_SETTINGS}


def _is_unknown_or_unsupported(name: str, value: Any) -> bool:
    setting = SETTINGS.get(name)
    return setting is None or (setting.role is Role.UNSUPPORTED and value != setting.default)
