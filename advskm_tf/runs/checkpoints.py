"""TensorFlow checkpoints that are written atomically and restored strictly, by variable name.

`ckpt-<i>` holds the state after update i. It exists once its index file does.
"""

import re
import shutil
from pathlib import Path

from advskm_tf.backend import format_op_error, tf
from advskm_tf.config import Config
from advskm_tf.data.task import InputSpec
from advskm_tf.runs.directory import list_checkpoints
from advskm_tf.runs.migrations import format_1
from advskm_tf.training.ensemble import (
    Ensemble,
    NamedArrays,
    NamedVariables,
    VariableMismatchError,
    assign_variables,
)
from advskm_tf.training.inference_model import InferenceModel
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.files import get_partial_path, sync_file, write_text

_FILE_NAME = re.compile(r"ckpt-([0-9]+)\.(index|data-.*)")


def save_checkpoint(directory: Path, number: int, values: NamedArrays, keep_count: int = 1) -> None:
    """Write `values` as checkpoint `number`, and delete all but the latest `keep_count` checkpoints."""
    staging = get_partial_path(directory)
    staging.mkdir(parents=True)
    try:
        tf.raw_ops.SaveV2(
            prefix=str(staging / f"ckpt-{number}"),
            tensor_names=list(values),
            shape_and_slices=[""] * len(values),
            tensors=list(values.values()),
        )
        for pattern in (f"ckpt-{number}.data-?????-of-?????", f"ckpt-{number}.index"):
            for path in staging.glob(pattern):
                sync_file(path)
                path.replace(directory / path.name)
    except tf.errors.OpError as error:
        raise UserError(f"cannot save a checkpoint in {directory}: {format_op_error(error)}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    prune_checkpoints(directory, keep_count)


def prune_checkpoints(directory: Path, keep_count: int) -> None:
    """List the latest `keep_count` checkpoints in TensorFlow's `checkpoint` file, and delete the others."""
    kept_numbers = list_checkpoints(directory)[-keep_count:]
    if not kept_numbers:
        return
    lines = [f'model_checkpoint_path: "ckpt-{kept_numbers[-1]}"\n']
    lines += [f'all_model_checkpoint_paths: "ckpt-{number}"\n' for number in kept_numbers]
    write_text(directory / "checkpoint", "".join(lines))
    # In reverse order, so that an index is deleted before its data.
    for path in sorted(directory.iterdir(), reverse=True):
        if (match := _FILE_NAME.fullmatch(path.name)) and int(match[1]) not in kept_numbers:
            path.unlink()


def restore_checkpoint(directory: Path, number: int, variables: NamedVariables) -> None:
    """Assign `variables` from a checkpoint.

    Parameters
    ----------
    directory : Path
    number : int
    variables : mapping of str to keras.Variable
        Named `<root>_<member>/...`. Under these roots, the checkpoint must have exactly these names and
        shapes. Other roots are ignored.
    """
    prefix = directory / f"ckpt-{number}"
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        values = {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
    except (tf.errors.OpError, IndexError) as error:
        raise UserError(f"checkpoint {prefix} is damaged: {format_op_error(error)}") from error
    roots = set(map(_get_root, variables))
    migrated = format_1.migrate_variables(values, variables)
    try:
        assign_variables(variables, {name: migrated[name] for name in migrated if _get_root(name) in roots})
    except VariableMismatchError as error:
        raise UserError(f"checkpoint {prefix} belongs to another model: {error}") from error


def build_ensemble(config: Config, input_spec: InputSpec) -> Ensemble:
    """Return an ensemble in stock layers, with the variables of the run's checkpoints."""
    return Ensemble(config, input_spec, method_class=format_1.get_method_class(config.method))


def restore_model(ensemble: Ensemble, directory: Path, number: int) -> InferenceModel:
    """Assign a checkpoint's weights, or their moving average, and return the inference model."""
    root = "average" if ensemble.config.moving_average else "model"
    restore_checkpoint(directory, number, ensemble.get_named_variables(root))
    return ensemble.build_inference_model()


def _get_root(variable_name: str) -> str:
    return variable_name.partition("/")[0].rpartition("_")[0]
