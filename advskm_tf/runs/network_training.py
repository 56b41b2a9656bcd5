"""A training run of a network, with checkpoints."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from advskm_tf.config import Config
from advskm_tf.data.run_data import RunData, create_training_task, load_run_data
from advskm_tf.data.task import Task
from advskm_tf.evaluation.metrics import Scores
from advskm_tf.evaluation.selection import SELECTIONS
from advskm_tf.runs.checkpoints import build_ensemble, prune_checkpoints, restore_model
from advskm_tf.runs.directory import RunDirectory, get_latest_checkpoint
from advskm_tf.runs.fitting import FittedModel, NetworkAssessor
from advskm_tf.runs.loop import TrainingLoop
from advskm_tf.runs.naming import resolve_config
from advskm_tf.runs.run_start import get_model_names, log_run_start, write_run_start
from advskm_tf.runs.stored_models import save_fitted_model
from advskm_tf.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train_network(
    config: Config,
    data: RunData,
    task: Task,
    directory: RunDirectory,
    stop_signals: Sequence[int],
    print_line: Callable[[str], Any],
) -> Scores:
    """Train to the last step, and return its held-out scores. See `runs.train.train`."""
    requested_settings, config = config.to_dict(), directory.apply_defaults(config)
    for name, value in config.to_dict().items():
        if value != requested_settings[name]:
            logger.info("This run keeps %s=%s, the default when it was started.", name, value)
    trainer = _create_trainer(config, data, task)
    loop = TrainingLoop(trainer, directory, data)
    with directory.hold_lock():
        # Another process may have used the directories since the first check.
        directory.require_compatible(config, data.hash)
        loop.restore_state()
        if trainer.is_finished:
            logger.info("This run has already finished.")
        else:
            if trainer.update_count:
                logger.info("Resuming after step %d.", trainer.update_count)
            write_run_start(directory, config, data, task, directory.read_defaults(config))
            loop.run_to_end(stop_signals, print_line)
        if not directory.is_finished:
            # A kill may have come between the last checkpoint and its pruning.
            prune_checkpoints(directory.modeldir, config.latest_checkpoints)
            if config.finalize_models:
                assessor = NetworkAssessor(task, get_model_names(config, data), config.seed)
                _save_selected_models(directory, assessor)
            directory.mark_finished()
    return loop.compute_held_out_scores()


def time_steps(config: Config) -> Iterator[tuple[int, float]]:
    """Train without writing files, and yield each step with its call's wall time per step, in seconds."""
    config = resolve_config(config)
    data = load_run_data(config, config.test)
    trainer = _create_trainer(config, data, create_training_task(config, data))
    trainer.warm_up()
    while not trainer.is_finished:
        start_count, start_time = trainer.update_count, time.perf_counter()
        trainer.run_steps(trainer.total_update_count)
        seconds = (time.perf_counter() - start_time) / (trainer.update_count - start_count)
        yield from ((step, seconds) for step in range(start_count + 1, trainer.update_count + 1))


def _create_trainer(config: Config, data: RunData, task: Task) -> Trainer:
    trainer = Trainer(config, task)
    schedule = f"preset {config.preset}, {trainer.total_update_count - 1} steps; {trainer.execution}"
    log_run_start(config, data, schedule)
    return trainer


def _save_selected_models(directory: RunDirectory, assessor: NetworkAssessor) -> None:
    """Write the self-contained model of each selection that has a checkpoint."""
    ensemble = build_ensemble(directory.read_config(), directory.read_metadata().input_spec)
    numbers = {name: get_latest_checkpoint(directory.get_checkpoint_directory(name)) for name in SELECTIONS}
    for number in set(numbers.values()) - {None}:
        fitted: FittedModel | None = None
        for selection in (name for name in SELECTIONS if numbers[name] == number):
            assert number is not None
            checkpoint_directory = directory.get_checkpoint_directory(selection)
            fitted = fitted or assessor.assess_model(restore_model(ensemble, checkpoint_directory, number))
            save_fitted_model(directory, fitted, selection, number)
