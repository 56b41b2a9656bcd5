"""The UCI HAR reader. The archive holds windows, in one text file per channel."""

import numpy as np

from advskm_tf.data import splits
from advskm_tf.data.builtin.archives import ArchiveContents, ArchiveError
from advskm_tf.data.builtin.readers import DomainIterator, parse_table
from advskm_tf.data.types import DatasetInfo, Windows

WINDOW_LENGTH = 128


def read_domains(contents: ArchiveContents, info: DatasetInfo, normalize: str) -> DomainIterator:
    """Yield each subject's splits. `normalize` is ignored, since CoDATS does not normalise UCI HAR."""
    parts = [_read_part(contents, info, part) for part in ("train", "test")]
    subjects = np.concatenate([subjects for subjects, _ in parts])
    windows = Windows.concatenate([windows for _, windows in parts])
    for subject in np.unique(subjects):
        yield f"{subject:g}", splits.split_windows(windows[subjects == subject])


def _read_part(contents: ArchiveContents, info: DatasetInfo, part: str) -> tuple[np.ndarray, Windows]:
    def read_table(stem: str, column_count: int) -> np.ndarray:
        name = f"UCI HAR Dataset/{part}/{stem}_{part}.txt"
        return parse_table(name, contents.open_member(name).read(), column_count)

    subjects, labels = read_table("subject", 1)[:, 0], read_table("y", 1)[:, 0] - 1
    channels = [read_table(f"Inertial Signals/{channel}", WINDOW_LENGTH) for channel in info.channel_names]
    if any(len(column) != len(subjects) for column in (labels, *channels)):
        raise ArchiveError(f"the files in its {part} directory differ in their number of lines")
    if not np.isin(labels, range(len(info.class_names))).all():
        raise ArchiveError(f"y_{part}.txt holds an unknown class")
    return subjects, Windows(np.stack(channels, axis=-1), labels.astype(np.int32))
