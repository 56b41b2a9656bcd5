"""The settings of a run. Each is a flag, and a key of `config.yaml` under the same name."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from typing import Any, Self

from advskm_tf.registry import METHODS, MODELS, PRESETS, UNSUPPORTED
from advskm_tf.utils.errors import UserError, require_choice
from advskm_tf.utils.files import require_plain_name

MAX_SEED = 2**31 - 1


class Role(Enum):
    """What a setting affects."""

    LEARNING = auto()  # Determines the result, so a resumed run must keep it.
    RUNTIME = auto()  # Paths, intervals and hardware, which may change when a run resumes.
    IGNORED = auto()  # Configures CoDATS's input pipeline.
    UNSUPPORTED = auto()  # Belongs to a method that only CoDATS has.


@dataclass(frozen=True)
class Setting:
    """A setting's default, help text and valid values."""

    default: Any
    help: str
    role: Role = Role.LEARNING
    low: float = 0
    high: float = 10**9
    choices: Collection[str] = ()

    def validate_value(self, name: str, value: Any) -> None:
        """Raise `UserError` unless `value` has the right type and range."""
        value_type = type(self.default)
        if type(value) is not value_type and (value_type, type(value)) != (float, int):
            raise UserError(f"{name} must be of type {value_type.__name__}, not {value!r}")
        if self.choices:
            if value in UNSUPPORTED and value not in self.choices:
                raise UserError(f"CoDATS's {value} is not supported; choose from {', '.join(self.choices)}")
            require_choice(name, value, self.choices)
        if value_type in (int, float) and not self.low <= value <= self.high:
            raise UserError(f"{name} must be between {self.low:,} and {self.high:,}, not {value}")
        if self.role is Role.UNSUPPORTED and value != self.default:
            raise UserError(f"{name} belongs to CoDATS's dann_hda and daws_hda, which are not supported")


def _define_setting(default: Any, help: str, role: Role = Role.LEARNING, **limits: Any) -> Any:
    return field(default=default, metadata={"setting": Setting(default, help, role, **limits)})


def _define_runtime(default: Any, help: str, **limits: Any) -> Any:
    return _define_setting(default, help, Role.RUNTIME, **limits)


def _define_ignored(default: Any) -> Any:
    return _define_setting(default, "Has no effect: data stays in memory, in a seeded order", Role.IGNORED)


def _define_unsupported(default: Any) -> Any:
    return _define_setting(default, "Not supported; accepted at its default", Role.UNSUPPORTED)


