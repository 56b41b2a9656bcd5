"""Writes a run's classifier in a format, reloads it in that format's runtime, and compares the two."""

import json
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from advskm_tf.data.types import ImportedDatasetInfo
from advskm_tf.export import formats, quantization
from advskm_tf.export.c_source import write_c_source
from advskm_tf.export.distillation import distill_model
from advskm_tf.export.networks import build_classifier
from advskm_tf.export.options import ExportOptions
from advskm_tf.export.windows import (
    ExportWindows,
    generate_random_windows,
    get_network_scaling,
    read_export_windows,
)
from advskm_tf.registry import METHODS
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.stored_models import TrainedRun, load_run
from advskm_tf.training.inference_model import is_recurrent
from advskm_tf.utils.arrays import sample_indices
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.transaction import FileTransaction

logger = logging.getLogger(__name__)

_WRITERS = {
    "keras": formats.write_keras,
    "savedmodel": formats.write_saved_model,
    "tflite": formats.write_tflite,
    "onnx": formats.write_onnx,
}
# A lossless format may differ from the run by this much in a probability, through rounding.
_MAX_PROBABILITY_ERROR = 0.01
_MAX_CHECKED_WINDOW_COUNT = 256
_MIN_AGREEMENT = 0.9


@dataclass(frozen=True)
class ExportResult:
    """The JSON file of an export, and what was measured when it was reloaded."""

    metadata_path: Path
    byte_count: int
    seconds_per_window: float
    # The fraction of the checked windows that get the run's class.
    agreement: float


def export_run(directory: RunDirectory, options: ExportOptions) -> ExportResult:
    """Write a run's classifier and a JSON file of its class and channel names, in one transaction.

    The JSON file is `options.output` with `.json` appended. If a lossless format disagrees with the run,
    `UserError` is raised and no file changes.
    """
    output = options.resolve_output()
    metadata_path = Path(f"{output}.json")
    transaction = FileTransaction(metadata_path)
    options.require_replaceable_output()
    run = load_run(directory, options.selection)
    windows = read_export_windows(run, options.paths, options.overrides, options.datadir)
    if windows is None and options.is_quantized:
        raise UserError(
            "int8 is calibrated on the target's windows, and the run's data set is not available; "
            "name a recording of the target, as in: advskm export --run=RUN --quantize=int8 new.csv"
        )
    windows = windows or generate_random_windows(run)
    metadata = _build_metadata(run, directory, options.selection)
    with transaction.stage_files() as staging:
        path = staging / output.name
        if options.is_quantized:
            content, metadata["distilled"] = quantize_run(run, windows, options.distill)
            micro = quantization.load_micro_model(content)
            runtime, metadata["arena_bytes"] = micro or (formats.load_tflite(content), None)
            metadata["ops"], byte_count = quantization.list_operators(content), len(content)
            write_c_source(content, metadata, path) if options.format == "c" else path.write_bytes(content)
        else:
            runtime = _WRITERS[options.format](build_classifier(run, unroll=options.format == "keras"), path)
            byte_count = sum(file.stat().st_size for file in staging.rglob("*") if file.is_file())
        checked = windows.check[sample_indices(len(windows.check), _MAX_CHECKED_WINDOW_COUNT)]
        expected, actual = run.model.predict_probabilities(run.trim_windows(checked)), runtime(checked)
        if (
            not options.is_quantized
            and not (error := np.abs(actual - expected).max()) <= _MAX_PROBABILITY_ERROR
        ):
            raise UserError(
                f"the {options.format} model's probabilities differ from the run's by up to {error:.3g}"
            )
        agreement = float(np.mean(actual.argmax(1) == expected.argmax(1)))
        result = ExportResult(metadata_path, byte_count, _measure_latency(runtime, checked[:1]), agreement)
        (staging / metadata_path.name).write_text(json.dumps(metadata, indent=2) + "\n")
    _log_result(result, metadata, f"{len(checked)} windows {windows.description}")
    return result


def quantize_run(run: TrainedRun, windows: ExportWindows, distill: bool = False) -> tuple[bytes, bool]:
    """Return the run's model as an int8 flatbuffer, and whether it was distilled."""
    if not distill and METHODS[run.config.method].is_quantizable:
        model = build_classifier(run, scale_input=False)
        if is_recurrent(model):
            raise UserError(
                "a recurrent network cannot be quantised; --distill exports a network that imitates it"
            )
        return quantization.quantize_model(model, get_network_scaling(run), windows.target), False
    reason = "As requested" if distill else f"The operations of {run.config.method} cannot be quantised. So"
    logger.info("%s a small convolutional network is distilled from the run.", reason)
    student, scaling = distill_model(
        lambda x: run.model.predict_probabilities(run.trim_windows(x)),
        windows.target,
        windows.sources,
        run.config.seed,
    )
    return quantization.quantize_model(student, scaling, windows.target), True


def _build_metadata(run: TrainedRun, directory: RunDirectory, selection: str) -> dict[str, Any]:
    info = run.metadata.dataset_info
    offsets = info.channel_offsets if isinstance(info, ImportedDatasetInfo) else ()
    input_description = "raw values" if info.is_raw else f"as in the records of {info.name}"
    if offsets:
        input_description += " minus channel_offsets"
        logger.warning("Warning: subtract the JSON file's channel_offsets before casting input to float32.")
    return {
        "class_names": run.metadata.class_names,
        "channel_names": info.channel_names,
        "window": info.window_length,
        "sample_rate": info.sample_rate,
        "input": input_description,
        "channel_offsets": offsets or [0] * len(info.channel_names),
        "run": directory.logdir.resolve().name,
        "selection": selection,
        "checkpoint": run.checkpoint_number,
    }


def _measure_latency(runtime: formats.Runtime, window: np.ndarray) -> float:
    seconds = []
    for _ in range(6):
        start_time = time.perf_counter()
        runtime(window)
        seconds.append(time.perf_counter() - start_time)
    return min(seconds)


def _log_result(result: ExportResult, metadata: Mapping[str, Any], checked_windows: str) -> None:
    arena = metadata.get("arena_bytes")
    logger.info(
        "%s kB%s; %.2g ms a window on this machine; the run's class for %.1f%% of %s.",
        f"{result.byte_count / 1000:,.0f}",
        f", and {arena / 1000:,.0f} kB of arena in TensorFlow Lite Micro" if arena else "",
        1000 * result.seconds_per_window,
        100 * result.agreement,
        checked_windows,
    )
    if result.agreement < _MIN_AGREEMENT and "ops" in metadata:
        logger.warning(
            "Warning: the int8 model often differs from the run. A longer recording of the target helps."
        )
