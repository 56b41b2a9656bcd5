"""Writers of the float formats. Each returns a function that runs the written file in its own runtime."""

import importlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from advskm_tf.backend import format_op_error, keras, tf
from advskm_tf.runs.litert_model import LiteRtRunner
from advskm_tf.training.inference_model import is_recurrent
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.native_output import discard_native_stderr

# Maps windows to probabilities.
Runtime = Callable[[np.ndarray], np.ndarray]

_ONNX_OPSET = 17


def write_keras(model: keras.Model, path: Path) -> Runtime:
    """Write a `.keras` file."""
    model.save(path)
    loaded = keras.saving.load_model(path)
    function = tf.function(lambda x: loaded(x, training=False), [_get_signature(model)], autograph=False)
    return lambda windows: function(windows).numpy()


def write_saved_model(model: keras.Model, path: Path) -> Runtime:
    """Write a SavedModel directory with the endpoint `serve`."""
    _save_endpoint(model, path, None)
    loaded = tf.saved_model.load(str(path))
    return lambda windows: loaded.serve(windows).numpy()


def write_tflite(model: keras.Model, path: Path) -> Runtime:
    """Write a float `.tflite` file."""
    path.write_bytes(convert_to_tflite(model))
    return load_tflite(path.read_bytes())


def write_onnx(model: keras.Model, path: Path) -> Runtime:
    """Write an `.onnx` file, with the input `windows` and the output `output_0`."""
    tf2onnx, onnxruntime = (import_extra(name, "onnx") for name in ("tf2onnx", "onnxruntime"))
    function = tf.function(lambda windows: {"output_0": model(windows, training=False)}, autograph=False)
    with discard_native_stderr():
        proto, _ = tf2onnx.convert.from_function(function, [_get_signature(model)], opset=_ONNX_OPSET)
    path.write_bytes(proto.SerializeToString())
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda windows: session.run(["output_0"], {"windows": windows})[0]


def convert_to_tflite(model: keras.Model, **converter_options: Any) -> bytes:
    """Return a flatbuffer with the signature `serve`. `converter_options` are attributes of the converter."""
    with tempfile.TemporaryDirectory() as directory, discard_native_stderr():
        # TFLite's built-in ops can loop over time only if the batch size is fixed.
        _save_endpoint(model, Path(directory), 1 if is_recurrent(model) else None)
        converter = tf.lite.TFLiteConverter.from_saved_model(directory, ["serve"])
        for name, value in converter_options.items():
            setattr(converter, name, value)
        return converter.convert()


def load_tflite(content: bytes) -> Runtime:
    """Return a function that runs an exported flatbuffer in LiteRT."""
    runner = LiteRtRunner(content)
    return lambda windows: runner.compute_outputs(windows)["output_0"]


def import_extra(module_name: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise `UserError` that names the extra which provides it."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise UserError(f"this export needs {module_name}: pip install 'advskm-tf[{extra}]'") from error


def _get_signature(model: keras.Model, batch_size: int | None = None) -> tf.TensorSpec:
    return tf.TensorSpec((batch_size, *model.input.shape[1:]), name="windows")


def _save_endpoint(model: keras.Model, path: Path, batch_size: int | None) -> None:
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serve", lambda windows: model(windows, training=False), [_get_signature(model, batch_size)]
    )
    try:
        archive.write_out(str(path), verbose=False)
    except tf.errors.OpError as error:
        raise UserError(f"cannot write the SavedModel: {format_op_error(error)}") from error
