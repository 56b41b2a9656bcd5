"""A run's trained models: the self-contained files of a finished run, or those built from checkpoints.

Beside a network's checkpoint `ckpt-<i>` lie `inference-<i>.keras` and `.tflite`, `novelty-<i>.npz` and
`trust-<i>.yaml`. A run that has no checkpoints, by advskm_plus or by `adapt`, has only these files, with the
number 0. TensorFlow is loaded only for a network without a `.tflite` file.
"""

import logging
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from advskm_tf.classifier import Classifier
from advskm_tf.config import Config
from advskm_tf.data.run_data import trim_windows
from advskm_tf.evaluation.novelty import NoveltyDetector
from advskm_tf.evaluation.selection import LAST, SELECTIONS
from advskm_tf.evaluation.trust import TrustReport
from advskm_tf.plus.model import PlusModel
from advskm_tf.registry import require_stored_model
from advskm_tf.runs.directory import RunDirectory, RunMetadata, get_latest_checkpoint, list_model_files
from advskm_tf.runs.fitting import FittedModel
from advskm_tf.utils.errors import UserError, require_choice
from advskm_tf.utils.files import read_yaml, write_bytes
from advskm_tf.utils.stored_format import report_damage, write_versioned_yaml

logger = logging.getLogger(__name__)

TRUST_FILE_NAME = "trust.yaml"


@dataclass(frozen=True)
class TrainedRun:
    """A run's settings, metadata and model. The model holds the moving average if the run kept one."""

    config: Config
    metadata: RunMetadata
    fitted: FittedModel
    checkpoint_number: int

    @property
    def model(self) -> Classifier:
        return self.fitted.classifier

    def trim_windows(self, windows: np.ndarray) -> np.ndarray:
        """Select the time steps and channels that the model reads from windows of the data set's shape."""
        return trim_windows(windows, self.config, self.metadata.dataset_info, bool(self.config.target))


def load_run(directory: RunDirectory, selection: str = LAST, eval_batch: int | None = None) -> TrainedRun:
    """Load a trained model from a run's directories alone.

    Parameters
    ----------
    directory : RunDirectory
    selection : {"last", "best_source", "best_target"}
        A run that has no checkpoints has one model for all three.
    eval_batch : int, optional
        Replaces the run's setting.

    Returns
    -------
    TrainedRun
    """
    require_choice("selection", selection, SELECTIONS)
    config, metadata = directory.read_config(), directory.read_metadata()
    config = replace(config, eval_batch=eval_batch or config.eval_batch)
    require_stored_model(config.method)
    model_directory = _get_model_directory(directory, selection)
    number = get_selected_checkpoint(directory, selection)
    if number is None:
        raise UserError(f"{directory.logdir} has no {selection} checkpoint in {model_directory}")
    if not directory.is_finished:
        logger.warning("Warning: %s has not finished; using its checkpoint %d.", directory.logdir, number)
    elif selection == LAST and metadata.has_checkpoints and not config.epochs and number < config.steps:
        raise UserError(f"the last checkpoint, ckpt-{config.steps}, is missing from {model_directory}")
    if path := list_model_files(model_directory).get(number):
        model = _read_model(path, config, metadata)
    else:
        from advskm_tf.runs.checkpoints import build_ensemble, restore_model

        model = restore_model(build_ensemble(config, metadata.input_spec), model_directory, number)
    novelty_path = model_directory / f"novelty-{number}.npz"
    with report_damage(novelty_path):
        novelty = NoveltyDetector.from_bytes(novelty_path.read_bytes()) if novelty_path.exists() else None
    trust = read_trust(model_directory / f"trust-{number}.yaml")
    return TrainedRun(config, metadata, FittedModel(model, trust, novelty), number)


def get_selected_checkpoint(directory: RunDirectory, selection: str) -> int | None:
    """Return the number of the update that `selection` selects, or None if nothing is stored for it."""
    model_directory = _get_model_directory(directory, selection)
    return max(list_model_files(model_directory), default=get_latest_checkpoint(model_directory))


def save_fitted_model(
    directory: RunDirectory, fitted: FittedModel, selection: str = LAST, number: int = 0
) -> None:
    """Write a model's files. The model itself is last, so the others exist whenever it does."""
    model_directory = directory.get_checkpoint_directory(selection)
    if fitted.trust:
        write_versioned_yaml(model_directory / f"trust-{number}.yaml", fitted.trust.to_dict())
        if selection == LAST:
            write_versioned_yaml(directory.logdir / TRUST_FILE_NAME, fitted.trust.to_dict())
    if fitted.novelty:
        write_bytes(model_directory / f"novelty-{number}.npz", fitted.novelty.to_bytes())
    if content := fitted.classifier.to_tflite():
        write_bytes(model_directory / f"inference-{number}.tflite", content)
    suffix = "npz" if isinstance(fitted.classifier, PlusModel) else "keras"
    write_bytes(model_directory / f"inference-{number}.{suffix}", fitted.classifier.to_bytes())


def remove_fitted_models(directory: RunDirectory) -> None:
    """Delete the self-contained models and their diagnoses, before training continues."""
    (directory.logdir / TRUST_FILE_NAME).unlink(missing_ok=True)
    for model_directory in map(directory.get_checkpoint_directory, SELECTIONS):
        for pattern in ("inference-[0-9]*.*", "novelty-[0-9]*.npz", "trust-[0-9]*.yaml"):
            for path in model_directory.glob(pattern):
                path.unlink()


def read_trust(path: Path) -> TrustReport | None:
    """Return the diagnosis in `path`, or None if there is no such file."""
    with report_damage(path):
        return TrustReport.from_dict(read_yaml(path)) if path.exists() else None


def _get_model_directory(directory: RunDirectory, selection: str) -> Path:
    return directory.get_checkpoint_directory(
        selection if directory.read_metadata().has_checkpoints else LAST
    )


def _read_model(path: Path, config: Config, metadata: RunMetadata) -> Classifier:
    try:
        if path.suffix == ".npz":
            return PlusModel.from_bytes(path.read_bytes())
        if (litert_path := path.with_suffix(".tflite")).exists():
            from advskm_tf.runs.litert_model import LiteRtModel

            return LiteRtModel(path := litert_path)
        from advskm_tf.training.inference_model import InferenceModel

        return InferenceModel.load(path, config.eval_batch)
    except UserError:
        raise
    except (EOFError, KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        remedy = "delete it, and the run's other files are used" if metadata.has_checkpoints else "restore it"
        raise UserError(f"{path} is damaged; {remedy}") from error
