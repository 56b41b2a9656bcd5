"""Runs the training step, several times in each call, without file access or scoring."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from advskm_tf.backend import keras, tf
from advskm_tf.config import Config
from advskm_tf.data.task import Task
from advskm_tf.registry import METHODS
from advskm_tf.training.batches import BatchLoader, StackedBatches
from advskm_tf.training.device import ExecutionConfig, choose_execution, use_device
from advskm_tf.training.ensemble import Ensemble, assign_variables
from advskm_tf.training.inference_model import InferenceModel
from advskm_tf.training.step import StepMetrics, TrainStep
from advskm_tf.utils.errors import UserError

# XLA compiles a call once for each number of steps, so there are few of them.
_CALL_SIZES = (100, 10, 1)


class Trainer:
    """Trains an ensemble on a task.

    Parameters
    ----------
    config : Config
        Its seed must be resolved, that is 0 or more.
    task : Task
    execution : ExecutionConfig, optional
        By default, the fastest for this machine.
    **method_options
        Further arguments of the method's constructor, such as ablation switches.

    Attributes
    ----------
    update_count : int
        The number of completed updates.
    total_update_count : int
        `config.steps + 1`, since steps are indexed from 0, unless `config.epochs` is set.
    """

    def __init__(
        self, config: Config, task: Task, execution: ExecutionConfig | None = None, **method_options: Any
    ) -> None:
        _validate_task(config.method, task)
        self.config, self._method_options = config, method_options
        self.execution = execution or choose_execution(config.precision, config.gpumem)
        self.ensemble = Ensemble(config, task.input_spec, self.execution.policy, **method_options)
        with use_device():
            self.loader = BatchLoader(config, task, self.execution.resident_bytes)
            if task.initial_weights is not None:
                assign_variables(self.ensemble.get_named_variables(), task.initial_weights)
            for member in self.ensemble.members:
                member.on_train_begin(task)
            self.total_update_count = config.epochs * self.loader.steps_per_epoch or config.steps + 1
            step_config = replace(config, steps=self.total_update_count - 1)
            self.train_steps = [TrainStep(member, step_config) for member in self.ensemble.members]
            signature = [self.loader.get_signature(), tf.TensorSpec((), tf.int32)]
        self.update_count = 0
        bytes_per_step = self.loader.samples_per_step * task.input_spec.channel_count * tf.float32.size
        max_call_size = min(
            self.execution.samples_per_call / self.loader.samples_per_step,
            self.execution.bytes_per_call / bytes_per_step,
            self.total_update_count,
        )
        self._call_sizes = [size for size in _CALL_SIZES if size <= max(max_call_size, 1)]
        self.program = tf.function(
            self._trace_steps, signature, autograph=False, jit_compile=self.execution.xla
        )

    @property
    def is_finished(self) -> bool:
        return self.update_count >= self.total_update_count

    @cached_property
    def model(self) -> InferenceModel:
        """An inference model that shares the variables that are being trained."""
        return self.ensemble.build_inference_model()

    def fit(self) -> Self:
        """Train to the last step, and assign the moving average if the run keeps one."""
        while not self.is_finished:
            self.run_steps(self.total_update_count)
        self.require_finite_weights()
        self._assign_averages()
        return self

    def run_steps(self, max_update_count: int) -> StepMetrics:
        """Make one call, which ends at or before `max_update_count`, and return its last step's metrics."""
        step_count = next(size for size in self._call_sizes if size <= max_update_count - self.update_count)
        metrics = self._call_program(step_count)
        if len(failed_indices := np.flatnonzero(~np.isfinite(metrics[:, 0]))):
            raise _create_divergence_error(self.update_count + failed_indices[0] + 1)
        self.update_count += step_count
        return StepMetrics(*metrics[-1].tolist())

    def warm_up(self) -> None:
        """Compile the program, so that timings exclude compilation. This makes uncounted updates."""
        for step_count in self._call_sizes if self.execution.xla else [1]:
            self._call_program(step_count)

    def require_finite_weights(self) -> None:
        """Raise `UserError` on NaN or infinity. The loss precedes the update, so it can still be finite."""
        if not all(np.isfinite(variable.numpy()).all() for variable in self.named_variables.values()):
            raise _create_divergence_error(self.update_count)

    @cached_property
    def named_variables(self) -> dict[str, keras.Variable]:
        """All state that training resumes from, by its name in checkpoints."""
        return self.ensemble.get_named_variables() | {
            f"optimizer_{index}/{name}": variable
            for index, train_step in enumerate(self.train_steps)
            for name, variable in train_step.get_optimizer_variables().items()
        }

    @contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Assign the moving average, if the run keeps one, for the duration of the block."""
        groups = [group for step in self.train_steps for group in step.groups if group.use_moving_average]
        saved = [(variable, variable.numpy()) for group in groups for variable in group.variables]
        self._assign_averages()
        try:
            yield
        finally:
            for variable, value in saved:
                variable.assign(value)

    def build_stock_model(self) -> InferenceModel:
        """Return a copy of `model` in stock layers, which can be saved."""
        stock = Ensemble(self.config, self.ensemble.input_spec, **self._method_options)
        assign_variables(stock.get_named_variables(), self.ensemble.get_weights())
        return stock.build_inference_model()

    @cached_property
    def _concrete_program(self) -> Callable[..., tf.Tensor]:
        """Calling the `tf.function` would warn of retracing in a process that creates many trainers."""
        return self.program.get_concrete_function()

    def _call_program(self, step_count: int) -> np.ndarray:
        with use_device():
            batches = self.loader.get_batches(self.update_count, step_count)
            return self._concrete_program(batches, tf.constant(self.update_count)).numpy()

    def _assign_averages(self) -> None:
        for train_step in self.train_steps:
            for optimizer in train_step.optimizers.values():
                optimizer.finalize_variable_values(optimizer.model_variables)

    def _trace_steps(self, batches: StackedBatches, first_step: tf.Tensor) -> tf.Tensor:
        """Return the members' mean metrics, [step, metric]."""
        step_count = tf.shape(tf.nest.flatten(batches)[0])[0]

        def run_step(index: tf.Tensor, metrics: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            step = first_step + index
            progress = tf.cast(step, tf.float32) / self.total_update_count
            member_metrics = []
            for member_index, train_step in enumerate(self.train_steps):
                member_seed = tf.constant([self.config.seed, member_index], tf.int64)
                seed = tf.random.fold_in(member_seed, tf.cast(step, tf.int64))
                batch = self.loader.unstack_batch(batches, (index, member_index), progress, seed)
                member_metrics.append(train_step(batch))
            return index + 1, metrics.write(index, tf.reduce_mean(member_metrics, 0))

        start = (0, tf.TensorArray(tf.float32, step_count, element_shape=[len(StepMetrics._fields)]))
        _, metrics = tf.while_loop(
            lambda index, _: index < step_count, run_step, start, parallel_iterations=1
        )
        return metrics.stack()


def _validate_task(method: str, task: Task) -> None:
    spec = METHODS[method]
    if not spec.class_path:
        raise UserError(f"{method} trains no network, so it has no steps")
    if spec.uses_target and task.target is None:
        raise UserError(f"{method} needs a target")
    if spec.needs_class_prior and task.class_prior is None:
        raise UserError(f"{method} needs target_proportions when the target has no labels")
    if not task.sources and not (spec.supports_source_free and (spec.uses_target or task.labeled_target)):
        raise UserError(f"{method} needs sources{' or labelled target windows' * spec.supports_source_free}")


def _create_divergence_error(step: int) -> UserError:
    return UserError(
        f"training diverged (NaN or infinity) at step {step}; "
        "try a lower lr or alpha, and look for extreme values in the data"
    )
