"""Training and scoring of one run of a sweep, in a local worker or a Slurm task."""

import logging
import traceback
from collections.abc import Sequence
from contextlib import suppress

from advskm_tf.config import Config
from advskm_tf.registry import METHODS
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.sweep.scorecard import clear_failure, read_scorecard, write_failure
from advskm_tf.utils.errors import UserError

# A run's config, and its error message, which is None on success.
JobResult = tuple[Config, str | None]


def is_scored(config: Config) -> bool:
    """Return whether the run is finished and has a current scorecard."""
    return read_scorecard(RunDirectory.from_config(config).logdir) is not None


def run_job(config: Config, stop_signals: Sequence[int]) -> str | None:
    """Train or resume the run, and score it. Return the error message, or None on success.

    Any of `stop_signals` raises `StopRequested`.
    """
    from advskm_tf.runs.train import train
    from advskm_tf.sweep.baselines import run_baseline
    from advskm_tf.sweep.scoring import score_run

    directory = RunDirectory.from_config(config)
    formatter = logging.Formatter("%(run)s: %(message)s", defaults={"run": directory.logdir.name})
    for handler in logging.getLogger("advskm_tf").handlers:
        handler.setFormatter(formatter)
    try:
        clear_failure(directory.logdir)
        if METHODS[config.method].fit_path:
            run_baseline(config, directory)
            return None
        if not directory.is_finished:
            train(config, stop_signals)
        score_run(directory, datadir=config.datadir)
    except (UserError, OSError) as error:
        return record_failure(config, str(error))
    except Exception as error:
        return record_failure(config, f"{type(error).__name__}: {error}", traceback.format_exc())
    return None


def record_failure(config: Config, message: str, details: str = "") -> str:
    """Write `message` and `details` to the run's failure file, and return `message` as one line."""
    message = " ".join(message.split())
    # The failure may itself be a disk error.
    with suppress(OSError):
        write_failure(RunDirectory.from_config(config).logdir, f"{message}\n{details}".strip())
    return message
