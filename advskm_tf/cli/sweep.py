"""Train every combination of pairs, methods, settings and seeds, and score each run on its test split.

  advskm sweep --dataset=ucihar --pairs=14:19,2:11 --methods=none,advskm --seeds=3 --preset=fast --outdir=DIR

A setting is swept by giving it several values: --alpha=0.1,1,10. If a value contains commas, separate the
values with a slash: --source_feature_subset=0,1,2/6,7,8.
--dataset may list several data sets, each of which must have the pairs.
Repeating the command skips the finished runs and resumes the others.
"""

import logging
import shlex
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from absl import flags
from tqdm import tqdm

from advskm_tf.cli.config_flags import define_setting_flags, get_explicit_settings, reject_arguments
from advskm_tf.config import SETTINGS, Config
from advskm_tf.data.catalog import get_dataset_info
from advskm_tf.sweep import grid
from advskm_tf.sweep.job import JobResult, is_scored
from advskm_tf.sweep.local import run_local_jobs
from advskm_tf.sweep.manifest import register_runs
from advskm_tf.sweep.pairs import LEAVE_ONE_OUT, PUBLISHED_PAIRS, parse_pairs
from advskm_tf.sweep.variants import VARIANT_SETTINGS
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.gpus import list_usable_gpus
from advskm_tf.utils.signals import StopRequested
from advskm_tf.utils.workers import count_usable_cores

logger = logging.getLogger(__name__)

# The sweep determines these for each run, so they have no flag.
_RESERVED_SETTINGS = {
    *("method", "sources", "target", "seed", "logdir", "modeldir", "uid", "subdir"),
    *("debug", "debugnum", "ignore_old_config", "time_training"),
}
_FORWARDED_SETTINGS = [name for name in SETTINGS if name not in _RESERVED_SETTINGS]
_SWEEPABLE_SETTINGS = ("preset", *VARIANT_SETTINGS)
_SLURM_FLAGS = ("partition", "minutes", "memory_gb", "sbatch", "wait")


class _ListParser(flags.ArgumentParser):
    """Parses a list of values with a setting's own parser."""

    def __init__(self, parser: flags.ArgumentParser, separator: str) -> None:
        self._parser, self._separator = parser, separator

    def parse(self, argument: str) -> list[Any]:
        """Split `argument` at the separator, and parse each part."""
        return [self._parser.parse(part.strip()) for part in argument.split(self._separator)]


def define_flags(flag_values: flags.FlagValues) -> None:
    """Define the flags of `advskm sweep`, and make each sweepable setting's flag accept a list."""
    flag_options: dict[str, Any] = {"flag_values": flag_values}
    list_names = ", ".join([*PUBLISHED_PAIRS, LEAVE_ONE_OUT])
    flags.DEFINE_string(
        "outdir", None, "The directory for the runs' logs/ and models/", required=True, **flag_options
    )
    flags.DEFINE_string(
        "pairs", None, f"Such as 14:19,2+3:11, or a list: {list_names}", required=True, **flag_options
    )
    flags.DEFINE_list(
        "methods", None, "Methods; upper trains on the target's labels", required=True, **flag_options
    )
    flags.DEFINE_integer("seeds", 3, "Seeds for each combination", 1, grid.MAX_RUN_COUNT, **flag_options)
    flags.DEFINE_integer("first_seed", 0, "The first of those seeds", 0, **flag_options)
    flags.DEFINE_bool("dry_run", False, "Validate and list the runs, and start none", **flag_options)
    flags.DEFINE_enum("launcher", "local", ["local", "slurm"], "Where the runs execute", **flag_options)
    flags.DEFINE_integer(
        "jobs", None, "Maximum concurrent runs; by default one for each GPU or core", 1, **flag_options
    )
    flags.DEFINE_integer(
        "threads", None, "Threads for each run; a started run keeps its count", 1, 1024, **flag_options
    )
    flags.DEFINE_integer(
        "gpus", None, "GPUs to use locally (all), or for each Slurm job (0)", 0, **flag_options
    )
    flags.DEFINE_string("partition", None, "Slurm: the partition", **flag_options)
    flags.DEFINE_integer(
        "minutes", 240, "Slurm: time limit, at which a job saves and requeues", 5, **flag_options
    )
    flags.DEFINE_integer("memory_gb", 4, "Slurm: memory for each job", 1, **flag_options)
    flags.DEFINE_multi_string("sbatch", [], "Slurm: any other option, such as account=lab", **flag_options)
    flags.DEFINE_bool("wait", True, "Slurm: monitor the jobs until they end", **flag_options)
    define_setting_flags(flag_values, _FORWARDED_SETTINGS)
    for name in _SWEEPABLE_SETTINGS:
        has_commas = isinstance(SETTINGS[name].default, str) and not SETTINGS[name].choices
        flag_values[name].parser = _ListParser(flag_values[name].parser, "/" if has_commas else ",")


