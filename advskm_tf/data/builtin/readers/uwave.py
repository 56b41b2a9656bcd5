"""The uWave reader. The zip holds one RAR per subject and day, with one text file per gesture."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

import numpy as np

from advskm_tf.data import splits
from advskm_tf.data.builtin import normalization
from advskm_tf.data.builtin.archives import ArchiveContents, ArchiveError
from advskm_tf.data.builtin.readers import DomainIterator, parse_table
from advskm_tf.data.types import DatasetInfo, Split, Windows
from advskm_tf.utils.errors import UserError

WINDOW_LENGTH = 315


def read_domains(contents: ArchiveContents, info: DatasetInfo, normalize: str) -> DomainIterator:
    """Yield each subject's normalised splits, with every gesture padded to WINDOW_LENGTH samples."""
    recordings, labels = defaultdict(list), defaultdict(list)
    # The splits depend on the stored order, both of the RARs and within them.
    for rar_name in contents.member_sizes:
        if subject_match := re.fullmatch(r"U(\d+) \(\d+\)\.rar", PurePosixPath(rar_name).name):
            for name, text in _read_gesture_files(contents, rar_name):
                gesture_match = re.search(r"Acceleration(\d+)-\d*\.txt", name)
                if not gesture_match or not 1 <= int(gesture_match[1]) <= len(info.class_names):
                    raise ArchiveError(f"{name} names no known gesture")
                recording = parse_table(name, text, column_count=3)
                if len(recording) > WINDOW_LENGTH:
                    raise ArchiveError(f"{name} is longer than {WINDOW_LENGTH} lines")
                recordings[subject_match[1]].append(recording)
                labels[subject_match[1]].append(int(gesture_match[1]) - 1)
    for domain in recordings:
        yield domain, _build_splits(recordings[domain], np.array(labels[domain], np.int32), normalize)


def _read_gesture_files(contents: ArchiveContents, rar_name: str) -> Iterator[tuple[str, bytes]]:
    try:
        import libarchive
    except (ImportError, OSError, AttributeError, TypeError) as error:  # the type depends on the system
        raise UserError(
            "uwave needs the libarchive library: apt install libarchive13, dnf install libarchive, "
            "brew install libarchive or conda install libarchive"
        ) from error
    uncompressed_size = 0
    try:
        with libarchive.memory_reader(contents.open_member(rar_name).read()) as entries:
            for entry in entries:
                name = str(entry.pathname)
                uncompressed_size += entry.size or 0
                contents.require_size_within_limit(rar_name, uncompressed_size)
                if "Acceleration" in name and ".txt" in name:
                    yield f"{name} in {rar_name}", b"".join(entry.get_blocks())
    except libarchive.ArchiveError as error:
        raise ArchiveError(f"{rar_name}: {error.msg}") from error


def _build_splits(recordings: list[np.ndarray], labels: np.ndarray, normalize: str) -> dict[Split, Windows]:
    """Normalise both before and after padding, as CoDATS does, so the padding is not zero."""
    indices = splits.split_indices(labels)
    non_test_indices, _ = splits.hold_out_test(labels)
    scale_values = normalization.fit_scaler(
        np.concatenate([recordings[index] for index in non_test_indices]), normalize
    )
    x = np.zeros((len(recordings), WINDOW_LENGTH, 3), np.float32)
    for window, recording in zip(x, recordings, strict=True):
        window[: len(recording)] = scale_values(recording)
    return normalization.normalize_splits(
        {split: Windows(x, labels)[indices[split]] for split in indices}, normalize
    )