@dataclass(frozen=True)
class Config:
    """The validated settings of a run. Build one with `Config.create`, which applies the preset."""

    # What to learn
    method: str = _define_setting("", "Adaptation method", choices=METHODS)
    dataset: str = _define_setting("", "A built-in or imported data set")
    sources: str = _define_setting("", "Labelled people or machines, separated by commas")
    target: str = _define_setting("", "The domain to adapt to; with none, --method=none is the upper bound")
    preset: str = _define_runtime("paper", "Named defaults, which explicit flags override", choices=PRESETS)
    model: str = _define_setting("fcn", "Backbone, unless the method has its own", choices=MODELS)
    seed: int = _define_setting(-1, "Fixes the run; -1 takes the attempt number, or 0", low=-1, high=MAX_SEED)

    # How to learn
    steps: int = _define_setting(30000, "Index of the last update; as in CoDATS, the first is 0")
    epochs: int = _define_setting(
        0, "Passes over the smallest domain, instead of steps; 0 uses steps", high=10**6
    )
    train_batch: int = _define_setting(128, "Windows per update", low=1, high=65536)
    batch_division: str = _define_setting(
        "all", "Which domains divide train_batch", choices=("none", "sources", "all")
    )
    lr: float = _define_setting(0.0001, "Adam's learning rate", low=1e-12)
    lr_schedule: str = _define_setting("constant", "How lr changes", choices=("constant", "cosine"))
    weight_decay: float = _define_setting(0.0, "Adds this multiple of each weight to its gradient", high=1)
    lr_domain_mult: float = _define_setting(1.0, "Multiplies lr in the domain head's own update")
    lr_kernel_mult: float = _define_setting(
        1.0, "Multiplies lr in the kernel's ascents, which have no schedule"
    )
    label_smoothing: float = _define_setting(
        0.0, "Fraction of each source label spread over all classes", high=1
    )
    alpha: float = _define_setting(1.0, "Weight of the adaptation terms (the paper's lambda)")
    ramp: float = _define_setting(0.0, "Fraction of the run over which that weight rises from 0", high=1)
    adv_steps: int = _define_setting(3, "Kernel ascents per update (the paper's L)", high=100)
    kernel_width: int = _define_setting(256, "Width of the kernel network's first layer", low=4, high=16384)
    bounded_kernel: bool = _define_setting(
        True, "Keep K(h, h) = 1; false selects the authors' unbounded kernel"
    )
    entropy_weight: float = _define_setting(
        0.0, "cdan, dirt_t, cotmix, acon: the target entropy's weight, times alpha"
    )
    consistency_weight: float = _define_setting(
        1.0, "dirt_t, acon: the consistency terms' weight, times alpha"
    )
    mix_ratio: float = _define_setting(
        0.9, "cotmix: the dominant domain's fraction of a mixed window", high=1
    )
    mix_length: int = _define_setting(14, "cotmix: time steps over which the other domain is averaged", low=1)
    fourier_modes: int = _define_setting(
        64, "raincoat: the number of lowest frequencies to keep", low=1, high=4096
    )
    period: int = _define_setting(64, "acon: time steps in each Fourier transform", low=2, high=4096)
    target_proportions: str = _define_setting(
        "", "daws: the target's class proportions, instead of counting its labels"
    )
    labels: str = _define_setting(
        "", "A table of target windows or time ranges that you labelled for training"
    )
    ensemble: int = _define_setting(1, "Independent models whose probabilities are averaged", low=1, high=64)
    ensemble_same_data: bool = _define_setting(False, "Give every model of the ensemble the same batches")
    moving_average: bool = _define_setting(
        False, "Score and ship a moving average (decay 0.99) of the weights"
    )

    # Which data
    test: bool = _define_setting(False, "Train on train and valid, and score on test instead of valid")
    normalize: str = _define_setting(
        "meanstd", "Scaling of built-in records", choices=("none", "minmax", "meanstd")
    )
    standardize_domains: bool = _define_setting(
        False, "Standardise each domain's channels by its own training windows"
    )
    train_max_examples: int = _define_setting(0, "Train on each domain's first N windows; 0 for all")
    max_target_examples: int = _define_setting(
        0, "The same for the target alone, overriding train_max_examples"
    )
    eval_max_examples: int = _define_setting(0, "Score each domain's first N windows; 0 for all")
    trim_time_steps: int = _define_setting(0, "Keep each window's first N time steps; 0 for all")
    trim_features: int = _define_setting(0, "Keep the first N channels; 0 for all")
    source_feature_subset: str = _define_setting("", "The sources' channels, from 0, separated by commas")
    target_feature_subset: str = _define_setting("", "The target's channels, from 0, separated by commas")

    # Paths and run names
    datadir: str = _define_runtime("datasets", "Holds archives, and records under tfrecords/")
    logdir: str = _define_runtime("logs", "Holds each run's settings, scores and TensorBoard events")
    modeldir: str = _define_runtime("models", "Holds each run's checkpoints")
    uid: str = _define_runtime("", "Middle of the run's name; by default from the domains, such as 14to19")
    subdir: bool = _define_runtime(True, "Give the run its own directory inside logdir and modeldir")
    debug: bool = _define_runtime(False, "Start a new attempt, numbered after the last one")
    debugnum: int = _define_runtime(-1, "Number of this attempt; -1 for none", low=-1, high=MAX_SEED)
    ignore_old_config: bool = _define_runtime(False, "Resume even though settings or data have changed")

    # What is recorded
    log_train_steps: int = _define_runtime(500, "Score the training batch every N updates; 0 never")
    log_val_steps: int = _define_runtime(
        4000, "Score held-out data and save every N updates; 0 only at the end"
    )
    log_plots_steps: int = _define_runtime(0, "Draw t-SNE and PCA in TensorBoard every N updates; 0 never")
    max_plot_embedding: int = _define_runtime(15, "Windows per domain in those plots", high=10000)
    model_steps: int = _define_runtime(0, "Also save every N updates; 0 never")
    latest_checkpoints: int = _define_runtime(1, "Latest checkpoints to keep", low=1)
    best_checkpoints: int = _define_runtime(1, "Best checkpoints to keep", low=1)
    finalize_models: bool = _define_runtime(
        True, "End a network's run with self-contained models and diagnoses, not only checkpoints"
    )
    time_training: bool = _define_runtime(False, "Only print 'step,seconds' for each update; write no files")

    # Hardware
    precision: str = _define_runtime(
        "auto", "Data type of convolutions in training", choices=("auto", "float32", "bfloat16")
    )
    gpumem: float = _define_runtime(2300.0, "MiB of the first GPU to use; 0 for no cap")
    eval_batch: int = _define_runtime(2048, "Maximum windows per scoring batch", low=1)

    shuffle_buffer: int = _define_ignored(60000)
    eval_shuffle_seed: int = _define_ignored(0)
    prefetch_buffer: int = _define_ignored(1)
    tune_num_parallel_calls: bool = _define_ignored(False)
    cache: bool = _define_ignored(True)
    share_most_weights: bool = _define_unsupported(False)
    hda_l2: float = _define_unsupported(1000.0)
    hda_by_layer: bool = _define_unsupported(False)

    # Not a setting: the names that were passed to `create`, as opposed to taken from defaults.
    explicit_names: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def create(cls, **explicit: Any) -> Self:
        """Return a config in which explicit settings override those of the preset.

        Parameters
        ----------
        **explicit
            Settings by flag name. `method` is required.

        Returns
        -------
        Config

        Examples
        --------
        >>> Config.create(method="ddc", preset="fast", steps=100).model
        'fcn_small'
        """
        for name, value in explicit.items():
            require_choice("setting", name, SETTINGS)
            SETTINGS[name].validate_value(name, value)
        if "method" not in explicit:
            raise UserError(f"no method is given; choose from {', '.join(METHODS)}")
        defaults = get_defaults(
            explicit["method"], explicit.get("preset", METHODS[explicit["method"]].preset)
        )
        if "steps" in explicit:
            defaults["epochs"] = 0
        return cls(**defaults | explicit, explicit_names=tuple(explicit))

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        """Return the config that `to_dict` serialised. Every setting must be present."""
        if missing_names := sorted(SETTINGS.keys() - settings.keys()):
            raise UserError(f"it lacks the setting {missing_names[0]}, and may be truncated")
        return cls.create(**settings)

    def to_dict(self, role: Role | None = None) -> dict[str, Any]:
        """Return the settings by flag name: all of them, or those that have `role`."""
        return {name: getattr(self, name) for name, item in SETTINGS.items() if role in (None, item.role)}

    def __post_init__(self) -> None:
        for name, setting in SETTINGS.items():
            setting.validate_value(name, getattr(self, name))
        if self.uid:
            require_plain_name("uid", self.uid)
        if "," in self.target:
            raise UserError(f"a run adapts to one target, not {self.target}; start one run for each")
        if self.labels and not self.target:
            raise UserError("labels belong to a target, and none is given")
        if repeated := [name for name, count in Counter(self.source_names).items() if count > 1]:
            raise UserError(f"source {repeated[0]} is named twice")
        if self.trim_features and (self.source_channels or self.target_channels):
            raise UserError("trim_features and the feature subsets exclude each other")
        if METHODS[self.method].channel_matching and not (self.source_channels and self.target_channels):
            raise UserError(f"{self.method} needs both source_feature_subset and target_feature_subset")
        if self.class_prior and not METHODS[self.method].needs_class_prior:
            raise UserError(UNUSED_CLASS_PRIOR_MESSAGE)
        if self.target_proportions and not sum(self.class_prior):
            raise UserError("target_proportions must not all be 0")

    @property
    def source_names(self) -> list[str]:
        return _split_list(self.sources)

    @property
    def source_channels(self) -> list[int]:
        return self._parse_numbers("source_feature_subset", int)

    @property
    def target_channels(self) -> list[int]:
        return self._parse_numbers("target_feature_subset", int)

    @property
    def class_prior(self) -> list[float]:
        return self._parse_numbers("target_proportions", float)

    @property
    def trains_on_target_labels(self) -> bool:
        """True for the upper bound, whose source is the target, and for a counted class prior."""
        return not self.target or (METHODS[self.method].needs_class_prior and not self.target_proportions)

    def _parse_numbers(self, name: str, number_type: type) -> list[Any]:
        text = getattr(self, name)
        try:
            numbers = [number_type(part) for part in _split_list(text)]
            if all(0 <= number < math.inf for number in numbers):
                return numbers
        except ValueError:
            pass
        raise UserError(f"{name} must be numbers from 0 up, separated by commas, not {text!r}")


SETTINGS: dict[str, Setting] = {
    item.name: item.metadata["setting"] for item in fields(Config) if item.metadata
}
UNUSED_CLASS_PRIOR_MESSAGE = (
    f"only {', '.join(name for name, spec in METHODS.items() if spec.needs_class_prior)} "
    "takes target_proportions"
)


def get_defaults(method: str, preset: str, role: Role | None = None) -> dict[str, Any]:
    """Return the defaults of `method` under `preset`: all of them, or those that have `role`.

    A method or preset of another program changes no default.
    """
    overrides = METHODS[method].preset_overrides.get(preset, {}) if method in METHODS else {}
    changes = {"preset": preset, **PRESETS.get(preset, {}), **overrides}
    return {
        name: changes.get(name, item.default) for name, item in SETTINGS.items() if role in (None, item.role)
    }


def _split_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]
