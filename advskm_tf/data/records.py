"""CoDATS's records: gzipped TFRecords of Examples whose `x` and `y` are serialised float32 tensors.

Neither reading nor writing loads TensorFlow.
"""

import gzip
import math
import struct
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError

from advskm_tf.data.types import UNLABELED, Split, Windows
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.files import atomic_write, require_plain_name

MAX_WINDOW_BYTES = 2**28
# Each Example is framed by its length and that length's checksum before it, and a checksum after it.
_FRAME_HEADER = struct.Struct("<Q4x")
_FRAME_FOOTER_BYTES = 4


def get_record_directory(datadir: Path) -> Path:
    """Return the directory that holds the records of every data set in `datadir`."""
    return Path(datadir) / "tfrecords"


def get_record_path(datadir: Path, name: str, domain: str, split: Split, is_target: bool = False) -> Path:
    """Return the path of a record or a target record. Reject names that are unsafe in a file name."""
    require_plain_name("data set", name)
    require_plain_name("domain", domain)
    return get_record_directory(datadir) / f"{name}_{domain}_{split}.tfrecord{'.target' * is_target}"


def write_record(path: Path, windows: Windows) -> None:
    """Write `windows` to `path` atomically, one Example per window."""
    # Deflating float samples saves little space, and would take most of the time of writing and reading.
    with (
        atomic_write(path) as partial_path,
        partial_path.open("wb") as raw_file,
        gzip.GzipFile("", "wb", 0, raw_file, mtime=0) as file,
    ):
        file.writelines(_encode_frames(windows))


def read_record(path: Path) -> Windows:
    """Read and validate one record.

    Parameters
    ----------
    path : Path
        A record written by `write_record` or by CoDATS.

    Returns
    -------
    Windows
        An empty record stores no window shape, so its `x` has shape (0, 0, 0).

    Raises
    ------
    UserError
        If the record is truncated or damaged, or holds a non-finite value.
    """
    try:
        windows = _decode_examples(_read_examples(path))
    except (EOFError, struct.error) as error:
        raise UserError(f"{path} is truncated; delete it, and prepare or import it again") from error
    except (gzip.BadGzipFile, zlib.error, DecodeError, ValueError) as error:
        raise UserError(f"{path} is damaged ({error}); delete it, and prepare or import it again") from error
    if len(windows) and not np.isfinite([windows.x.min(), windows.x.max()]).all():
        raise UserError(f"{path} holds NaN or infinite values")
    return windows


def encode_frame(payload: bytes) -> bytes:
    """Return `payload` as one record of a TFRecord file."""
    length = struct.pack("<Q", len(payload))
    return b"".join((length, _compute_checksum(length), payload, _compute_checksum(payload)))


def iterate_valid_frames(content: bytes) -> Iterator[tuple[bytes, int]]:
    """Yield each record's payload and framed size, up to the first that is incomplete or corrupt."""
    offset = 0
    while (start := offset + _FRAME_HEADER.size) <= len(content):
        payload = content[start : start + _FRAME_HEADER.unpack_from(content, offset)[0]]
        if not content.startswith(frame := encode_frame(payload), offset):
            return
        yield payload, len(frame)
        offset += len(frame)


def _encode_frames(windows: Windows) -> Iterator[bytes]:
    """Yield the framed Examples. They differ only in their values, which end their two features."""
    x_prefix = _build_feature_prefix(b"x", windows.x.shape[1:])
    y_prefix = _build_feature_prefix(b"y", ())
    value_bytes = 4 * math.prod(windows.x.shape[1:]) + 4
    prefix = _build_field_prefix(1, x_prefix, len(y_prefix) + value_bytes)
    for window, label in zip(windows.x.astype("<f4", copy=False), windows.y.tolist(), strict=True):
        yield encode_frame(b"".join((prefix, window.tobytes(), y_prefix, struct.pack("<f", label))))


def _compute_checksum(content: bytes) -> bytes:
    """Return TFRecord's masked CRC-32C."""
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _read_examples(path: Path) -> Iterator[bytes]:
    """Read with Python's gzip, which verifies the whole file; TensorFlow reads some truncations as EOF."""
    if path.stat().st_size == 0:
        raise EOFError
    with gzip.open(path) as file:
        while frame_header := file.read(_FRAME_HEADER.size):
            (length,) = _FRAME_HEADER.unpack(frame_header)
            if length > MAX_WINDOW_BYTES:
                raise ValueError(f"a window exceeds the limit of {MAX_WINDOW_BYTES >> 20} MiB")
            payload = file.read(length + _FRAME_FOOTER_BYTES)
            if len(payload) < length + _FRAME_FOOTER_BYTES:
                raise EOFError
            yield payload[:length]


