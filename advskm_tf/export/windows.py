"""The windows on which an export is calibrated and checked, in the shape of the run's data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from advskm_tf.data import catalog
from advskm_tf.data.importer.recordings import inherit_options, read_recordings
from advskm_tf.data.run_data import get_channel_indices, standardizes_domains
from advskm_tf.export.quantization import InputScaling
from advskm_tf.runs.stored_models import TrainedRun
from advskm_tf.utils.arrays import sample_indices

_MAX_WINDOW_COUNT, _RANDOM_WINDOW_COUNT = 4096, 64


@dataclass(frozen=True)
class ExportWindows:
    """The `target`'s and `sources`' windows to fit on, and others of the target to `check` on."""

    target: np.ndarray
    sources: np.ndarray
    check: np.ndarray
    # Completes "N windows" in a message.
    description: str


def read_export_windows(
    run: TrainedRun, paths: Sequence[Path], overrides: Mapping[str, Any], datadir: Path | None
) -> ExportWindows | None:
    """Return windows of the recordings, or else of the run's data set, or None if that is unavailable."""
    config, info = run.config, run.metadata.dataset_info
    if paths:
        _, index, _ = read_recordings(paths, inherit_options(info, overrides))
        view_indices = index.target_windows.view_indices
        windows = index.get_windows(view_indices[sample_indices(len(view_indices), _MAX_WINDOW_COUNT)])
        # Every fifth block is held out.
        is_checked = np.arange(len(windows)) * 50 // len(windows) % 5 == 4
        if len(windows) < 50:
            return ExportWindows(windows, windows[:0], windows, "of the recordings")
        return ExportWindows(
            windows[~is_checked], windows[:0], windows[is_checked], "held out from the recordings"
        )
    datadir = datadir or Path(config.datadir)
    domains = [(name, False) for name in config.source_names] + [(config.target, True)] * bool(config.target)
    if run.metadata.parent or not catalog.has_records(info, [name for name, _ in domains], datadir):
        return None
    splits = [
        catalog.load_domain(info, name, datadir, config.normalize, is_target) for name, is_target in domains
    ]
    targets, sources = (splits[-1:], splits[:-1]) if config.target else (splits, [])
    if config.source_channels != config.target_channels or standardizes_domains(config, info):
        # The exported model reads the target's channels in the target's units.
        sources = []

    def sample_split(parts: list[dict], split: str) -> np.ndarray:
        size = -(-_MAX_WINDOW_COUNT // max(len(parts), 1))
        samples = [
            part[split].x[sample_indices(len(part[split]), size)] for part in parts if len(part[split])
        ]
        return np.concatenate(
            [np.empty((0, info.window_length, len(info.channel_names)), np.float32), *samples]
        )

    target, held_out = sample_split(targets, "train"), sample_split(targets, "valid")
    check, description = (held_out, "of the valid split") if len(held_out) else (target, "of the train split")
    return ExportWindows(target, sample_split(sources, "train"), check, description)


def generate_random_windows(run: TrainedRun) -> ExportWindows:
    """Return noisy sinusoids at the scale of the run's data. They serve to check a lossless format."""
    info, rng = run.metadata.dataset_info, np.random.default_rng(0)
    frequencies, phases = rng.uniform(0, 3, (2, _RANDOM_WINDOW_COUNT, 1, len(info.channel_names)))
    windows = np.sin(frequencies * np.arange(info.window_length)[:, None] + phases)
    windows += rng.normal(0, 0.3, windows.shape)
    if scaling := get_network_scaling(run):
        windows = windows / np.where(scaling.factor > 0, scaling.factor, 1) + scaling.offset
    windows = windows.astype(np.float32)
    return ExportWindows(windows, windows[:0], windows, "of random signals")


def get_network_scaling(run: TrainedRun) -> InputScaling | None:
    """Return the run's standardisation of the data set's channels, with 0 for those that it does not read."""
    info, spec = run.metadata.dataset_info, run.metadata.input_spec
    if not spec.channel_mean:
        return None
    channels = get_channel_indices(run.config, info, bool(run.config.target))
    offset, factor = np.zeros((2, len(info.channel_names)), np.float32)
    offset[channels] = spec.channel_mean[: len(channels)]
    factor[channels] = np.reciprocal(spec.channel_std[: len(channels)])
    return InputScaling(offset, factor)
