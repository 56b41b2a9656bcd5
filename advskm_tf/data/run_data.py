"""A run's data: the domains, splits, time steps and channels that its settings select."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from advskm_tf.config import Config
from advskm_tf.data import catalog
from advskm_tf.data.importer.dataset_info import get_dataset_revision
from advskm_tf.data.overlap import find_overlapping_windows
from advskm_tf.data.task import Task, clip_spikes, compute_channel_statistics, create_task
from advskm_tf.data.types import (
    SPLITS,
    UNLABELED,
    DatasetInfo,
    DomainWindows,
    ImportedDatasetInfo,
    Sensors,
    Windows,
)
from advskm_tf.registry import METHODS
from advskm_tf.utils.errors import UserError, require_choice

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunData:
    """The training and held-out windows of a run's domains, and a hash of the records behind them."""

    dataset_info: DatasetInfo
    training: DomainWindows
    held_out: DomainWindows
    held_out_split: str
    hash: str
    # Target windows that the user labelled for training, in the classes of `dataset_info`.
    labeled_target: Windows | None = None

    @cached_property
    def class_indices(self) -> np.ndarray:
        """The data set's class of each model output. An imported data set's come from the training labels."""
        info = self.dataset_info
        if not isinstance(info, ImportedDatasetInfo) or info.labeled_domains is None:
            return np.arange(len(info.class_names))
        parts = filter(None, (*self.training.sources, *self.held_out.sources, self.labeled_target))
        return np.setdiff1d(np.concatenate([[UNLABELED], *(part.y for part in parts)]), UNLABELED)

    @property
    def target_labels(self) -> np.ndarray:
        """The distinct labels of the target's windows."""
        labels = [part.target.y for part in (self.training, self.held_out) if part.target]
        return np.setdiff1d(np.concatenate([[UNLABELED], *labels]), UNLABELED)

    @property
    def depends_on_target_labels(self) -> bool:
        """Whether the target's labels set its windows, as they did in imports of format 1."""
        info = self.dataset_info
        return (
            isinstance(info, ImportedDatasetInfo)
            and info.labeled_domains is None
            and bool(self.target_labels.size)
        )


def validate_domains(config: Config) -> DatasetInfo:
    """Check the data set, domain names and channel indices of `config`, without reading a record."""
    info = catalog.get_dataset_info(config.dataset, Path(config.datadir))
    if not config.source_names:
        raise UserError(f"no sources are given; choose from {', '.join(info.domains)}")
    for source in config.source_names:
        require_choice(f"{config.dataset} source", source, info.domains)
    targets = [domain for domain in info.domains if domain not in config.source_names]
    if config.target in config.source_names:
        raise UserError(f"target {config.target} is also a source; choose from {', '.join(targets)}")
    if config.target:
        require_choice(f"{config.dataset} target", config.target, targets)
    elif METHODS[config.method].needs_target:
        raise UserError(f"{config.method} needs a target; choose from {', '.join(targets)}")
    for is_target in (False, True):
        get_channel_indices(config, info, is_target)
    return info


def get_channel_indices(config: Config, info: DatasetInfo, is_target: bool) -> list[int]:
    """Return the data set's channels that the network reads, in order, on the sources or the target."""
    available = range(len(info.channel_names))
    subset = config.target_channels if is_target else config.source_channels
    for channel in subset:
        require_choice("channel", channel, available)
    if METHODS[config.method].channel_matching == "drop":
        return subset[: min(len(config.source_channels), len(config.target_channels))]
    return subset or list(available[: config.trim_features or None])


def count_padding_channels(config: Config, is_target: bool) -> int:
    """Return the number of channels of zeros that follow those of `get_channel_indices`."""
    if METHODS[config.method].channel_matching != "pad":
        return 0
    excess = len(config.source_channels) - len(config.target_channels)
    return max(excess if is_target else -excess, 0)


def get_channel_names(config: Config, info: DatasetInfo) -> list[str]:
    """Return the names of the channels that the trained model reads."""
    names = [info.channel_names[index] for index in get_channel_indices(config, info, bool(config.target))]
    return names + ["(padding)"] * count_padding_channels(config, bool(config.target))