def run_command(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    """Validate the sweep, and train and score its pending runs. Raise `UserError` if any fails."""
    reject_arguments(arguments)
    outdir = Path(flag_values.outdir).absolute()
    configs = _build_configs(flag_values, outdir)
    grid.validate_runs(configs)
    pending = [config for config in configs if not is_scored(config)]
    finished_count = len(configs) - len(pending)
    logger.info("Runs: %d, of which %d finished and %d to do", len(configs), finished_count, len(pending))
    if flag_values.dry_run:
        pending_set = set(pending)
        for config in configs:
            print(grid.get_logdir_name(config), "to do" if config in pending_set else "finished", sep="\t")
        return
    launch_jobs = _launch_slurm_jobs if flag_values.launcher == "slurm" else _launch_local_jobs
    try:
        failures = _report_progress(launch_jobs(flag_values, outdir, configs, pending), len(pending))
    except StopRequested:
        logger.info("Stopped, and the runs are saved; the same command resumes.")
        raise
    logger.info("For tables and figures: advskm report %s", shlex.quote(flag_values.outdir))
    if failures:
        logger.error("\n  ".join(["Failed:", *failures]))
        raise UserError(f"{len(failures)} of {len(configs)} runs failed; the same command retries them")


def _build_configs(flag_values: flags.FlagValues, outdir: Path) -> list[Config]:
    settings = get_explicit_settings(flag_values, _FORWARDED_SETTINGS)
    if "dataset" not in settings or not flag_values.methods:
        raise UserError("a sweep needs --dataset and at least one method")
    if flag_values.launcher != "slurm" and (slurm_flags := get_explicit_settings(flag_values, _SLURM_FLAGS)):
        raise UserError(f"--{next(iter(slurm_flags))} needs --launcher=slurm")
    settings["datadir"] = str(Path(flag_values.datadir).absolute())
    if not flag_values.jobs or flag_values.launcher == "slurm":
        settings.setdefault("gpumem", 0.0)  # No two runs use the same GPU.
    pairs = {}
    for dataset in map(str.strip, settings.pop("dataset").split(",")):
        info = get_dataset_info(dataset, Path(flag_values.datadir))
        pairs[dataset] = parse_pairs(
            flag_values.pairs, dataset, getattr(info, "labeled_domains", None) or info.domains
        )
    return grid.expand_grid(
        outdir,
        pairs,
        [method.strip() for method in flag_values.methods],
        range(flag_values.first_seed, flag_values.first_seed + flag_values.seeds),
        {name: value if name in _SWEEPABLE_SETTINGS else [value] for name, value in settings.items()},
    )


def _register_and_group_runs(
    flag_values: flags.FlagValues,
    outdir: Path,
    configs: list[Config],
    pending: list[Config],
    default_thread_count: int,
) -> dict[int, list[Config]]:
    """Add `configs` to the manifest, and return the `pending` ones by thread count."""
    thread_counts = register_runs(
        outdir, configs, flag_values.threads or default_thread_count, override=bool(flag_values.threads)
    )
    groups: dict[int, list[Config]] = {}
    for config in pending:
        groups.setdefault(thread_counts[config], []).append(config)
    return groups


def _launch_local_jobs(
    flag_values: flags.FlagValues, outdir: Path, configs: list[Config], pending: list[Config]
) -> Iterable[JobResult]:
    gpu_ids = [] if flag_values.gpus == 0 else list_usable_gpus()[: flag_values.gpus]
    core_count = count_usable_cores()
    if len(gpu_ids) < (flag_values.gpus or 0):
        raise UserError(f"--gpus={flag_values.gpus} exceeds the {len(gpu_ids)} GPUs that TensorFlow can use")
    worker_count = flag_values.jobs or len(gpu_ids)
    cores_per_run = max(core_count // min(worker_count or core_count, len(pending) or 1), 1)
    groups = _register_and_group_runs(flag_values, outdir, configs, pending, cores_per_run)
    return chain.from_iterable(
        run_local_jobs(group, worker_count or max(core_count // thread_count, 1), thread_count, gpu_ids)
        for thread_count, group in groups.items()
    )


def _launch_slurm_jobs(
    flag_values: flags.FlagValues, outdir: Path, configs: list[Config], pending: list[Config]
) -> Iterable[JobResult]:
    from advskm_tf.sweep import slurm

    slurm.require_slurm()
    options = (option.lstrip("-").partition("=") for option in flag_values.sbatch)
    resources = slurm.Resources(
        flag_values.partition,
        flag_values.minutes,
        flag_values.gpus or 0,
        flag_values.memory_gb,
        flag_values.jobs or len(configs),
        {name: value or True for name, _, value in options},
    )
    groups = _register_and_group_runs(flag_values, outdir, configs, pending, default_thread_count=1)
    for thread_count, group in groups.items():
        slurm.submit_jobs(outdir, group, thread_count, resources)
    if not flag_values.wait:
        return ()
    logger.info("Monitoring the jobs. Ctrl-C leaves them running, and the same command monitors them again.")
    return slurm.monitor_jobs(outdir, pending)


def _report_progress(results: Iterable[JobResult], run_count: int) -> list[str]:
    """Print a line per run, above a progress bar if stderr is a terminal. Return the failed runs' lines."""
    failures = []
    with tqdm(total=run_count, unit="run", leave=False, disable=None, smoothing=0) as progress_bar:
        for number, (config, error_message) in enumerate(results, 1):
            line = f"{grid.get_logdir_name(config)}: {error_message or 'finished'}"
            progress_bar.write(f"[{number}/{run_count}] {line}", file=sys.stderr)
            progress_bar.update()
            if error_message:
                failures.append(line)
    return failures
