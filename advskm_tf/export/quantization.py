"""Conversion to int8, for LiteRT and TensorFlow Lite Micro."""

import bisect
import importlib.util
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from advskm_tf.backend import keras, tf
from advskm_tf.export.formats import Runtime, convert_to_tflite
from advskm_tf.utils.arrays import sample_indices
from advskm_tf.utils.native_output import discard_native_stderr

_MAX_CALIBRATION_WINDOW_COUNT = 300
# The input's 256 levels span all but this fraction of the samples at each end.
_CLIPPED_FRACTION = 0.0005
_MAX_ARENA_KILOBYTES = 2**16


@dataclass(frozen=True)
class InputScaling:
    """The map from raw values to those that a model reads: `(x - offset) * factor`, by channel."""

    offset: np.ndarray
    factor: np.ndarray

    def scale_windows(self, windows: np.ndarray) -> np.ndarray:
        return ((windows - self.offset) * self.factor).astype(np.float32)


def quantize_model(model: keras.Model, scaling: InputScaling | None, windows: np.ndarray) -> bytes:
    """Return an int8 flatbuffer from raw float windows to float probabilities.

    Parameters
    ----------
    model : keras.Model
        It reads scaled windows.
    scaling : InputScaling or None
        It stays in float, since one int8 scale cannot serve channels of different units.
    windows : ndarray of shape (window, time, channel)
        Raw windows, which set the range of each tensor.

    Returns
    -------
    bytes
    """
    windows = windows[sample_indices(len(windows), _MAX_CALIBRATION_WINDOW_COUNT)]
    windows = scaling.scale_windows(windows) if scaling else windows
    windows = windows.clip(*np.quantile(windows, [_CLIPPED_FRACTION, 1 - _CLIPPED_FRACTION]).tolist())
    content = convert_to_tflite(
        model,
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([window[None]] for window in windows),
        target_spec=tf.lite.TargetSpec([tf.lite.OpsSet.TFLITE_BUILTINS_INT8]),
    )
    parsed: Any = schema.ModelT.InitFromPackedBuf(content)
    (graph,) = parsed.subgraphs
    for index, tensor in enumerate(graph.tensors):
        # The names of the inner tensors would take several kilobytes.
        tensor.name = tensor.name if index in (*graph.inputs, *graph.outputs) else b"%d" % index
    if scaling:
        _insert_input_op(parsed, schema.BuiltinOperator.MUL, scaling.factor)
        _insert_input_op(parsed, schema.BuiltinOperator.SUB, scaling.offset)
    builder = flatbuffers.Builder()
    builder.Finish(parsed.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def list_operators(content: bytes) -> list[str]:
    """Return the sorted names of the built-in operators that a flatbuffer uses."""
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    return sorted(
        {names[code.builtinCode] for code in schema.ModelT.InitFromPackedBuf(content).operatorCodes}
    )


def load_micro_model(content: bytes) -> tuple[Runtime, int] | None:
    """Return the model in TensorFlow Lite Micro and its arena size in bytes, if that is installed."""
    if importlib.util.find_spec("tflite_micro") is None:
        return None
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    def fits_arena(kilobytes: int) -> bool:
        try:
            Interpreter.from_bytes(content, arena_size=1024 * kilobytes)
        except RuntimeError:
            return False
        return True

    with discard_native_stderr():
        arena_size = 1024 * bisect.bisect_left(range(_MAX_ARENA_KILOBYTES), True, lo=2, key=fits_arena)
    interpreter = Interpreter.from_bytes(content, arena_size=arena_size)

    def classify_window(window: np.ndarray) -> np.ndarray:
        interpreter.set_input(window[None], 0)
        interpreter.invoke()
        return interpreter.get_output(0)[0].copy()

    return lambda windows: np.array(list(map(classify_window, windows))), arena_size


def _insert_input_op(model: Any, operator: int, constant: np.ndarray) -> None:
    """Apply a float operator with a per-channel constant to the input, before all others."""
    graph = model.subgraphs[0]
    input_index, result_index = graph.inputs[0], len(graph.tensors)
    source = graph.tensors[input_index]
    for reader in graph.operators:
        reader.inputs = [result_index if index == input_index else index for index in reader.inputs]
    model.buffers.append(schema.BufferT(data=np.frombuffer(constant.astype("<f4").tobytes(), np.uint8)))
    graph.tensors += [
        schema.TensorT(shape=source.shape, shapeSignature=source.shapeSignature, name=b"%d" % result_index),
        schema.TensorT(shape=[len(constant)], buffer=len(model.buffers) - 1, name=b"%d" % (result_index + 1)),
    ]
    model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=operator, builtinCode=operator))
    is_product = operator == schema.BuiltinOperator.MUL
    graph.operators.insert(
        0,
        schema.OperatorT(
            opcodeIndex=len(model.operatorCodes) - 1,
            inputs=[input_index, result_index + 1],
            outputs=[result_index],
            builtinOptionsType=schema.BuiltinOptions.MulOptions
            if is_product
            else schema.BuiltinOptions.SubOptions,
            builtinOptions=schema.MulOptionsT() if is_product else schema.SubOptionsT(),
        ),
    )
