"""`advskm import`: the data sets that it writes, their replacement, and its errors."""

import shutil
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from advskm_tf.data import catalog, records
from advskm_tf.data.importer import dataset_info
from advskm_tf.data.splits import split_indices
from advskm_tf.data.types import Windows
from advskm_tf.utils.errors import UserError
from tests.interruptions import copy_interrupted_states

FLAGS = ("--label_column=state", "--window=4")
RECORD_DIRECTORY = Path("datasets/tfrecords")


def write_recording(name, labels=("up", "down"), seed=0):
    """Write a CSV with ten windows per label, or twenty and no label column if `labels` is empty."""
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame({axis: rng.normal(1000, 50, 40 * (len(labels) or 2)) for axis in "xyz"})
    if labels:
        frame = frame.with_columns(state=pl.Series(labels).gather(np.arange(len(frame)) // 40))
    frame.write_csv(name)
    return name


def concatenate_splits(splits):
    return Windows.concatenate(list(splits.values()))


def list_record_names():
    return sorted(file.name for file in RECORD_DIRECTORY.glob("*.tfrecord"))


def test_file_stems_are_domain_names_and_a_target_needs_no_labels(run_import):
    files = write_recording("Zoë K.csv"), write_recording("p10.csv", ("up",)), write_recording("p2.csv", ())
    info, domain_splits, summary = run_import(*files, *FLAGS, "--sensors=X,z,y")
    assert (info.domains, info.class_names) == (("p2", "p10", "Zoë K"), ("down", "up"))
    assert (info.sensors, info.is_raw) == (((0, 2, 1),), True)
    assert "own_Zoë K_train.tfrecord" in list_record_names()
    assert [concatenate_splits(splits).y.tolist().count(-1) for splits in domain_splits.values()] == [
        20,
        0,
        0,
    ]
    raw = pl.read_csv("p2.csv").to_numpy().astype(np.float32).reshape(20, 4, 3)
    assert sorted(concatenate_splits(domain_splits["p2"]).x.tolist()) == sorted(raw.tolist())
    assert summary.splitlines()[-1].split() == ["Zoë", "K", "12", "4", "4", "|", "10", "10", "0"]


def test_unlabeled_rows_are_dropped_only_on_request_and_never_from_an_unlabeled_domain(run_import):
    files = write_recording("a.csv", ("up", "other", "down", None)), write_recording("b.csv", ())
    for extra_flags, expected in (((), [20, 20]), (("--drop_unlabelled",), [0, 20])):
        _, domain_splits, summary = run_import(*files, *FLAGS, "--missing_labels=Other", *extra_flags)
        assert [
            int((concatenate_splits(splits).y == -1).sum()) for splits in domain_splits.values()
        ] == expected
    assert "80 rows without a label" in summary


def test_a_reimport_removes_the_old_records(run_import):
    run_import(write_recording("a.csv"), write_recording("b.csv"), *FLAGS)
    info, _, _ = run_import(write_recording("c.csv", ("left", "right")), *FLAGS)
    assert info.class_names == ("left", "right")
    assert list_record_names() == ["own_c_test.tfrecord", "own_c_train.tfrecord", "own_c_valid.tfrecord"]


def read_dataset():
    """Return the DatasetInfo and all windows of the data set "own", in a form that `==` compares."""
    info = catalog.get_dataset_info("own", "datasets")
    return info, {
        (domain, split): (windows.x.tobytes(), windows.y.tobytes())
        for domain in info.domains
        for split, windows in catalog.load_domain(info, domain, "datasets").items()
    }


class Reimport(NamedTuple):
    new_files: list
    old_dataset: tuple
    new_dataset: tuple
    new_names: list


@pytest.fixture
def reimport(run_import):
    """The files and contents of two versions of a data set. Domain a changes, b is removed and c is added."""
    Path("new").mkdir()
    old_files = [write_recording("a.csv"), write_recording("b.csv", seed=1)]
    new_files = [write_recording(f"new/{name}.csv", ("left", "right"), seed=ord(name)) for name in "ac"]
    run_import(*new_files, *FLAGS)
    new_dataset, new_names = read_dataset(), list_entries()
    run_import(*old_files, *FLAGS)
    shutil.copytree(RECORD_DIRECTORY, "old")
    return Reimport(new_files, read_dataset(), new_dataset, new_names)


def list_entries():
    """Return the names in the record directory, including hidden ones, except lock files."""
    return sorted(path.name for path in RECORD_DIRECTORY.iterdir() if path.suffix != ".lock")


def assert_rerun_succeeds(run_import, reimport):
    run_import(*reimport.new_files, *FLAGS)
    assert read_dataset() == reimport.new_dataset
    assert list_entries() == reimport.new_names
    assert not any(name.startswith(".") for name in list_entries())
    assert not any(path.is_symlink() for path in RECORD_DIRECTORY.iterdir())


def restore_dataset(directory="old"):
    shutil.rmtree(RECORD_DIRECTORY)
    shutil.copytree(directory, RECORD_DIRECTORY, symlinks=True)


def test_a_killed_import_leaves_the_old_or_the_new_dataset_and_can_be_rerun(run_import, reimport):
    is_new = []
    action = partial(run_import, *reimport.new_files, *FLAGS)
    for directory in copy_interrupted_states(RECORD_DIRECTORY, Path("states"), action):
        restore_dataset(directory)
        dataset = read_dataset()
        assert dataset in (reimport.old_dataset, reimport.new_dataset)
        is_new.append(dataset == reimport.new_dataset)
        assert_rerun_succeeds(run_import, reimport)
    # There is one commit point, with kills both before and after it.
    assert is_new == sorted(is_new)
    assert (is_new[0], is_new[-2]) == (False, True)


@pytest.mark.parametrize("is_persistent", [False, True])
def test_a_failed_rename_never_mixes_two_datasets_and_can_be_rerun(
    run_import, reimport, monkeypatch, is_persistent
):
    replace_path = Path.replace

    def replace_or_fail(path, destination):
        destinations.append(destination)
        if len(destinations) == failing_number or (is_persistent and len(destinations) > failing_number):
            raise OSError("no space left")
        return replace_path(path, destination)

    for failing_number in count(1):
        restore_dataset()
        destinations = []
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace_or_fail)
            try:
                run_import(*reimport.new_files, *FLAGS)
                expected = [reimport.new_dataset]
            except SystemExit as error:
                assert "no space" in error.code
                expected = [reimport.old_dataset, reimport.new_dataset]
        assert read_dataset() in expected
        assert_rerun_succeeds(run_import, reimport)
        if len(destinations) < failing_number:
            break
    assert failing_number > len(reimport.new_names)


def test_an_import_removes_abandoned_partial_files(run_import, create_partial_files):
    active_path = create_partial_files(RECORD_DIRECTORY)
    run_import(write_recording("a.csv"), *FLAGS)
    assert list(RECORD_DIRECTORY.glob(".partial-*")) == [active_path]


def test_records_of_other_datasets_are_never_overwritten(run_import):
    run_import(write_recording("b_c.csv"), *FLAGS, name="a")
    before = records.get_record_path("datasets", "a", "b_c", "train").read_bytes()
    for file, name in (("c.csv", "a_b"), ("ar_1.csv", "wisdm"), ("c.csv", "ucihar"), ("c.csv", "A")):
        with pytest.raises(SystemExit, match="choose another --name"):
            run_import(write_recording(file, seed=1), *FLAGS, name=name)
    assert records.get_record_path("datasets", "a", "b_c", "train").read_bytes() == before


def test_invalid_input_is_reported_and_writes_no_record(run_import):
    write_recording("a.csv"), write_recording("one.csv", ("up",))
    pl.read_csv("a.csv").with_columns(who=pl.lit("../../b")).write_csv("path.csv")
    pl.read_csv("a.csv").drop("z").write_csv("flat.csv")
    Path("b").mkdir()
    for arguments, message in [
        (["one.csv", *FLAGS], "two classes are required"),
        (["path.csv", *FLAGS, "--domain_column=who"], "no comma or slash"),
        (["flat.csv", "a.csv", *FLAGS], "flat.csv has no column 'z'"),
        (["a.csv", "b/../a.csv", *FLAGS], "given twice"),
        (["a.csv", write_recording("b/a.csv"), *FLAGS], "a unique file name"),
        (["a.csv", *FLAGS, "--window=41"], "no complete window has the label down, up"),
        (["a.csv", *FLAGS, "--window=81"], "no window of 81"),
        (["a.csv", *FLAGS, "--stride=0"], "--stride must be positive"),
        (["a.csv", *FLAGS, "--sensors=x,y"], "a multiple of 3"),
        (["a.csv", *FLAGS, "--channels=x,state"], "two roles"),
        (["a.csv", "--window=4", "--label_column=stat"], "no file has the column 'stat'"),
        (["absent.csv", *FLAGS], "absent.csv"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run_import(*arguments)
    with pytest.raises(SystemExit, match="--name takes"):
        run_import("a.csv", *FLAGS, name="../own")
    assert list_record_names() == []


def test_newer_or_damaged_dataset_info_is_reported(run_import):
    run_import(write_recording("a.csv"), *FLAGS)
    for content, message in (("format_version: 3", "newer version"), ("[]", "damaged")):
        dataset_info.get_info_path("own", "datasets").write_text(content)
        with pytest.raises(UserError, match=message):
            catalog.get_dataset_info("own", "datasets")


def test_dataset_info_truncated_at_any_line_is_reported_as_damaged(run_import):
    run_import(write_recording("a.csv"), *FLAGS, "--sensors=x,y,z")
    path = dataset_info.get_info_path("own", "datasets")
    lines = path.read_bytes().splitlines(keepends=True)
    for line_count in range(len(lines)):
        path.write_bytes(b"".join(lines[:line_count]))
        with pytest.raises(UserError, match=r"own\.dataset\.yaml is damaged"):
            catalog.get_dataset_info("own", "datasets")


def test_npz_windows_keep_their_class_order_and_are_split_as_in_codats(run_import):
    x = np.random.default_rng(0).normal(size=(61, 5, 2)).astype(np.float32)
    x[60, 2, 1] = np.nan
    y, domain = np.r_[np.arange(40) % 2, [-1] * 21], np.r_[[7] * 40, [3] * 21]
    np.savez("w.npz", x=x, y=y, domain=domain, class_names=["null", "Null"])
    info, domain_splits, summary = run_import("w.npz")
    assert (info.domains, info.class_names, info.window_length) == (
        ("3", "7"),
        ("null", "Null"),
        5,
    )
    for split, rows in split_indices(y[:40]).items():
        np.testing.assert_array_equal(domain_splits["7"][split].x, x[rows])
        np.testing.assert_array_equal(domain_splits["7"][split].y, y[rows])
    assert concatenate_splits(domain_splits["3"]).y.tolist() == [-1] * 20
    assert "1 windows with a missing value" in summary


def test_npz_channels_are_matched_by_name_across_files(run_import):
    x = np.random.default_rng(0).normal(size=(2, 5, 2)).astype(np.float32)
    np.savez("a.npz", x=x, y=["10", "9"], channel_names=["u", "v"])
    np.savez("b.npz", x=x[..., ::-1], channel_names=["V", "U"])
    info, domain_splits, _ = run_import("a.npz", "b.npz")
    assert info.class_names == ("9", "10")
    assert sorted(concatenate_splits(domain_splits["b"]).x.tolist()) == sorted(x.tolist())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones((4, 5))}, r"\[window, time, channel\]"),
        ({"y": [0, 1]}, "y must be 4 numbers or strings"),
        ({"y": np.array(list("abab"), object)}, "holds Python objects"),
        ({"y": [0, 1, 2, 0], "class_names": ["a", "b"]}, "y holds 2"),
        ({"y": [-1, 1, -1, 1]}, "-1 means unlabelled"),
    ],
)
def test_invalid_arrays_are_reported(run_import, arrays, message):
    np.savez("w.npz", **{"x": np.ones((4, 5, 2)), "y": [0, 1, 0, 1], **arrays})
    with pytest.raises(SystemExit, match=message):
        run_import("w.npz")
    Path("w.npz").write_bytes(Path("w.npz").read_bytes()[:-50])
    with pytest.raises(SystemExit, match="not a valid"):
        run_import("w.npz")


def test_raw_hhar_imports_without_its_index_and_timestamps(find_real_data, run_import):
    file = find_real_data("Phones_accelerometer_excerpt.csv")
    info, domain_splits, _ = run_import(
        file, "--domain_column=user", "--label_column=gt", "--window=128", "--missing_labels=null"
    )
    assert info.channel_names == ("x", "y", "z")
    assert info.class_names == ("bike", "sit", "stairsdown", "stairsup", "stand", "walk")
    assert np.bincount(concatenate_splits(domain_splits["a"]).y + 1).tolist() == [7, 7, 7, 4, 10, 7, 7]
