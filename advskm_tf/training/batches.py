"""Batches that depend only on the seed, the ensemble member, the domain and the step."""

from functools import lru_cache

import numpy as np

from advskm_tf.backend import tf
from advskm_tf.config import Config
from advskm_tf.data.task import Task
from advskm_tf.data.types import TARGET_DOMAIN_LABEL, DomainWindows, get_source_domain_labels
from advskm_tf.methods.batch import Batch, BatchPart
from advskm_tf.registry import METHODS
from advskm_tf.utils.errors import UserError

# Windows × time steps in one step, over the whole ensemble. The FCN needs about 8 kB for each.
MAX_SAMPLES_PER_STEP = 2**22

# By part, its "windows" [step, member, row, time, channel] and any "labels" [step, member, row].
StackedBatches = dict[str, dict[str, tf.Tensor]]


def compute_batch_sizes(config: Config, source_count: int, has_target: bool) -> tuple[int, int]:
    """Return the number of rows for each source, and for the target."""
    divisor = {"none": 1, "sources": source_count, "all": source_count + has_target}[config.batch_division]
    source_size = max(config.train_batch // max(divisor, 1), 1)
    return source_size, source_size if config.batch_division == "all" else config.train_batch


class ShuffledSampler:
    """An infinite sequence of row indices, with a new permutation in each epoch, and random access."""

    def __init__(self, row_count: int, batch_size: int, seed: tuple[int, ...]) -> None:
        self._row_count, self._batch_size = row_count, batch_size
        self._get_permutation = lru_cache(1)(
            lambda epoch: np.random.default_rng([*seed, epoch]).permutation(row_count)
        )

    def get_indices(self, first_step: int, step_count: int) -> np.ndarray:
        """Return [step, row] indices."""
        start, stop = first_step * self._batch_size, (first_step + step_count) * self._batch_size
        row_count = self._row_count
        parts = [
            self._get_permutation(epoch)[max(start - epoch * row_count, 0) : stop - epoch * row_count]
            for epoch in range(start // row_count, (stop - 1) // row_count + 1)
        ]
        return np.concatenate(parts).reshape(step_count, self._batch_size)


class _DomainSampler:
    """One domain's windows and labels, with a sampler for each ensemble member."""

    def __init__(
        self, config: Config, stream_id: int, batch_size: int, x: np.ndarray, y: np.ndarray | None = None
    ) -> None:
        self.batch_size, self.x, self.y = batch_size, x, y
        members = [0 if config.ensemble_same_data else member for member in range(config.ensemble)]
        self._samplers = [
            ShuffledSampler(len(x), batch_size, (config.seed, member, stream_id)) for member in members
        ]

    def get_indices(self, first_step: int, step_count: int) -> np.ndarray:
        return np.stack([sampler.get_indices(first_step, step_count) for sampler in self._samplers], 1)

    def gather_rows(self, first_step: int, step_count: int) -> dict[str, tf.Tensor]:
        indices = self.get_indices(first_step, step_count)
        windows = tf.gather(self.x, indices) if tf.is_tensor(self.x) else self.x[indices]
        return {"windows": windows} | ({} if self.y is None else {"labels": self.y[indices].astype(np.int32)})


class BatchLoader:
    """Draws the batches of a task.

    Parameters
    ----------
    config : Config
    task : Task
    resident_bytes : float
        If the training windows take no more than this, they are kept on the device.
    """

    def __init__(self, config: Config, task: Task, resident_bytes: float = 0) -> None:
        self._window_shape = task.input_spec.window_shape
        has_target = task.target is not None or task.labeled_target is not None
        source_size, target_size = compute_batch_sizes(config, len(task.sources), has_target)
        # A domain's random stream is identified by its domain label.
        stream_ids = get_source_domain_labels([1] * len(task.sources)).tolist()
        self._sources = [
            _DomainSampler(config, stream_id, source_size, source.x, source.y)
            for stream_id, source in zip(stream_ids, task.sources, strict=True)
        ]
        self._parts = {"source": self._sources} if self._sources else {}
        if task.target is not None:
            self._target = _DomainSampler(config, TARGET_DOMAIN_LABEL, target_size, task.target)
            if METHODS[config.method].uses_target:
                self._parts["target"] = [self._target]
        if labeled := task.labeled_target:
            stream_id, batch_size = task.input_spec.domain_count, min(target_size, len(labeled))
            self._parts["labeled_target"] = [
                _DomainSampler(config, stream_id, batch_size, labeled.x, labeled.y)
            ]

        samplers = [sampler for part in self._parts.values() for sampler in part]
        # The batches that the smallest domain fills. The few labelled target windows do not count.
        self.steps_per_epoch = min(
            max(len(sampler.x) // sampler.batch_size, 1)
            for sampler in [*self._sources, *self._parts.get("target", ())] or samplers
        )
        row_count, window_length = sum(sampler.batch_size for sampler in samplers), self._window_shape[0]
        self.samples_per_step = config.ensemble * row_count * window_length
        if self.samples_per_step > MAX_SAMPLES_PER_STEP:
            raise UserError(
                f"{row_count:,} windows × window_length={window_length} × ensemble={config.ensemble} exceeds "
                f"the limit of {MAX_SAMPLES_PER_STEP:,} samples per step; "
                "lower --train_batch or --trim_time_steps"
            )
        if sum(sampler.x.nbytes for sampler in samplers) <= resident_bytes:
            for sampler in samplers:
                sampler.x = tf.constant(sampler.x)

    def get_signature(self) -> dict[str, dict[str, tf.TensorSpec]]:
        """Return the structure, shapes and types of `get_batches`, for any number of steps."""
        return tf.nest.map_structure(
            lambda tensor: tf.TensorSpec((None, *tensor.shape[1:]), tensor.dtype), self.get_batches(0, 1)
        )

    def get_batches(self, first_step: int, step_count: int) -> StackedBatches:
        """Return the batches of consecutive steps, for all members."""
        return {
            name: tf.nest.map_structure(
                lambda *rows: tf.concat(rows, 2),
                *(sampler.gather_rows(first_step, step_count) for sampler in samplers),
            )
            for name, samplers in self._parts.items()
        }

    def unstack_batch(
        self, batches: StackedBatches, index: tuple[tf.Tensor, int], progress: tf.Tensor, seed: tf.Tensor
    ) -> Batch:
        """Return the batch at `index`, which is (step, member), of the result of `get_batches`."""

        def create_part(name: str) -> BatchPart:
            if name not in batches:
                return BatchPart(tf.zeros((0, *self._window_shape)), tf.zeros(0, tf.int32))
            sizes = [sampler.batch_size for sampler in self._parts[name]]
            labels = get_source_domain_labels(sizes) if name == "source" else [TARGET_DOMAIN_LABEL] * sizes[0]
            fields = {field: tensor[index] for field, tensor in batches[name].items()}
            return BatchPart(domain_labels=tf.constant(labels, tf.int32), **fields)

        return Batch(
            create_part("source"), create_part("target"), create_part("labeled_target"), progress, seed
        )

    def select_batch_windows(self, windows: DomainWindows, step: int) -> DomainWindows:
        """Return the rows of `windows`, the task's data with all its labels, in the first member's batch."""
        sources = [
            source[sampler.get_indices(step, 1)[0, 0]]
            for source, sampler in zip(windows.sources, self._sources, strict=True)
        ]
        target = windows.target[self._target.get_indices(step, 1)[0, 0]] if windows.target else None
        return DomainWindows(sources, target)
