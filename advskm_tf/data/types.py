"""The data types that the rest of the package uses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

Split = Literal["train", "valid", "test"]
SPLITS: tuple[Split, ...] = ("train", "valid", "test")
UNLABELED = -1
# The x, y and z channel index of each 3-axis sensor.
Sensors = tuple[tuple[int, int, int], ...]

# Domain labels are the classes of a domain head. As in CoDATS, the sources follow the target.
TARGET_DOMAIN_LABEL = 0


def get_source_domain_labels(row_counts: Sequence[int]) -> np.ndarray:
    """Return the domain label of each row, where source k has `row_counts[k]` consecutive rows."""
    return np.repeat(np.arange(1, len(row_counts) + 1, dtype=np.int32), row_counts)


def parse_sensors(sensors: Sequence[Sequence[int]]) -> Sensors:
    """Convert nested sequences of channel indices to `Sensors`."""
    return tuple((int(x), int(y), int(z)) for x, y, z in sensors)


@dataclass(frozen=True)
class Windows:
    """`x` is float32 [window, time, channel]; `y` is int32 [window], a class index or UNLABELED."""

    x: np.ndarray
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, indices: slice | np.ndarray) -> Self:
        return type(self)(self.x[indices], self.y[indices])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([part.x for part in parts]), np.concatenate([part.y for part in parts]))


@dataclass(frozen=True)
class DomainWindows:
    """The windows of each source and of the target, with all labels. Training gets a `Task` instead."""

    sources: Sequence[Windows] = ()
    target: Windows | None = None

    @property
    def sides(self) -> dict[str, Sequence[Windows]]:
        """The domains of each side that has windows, by "source" and "target"."""
        sides = {"source": self.sources, "target": () if self.target is None else (self.target,)}
        return {side: domains for side, domains in sides.items() if any(domains)}

    def map_domains(self, function: Callable[[Windows], Windows]) -> Self:
        """Apply `function` to the windows of each domain."""
        target = None if self.target is None else function(self.target)
        return type(self)([function(source) for source in self.sources], target)

    def concatenate_domains(self) -> tuple[Windows, np.ndarray]:
        """Return all windows, and a mask of those that are the target's."""
        windows = Windows.concatenate([*self.sources, *([] if self.target is None else [self.target])])
        return windows, np.arange(len(windows)) >= sum(map(len, self.sources))


@dataclass(frozen=True)
class DatasetInfo:
    """A data set's domains (people or machines), classes and channels."""

    name: str
    domains: tuple[str, ...]
    class_names: tuple[str, ...]
    channel_names: tuple[str, ...]
    sensors: Sensors = ()
    # Raw records are in the user's own units, so a model must scale them itself.
    is_raw: bool = False
    is_simulated: bool = False
    # As stored in the records, before any trimming.
    window_length: int = 128
    # In Hz, if it is known.
    sample_rate: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which `parse_dataset_info` reads."""
        return {
            "name": self.name,
            "domains": self.domains,
            "class_names": self.class_names,
            "channel_names": self.channel_names,
            "sensors": self.sensors,
            "raw": self.is_raw,
            "simulated": self.is_simulated,
            "window": self.window_length,
            "sample_rate": self.sample_rate,
        }


@dataclass(frozen=True)
class ImportedDatasetInfo(DatasetInfo):
    """Adds how the user's files were read, which `predict` applies to new recordings."""

    is_raw: bool = True
    # By flag name, the options of the import that apply to any recording.
    reading_options: Mapping[str, Any] = field(default_factory=dict)
    # In the time column's unit, if that is unknown, so that there is no `sample_rate`.
    time_step: float | None = None
    # Subtracted from the raw values, where float32 could not resolve them. Empty if all are 0.
    channel_offsets: tuple[float, ...] = ()
    # These domains also have target records, which are windowed and split without their labels.
    # None for format 1, which has no target records.
    labeled_domains: tuple[str, ...] | None = ()
    # Whether some samples occur in several domains.
    has_shared_samples: bool = False

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "reading_options": dict(self.reading_options),
            "time_step": self.time_step,
            "channel_offsets": self.channel_offsets,
            "labeled_domains": self.labeled_domains,
            "shared_samples": self.has_shared_samples,
        }


def parse_dataset_info(content: Mapping[str, Any]) -> DatasetInfo:
    """Return the object that `to_dict` serialised. A missing key raises KeyError."""
    common: dict[str, Any] = {
        "name": content["name"],
        "domains": tuple(content["domains"]),
        "class_names": tuple(content["class_names"]),
        "channel_names": tuple(content["channel_names"]),
        "sensors": parse_sensors(content["sensors"]),
        "is_simulated": content["simulated"],
        "window_length": content["window"],
        "sample_rate": content.get("sample_rate"),
    }
    if not content["raw"]:
        return DatasetInfo(**common)
    if "stride" in content:  # format 1
        names = ("stride", "domain_column", "session_column", "time_column", "time_format", "max_gap")
        options = {name: content[name] for name in names} | {"channels_first": False}
        return ImportedDatasetInfo(
            **common, reading_options=options, time_step=content["time_step"], labeled_domains=None
        )
    return ImportedDatasetInfo(
        **common,
        reading_options=content["reading_options"],
        time_step=content["time_step"],
        channel_offsets=tuple(content["channel_offsets"]),
        labeled_domains=None if content["labeled_domains"] is None else tuple(content["labeled_domains"]),
        has_shared_samples=content["shared_samples"],
    )
