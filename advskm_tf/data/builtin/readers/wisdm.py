"""The reader of both WISDM data sets.

A line is like `33,Jogging,49105962326000,-0.69,12.68,0.50;`, and some lines are malformed.
"""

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

MEMBER_NAMES = {
    "wisdm_ar": "WISDM_ar_v1.1/WISDM_ar_v1.1_raw.txt",
    "wisdm_at": "home/share/data/public_sets/WISDM_at_v2.0/WISDM_at_v2.0_raw.txt",
}
MIN_LINES_PER_SUBJECT = 19202
ID_FIELD, LABEL_FIELD, X_FIELD = 0, 1, 3


def read_domains(contents: ArchiveContents, info: DatasetInfo, normalize: str) -> DomainIterator:
    """Return the normalised splits of each subject that has at least MIN_LINES_PER_SUBJECT lines."""
    name = MEMBER_NAMES[info.name]
    blocks = [_parse_block(block, info) for block in read_line_blocks(contents.open_member(name))]
    if not blocks:
        raise ArchiveError(f"{name} is empty")
    lines = pl.concat(blocks)
    line_counts = lines.filter("is_counted").drop_nulls("id")["id"].value_counts()
    kept_ids = line_counts.filter(pl.col("count") >= MIN_LINES_PER_SUBJECT)["id"].sort()
    if kept_ids.is_empty():
        raise ArchiveError(f"no subject in {name} has {MIN_LINES_PER_SUBJECT} usable lines")
    # A subject's domain name is its rank among the kept ids, not its id in the file.
    ranks = kept_ids.to_frame().with_row_index("subject")
    usable_lines = lines.filter("is_complete").drop_nulls()
    samples = usable_lines.join(ranks, on="id", maintain_order="left")
    logger.info(
        f"{info.name}: dropped {len(lines) - len(usable_lines):,} malformed lines of {len(lines):,}, and "
        f"{len(line_counts) - len(kept_ids)} of {len(line_counts)} subjects with fewer than "
        f"{MIN_LINES_PER_SUBJECT:,} lines each ({len(usable_lines) - len(samples):,} lines)"
    )
    return build_domains(samples, info, normalize)


def _parse_block(block: pl.DataFrame, info: DatasetInfo) -> pl.DataFrame:
    is_complete = pl.col("fields").list.len().is_in([6, 7])
    has_values = [pl.col("fields").list.get(X_FIELD + axis, null_on_oob=True) != "" for axis in range(3)]
    return (
        block.with_columns(fields=pl.col("line").str.split(","))
        .select(
            # CoDATS counts a subject's lines before it removes semicolons, so a missing last value counts.
            is_counted=pl.all_horizontal(is_complete, *has_values),
            fields=pl.col("line").str.replace_all(";", "", literal=True).str.split(","),
        )
        .select(
            "is_counted",
            *parse_axes(X_FIELD),
            is_complete=is_complete,
            id=get_field(ID_FIELD).cast(pl.Int64, strict=False),
            label=encode_name(info.class_names, get_field(LABEL_FIELD)),
        )
    )
