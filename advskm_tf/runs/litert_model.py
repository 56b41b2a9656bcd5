"""A stored network in LiteRT, which starts in a fraction of TensorFlow's time."""

import io
import zipfile
from collections.abc import Collection
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from advskm_tf.classifier import Classifier, MemberOutputs
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.native_output import discard_native_stderr
from advskm_tf.utils.workers import count_compute_threads

# Windows × time steps in one batch.
_SAMPLES_PER_BATCH = 2**13


class LiteRtRunner:
    """Runs a `.tflite` model's signature, whose input is `windows`, on any number of windows."""

    def __init__(self, content: bytes) -> None:
        with discard_native_stderr():
            interpreter = Interpreter(model_content=content, num_threads=count_compute_threads())
            self._runner = interpreter.get_signature_runner()
        batch_size, *shape = self._runner.get_input_details()["windows"]["shape_signature"].tolist()
        self.window_shape: tuple[int, int] = (shape[0], shape[1])
        self._fixed_batch_size = batch_size if batch_size > 0 else None

    def compute_outputs(self, windows: np.ndarray) -> dict[str, np.ndarray]:
        """Return each output by name. The last batch is padded, since a new size would replan the graph."""
        size = self._fixed_batch_size or min(max(_SAMPLES_PER_BATCH // self.window_shape[0], 1), len(windows))
        batches = []
        with discard_native_stderr():
            for start in range(0, len(windows), size):
                batch = np.ascontiguousarray(windows[start : start + size], np.float32)
                if len(batch) < size:
                    batch = np.pad(batch, ((0, size - len(batch)), (0, 0), (0, 0)), "edge")
                batches.append(self._runner(windows=batch))
        return {
            name: np.concatenate([batch[name] for batch in batches])[: len(windows)] for name in batches[0]
        }


class LiteRtModel(Classifier):
    """The result of `InferenceModel.to_tflite` in `path`. The network's Keras file lies beside it."""

    def __init__(self, path: Path) -> None:
        self._runner, self._keras_path = LiteRtRunner(path.read_bytes()), path.with_suffix(".keras")

    @property
    def window_shape(self) -> tuple[int, int]:
        return self._runner.window_shape

    def compute_outputs(self, windows: np.ndarray, exclude: Collection[str] = ()) -> list[MemberOutputs]:
        members: dict[int, MemberOutputs] = {}
        for key, rows in self._runner.compute_outputs(windows).items():
            name, _, index = key.rpartition("_")
            if name not in exclude:
                members.setdefault(int(index), {})[name] = rows
        return [members[index] for index in sorted(members)]

    def to_bytes(self) -> bytes:
        content = self._keras_path.read_bytes()
        if not zipfile.is_zipfile(io.BytesIO(content)):
            raise UserError(f"{self._keras_path} is damaged; delete it, and the run's other files are used")
        return content
