"""TensorBoard event files, in which no step appears twice, however often the run was killed."""

import io
import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.event_pb2 import Event

from advskm_tf.data.records import encode_frame, iterate_valid_frames
from advskm_tf.utils.errors import UserError

_FILE_PATTERN = "events.out.tfevents.*"


class EventWriter:
    """Continues a log after `step`, and discards what an interrupted attempt wrote beyond it."""

    def __init__(self, logdir: Path, step: int) -> None:
        for path in logdir.glob(_FILE_PATTERN):
            os.truncate(path, sum(size for event, size in _read_events(path) if event.step <= step))
        # TensorBoard reads the files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self._path = logdir / f"events.out.tfevents.{seconds}.{nanoseconds:09}.{os.getpid()}.v2"
        self._append_event(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def write_events(self, step: int, scalars: dict[str, float], images: dict[str, np.ndarray]) -> None:
        """Write scalars and RGB images by tag, as `tf.summary` does."""
        event = Event(wall_time=time.time(), step=step)
        for tag, number in scalars.items():
            value = event.summary.value.add(tag=tag)
            value.metadata.plugin_data.plugin_name = "scalars"
            value.tensor.dtype, value.tensor.tensor_content = types_pb2.DT_FLOAT, np.float32(number).tobytes()
        for tag, pixels in images.items():
            from matplotlib.image import imsave

            imsave(buffer := io.BytesIO(), pixels, format="png")
            value = event.summary.value.add(tag=tag)
            value.metadata.plugin_data.plugin_name = "images"
            value.tensor.dtype = types_pb2.DT_STRING
            value.tensor.tensor_shape.dim.add(size=3)
            value.tensor.string_val.extend([b"%d" % pixels.shape[1], b"%d" % len(pixels), buffer.getvalue()])
        self._append_event(event)

    def _append_event(self, event: Event) -> None:
        try:
            with self._path.open("ab") as file:
                file.write(encode_frame(event.SerializeToString()))
        except OSError as error:
            raise UserError(f"cannot write TensorBoard events in {self._path.parent}: {error}") from error


def read_scalars(logdir: Path, tag: str) -> list[tuple[int, float]]:
    """Return the sorted (step, value) pairs of `tag`. A truncated file gives its complete events."""
    return sorted(
        (event.step, float((value.tensor.float_val or np.frombuffer(value.tensor.tensor_content, "<f4"))[0]))
        for path in logdir.glob(_FILE_PATTERN)
        for event, _ in _read_events(path)
        for value in event.summary.value
        if value.tag == tag
    )


def _read_events(path: Path) -> Iterator[tuple[Event, int]]:
    """Yield each event with its size in the file, up to the first incomplete or corrupt record."""
    for payload, size in iterate_valid_frames(path.read_bytes()):
        yield Event.FromString(payload), size
