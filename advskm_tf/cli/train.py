"""Train a classifier on labelled sources, and adapt it to an unlabelled target.

  advskm train --dataset=ucihar --sources=14 --target=19 --method=advskm

The same command again resumes. The defaults shown are those of --preset=paper.
"""

import logging
import shlex
import sys
from typing import TYPE_CHECKING

from absl import flags
from tqdm import tqdm

from advskm_tf.cli.config_flags import define_setting_flags, get_explicit_settings, reject_arguments
from advskm_tf.config import Config
from advskm_tf.data.run_data import validate_domains
from advskm_tf.registry import METHODS
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.naming import resolve_config

if TYPE_CHECKING:
    from advskm_tf.runs.train import TrainResult

logger = logging.getLogger(__name__)


def define_flags(flag_values: flags.FlagValues) -> None:
    define_setting_flags(flag_values)


def run_command(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    reject_arguments(arguments)
    config = Config.create(**get_explicit_settings(flag_values))
    validate_domains(config)
    config = resolve_config(config)
    if not config.time_training:
        RunDirectory.from_config(config).require_compatible(config)
    if config.debugnum >= 0:
        print(f"Debugging attempt: {config.debugnum}", flush=True)

    if config.time_training:
        from advskm_tf.runs.network_training import time_steps

        for step, seconds in time_steps(config):
            print(f"{step},{seconds}")
    else:
        from advskm_tf.runs.train import train

        _log_result(config, train(config, print_line=_print_above_bar))


def _print_above_bar(line: str) -> None:
    tqdm.write(line)
    sys.stdout.flush()


def _log_result(config: Config, result: "TrainResult") -> None:
    from advskm_tf.data.builtin.public import SCORE_NOTICES

    accuracies = [
        f"{side} {accuracy:.1%}"
        if (accuracy := result.accuracy(side)) is not None
        else f"{side} has no labels there"
        for side in (("source", "target") if config.target else ("source",))
    ]
    logger.info("Accuracy of the last step on the %s split: %s", result.split, ", ".join(accuracies))
    if notice := SCORE_NOTICES.get(config.dataset):
        logger.info(notice)
    if config.target and config.trains_on_target_labels:
        logger.info("This run used target labels: it counted them for the class proportions.")
    logger.info("Logs are in %s, and checkpoints in %s", result.directory.logdir, result.directory.modeldir)
    if not METHODS[config.method].is_closed_form:
        logger.info("To see the curves: tensorboard --logdir=%s", shlex.quote(config.logdir))
