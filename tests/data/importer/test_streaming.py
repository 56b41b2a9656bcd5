"""A recording that is read in parts gives the windows of one that is read whole."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from advskm_tf.data.importer import streaming, tables
from advskm_tf.data.importer.diagnostics import Diagnostics
from advskm_tf.data.importer.paths import list_input_files
from advskm_tf.data.importer.pipeline import read_windows
from advskm_tf.data.importer.recordings import inherit_options
from advskm_tf.data.types import ImportedDatasetInfo
from advskm_tf.utils.errors import UserError

ROW = np.arange(6000)
X, Y = np.random.default_rng(0).normal(size=(2, len(ROW))).round(3)
FRAME = pl.DataFrame({"id": "a", "time": ROW / 10, "x": X, "y": Y})
FRAMES = {
    "plain": FRAME,
    "without times": FRAME.drop("time"),
    "gaps": FRAME.with_columns(time=ROW / 10 + ROW // 701 * 50),
    "missing values": FRAME.with_columns(x=np.where(ROW % 333 == 5, np.nan, X)),
    "consecutive domains": FRAME.with_columns(id=ROW // 1234),
    "interleaved domains": FRAME.with_columns(id=ROW % 3, time=ROW // 3 / 10),
    "a long tail without a window": FRAME.with_columns(x=np.where((ROW > 2000) & (ROW % 5 == 0), np.nan, X)),
}


@pytest.fixture(autouse=True)
def _use_small_parts(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(streaming, "_VALUES_PER_PART", 2000)
    monkeypatch.setattr(tables, "BLOCK_CHARACTERS", 3000)


def read_both_ways(name, stride=8):
    options = {"stride": stride, "domain_column": "id", "time_unit": "s"}
    info = ImportedDatasetInfo(
        "d", (), (), ("x", "y"), window_length=8, sample_rate=10, reading_options=options
    )
    options = inherit_options(info, {})
    files = list_input_files([Path(name)], options, Diagnostics())
    parts = list(streaming.read_window_parts(files, options, Diagnostics()))
    assert len(parts) > 1
    return [
        sorted(
            (origin, index.domain_names[code], window.tolist())
            for index in indices
            for origin, code, window in zip(
                index.origins.select("start", "end").rows(),
                index.target_windows.domain_codes,
                index.get_windows(index.target_windows.view_indices),
                strict=True,
            )
        )
        for indices in (parts, [read_windows(files, options, Diagnostics())])
    ]


@pytest.mark.parametrize("stride", [3, 8])
@pytest.mark.parametrize("case", FRAMES)
def test_a_table_gives_the_same_windows(case, stride):
    FRAMES[case].write_csv("in.csv")
    actual, expected = read_both_ways("in.csv", stride)
    assert actual == expected


@pytest.mark.parametrize(
    "frame", [FRAME.reverse(), FRAME.with_columns(time=ROW / 25)], ids=["newest first", "resampled"]
)
def test_other_tables_lose_at_most_one_window_for_each_part_and_repeat_none(frame):
    frame.write_csv("in.csv")
    actual, expected = read_both_ways("in.csv")
    assert len(expected) - 12 <= len({origin for origin, *_ in actual}) == len(actual) <= len(expected) + 1


@pytest.mark.parametrize("save_arrays", [np.savez, np.savez_compressed])
def test_an_array_gives_the_same_windows(save_arrays):
    save_arrays("in.npz", x=np.stack([X, Y], 1).reshape(-1, 8, 2), domain=np.arange(750) // 100)
    actual, expected = read_both_ways("in.npz")
    assert actual == expected


def test_an_invalid_cell_in_a_late_part_names_its_line():
    FRAME.with_columns(x=np.where(ROW == 5000, "1.2.3", X.astype(str))).write_csv("in.csv")
    with pytest.raises(UserError, match="line 5002"):
        read_both_ways("in.csv")
