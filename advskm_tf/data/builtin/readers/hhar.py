"""The HHAR reader. Of the four tables, CoDATS uses the phones' accelerometers, a CSV file of 1.3 GB."""

import logging

import polars as pl

from advskm_tf.data.builtin.archives import ArchiveContents, ArchiveError
from advskm_tf.data.builtin.readers import DomainIterator
from advskm_tf.data.builtin.readers.samples import (
    build_domains,
    encode_name,
    get_field,
    parse_axes,
    read_line_blocks,
)
from advskm_tf.data.types import DatasetInfo

logger = logging.getLogger(__name__)

MEMBER_NAME = "Activity recognition exp/Phones_accelerometer.csv"
SUBJECTS = tuple("abcdefghi")
FIELD_COUNT = 10
# A larger fraction indicates another format, in which a whole class or subject could be dropped.
MAX_MALFORMED_FRACTION = 0.01
X_FIELD, SUBJECT_FIELD, LABEL_FIELD = 3, 6, 9


def read_domains(contents: ArchiveContents, info: DatasetInfo, normalize: str) -> DomainIterator:
    """Return each subject's normalised splits, dropping unlabelled and malformed lines."""
    file = contents.open_member(MEMBER_NAME)
    file.readline(2**16)  # skip the header
    blocks, line_count, unlabeled_count = [], 0, 0
    for block in read_line_blocks(file):
        complete_lines = block.select(fields=pl.col("line").str.split(",")).filter(
            pl.col("fields").list.len() == FIELD_COUNT
        )
        samples = complete_lines.select(
            *parse_axes(X_FIELD),
            subject=encode_name(SUBJECTS, get_field(SUBJECT_FIELD)),
            label=encode_name(info.class_names, get_field(LABEL_FIELD)),
        )
        blocks.append(samples.drop_nulls())
        line_count += len(block)
        unlabeled_count += complete_lines.select((get_field(LABEL_FIELD) == "null").sum()).item()
    usable_count = sum(map(len, blocks))
    malformed_count = line_count - usable_count - unlabeled_count
    if not usable_count or malformed_count > MAX_MALFORMED_FRACTION * line_count:
        raise ArchiveError(
            f"{MEMBER_NAME} has {usable_count:,} usable lines and {malformed_count:,} malformed ones"
        )
    logger.info(
        f"{info.name}: dropped {line_count - usable_count:,} of {line_count:,} lines: "
        f"{unlabeled_count:,} without a label and {malformed_count:,} malformed"
    )
    return build_domains(pl.concat(blocks), info, normalize)
