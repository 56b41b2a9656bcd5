"""The Slurm executor: a job array with one task for each run."""

import getpass
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError

from advskm_tf.config import Config
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.sweep.grid import get_logdir_name
from advskm_tf.sweep.job import JobResult, is_scored, run_job
from advskm_tf.sweep.manifest import edit_manifest, read_manifest
from advskm_tf.sweep.scorecard import clear_failure, read_failure
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.log_config import configure_logging
from advskm_tf.utils.process import claim_process
from advskm_tf.utils.signals import StopRequested
from advskm_tf.utils.workers import get_thread_environment

logger = logging.getLogger(__name__)

# Slurm's default MaxArraySize is 1001.
_MAX_ARRAY_SIZE = 1000
_MAX_TIMEOUT_COUNT = 100
_POLL_INTERVAL_SECONDS = 10


@dataclass(frozen=True)
class Resources:
    """The resources that each job requests, and the limit on concurrent jobs in an array."""

    partition: str | None
    time_limit_minutes: int
    gpu_count: int
    memory_gb: int
    max_concurrent_jobs: int
    # Further sbatch options. True is an option without a value.
    sbatch_options: Mapping[str, str | bool]


def require_slurm() -> None:
    """Raise `UserError` unless Slurm's programs are on the PATH."""
    for program in ("sbatch", "srun", "squeue"):
        if not shutil.which(program):
            raise UserError(f"--launcher=slurm needs {program}, which is not on the PATH")


def submit_jobs(outdir: Path, configs: Sequence[Config], thread_count: int, resources: Resources) -> None:
    """Submit runs as job arrays, and store their job IDs in the manifest.

    Parameters
    ----------
    outdir : Path
        The sweep's directory. Slurm's logs are written to its `slurm/`.
    configs : sequence of Config
        Runs in the manifest. Those whose earlier job is still in the queue are skipped.
    thread_count : int
        The CPUs of each job.
    resources : Resources
    """
    executor = submitit.SlurmExecutor(outdir / "slurm", max_num_timeout=_MAX_TIMEOUT_COUNT)
    executor.update_parameters(
        job_name="advskm",
        partition=resources.partition,
        time=resources.time_limit_minutes,
        cpus_per_task=thread_count,
        gres=f"gpu:{resources.gpu_count}" if resources.gpu_count else None,
        mem=f"{resources.memory_gb}G",
        array_parallelism=resources.max_concurrent_jobs,
        stderr_to_stdout=True,
        additional_parameters={"requeue": True, **resources.sbatch_options},
    )
    for start in range(0, len(configs), _MAX_ARRAY_SIZE):
        with edit_manifest(outdir) as manifest:
            queued_ids, batch = _get_queued_job_ids(), configs[start : start + _MAX_ARRAY_SIZE]
            new_configs = [
                config for config in batch if manifest[get_logdir_name(config)].get("job") not in queued_ids
            ]
            if len(new_configs) < len(batch):
                logger.info("Already in the queue: %d", len(batch) - len(new_configs))
            if not new_configs:
                continue
            try:
                jobs = executor.map_array(_ArrayTask(thread_count), new_configs)
            except FailedJobError as error:
                raise UserError(f"Slurm rejected the jobs: {error}") from error
            for config, job in zip(new_configs, jobs, strict=True):
                manifest[get_logdir_name(config)]["job"] = job.job_id
                clear_failure(RunDirectory.from_config(config).logdir)
        array_id = jobs[0].job_id.split("_")[0]
        logger.info("Submitted %d as job %s; logs go to %s", len(new_configs), array_id, executor.folder)


def monitor_jobs(outdir: Path, configs: Sequence[Config]) -> Iterator[JobResult]:
    """Poll the queue, and yield each submitted run's result when its job has left it."""
    manifest = read_manifest(outdir)
    configs_by_id = {manifest[get_logdir_name(config)]["job"]: config for config in configs}
    while configs_by_id:
        try:
            queued_ids = _get_queued_job_ids()
        except UserError as error:
            logger.warning("Warning: %s; retrying", error)
            queued_ids = set(configs_by_id)
        # Between reading the queue and the files, so that a shared file system can propagate the last writes.
        time.sleep(_POLL_INTERVAL_SECONDS)
        for job_id in [job_id for job_id in configs_by_id if job_id not in queued_ids]:
            config = configs_by_id.pop(job_id)
            default_message = f"job {job_id} ended early; see {outdir / 'slurm' / f'{job_id}_0_log.out'}"
            error_message = read_failure(RunDirectory.from_config(config).logdir) or default_message
            yield config, None if is_scored(config) else error_message


def _get_queued_job_ids() -> set[str]:
    """Query squeue. submitit queries sacct, which needs accounting that not every cluster enables."""
    command = ["squeue", "--noheader", "--all", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise UserError(f"squeue failed: {process.stderr.strip()}")
    return set(process.stdout.split())


@dataclass
class _ArrayTask(submitit.helpers.Checkpointable):
    """A task that is requeued unchanged, because all of its state is in the run's directories."""

    thread_count: int

    def __call__(self, config: Config) -> None:
        os.environ.update(get_thread_environment(self.thread_count))
        configure_logging()
        claim_process()
        # SIGTERM means that Slurm is pre-empting the job, and will requeue it, or that it was cancelled.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        timeout_signal = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        try:
            error_message = run_job(config, [signal.SIGTERM, timeout_signal])
        except StopRequested as stop:
            if stop.signal_number == timeout_signal:
                # The checkpoint is saved, so submitit's handler can now requeue the job.
                signal.raise_signal(timeout_signal)
            raise
        if error_message:
            sys.exit(f"error: {error_message}")
