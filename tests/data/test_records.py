"""The record format: round trips, compatibility with TensorFlow, and damaged files."""

import gzip
import resource
import signal

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from advskm_tf.backend import tf
from advskm_tf.data import records
from advskm_tf.data.types import UNLABELED, Windows
from advskm_tf.utils.errors import UserError


def generate_windows(window_count=5, shape=(7, 3)):
    x = np.random.default_rng(0).normal(size=(window_count, *shape)).astype(np.float32)
    return Windows(x, np.arange(window_count, dtype=np.int32) + UNLABELED)


def write_with_tensorflow(path, examples):
    with tf.io.TFRecordWriter(str(path), "GZIP") as writer:
        for tensors in examples:
            message = tf.train.Example()
            for key, tensor in tensors.items():
                message.features.feature[key].bytes_list.value.append(tf.io.serialize_tensor(tensor).numpy())
            writer.write(message.SerializeToString())


@st.composite
def draw_windows(draw):
    shape = draw(array_shapes(min_dims=3, max_dims=3, max_side=12))
    x = draw(arrays(np.float32, shape, elements=st.floats(width=32, allow_nan=False, allow_infinity=False)))
    return Windows(x, draw(arrays(np.int32, len(x), elements=st.integers(UNLABELED, 999))))


@given(windows=draw_windows())
@example(windows=Windows(np.float32([[[-0.0, 1e-45, 3.4028235e38, -3.4028235e38]]]), np.int32([0])))
@example(windows=Windows(np.asfortranarray(generate_windows().x), generate_windows().y))
def test_a_round_trip_is_bit_exact(tmp_path_factory, windows):
    path = tmp_path_factory.mktemp("record") / "r"
    records.write_record(path, windows)
    actual = records.read_record(path)
    assert actual.x.dtype == np.float32
    np.testing.assert_array_equal(actual.x.view(np.uint32), windows.x.view(np.uint32), strict=True)
    np.testing.assert_array_equal(actual.y, windows.y, strict=True)


@pytest.mark.parametrize("shape", [(7, 3), (1, 1), (300, 20)])
def test_tensorflow_parses_a_written_record(tmp_path, shape):
    windows = generate_windows(shape=shape)
    records.write_record(tmp_path / "r", windows)
    features = {key: tf.io.FixedLenFeature([], tf.string) for key in "xy"}
    stored = tf.data.TFRecordDataset(str(tmp_path / "r"), "GZIP")
    examples = [tf.io.parse_single_example(serialized, features) for serialized in stored]
    for key, expected in (("x", windows.x), ("y", windows.y)):
        np.testing.assert_array_equal(
            [tf.io.parse_tensor(tensors[key], tf.float32) for tensors in examples], expected
        )


@pytest.mark.parametrize("shape", [(7, 3), (1, 1), (300, 20)])
def test_a_record_written_by_tensorflow_is_read(tmp_path, shape):
    windows = generate_windows(shape=shape)
    write_with_tensorflow(
        tmp_path / "r", [{"y": np.float32(y), "x": x} for x, y in zip(windows.x, windows.y, strict=True)]
    )
    actual = records.read_record(tmp_path / "r")
    np.testing.assert_array_equal(actual.x, windows.x, strict=True)
    np.testing.assert_array_equal(actual.y, windows.y, strict=True)


def test_an_empty_split_reads_as_no_windows(tmp_path):
    records.write_record(tmp_path / "r", generate_windows(0))
    assert len(records.read_record(tmp_path / "r")) == 0


def test_truncation_at_any_byte_is_reported(tmp_path):
    path = tmp_path / "short.tfrecord"
    records.write_record(path, generate_windows(3, (2, 1)))
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match=r"short\.tfrecord is (truncated|damaged)"):
            records.read_record(path)


def test_a_corrupted_byte_is_never_read_as_other_data(tmp_path):
    path, windows = tmp_path / "r", generate_windows(3, (2, 1))
    records.write_record(path, windows)
    content = path.read_bytes()
    for offset in range(len(content)):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :])
        try:
            actual = records.read_record(path)
        except UserError:
            continue
        assert np.array_equal(actual.x, windows.x) and np.array_equal(actual.y, windows.y)


VALID_EXAMPLE = {"x": np.ones((2, 3), np.float32), "y": np.float32(0)}


@pytest.mark.parametrize(
    ("examples", "cause"),
    [
        (
            [VALID_EXAMPLE, VALID_EXAMPLE | {"x": np.ones((3, 2), np.float32)}],
            r"shape \(3, 2\), but the first has \(2, 3\)",
        ),
        ([VALID_EXAMPLE | {"x": np.ones(6, np.float32)}], r"not \[time, channels\]"),
        ([VALID_EXAMPLE | {"x": np.ones((2, 3))}], "not float32"),
        ([VALID_EXAMPLE, VALID_EXAMPLE | {"x": np.full((2, 3), np.nan, np.float32)}], "NaN or infinite"),
        ([VALID_EXAMPLE | {"x": np.full((2, 3), -np.inf, np.float32)}], "NaN or infinite"),
        ([VALID_EXAMPLE | {"y": np.float32(0.5)}], "not a class index"),
        ([VALID_EXAMPLE | {"y": np.float32(-2)}], "not a class index"),
        ([{"x": VALID_EXAMPLE["x"]}], "lacks x or y"),
    ],
)
def test_invalid_examples_are_reported(tmp_path, examples, cause):
    write_with_tensorflow(tmp_path / "bad.tfrecord", examples)
    with pytest.raises(UserError, match=rf"bad\.tfrecord.*{cause}"):
        records.read_record(tmp_path / "bad.tfrecord")


def test_an_oversized_window_is_rejected(tmp_path):
    (tmp_path / "r").write_bytes(gzip.compress(b"\x7f" * 100))
    with pytest.raises(UserError, match="limit of 256 MiB"):
        records.read_record(tmp_path / "r")


@pytest.mark.parametrize("window_count", [30, 3000])  # fails on closing, or while writing
def test_a_full_disk_leaves_the_old_record(tmp_path, window_count):
    path = tmp_path / "full.tfrecord"
    records.write_record(path, generate_windows(2))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"File too large.*full\.tfrecord"):
            records.write_record(path, generate_windows(window_count))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert list(tmp_path.iterdir()) == [path]
    assert len(records.read_record(path)) == 2


@pytest.mark.parametrize(("name", "domain"), [("../up", "1"), ("mine", "a/b")])
def test_path_traversal_in_a_name_is_rejected(tmp_path, name, domain):
    with pytest.raises(UserError, match="file name"):
        records.get_record_path(tmp_path, name, domain, "train")
