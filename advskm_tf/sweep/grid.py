"""Expansion of pairs, methods, settings and seeds into run configs, and their validation before training."""

import hashlib
import importlib.util
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from advskm_tf.config import UNUSED_CLASS_PRIOR_MESSAGE, Config
from advskm_tf.data.run_data import create_training_task, load_run_data, validate_domains
from advskm_tf.registry import BASELINE_METHOD, METHODS, is_adaptive, needs_class_prior
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.naming import get_default_uid, resolve_config
from advskm_tf.sweep.pairs import Pair
from advskm_tf.sweep.variants import ADAPTATION_SETTINGS, UPPER_BOUND_METHOD, Variant
from advskm_tf.utils.errors import UserError, require_choice

MAX_RUN_COUNT = 100_000
_MAX_UID_BYTES = 100
# Runs with equal values of these settings read the same windows.
_DATA_SETTINGS = (
    *("dataset", "sources", "target", "test", "normalize", "trim_time_steps", "trim_features"),
    *(
        "source_feature_subset",
        "target_feature_subset",
        "target_proportions",
        "labels",
        "trains_on_target_labels",
    ),
)


def expand_grid(
    outdir: Path,
    pairs: Mapping[str, Sequence[Pair]],
    methods: Sequence[str],
    seeds: Sequence[int],
    settings: Mapping[str, Sequence[Any]],
) -> list[Config]:
    """Return a resolved config for each distinct combination of pair, method, seed and settings.

    Parameters
    ----------
    outdir : Path
        The sweep's directory. The runs are stored in its `logs/` and `models/`.
    pairs : mapping of str to sequence of Pair
        By data set.
    methods : sequence of str
        Registered methods, or `UPPER_BOUND_METHOD`.
    seeds : sequence of int
    settings : mapping of str to sequence
        The values of each setting. A method ignores those that it does not read.

    Returns
    -------
    list of Config
        Ordered by seed first, so that an interrupted sweep still has a score in every table cell.
    """
    tasks = [(dataset, pair) for dataset, dataset_pairs in pairs.items() for pair in dataset_pairs]
    run_count = math.prod(map(len, (tasks, methods, seeds, *settings.values())))
    if run_count > MAX_RUN_COUNT:
        raise UserError(f"this sweep has {run_count:,} runs, and the limit is {MAX_RUN_COUNT:,}; split it")
    for method in methods:
        require_choice("method", method, [*METHODS, UPPER_BOUND_METHOD])
        if (module := method in METHODS and METHODS[method].required_module) and not importlib.util.find_spec(
            module
        ):
            raise UserError(f"{method} needs {module}: pip install 'advskm-tf[bench]'")
    if "target_proportions" in settings and not any(map(needs_class_prior, methods)):
        raise UserError(UNUSED_CLASS_PRIOR_MESSAGE)
    directories = {"logdir": str(outdir / "logs"), "modeldir": str(outdir / "models")}
    configs = (
        _create_config(
            pair, method, seed, dict(zip(settings, values, strict=True), dataset=dataset, **directories)
        )
        for seed, (dataset, pair), method, *values in product(seeds, tasks, methods, *settings.values())
    )
    configs_by_name: dict[str, Config] = {}
    for config in configs:
        name = get_logdir_name(config)
        first_config = configs_by_name.setdefault(name, config)
        if (first_config.sources, first_config.target) != (config.sources, config.target):
            raise UserError(f"two pairs have the same run directory, {name}; sweep them separately")
    return list(configs_by_name.values())


def validate_runs(configs: Sequence[Config]) -> None:
    """Raise `UserError` unless every run's data and directories are usable. Builds missing records."""
    for config in configs:
        validate_domains(config)
    data_hashes = {}
    for config in configs:
        channel_matching = METHODS[config.method].channel_matching
        data_key = (channel_matching, *(getattr(config, name) for name in _DATA_SETTINGS))
        if data_key not in data_hashes:
            data = load_run_data(config, config.test)
            create_training_task(config, data)
            data_hashes[data_key] = data.hash
        RunDirectory.from_config(config).require_compatible(config, data_hashes[data_key])


def get_logdir_name(config: Config) -> str:
    """Return the name of the run's log directory, which identifies the run within a sweep."""
    return RunDirectory.from_config(config).logdir.name


def _create_config(pair: Pair, method: str, seed: int, settings: dict[str, Any]) -> Config:
    domains = {"sources": ",".join(pair.sources), "target": pair.target}
    if method == UPPER_BOUND_METHOD:
        method, domains = BASELINE_METHOD, {"sources": pair.target, "target": ""}
        settings.pop("labels", None)
    unused_names = (
        ADAPTATION_SETTINGS
        if not is_adaptive(method)
        else ()
        if needs_class_prior(method)
        else ("target_proportions",)
    )
    settings = {name: value for name, value in settings.items() if name not in unused_names}
    config = resolve_config(Config.create(method=method, debugnum=seed, **domains, **settings))
    return replace(config, uid=_build_uid(config))


def _build_uid(config: Config) -> str:
    """Encode the settings that differ from the method's defaults, so that sweeps can use one directory."""
    variant = Variant.from_settings(config.to_dict())
    preset = [config.preset] if config.preset != METHODS[config.method].preset else []
    changes = [re.sub(r"[^\w.=+-]", "+", assignment) for assignment in variant.assignments]
    uid = "_".join([get_default_uid(config), *preset, *changes])
    if len(uid.encode()) <= _MAX_UID_BYTES:
        return uid
    return f"{uid[:32]}_{hashlib.sha256(uid.encode()).hexdigest()[:12]}"
