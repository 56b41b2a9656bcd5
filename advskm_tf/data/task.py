"""Everything that training may read. No field holds the target's evaluation labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from advskm_tf.data.types import Sensors, Windows, parse_sensors
from advskm_tf.utils.errors import UserError

# A spike lies beyond the central 99.8% of a channel's values by this multiple of their range.
_SPIKE_RANGE_MULTIPLE = 10
_MAX_PROBED_SAMPLES = 200_000


@dataclass(frozen=True)
class InputSpec:
    """The properties of the data that are needed to build a network."""

    window_length: int
    channel_count: int
    class_count: int
    source_count: int
    sensors: Sensors = ()
    # For raw data, the statistics by which the network standardises its input.
    channel_mean: tuple[float, ...] = ()
    channel_std: tuple[float, ...] = ()

    @property
    def window_shape(self) -> tuple[int, int]:
        return self.window_length, self.channel_count

    @property
    def domain_count(self) -> int:
        """The number of domain labels: one for each source, and one for the target."""
        return self.source_count + 1

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            "length": self.window_length,
            "channels": self.channel_count,
            "classes": self.class_count,
            "sources": self.source_count,
            "sensors": self.sensors,
            "mean": self.channel_mean,
            "deviation": self.channel_std,
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Return the object that `to_dict` serialised. A missing key raises KeyError."""
        return cls(
            window_length=content["length"],
            channel_count=content["channels"],
            class_count=content["classes"],
            source_count=content["sources"],
            sensors=parse_sensors(content["sensors"]),
            channel_mean=tuple(content["mean"]),
            channel_std=tuple(content["deviation"]),
        )


@dataclass(frozen=True)
class Task:
    """The data of one training run.

    Parameters
    ----------
    input_spec : InputSpec
        With `initial_weights`, that of the model that they belong to.
    sources : sequence of Windows
        Labelled windows, for each source. It may be empty.
    target : ndarray of shape (window, time, channel), optional
        Unlabelled windows.
    labeled_target : Windows, optional
        Target windows that the user labelled for training.
    class_prior : ndarray of shape (class,), optional
        The target's class proportions, for weakly supervised methods.
    initial_weights : mapping of str to ndarray, optional
        The model to start from, as `Ensemble.get_weights` returns it.
    """

    input_spec: InputSpec
    sources: Sequence[Windows] = ()
    target: np.ndarray | None = None
    labeled_target: Windows | None = None
    class_prior: np.ndarray | None = None
    initial_weights: Mapping[str, np.ndarray] | None = None


def create_task(
    sources: Sequence[Windows],
    target: np.ndarray | None,
    class_count: int,
    sensors: Sensors = (),
    is_raw: bool = False,
    class_prior: np.ndarray | None = None,
    labeled_target: Windows | None = None,
    scale_by_target: bool = False,
) -> Task:
    """Check that the domains are compatible, and derive the `InputSpec` of a new model from them.

    Parameters
    ----------
    sources : sequence of Windows
        At least one.
    target : ndarray of shape (window, time, channel) or None
    class_count : int
    sensors : Sensors
    is_raw : bool
        Whether the network must standardise its input. Spikes are then clipped.
    class_prior : ndarray of shape (class,), optional
        Counts or proportions.
    labeled_target : Windows, optional
    scale_by_target : bool
        Whether the network standardises by the target's statistics instead of the sources'.

    Returns
    -------
    Task
    """
    shapes = {x.shape[1:] for x in (*(source.x for source in sources), target) if x is not None}
    if len(shapes) > 1:
        listed = " and ".join(f"{length}×{channel_count}" for length, channel_count in sorted(shapes))
        raise UserError(f"all domains need windows of one shape (time × channels), but they have {listed}")
    if len(np.unique(np.concatenate([source.y for source in sources]))) < 2:
        raise UserError("the sources hold only one class, and a classifier needs at least two")
    if class_prior is not None:
        if not class_prior.sum():
            raise UserError("the target's class proportions are 0 for all of the sources' classes")
        class_prior = class_prior / class_prior.sum()
    window_length, channel_count = shapes.pop()
    if is_raw:
        sources = [Windows(clip_spikes(source.x), source.y) for source in sources]
        target = None if target is None else clip_spikes(target)
    reference = [target] if scale_by_target and target is not None else [source.x for source in sources]
    mean, std = compute_channel_statistics(reference) if is_raw else ((), ())
    input_spec = InputSpec(window_length, channel_count, class_count, len(sources), sensors, mean, std)
    return Task(input_spec, sources, target, labeled_target or None, class_prior)


def clip_spikes(x: np.ndarray) -> np.ndarray:
    """Limit the few extreme values that would otherwise dominate every scaling statistic."""
    samples = x[:: -(-len(x) * x.shape[1] // _MAX_PROBED_SAMPLES)].reshape(-1, x.shape[2])
    rank = min(len(samples) // 1000 + 1, (len(samples) - 1) // 2)
    low, high = np.sort(samples, 0)[[rank, -1 - rank]].astype(np.float64)
    margin = np.where(high > low, _SPIKE_RANGE_MULTIPLE * (high - low), np.inf)
    low, high = low - margin, high + margin
    if (x.min(0).min(0) >= low).all() and (x.max(0).max(0) <= high).all():
        return x
    return np.clip(x, low, high, out=np.empty_like(x))


def compute_channel_statistics(parts: Sequence[np.ndarray]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return each channel's mean and standard deviation over all of `parts`."""
    means, stds = [], []
    for channel in range(parts[0].shape[2]):
        values = np.concatenate([x[..., channel] for x in parts], dtype=np.float64)
        means.append(float(values.mean()))
        # A constant channel is only shifted.
        stds.append(float(values.std()) if values.min() < values.max() else 1.0)
    return tuple(means), tuple(stds)