def trim_windows(x: np.ndarray, config: Config, info: DatasetInfo, is_target: bool) -> np.ndarray:
    """Select the time steps and channels that the network reads from stored windows."""
    channels = get_channel_indices(config, info, is_target)
    x = x[:, : config.trim_time_steps or None]
    x = x if channels == list(range(x.shape[2])) else x[:, :, channels]
    padding = count_padding_channels(config, is_target)
    return np.pad(x, ((0, 0), (0, 0), (0, padding))) if padding else x


def load_run_data(
    config: Config, test: bool, stored_labels: tuple[Windows, Sequence[str]] | None = None
) -> RunData:
    """Read the records of the sources and the target.

    Parameters
    ----------
    config : Config
    test : bool
        If true, train and valid are the training data, and test is held out. If false, train is the
        training data, and valid is held out.
    stored_labels : (Windows, sequence of str), optional
        The labelled target windows and the classes that a run stored, instead of reading `config.labels`.

    Returns
    -------
    RunData
    """
    datadir = Path(config.datadir)
    revision = get_dataset_revision(config.dataset, datadir)
    info = validate_domains(config)
    digest = hashlib.sha256()
    if info.is_raw:
        # A new import can change what the same numbers mean. Stored runs depend on this exact text.
        digest.update(str((info.class_names, info.channel_names, info.sensors)).encode())

    def load_domain(name: str, is_target: bool) -> tuple[Windows, Windows]:
        splits = catalog.load_domain(info, name, datadir, config.normalize, is_target)
        for split in SPLITS:
            windows = splits[split]
            if not np.isfinite(windows.x).all():
                raise UserError(f"the {split} record of {config.dataset} {name} holds NaN or infinite values")
            digest.update(np.ascontiguousarray(windows.x, "<f4").data)
            digest.update(np.ascontiguousarray(windows.y, "<i4").data)
            splits[split] = Windows(trim_windows(windows.x, config, info, is_target), windows.y)
        if test:
            return _interleave_windows(splits["train"], splits["valid"]), splits["test"]
        return splits["train"], splits["valid"]

    sources = zip(*(load_domain(name, is_target=False) for name in config.source_names), strict=True)
    target = load_domain(config.target, is_target=True) if config.target else (None, None)
    if revision != get_dataset_revision(config.dataset, datadir):
        raise UserError(f"{config.dataset} was imported again while it was being read; start again")
    training, held_out = map(DomainWindows, sources, target)
    if isinstance(info, ImportedDatasetInfo) and info.has_shared_samples:
        held_out = _exclude_shared_windows(held_out, training)
    labeled = None
    if config.labels:
        labeled, class_names = stored_labels or _read_labeled_target(config, info)
        info = replace(info, class_names=tuple(class_names))
        digest.update(str(info.class_names).encode() + labeled.x.tobytes() + labeled.y.tobytes())
        held_out = replace(held_out, target=held_out.target and _exclude_overlaps(held_out.target, labeled.x))
    data = RunData(info, training, held_out, "test" if test else "valid", digest.hexdigest(), labeled)
    return rescale_sources(config, data)


def standardizes_domains(config: Config, info: DatasetInfo) -> bool:
    """Return whether each domain is standardised alone. Different raw channels have no common unit."""
    return config.standardize_domains or (info.is_raw and bool(METHODS[config.method].channel_matching))


def rescale_sources(config: Config, data: RunData) -> RunData:
    """If `standardizes_domains`, give each source the channel means and deviations of the target.

    The model then standardises by those, so that it reads the target's windows unchanged. Without a target,
    the pooled sources stand in for it.
    """
    if not standardizes_domains(config, data.dataset_info):
        return data
    training = select_training_windows(config, data)
    reference = [training.target] if training.target else training.sources
    new_mean, new_std = compute_channel_statistics([clip_spikes(windows.x) for windows in reference])
    statistics = [compute_channel_statistics([clip_spikes(source.x)]) for source in training.sources]

    def rescale_split(split: DomainWindows) -> DomainWindows:
        sources = [
            replace(source, x=((source.x - mean) * np.divide(new_std, std) + new_mean).astype(np.float32))
            for source, (mean, std) in zip(split.sources, statistics, strict=False)
        ]
        return replace(split, sources=sources)

    return replace(data, training=rescale_split(data.training), held_out=rescale_split(data.held_out))


