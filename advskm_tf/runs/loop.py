"""CoDATS's training loop: what is scored, logged and saved after which update."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from advskm_tf.data.run_data import RunData, select_training_windows
from advskm_tf.data.types import DomainWindows
from advskm_tf.evaluation.metrics import Scores, evaluate_model
from advskm_tf.evaluation.selection import SIDE_BY_SELECTION, get_accuracy_tag, is_new_best
from advskm_tf.runs.checkpoints import restore_checkpoint, save_checkpoint
from advskm_tf.runs.directory import RunDirectory, get_latest_checkpoint
from advskm_tf.runs.events import EventWriter
from advskm_tf.runs.progress import ProgressReporter
from advskm_tf.training.step import StepMetrics
from advskm_tf.training.trainer import Trainer
from advskm_tf.utils.signals import StopRequested, defer_signals

logger = logging.getLogger(__name__)

_PRINT_INTERVAL = 1000


class TrainingLoop:
    """Trains into a run directory.

    Intervals test the index of the update just made, from 0. TensorBoard's step is that index + 1.
    """

    def __init__(self, trainer: Trainer, directory: RunDirectory, data: RunData) -> None:
        self._trainer, self._directory, self._data, self._config = trainer, directory, data, trainer.config
        self._training_windows = select_training_windows(trainer.config, data)
        self._validation_interval = self._config.log_val_steps
        if self._config.epochs and self._validation_interval:
            self._validation_interval = trainer.loader.steps_per_epoch
        self._cpu_seconds = 0.0

    def restore_state(self) -> None:
        """Continue from the latest checkpoint, if there is one."""
        if (number := get_latest_checkpoint(self._directory.modeldir)) is not None:
            restore_checkpoint(self._directory.modeldir, number, self._trainer.named_variables)
            self._trainer.update_count = number + 1
            self._cpu_seconds = self._directory.read_cpu_seconds() or 0.0

    def run_to_end(self, stop_signals: Sequence[int], print_line: Callable[[str], Any]) -> None:
        """Train to the last step. On one of `stop_signals`, save and raise `StopRequested`."""
        trainer = self._trainer
        event_writer = EventWriter(self._directory.logdir, trainer.update_count)
        with (
            defer_signals(stop_signals) as received_signals,
            closing(ProgressReporter(trainer.update_count, trainer.total_update_count)) as progress,
        ):
            while not trainer.is_finished:
                start_count, start_time = trainer.update_count, time.perf_counter()
                start_cpu_time = time.process_time()
                metrics = trainer.run_steps(self._get_next_due_count())
                self._cpu_seconds += time.process_time() - start_cpu_time
                step_seconds = (time.perf_counter() - start_time) / (trainer.update_count - start_count)
                progress.report_step(trainer.update_count, metrics.loss)
                if self._is_due(_PRINT_INTERVAL):
                    print_line(f"step {trainer.update_count} took {step_seconds:.6f} seconds")
                self._log_and_save(event_writer, metrics, step_seconds)
                if received_signals and not trainer.is_finished:
                    self._save_checkpoints({})
                    logger.info("Saved at step %d; the same command resumes.", trainer.update_count)
                    raise StopRequested(received_signals[0])

    def compute_held_out_scores(self) -> Scores:
        """Score the current weights on the held-out split, under the `validation` tags."""
        return self._compute_scores(self._data.held_out, "validation", self._config.eval_max_examples)

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and (self._trainer.update_count - 1) % interval == 0

    def _get_next_due_count(self) -> int:
        """Return the update count at which something is next logged or saved."""
        config, index = self._config, self._trainer.update_count
        intervals = (
            config.log_train_steps,
            self._validation_interval,
            config.log_plots_steps,
            config.model_steps,
        )
        delays = [-index % interval for interval in (*intervals, _PRINT_INTERVAL) if interval]
        return min(index + min(delays) + 1, self._trainer.total_update_count)

    def _log_and_save(self, event_writer: EventWriter, metrics: StepMetrics, step_seconds: float) -> None:
        config, trainer = self._config, self._trainer
        is_validation_due = self._is_due(self._validation_interval) or trainer.is_finished
        scalars: Scores = {}
        images: dict[str, np.ndarray] = {}

        @contextmanager
        def record_duration(tag: str) -> Iterator[None]:
            trainer.require_finite_weights()
            start_time = time.perf_counter()
            yield
            scalars[f"step_time/{tag}"] = time.perf_counter() - start_time

        if self._is_due(config.log_train_steps):
            with record_duration("metrics/training"):
                batch = trainer.loader.select_batch_windows(self._training_windows, trainer.update_count - 1)
                scalars |= self._compute_scores(batch, "training")
            scalars |= {"step_time/training": step_seconds, "loss/step": metrics.loss}
            if trainer.train_steps[0].has_objective:
                scalars["discrepancy/before_ascents"] = metrics.objective_before
                scalars["discrepancy/after_ascents"] = metrics.objective_after
        if is_validation_due:
            with record_duration("metrics/validation"):
                scalars |= self.compute_held_out_scores()
        if self._is_due(config.log_plots_steps):
            from advskm_tf.evaluation.embeddings import render_embeddings  # Matplotlib is slow to import.

            with record_duration("plots"), trainer.use_averaged_weights():
                images = render_embeddings(trainer.model, self._training_windows, config.max_plot_embedding)
        if scalars:
            event_writer.write_events(trainer.update_count, scalars, images)
        if is_validation_due or self._is_due(config.model_steps):
            self._save_checkpoints(scalars)

    def _save_checkpoints(self, scores: Scores) -> None:
        """The latest checkpoint is written last, so that a run killed before it repeats all of this."""
        trainer, directory, number = self._trainer, self._directory, self._trainer.update_count - 1
        trainer.require_finite_weights()
        values = {name: variable.numpy() for name, variable in trainer.named_variables.items()}
        values["global_step"] = np.array(trainer.update_count, np.int64)
        if self._config.moving_average:
            with trainer.use_averaged_weights():
                values |= trainer.ensemble.get_weights("average")
        for selection, side in SIDE_BY_SELECTION.items():
            accuracy = scores.get(get_accuracy_tag(side))
            if accuracy is not None and is_new_best(accuracy, directory.read_best_accuracy(side)):
                best_directory = directory.get_checkpoint_directory(selection)
                save_checkpoint(best_directory, number, values, self._config.best_checkpoints)
                directory.write_best_accuracy(side, accuracy)
        directory.write_cpu_seconds(self._cpu_seconds)
        save_checkpoint(directory.modeldir, number, values, self._config.latest_checkpoints)

    def _compute_scores(self, domains: DomainWindows, stage: str, max_count: int = 0) -> Scores:
        class_names, class_indices = self._data.dataset_info.class_names, self._data.class_indices
        with self._trainer.use_averaged_weights():
            return evaluate_model(
                self._trainer.model, domains, class_names, stage, max_count, class_indices
            ).scores
