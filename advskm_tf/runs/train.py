"""One training run, from its settings to its directories. TensorFlow is loaded only for a network."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from advskm_tf.config import Config, Role, get_defaults
from advskm_tf.data.run_data import RunData, create_training_task, load_run_data
from advskm_tf.data.task import Task
from advskm_tf.evaluation.metrics import Scores, evaluate_model
from advskm_tf.evaluation.selection import SIDE_BY_SELECTION, get_accuracy_tag
from advskm_tf.evaluation.trust import TrustReport
from advskm_tf.registry import METHODS, require_stored_model
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.events import EventWriter
from advskm_tf.runs.fitting import FittedModel, fit_closed_form, log_trust
from advskm_tf.runs.naming import resolve_config
from advskm_tf.runs.run_start import get_model_names, log_run_start, write_run_start
from advskm_tf.runs.stored_models import TRUST_FILE_NAME, load_run, read_trust, save_fitted_model
from advskm_tf.utils.signals import STOP_SIGNALS

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    """A run's directories, its last step's scores on the held-out `split` by tag, and its diagnosis."""

    directory: RunDirectory
    split: str
    scores: Scores
    trust: TrustReport | None

    def accuracy(self, side: str) -> float | None:
        """Return the accuracy on "source" or "target", or None if that side has no held-out labels."""
        return self.scores.get(get_accuracy_tag(side))


def train(
    config: Config,
    stop_signals: Sequence[int] = STOP_SIGNALS,
    print_line: Callable[[str], Any] = logger.debug,
    data: RunData | None = None,
) -> TrainResult:
    """Start or resume a run, or only score it if it has finished.

    Parameters
    ----------
    config : Config
    stop_signals : sequence of int
        On one of these signals a network is saved, and `StopRequested`, a `SystemExit`, is raised.
    print_line : callable
        Receives CoDATS's line "step N took T seconds" every 1,000 steps.
    data : RunData, optional
        Replaces the records, where the data is already in memory.

    Returns
    -------
    TrainResult

    Examples
    --------
    >>> config = Config.create(dataset="demo", sources="1", target="2", method="advskm", preset="fast")
    >>> accuracy = train(config).accuracy("target")  # doctest: +SKIP
    """
    require_stored_model(config.method)
    config = resolve_config(config)
    data = data or load_run_data(config, config.test)
    directory = RunDirectory.from_config(config)
    directory.require_compatible(config, data.hash)
    task = create_training_task(config, data)
    if METHODS[config.method].is_closed_form:
        scores = _train_closed_form(config, data, task, directory)
    else:
        from advskm_tf.runs.network_training import train_network

        scores = train_network(config, data, task, directory, stop_signals, print_line)
    trust = read_trust(directory.logdir / TRUST_FILE_NAME)
    log_trust(trust)
    return TrainResult(directory, data.held_out_split, scores, trust)


def _train_closed_form(config: Config, data: RunData, task: Task, directory: RunDirectory) -> Scores:
    def compute_scores(fitted: FittedModel) -> Scores:
        class_names, max_count = data.dataset_info.class_names, config.eval_max_examples
        return evaluate_model(
            fitted.classifier, data.held_out, class_names, "validation", max_count, data.class_indices
        ).scores

    log_run_start(config, data, "closed form")
    with directory.hold_lock():
        # Another process may have used the directories since the first check.
        directory.require_compatible(config, data.hash)
        if directory.is_finished and not config.ignore_old_config:
            logger.info("This run has already finished.")
            return compute_scores(load_run(directory).fitted)
        if directory.is_started and directory.read_metadata().has_checkpoints:
            logger.info("This run was started as a network. Its checkpoints are kept, and it is fitted anew.")
        start_time = time.process_time()
        fitted = fit_closed_form(config, task, get_model_names(config, data))
        cpu_seconds = time.process_time() - start_time
        scores = compute_scores(fitted)
        write_run_start(
            directory, config, data, task, get_defaults(config.method, config.preset, Role.LEARNING)
        )
        save_fitted_model(directory, fitted)
        directory.write_cpu_seconds(cpu_seconds)
        EventWriter(directory.logdir, 0).write_events(1, scores, {})
        for side in SIDE_BY_SELECTION.values():
            if (accuracy := scores.get(get_accuracy_tag(side))) is not None:
                directory.write_best_accuracy(side, accuracy)
        directory.mark_finished()
    return scores
