"""A run's log and model directories, and the small files that describe the run."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from os.path import relpath
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from advskm_tf import __version__
from advskm_tf.config import Config, Role, get_defaults
from advskm_tf.data.task import InputSpec
from advskm_tf.data.types import DatasetInfo, Windows, parse_dataset_info
from advskm_tf.evaluation.selection import LAST, SELECTIONS
from advskm_tf.registry import METHODS
from advskm_tf.runs.migrations import format_1
from advskm_tf.runs.naming import get_run_name
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.files import read_yaml, remove_partial_files, write_bytes, write_text, write_yaml
from advskm_tf.utils.stored_format import (
    decode_arrays,
    encode_arrays,
    report_damage,
    require_supported_version,
    write_versioned_yaml,
)

logger = logging.getLogger(__name__)

_CPU_SECONDS_FILE_NAME = "cpu_seconds.txt"


@dataclass(frozen=True)
class RunMetadata:
    """What `run.yaml` holds beyond the settings: enough to rebuild the model without its data."""

    dataset_info: DatasetInfo
    input_spec: InputSpec
    data_hash: str
    versions: Mapping[str, str]
    # The defaults of the learning settings when the run was started.
    defaults: Mapping[str, Any]
    # The classes of the model's outputs.
    class_names: tuple[str, ...]
    # See `evaluation.input_scale`. Empty for format 1.
    rms_ranges: Sequence[Sequence[float]]
    # False if the run has only its final model.
    has_checkpoints: bool
    # The number of target windows that the user labelled for training.
    labeled_window_count: int
    # For a run of `adapt`, the name of the run that it was adapted from.
    parent: str | None = None


def get_library_versions() -> dict[str, str]:
    """Return the versions of this package and of the libraries that affect results."""
    libraries = ("tensorflow", "keras", "numpy", "scikit-learn")
    return {"advskm-tf": __version__, **{name: version(name) for name in libraries}}


def list_checkpoints(directory: Path) -> list[int]:
    """Return the sorted numbers of the checkpoints in `directory`."""
    matches = (re.fullmatch(r"ckpt-([0-9]+)\.index", path.name) for path in directory.glob("ckpt-*.index"))
    return sorted(int(match[1]) for match in matches if match)


def list_model_files(directory: Path) -> dict[int, Path]:
    """Return the self-contained models in `directory`, by the number of their checkpoint."""
    matches = (
        re.fullmatch(r"inference-([0-9]+)\.(keras|npz)", path.name) for path in directory.glob("inference-*")
    )
    return {int(match[1]): directory / match[0] for match in matches if match}


def get_latest_checkpoint(directory: Path) -> int | None:
    """Return the highest checkpoint number in `directory`, or None if there is none."""
    return max(list_checkpoints(directory), default=None)


@dataclass(frozen=True)
class RunDirectory:
    """The two directories of a run: `logdir` for settings and scores, and `modeldir` for checkpoints."""

    logdir: Path
    modeldir: Path

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """Return the directories of a resolved config."""
        name = get_run_name(config)
        return cls(Path(config.logdir, name), Path(config.modeldir, name))

    @classmethod
    def from_logdir(cls, logdir: Path) -> Self:
        """Return the run in `logdir`, with the model directory that its `run.yaml` names."""
        return cls(logdir, (logdir.resolve() / _read_run_file(logdir)["modeldir"]).resolve())

    @property
    def is_started(self) -> bool:
        return (self.logdir / "config.yaml").exists()

    @property
    def is_finished(self) -> bool:
        return (self.logdir / "finished.txt").exists()

    def mark_finished(self) -> None:
        write_text(self.logdir / "finished.txt", "\n")

    def mark_unfinished(self) -> None:
        (self.logdir / "finished.txt").unlink(missing_ok=True)

    def get_checkpoint_directory(self, selection: str = LAST) -> Path:
        return self.modeldir if selection == LAST else self.modeldir / selection

    def read_best_accuracy(self, side: str) -> float | None:
        return _read_number(self._get_best_accuracy_path(side))

    def write_best_accuracy(self, side: str, accuracy: float) -> None:
        write_text(self._get_best_accuracy_path(side), str(accuracy))

    def read_cpu_seconds(self) -> float | None:
        """Return the CPU time of training over all threads, without reading, scoring or saving."""
        return _read_number(self.logdir / _CPU_SECONDS_FILE_NAME)

    def write_cpu_seconds(self, seconds: float) -> None:
        write_text(self.logdir / _CPU_SECONDS_FILE_NAME, f"{seconds:.3f}\n")

    def read_config(self) -> Config:
        """Return the run's settings, all of which must be stored."""
        _read_run_file(self.logdir)
        path = self.logdir / "config.yaml"
        settings = read_yaml(path)
        try:
            return Config.from_dict(format_1.migrate_settings(settings or {}))
        except (AttributeError, TypeError, UserError) as error:
            raise UserError(f"{path} is damaged: {error}") from error

    def read_metadata(self) -> RunMetadata:
        settings = self.read_config().to_dict()
        with report_damage(self.logdir / "run.yaml"):
            content = format_1.migrate_run_file(_read_run_file(self.logdir), settings)
            return RunMetadata(
                parse_dataset_info(content["description"]),
                InputSpec.from_dict(content["layout"]),
                content["data_hash"],
                content["versions"],
                content["defaults"],
                tuple(content["class_names"]),
                content["rms_ranges"],
                content["has_checkpoints"],
                content["labeled_window_count"],
                content["parent"],
            )

    def write_metadata(self, config: Config, metadata: RunMetadata) -> None:
        """Write `run.yaml`, and then the settings: a `config.yaml` alone marks a run as CoDATS's."""
        content = {
            "modeldir": relpath(self.modeldir.resolve(), self.logdir.resolve()),
            "description": metadata.dataset_info.to_dict(),
            "layout": metadata.input_spec.to_dict(),
            "data_hash": metadata.data_hash,
            "versions": metadata.versions,
            "defaults": metadata.defaults,
            "class_names": metadata.class_names,
            "rms_ranges": metadata.rms_ranges,
            "has_checkpoints": metadata.has_checkpoints,
            "labeled_window_count": metadata.labeled_window_count,
            "parent": metadata.parent,
        }
        write_versioned_yaml(self.logdir / "run.yaml", content)
        settings = config.to_dict()
        write_yaml(self.logdir / "config.yaml", settings)
        write_text(self.logdir / "config.flags", "".join(f"--{k}={v}\n" for k, v in settings.items()))

    def read_labeled_windows(self) -> Windows:
        """Return the target windows that the user labelled for `train`."""
        path = self.logdir / "labeled_windows.npz"
        with report_damage(path):
            arrays = decode_arrays(path.read_bytes())
            return Windows(arrays["x"], arrays["y"])

    def write_labeled_windows(self, windows: Windows) -> None:
        write_bytes(self.logdir / "labeled_windows.npz", encode_arrays({"x": windows.x, "y": windows.y}))

    def read_defaults(self, config: Config) -> Mapping[str, Any]:
        """Return the learning defaults that apply to `config` here: a run keeps those of its start."""
        if self.is_started:
            old_config = self.read_config()
            if (old_config.method, old_config.preset) == (config.method, config.preset):
                return self.read_metadata().defaults
        return get_defaults(config.method, config.preset, Role.LEARNING)

    def apply_defaults(self, config: Config) -> Config:
        """Replace the defaults in `config` by those of `read_defaults`. Explicit settings are kept."""
        current_defaults = get_defaults(config.method, config.preset, Role.LEARNING)
        changes = {
            name: value
            for name, value in self.read_defaults(config).items()
            if name not in config.explicit_names and getattr(config, name) == current_defaults[name]
        }
        return replace(config, **changes)

    def require_compatible(self, config: Config, data_hash: str | None = None) -> None:
        """Raise `UserError` unless the directories are unused, or hold this same run. Writes nothing."""
        if re.search(r"[*?\[]", str(self.modeldir)):
            raise UserError(
                f"TensorFlow cannot read checkpoints from {self.modeldir}: its name has *, ? or ["
            )
        directories = map(self.get_checkpoint_directory, SELECTIONS)
        has_checkpoints = any(list_checkpoints(path) or list_model_files(path) for path in directories)
        if not self.is_started:
            if has_checkpoints:
                raise UserError(
                    f"{self.modeldir} holds the checkpoints of a run that is not in {self.logdir}; "
                    "give that run's logdir, or choose another modeldir or uid"
                )
            return
        if parent := self.read_metadata().parent:
            raise UserError(
                f"{self.logdir} was adapted from {parent}, and cannot be trained; choose another uid"
            )
        old_settings = self.read_config().to_dict(Role.LEARNING)
        has_progress = self.is_finished or self.read_best_accuracy("source") is not None
        if has_progress and not has_checkpoints and not METHODS[config.method].fit_path:
            raise UserError(
                f"the run in {self.logdir} has no checkpoints in {self.modeldir}; "
                "give its modeldir, or choose another uid"
            )
        if config.ignore_old_config:
            return
        changes = [
            f"{name} was {old_settings[name]!r} and is now {value!r}"
            for name, value in self.apply_defaults(config).to_dict(Role.LEARNING).items()
            if value != old_settings[name]
        ]
        if not changes and data_hash not in (None, self.read_metadata().data_hash):
            changes = ["its data has changed"]
        if changes:
            raise UserError(f"cannot resume {self.logdir}: {'; '.join(changes)}. Start a new run with --uid")

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Lock both directories. The system releases the locks when their process ends, even by a kill."""
        paths = {directory.resolve() / ".lock" for directory in (self.logdir, self.modeldir)}
        locks = [FileLock(path, blocking=False) for path in sorted(paths)]
        try:
            for lock in locks:
                lock.acquire()
            for directory in (self.logdir, *map(self.get_checkpoint_directory, SELECTIONS)):
                remove_partial_files(directory, is_locked=True)
            yield
        except Timeout as error:
            raise UserError(f"another process is training the run in {self.logdir}") from error
        finally:
            for lock in locks:
                lock.release()

    def _get_best_accuracy_path(self, side: str) -> Path:
        return self.logdir / f"best_valid_accuracy_{side}.txt"


def _read_number(path: Path) -> float | None:
    with report_damage(path, "it should hold one number"):
        return float(path.read_text()) if path.exists() else None


def _read_run_file(logdir: Path) -> dict[str, Any]:
    path = logdir / "run.yaml"
    if not path.exists():
        if (logdir / "config.yaml").exists():
            raise UserError(
                f"{logdir} was written by CoDATS, whose checkpoints cannot be continued or scored here; "
                "choose another logdir and modeldir, or another uid"
            )
        raise UserError(f"there is no run in {logdir}")
    with report_damage(path):
        content = read_yaml(path)
        require_supported_version(content["format_version"], path)
        return content | {"modeldir": Path(content["modeldir"])}
