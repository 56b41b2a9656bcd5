"""Shared by HHAR and WISDM: parsing and windowing of a large text file with one sample per line."""

import logging
from collections.abc import Iterator
from typing import IO

import numpy as np
import polars as pl

from advskm_tf.data import splits
from advskm_tf.data.builtin import normalization
from advskm_tf.data.builtin.readers import DomainIterator
from advskm_tf.data.types import DatasetInfo, Windows

logger = logging.getLogger(__name__)

WINDOW_LENGTH = 128
AXES = ("x", "y", "z")
BLOCK_BYTES = 2**23


def read_line_blocks(file: IO[bytes]) -> Iterator[pl.DataFrame]:
    """Yield the stripped lines of `file` in the column `line`, in blocks, to bound the memory use."""
    while block := file.read(BLOCK_BYTES) + file.readline(BLOCK_BYTES):
        lines = block.decode("utf-8-sig", errors="replace").removesuffix("\n").split("\n")
        yield pl.Series("line", lines).str.strip_chars().to_frame()


def get_field(index: int) -> pl.Expr:
    """Return an expression for element `index` of the list column `fields`; null if the line is shorter."""
    return pl.col("fields").list.get(index, null_on_oob=True).str.strip_chars()


def parse_axes(x_index: int) -> list[pl.Expr]:
    """Return expressions for the float32 columns x, y and z, from three fields that start at `x_index`."""
    # Parsing as float64 first gives exactly the values that CoDATS gets.
    return [
        get_field(x_index + offset).cast(pl.Float64, strict=False).cast(pl.Float32).alias(axis)
        for offset, axis in enumerate(AXES)
    ]


def encode_name(names: tuple[str, ...], name: pl.Expr) -> pl.Expr:
    """Return an expression for the index of `name` in `names`; null if it is not among them."""
    return name.cast(pl.Enum(names), strict=False).to_physical()


def build_domains(samples: pl.DataFrame, info: DatasetInfo, normalize: str) -> DomainIterator:
    """Window, split and normalise each subject of `samples`, which has columns subject, label, x, y and z."""
    if non_finite_count := samples.select((~pl.all_horizontal(pl.col(AXES).is_finite())).sum()).item():
        logger.warning("%s: NaN or infinite values on %d lines become 0", info.name, non_finite_count)
    for subject in samples["subject"].unique().sort():
        subject_samples = samples.filter(pl.col("subject") == subject)
        windows = _extract_windows(
            subject_samples.select(AXES).to_numpy(), subject_samples["label"].to_numpy()
        )
        if len(windows):
            yield str(subject), normalization.normalize_splits(splits.split_windows(windows), normalize)


def _extract_windows(values: np.ndarray, labels: np.ndarray) -> Windows:
    """As in CoDATS, label a window by its last sample, and drop a window that ends on the last row."""
    end = (len(values) - 1) // WINDOW_LENGTH * WINDOW_LENGTH
    x = values[:end].reshape(-1, WINDOW_LENGTH, len(AXES))
    return Windows(x, labels[WINDOW_LENGTH - 1 : end : WINDOW_LENGTH].astype(np.int32))
