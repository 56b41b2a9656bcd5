"""Score runs, and write CoDATS's result file.

  advskm eval --match='ucihar-14to19-*' --selection=last --output_file=results/14to19.yaml

Each run is scored with the settings that it was trained with.
"""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from absl import flags

from advskm_tf.cli.config_flags import define_setting_flags, get_explicit_settings, reject_arguments
from advskm_tf.config import SETTINGS
from advskm_tf.evaluation.selection import SELECTIONS, get_accuracy_tag
from advskm_tf.runs.directory import RunDirectory, list_model_files
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.files import write_yaml
from advskm_tf.utils.gpus import list_nvidia_gpus
from advskm_tf.utils.workers import count_usable_cores, create_worker_pool

logger = logging.getLogger(__name__)

_OVERRIDES = ("datadir", "eval_batch", "eval_max_examples")
# CoDATS's main_eval.py accepts these, and its scripts pass the same extra flags to both programs.
_IGNORED_TRAINING_FLAGS = (
    *(
        "lr",
        "lr_domain_mult",
        "hda_l2",
        "hda_by_layer",
        "ensemble_same_data",
        "train_batch",
        "batch_division",
    ),
    *("shuffle_buffer", "eval_shuffle_seed", "prefetch_buffer", "tune_num_parallel_calls", "cache"),
    *("train_max_examples", "max_target_examples", "trim_time_steps", "trim_features", "normalize"),
    *("source_feature_subset", "target_feature_subset", "latest_checkpoints", "best_checkpoints"),
    *("ignore_old_config", "max_plot_embedding", "alpha", "adv_steps"),
)


def define_flags(flag_values: flags.FlagValues) -> None:
    flag_options: dict[str, Any] = {"flag_values": flag_values}
    flags.DEFINE_string("output_file", None, "The YAML file to write", required=True, **flag_options)
    flags.DEFINE_string(
        "match", "*-*-*", "Which runs inside logdir to score; '.' for logdir itself", **flag_options
    )
    flags.DEFINE_enum(
        "selection", "best_source", SELECTIONS, "best_target uses the target's labels", **flag_options
    )
    flags.DEFINE_bool("test", True, "Score the test split, not valid", **flag_options)
    flags.DEFINE_integer("jobs", 4, "Maximum runs to score in parallel", lower_bound=1, **flag_options)
    flags.DEFINE_integer(
        "gpus", 1, "If over 1, one job for each GPU in $SLURM_JOB_GPUS", lower_bound=0, **flag_options
    )
    flags.DEFINE_float(
        "gpumem", 8140.0, "MiB of each GPU, shared by its jobs; 0 for no cap", 0, **flag_options
    )
    define_setting_flags(flag_values, ("logdir", "modeldir", *_OVERRIDES))
    define_setting_flags(
        flag_values, _IGNORED_TRAINING_FLAGS, "Has no effect here: each run's own setting is used"
    )


def run_command(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    reject_arguments(arguments)
    overrides = get_explicit_settings(flag_values, _OVERRIDES)
    for name, value in overrides.items():
        SETTINGS[name].validate_value(name, value)
    directories = _find_matching_runs(flag_values)
    gpus = list_nvidia_gpus() if flag_values.gpus > 1 else []
    if flag_values.gpus > 1 and not gpus:
        raise UserError(f"--gpus={flag_values.gpus} needs the GPUs' numbers in SLURM_JOB_GPUS")
    job_count = min(len(gpus) or min(flag_values.jobs, count_usable_cores()), len(directories))
    gpumem = flag_values.gpumem / (1 if gpus else job_count)
    evaluate = partial(
        _evaluate_on_device,
        gpumem=gpumem,
        selection=flag_values.selection,
        test=flag_values.test,
        **overrides,
    )
    if job_count == 1:
        results = list(map(evaluate, directories))
    else:
        with create_worker_pool(job_count, gpus) as pool:
            results = list(pool.map(evaluate, directories))
    write_yaml(Path(flag_values.output_file), results)
    for result in results:
        _log_result(result)
    logger.info("Wrote %s", flag_values.output_file)


def _find_matching_runs(flag_values: flags.FlagValues) -> list[RunDirectory]:
    logdir, pattern = Path(flag_values.logdir), flag_values.match
    if Path(pattern).is_absolute():
        raise UserError(f"--match is a pattern inside logdir, not the path {pattern}")
    paths = sorted(file.parent for file in logdir.glob(str(Path(pattern, "config.yaml"))))
    # A run of `adapt` has no held-out split.
    paths = [path for path in paths if not RunDirectory(path, path).read_metadata().parent]
    if not paths:
        raise UserError(f"no run in {logdir} matches {pattern}")
    if flag_values["modeldir"].using_default_value:
        return [RunDirectory.from_logdir(path) for path in paths]
    return [RunDirectory(path, flag_values.modeldir / path.relative_to(logdir)) for path in paths]


def _evaluate_on_device(directory: RunDirectory, gpumem: float, **options: Any) -> dict[str, Any]:
    from advskm_tf.runs.evaluate import evaluate_run

    # A self-contained model runs on the CPU, without TensorFlow.
    if not list_model_files(directory.modeldir):
        from advskm_tf.training.device import configure_device

        configure_device(gpumem)
    return evaluate_run(directory, **options)


def _log_result(result: dict[str, Any]) -> None:
    tags = {side: get_accuracy_tag(side) for side in ("source", "target")}
    accuracies = [
        f"{side} {result['results'][tag]:.1%}" for side, tag in tags.items() if tag in result["results"]
    ]
    mark = " (uses target labels)" if result["uses_target_labels"] else ""
    mark += f" ({count} labelled target windows)" if (count := result["labeled_window_count"]) else ""
    mark += f"; trust {result['trust']['level']}" if result["trust"] else ""
    logger.info(
        "%s, %s, %s split: %s%s",
        result["logdir"],
        result["selection"],
        result["split"],
        ", ".join(accuracies),
        mark,
    )