def select_training_windows(config: Config, data: RunData) -> DomainWindows:
    """Return the windows that batches are drawn from: within the limits, and labelled if a source's."""
    sources = []
    for name, windows in zip(config.source_names, data.training.sources, strict=True):
        if (windows.y == UNLABELED).any():
            windows = windows[windows.y != UNLABELED]
        if not len(windows):
            raise UserError(f"source {name} has no labelled training windows")
        sources.append(windows[: config.train_max_examples or None])
    target = data.training.target
    if target is None:
        return DomainWindows(sources)
    if not len(target):
        raise UserError("the target has no training windows")
    return DomainWindows(sources, target[: config.max_target_examples or config.train_max_examples or None])


def create_training_task(config: Config, data: RunData) -> Task:
    """Return the task, without the target's labels. They are counted only for a missing class prior."""
    training, info = select_training_windows(config, data), data.dataset_info
    labeled = data.labeled_target
    target, class_count = training.target, len(info.class_names)
    class_prior = np.array(config.class_prior) if config.class_prior else None
    if class_prior is not None and len(class_prior) != class_count:
        raise UserError(f"target_proportions has {len(class_prior)} numbers for {class_count} classes")
    if target and config.trains_on_target_labels and (target.y != UNLABELED).any():
        class_prior = np.bincount(target.y[target.y != UNLABELED], minlength=class_count)
    return create_task(
        [replace(source, y=map_labels(source.y, data.class_indices)) for source in training.sources],
        target.x if target else None,
        len(data.class_indices),
        _get_common_sensors(config, info),
        info.is_raw or config.standardize_domains,
        None if class_prior is None else class_prior[data.class_indices],
        labeled and replace(labeled, y=map_labels(labeled.y, data.class_indices)),
        scale_by_target=standardizes_domains(config, info),
    )


def map_labels(labels: np.ndarray, class_indices: np.ndarray) -> np.ndarray:
    """Return the model output of each of the data set's `labels`, or UNLABELED if it has none."""
    outputs = np.searchsorted(class_indices, labels)
    return np.where(np.isin(labels, class_indices), outputs, UNLABELED).astype(np.int32)


def _read_labeled_target(config: Config, info: DatasetInfo) -> tuple[Windows, Sequence[str]]:
    """Return the target's windows in `config.labels`, from the recordings that it names, and the classes."""
    from advskm_tf.data.importer.recordings import inherit_options, read_recordings

    _, index, labeled = read_recordings((), inherit_options(info, {}), Path(config.labels))
    assert labeled is not None
    names = index.domain_names
    # A recording whose domain the data set does not know is taken as the target's.
    is_target = np.array([name == config.target or name not in info.domains for name in names])
    code = names.index(config.target) if config.target in names else None
    windows, class_names = labeled.encode_labels(info.class_names, code)
    if not len(windows) or (code is None and not is_target[labeled.domain_codes].all()):
        raise UserError(f"{config.labels} must label windows of the target, {config.target}")
    return Windows(trim_windows(windows.x, config, info, is_target=True), windows.y), class_names


def _exclude_overlaps(windows: Windows, reference: np.ndarray) -> Windows:
    return windows[~find_overlapping_windows(windows.x, reference)]


def _exclude_shared_windows(held_out: DomainWindows, training: DomainWindows) -> DomainWindows:
    """Remove the held-out windows that share samples with a source's training windows."""
    reference = Windows.concatenate(training.sources).x

    def filter_windows(windows: Windows) -> Windows:
        if not len(windows) or not len(reference) or windows.x.shape[1:] != reference.shape[1:]:
            return windows
        if (is_shared := find_overlapping_windows(windows.x, reference)).any():
            logger.warning(
                "Warning: %d of a domain's %d held-out windows share samples with a source's training "
                "windows, and are not scored.",
                is_shared.sum(),
                len(windows),
            )
        return windows[~is_shared]

    return held_out.map_domains(filter_windows)


def _get_common_sensors(config: Config, info: DatasetInfo) -> Sensors:
    """Return the 3-axis sensors that are complete, at the same indices, on the sources and the target."""
    sides = []
    for is_target in (False, bool(config.target)):
        channels = get_channel_indices(config, info, is_target)
        index = {channel: position for position, channel in enumerate(channels)}
        sides.append(
            {(index[x], index[y], index[z]) for x, y, z in info.sensors if {x, y, z} <= index.keys()}
        )
    return tuple(sorted(sides[0] & sides[1]))


def _interleave_windows(first: Windows, second: Windows) -> Windows:
    positions = np.concatenate([np.arange(len(first)), np.arange(len(second))])
    return Windows.concatenate([first, second])[np.argsort(positions, kind="stable")]