def _decode_examples(examples: Iterator[bytes]) -> Windows:
    parse_example, parse_label = _build_example_class().FromString, cache(_parse_label)
    samples = bytearray()
    labels: list[int] = []
    shape: tuple[int, ...] = (0, 0)
    header, byte_count = b"", 0
    for example in examples:
        features = {
            entry.key: entry.value.bytes_list.value for entry in parse_example(example).features.feature
        }
        x_values, y_values = features.get(b"x", ()), features.get(b"y", ())
        if len(x_values) != 1 or len(y_values) != 1:
            raise ValueError("an example lacks x or y")
        x = x_values[0]
        if not labels:
            shape = _parse_tensor(x).shape
            if len(shape) != 2 or not all(shape):
                raise ValueError(f"x has shape {shape}, not [time, channels]")
            header, byte_count = _build_tensor_header(shape), len(x)
        # Windows of one shape share their header, so only the first has to be parsed.
        if len(x) != byte_count or not x.startswith(header):
            raise ValueError(
                f"window {len(labels)} has shape {_parse_tensor(x).shape}, but the first has {shape}"
            )
        samples += memoryview(x)[len(header) :]
        labels.append(parse_label(y_values[0]))
    return Windows(np.frombuffer(samples, "<f4").reshape(len(labels), *shape), np.array(labels, np.int32))


@cache
def _build_example_class() -> Any:
    """Return a message with those fields of `tf.train.Example` that hold bytes."""
    from google.protobuf import descriptor_pb2, message_factory

    field_class = descriptor_pb2.FieldDescriptorProto
    # Each message's fields, numbered from 1, as a name, a message type or None for bytes, and a repetition.
    messages: dict[str, list[tuple[str, str | None, bool]]] = {
        "Example": [("features", "Features", False)],
        "Features": [("feature", "Entry", True)],
        "Entry": [("key", None, False), ("value", "Feature", False)],
        "Feature": [("bytes_list", "BytesList", False)],
        "BytesList": [("value", None, True)],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for number, (name, type_name, is_repeated) in enumerate(fields, 1):
            message.field.add(
                name=name,
                number=number,
                type=field_class.TYPE_MESSAGE if type_name else field_class.TYPE_BYTES,
                type_name=type_name,
                label=field_class.LABEL_REPEATED if is_repeated else field_class.LABEL_OPTIONAL,
            )
    return message_factory.GetMessages([file])["Example"]


def _parse_label(serialized: bytes) -> int:
    label = float(_parse_tensor(serialized).item())
    if not (label.is_integer() and UNLABELED <= label < 2**31):
        raise ValueError(f"label {label} is not a class index")
    return int(label)


def _parse_tensor(serialized: bytes) -> np.ndarray:
    from tensorboard.compat.proto import tensor_pb2, types_pb2

    tensor = tensor_pb2.TensorProto.FromString(serialized)
    values = np.frombuffer(tensor.tensor_content, "<f4") if tensor.tensor_content else tensor.float_val[:]
    if tensor.dtype != types_pb2.DT_FLOAT:
        raise ValueError("a tensor is not float32")
    return np.reshape(values, [dimension.size for dimension in tensor.tensor_shape.dim])


def _build_feature_prefix(name: bytes, shape: tuple[int, ...]) -> bytes:
    """Return the bytes that precede the values in an entry of `Features` that holds one tensor."""
    prefix, byte_count = _build_tensor_header(shape), 4 * math.prod(shape)
    # BytesList.value, Feature.bytes_list, and the entry's value.
    for field_number in (1, 1, 2):
        prefix = _build_field_prefix(field_number, prefix, byte_count)
    return _build_field_prefix(1, _build_field_prefix(1, name) + prefix, byte_count)


def _build_tensor_header(shape: tuple[int, ...]) -> bytes:
    """Return the bytes that precede the values in a serialised float32 `TensorProto` of `shape`."""
    dimensions = b"".join(_build_field_prefix(2, b"\x08" + _encode_varint(size)) for size in shape)
    return (
        b"\x08\x01" + _build_field_prefix(2, dimensions) + _build_field_prefix(4, b"", 4 * math.prod(shape))
    )


def _build_field_prefix(field_number: int, start: bytes, remaining_bytes: int = 0) -> bytes:
    """Return the beginning of a length-delimited protobuf field, whose content continues after `start`."""
    return bytes([field_number << 3 | 2]) + _encode_varint(len(start) + remaining_bytes) + start


def _encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encode_varint(value >> 7)
