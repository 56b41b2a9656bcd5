"""Windowing and splitting of generated recordings, against a row-by-row reference implementation."""

from collections import Counter
from itertools import count, groupby, pairwise
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from advskm_tf.data.block_splits import compute_run_offsets, split_domain
from advskm_tf.data.importer import tables
from advskm_tf.data.importer.clocks import measure_steps
from advskm_tf.data.importer.options import ImportOptions
from advskm_tf.data.importer.pipeline import create_import_plan
from tests.importing import get_source_labels, get_source_windows, read_index


class RowGroup(NamedTuple):
    """Consecutive rows of one domain, with a time step of 1 between them."""

    row_count: int
    label: str | None
    first_time_step: int = 1
    starts_with_missing_value: bool = False


# These ensure two classes, and that over 75% of the time steps are 1, so that any other step is a gap.
FIXED_GROUPS = [RowGroup(20, "x"), RowGroup(20, "y")]
GROUP_LISTS = st.lists(
    st.builds(
        RowGroup,
        row_count=st.integers(1, 40),
        label=st.sampled_from(["x", "y", "z", None]),
        first_time_step=st.sampled_from([1, 2, 50, -20]),
        starts_with_missing_value=st.booleans(),
    ),
    min_size=4,
    max_size=10,
)


def generate_rows(domain, groups, time, row_ids):
    for group in [*FIXED_GROUPS, *groups]:
        for index in range(group.row_count):
            time += 1 if index else group.first_time_step
            value = None if group.starts_with_missing_value and not index else 0.5
            yield {"domain": domain, "time": time, "id": next(row_ids), "value": value, "label": group.label}


@st.composite
def draw_tables(draw):
    """Draw the rows of two files. Each interleaves two domains, and the channel "id" identifies a row."""
    row_ids, row_lists = count(), []
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    for _ in range(2):
        rows = {
            domain: list(generate_rows(domain, draw(GROUP_LISTS), start_time, row_ids))
            for domain, start_time in (("a", 0), ("b", 500))
        }
        domains = rng.permutation([domain for domain in rows for _ in rows[domain]])
        row_lists.append([rows[domain].pop(0) for domain in domains])
    return row_lists


def compute_expected_windows(rows, window_length, stride):
    """Yield the domain, label and row ids of each window of one file."""
    for domain, domain_rows in groupby(
        sorted(rows, key=lambda row: row["domain"]), lambda row: row["domain"]
    ):
        segment = []
        for row in domain_rows:
            if segment and (row["time"] != segment[-1]["time"] + 1 or row["label"] != segment[-1]["label"]):
                segment = []
            segment = [] if row["value"] is None else [*segment, row]
            if len(segment) >= window_length and (len(segment) - window_length) % stride == 0:
                yield domain, row["label"], tuple(member["id"] for member in segment[-window_length:])


def read_tables(directory, row_lists, window_length, stride):
    """Write each list of rows as a CSV file, and return their WindowIndex and the options."""
    files = [directory / f"{index}.csv" for index in range(len(row_lists))]
    for file, rows in zip(files, row_lists, strict=True):
        pl.DataFrame(rows, infer_schema_length=None).write_csv(file)
    options = ImportOptions(window_length, stride, "domain", "label", channels=("id", "value"))
    with patch.object(tables, "BLOCK_CHARACTERS", 1000):
        return read_index(files, options), options


@given(row_lists=draw_tables(), window_length=st.integers(1, 8), stride=st.integers(1, 10))
def test_windows_match_the_reference_and_span_no_gap_or_label_change(
    tmp_path_factory, row_lists, window_length, stride
):
    index, _ = read_tables(tmp_path_factory.mktemp("tables"), row_lists, window_length, stride)
    actual = [
        (index.domain_names[domain_code], label, tuple(map(int, x[:, 0])))
        for domain_code, label, x in zip(
            index.source_windows.domain_codes,
            get_source_labels(index),
            get_source_windows(index),
            strict=True,
        )
    ]
    assert Counter(actual) == Counter(
        window for rows in row_lists for window in compute_expected_windows(rows, window_length, stride)
    )
    row_by_id = {row["id"]: row for rows in row_lists for row in rows}
    for domain, label, row_ids in actual:
        rows = [row_by_id[row_id] for row_id in row_ids]
        assert {(row["domain"], row["label"], row["value"]) for row in rows} == {(domain, label, 0.5)}
        assert all(second["time"] - first["time"] == 1 for first, second in pairwise(rows))


@given(row_lists=draw_tables(), window_length=st.integers(1, 8), stride=st.integers(1, 10))
def test_the_splits_partition_the_kept_windows_and_share_no_sample(
    tmp_path_factory, row_lists, window_length, stride
):
    index, options = read_tables(tmp_path_factory.mktemp("tables"), row_lists, window_length, stride)
    plan = create_import_plan(index, "own", options)
    expected = {
        window for rows in row_lists for window in compute_expected_windows(rows, window_length, stride)
    }

    class_names = [*plan.dataset_info.class_names, None]
    kept, split_by_row_id = [], {}
    for domain, split, is_target, windows in plan.iterate_records():
        for x, y in zip(windows.x, windows.y, strict=True):
            row_ids = tuple(map(int, x[:, 0]))
            kept += [] if is_target else [(domain, class_names[y], row_ids)]
            assert {split_by_row_id.setdefault((is_target, row_id), split) for row_id in row_ids} == {split}
    assert set(kept) <= expected
    assert (
        len(set(kept))
        == len(kept)
        == len(expected) - index.diagnostics.drop_counts["windows that overlap another split"]
    )
    assert stride < window_length or set(kept) == expected


@pytest.mark.parametrize("seed", range(40))
def test_every_class_is_in_train_and_large_classes_are_split_in_proportion(seed):
    rng = np.random.default_rng(seed)
    overlap_count, window_counts = int(rng.integers(0, 4)), rng.integers(1, 60, 200)
    classes = np.concatenate([[7], rng.integers(-1, 3, 199)])
    labels, segment_ids = np.repeat(classes, window_counts), np.repeat(np.arange(200), window_counts)
    splits = split_domain(labels, segment_ids, compute_run_offsets(segment_ids), overlap_count + 1)
    assert set(labels[splits["train"]]) == set(labels)
    assert sum(map(len, splits.values())) > 0.85 * len(labels)
    for label in range(-1, 3):
        counts = np.array([np.sum(labels[indices] == label) for indices in splits.values()])
        np.testing.assert_allclose(counts / counts.sum(), [0.64, 0.16, 0.2], atol=0.08)


def test_a_pause_is_a_gap_but_jitter_late_samples_and_quantized_timestamps_are_not():
    def find_gaps(times, max_gap=np.nan):
        is_continuous, *_ = measure_steps(times, np.array([0, len(times)]), np.array([max_gap]))
        return np.flatnonzero(~is_continuous[:-1]).tolist()

    jittered = np.cumsum(np.random.default_rng(0).integers(0, 12, 1000)).astype(float)
    quantized, late = np.arange(1000.0) // 50, np.arange(1000.0)
    late[100:103] = 102.5
    for times, pause in ((jittered, 100), (quantized, 100), (late, 1)):
        times[600:] += pause
        assert find_gaps(times) == [599]
        assert find_gaps(times, 200) == []
