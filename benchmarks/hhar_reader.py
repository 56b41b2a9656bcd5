"""Time `advskm prepare --dataset=ucihhar` on a generated archive of the real one's size.

python -m benchmarks.hhar_reader [GIGABYTES]
"""

import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from advskm_tf.data.builtin.public import PUBLIC_DATASETS
from advskm_tf.data.builtin.readers import hhar
from benchmarks.measuring import run_advskm

HHAR = PUBLIC_DATASETS["ucihhar"]
LINES_PER_BLOCK = 50_000


def write_archive(path: Path, gigabytes: float) -> int:
    """Write the archive, repeating one random block for every subject and label. Return the line count."""
    values = np.random.default_rng(0).normal(0, 5, (LINES_PER_BLOCK, 3))
    block = "".join(
        f"{i},{1424696633908 + 5 * i},{1424696631913248572 + 5035411 * i},{x:.7f},{y:.7f},{z:.7f},"
        "SUBJECT,nexus4,nexus4_1,LABEL\n"
        for i, (x, y, z) in enumerate(values)
    )
    labels = (*HHAR.info.class_names, "null")
    block_count, byte_count = 0, 0
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(hhar.MEMBER_NAME, "w", force_zip64=True) as table,
    ):
        table.write(b"Index,Arrival_Time,Creation_Time,x,y,z,User,Model,Device,gt\n")
        while byte_count < gigabytes * 1e9:
            subject = hhar.SUBJECTS[block_count % len(hhar.SUBJECTS)]
            label = labels[block_count % len(labels)]
            byte_count += table.write(block.replace("SUBJECT", subject).replace("LABEL", label).encode())
            block_count += 1
    return block_count * LINES_PER_BLOCK


def main(gigabytes: float = 1.3) -> None:
    """Print the time and peak memory of preparing a table of `gigabytes`, uncompressed."""
    with tempfile.TemporaryDirectory() as datadir:
        line_count = write_archive(Path(datadir) / HHAR.archive.name, gigabytes)
        usage = run_advskm(Path(datadir), "prepare", "--dataset=ucihhar", "--datadir=.")
    print(f"HHAR, {gigabytes} GB in {line_count:,} lines: {usage}")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
