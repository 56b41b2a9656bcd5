"""The trained classifier, as one Keras model that needs no method code."""

import logging
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from advskm_tf.backend import keras, tf
from advskm_tf.classifier import Classifier, MemberOutputs
from advskm_tf.networks.recurrent import VariationalRnn
from advskm_tf.training.device import configure_device, use_device
from advskm_tf.utils.native_output import discard_native_stderr

logger = logging.getLogger(__name__)

# Windows × time steps in one inference batch. More would exceed the processor's cache, and be slower.
_SAMPLES_PER_BATCH = 2**15
_MAX_BATCH_SIZE = 2048
# TFLite's built-in ops can loop over time only if the batch size is fixed.
_RECURRENT_BATCH_SIZE = 32


class InferenceModel(Classifier):
    """Runs an ensemble on NumPy windows, in float32.

    Parameters
    ----------
    keras_model : keras.Model
        Maps windows to a list with one dict of outputs for each member. Its layers are the members.
    max_batch_size : int
        The limit on windows in one batch.
    """

    def __init__(self, keras_model: keras.Model, max_batch_size: int) -> None:
        self.keras_model, self.max_batch_size = keras_model, max_batch_size

    @classmethod
    def from_members(cls, members: Sequence[keras.Model], max_batch_size: int = _MAX_BATCH_SIZE) -> Self:
        """Return the ensemble of `members`, each of which maps windows to a dict of outputs."""
        windows = keras.Input(members[0].input.shape[1:], name="windows")
        return cls(
            keras.Model(windows, [member(windows) for member in members], name="ensemble"), max_batch_size
        )

    @classmethod
    def load(cls, path: Path, max_batch_size: int) -> Self:
        """Read a `.keras` file, in Keras's safe mode, which runs no code from the file."""
        configure_device()
        with use_device():
            model = keras.saving.load_model(
                path, {"advskm_tf>VariationalRnn": VariationalRnn}, safe_mode=True
            )
        return cls(model, max_batch_size)

    @classmethod
    def from_bytes(cls, content: bytes, max_batch_size: int = _MAX_BATCH_SIZE) -> Self:
        """Load the result of `to_bytes`."""
        with tempfile.TemporaryDirectory() as directory:
            (path := Path(directory, "model.keras")).write_bytes(content)
            return cls.load(path, max_batch_size)

    def to_bytes(self) -> bytes:
        """Return the content of the model's `.keras` file."""
        with tempfile.TemporaryDirectory() as directory:
            self.keras_model.save(path := Path(directory, "model.keras"))
            return path.read_bytes()

    def to_tflite(self) -> bytes | None:
        """Return a flatbuffer for `LiteRtModel`, whose outputs are named `<output>_<member>`."""

        return self._tflite_content

    @cached_property
    def _tflite_content(self) -> bytes | None:
        def compute_flat_outputs(windows: tf.Tensor) -> dict[str, tf.Tensor]:
            members = (member(windows, training=False) for member in self.members)
            return {
                f"{name}_{i}": rows for i, outputs in enumerate(members) for name, rows in outputs.items()
            }

        batch_size = _RECURRENT_BATCH_SIZE if is_recurrent(self.keras_model) else None
        signature = tf.TensorSpec((batch_size, *self.window_shape), name="windows")
        with use_device():
            function = tf.function(compute_flat_outputs, autograph=False).get_concrete_function(signature)
            module = tf.Module()
            module.weights = [variable.value for variable in self.keras_model.variables]
        try:
            with discard_native_stderr():
                return tf.lite.TFLiteConverter.from_concrete_functions([function], module).convert()
        except Exception as error:  # The converter's own error class is not public.
            logger.warning(
                "Warning: the model has no LiteRT copy, so using it loads TensorFlow: %.200s", error
            )
            return None

    @property
    def window_shape(self) -> tuple[int, int]:
        return self.keras_model.input.shape[1:]

    @property
    def members(self) -> list[keras.Model]:
        return [layer for layer in self.keras_model.layers if isinstance(layer, keras.Model)]

    def compute_outputs(self, windows: np.ndarray, exclude: Collection[str] = ()) -> list[MemberOutputs]:
        """Return each member's outputs, except those named in `exclude`, for at least one window."""
        batch_size = min(self.max_batch_size, max(_SAMPLES_PER_BATCH // self.window_shape[0], 1))
        batches = []
        with use_device():
            for start in range(0, len(windows), batch_size):
                members = self._function(tf.constant(windows[start : start + batch_size], tf.float32))
                batches.append(
                    [
                        {name: member[name].numpy() for name in member if name not in exclude}
                        for member in members
                    ]
                )
        return tf.nest.map_structure(lambda *rows: np.concatenate(rows), *batches)

    @cached_property
    def _function(self) -> Callable[[tf.Tensor], list[dict[str, tf.Tensor]]]:
        members = self.members
        function = tf.function(lambda x: [member(x, training=False) for member in members], autograph=False)
        return function.get_concrete_function(tf.TensorSpec((None, *self.window_shape)))


def iterate_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """Yield the layers of `model` and of the models inside it."""
    for layer in model.layers:
        yield from iterate_layers(layer) if isinstance(layer, keras.Model) else [layer]


def is_recurrent(model: keras.Model) -> bool:
    """Return whether `model` loops over time."""
    return any(isinstance(layer, keras.layers.RNN | VariationalRnn) for layer in iterate_layers(model))
