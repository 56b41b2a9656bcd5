"""Data set lookup, loading and building of records, and `advskm prepare`."""

import errno
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from advskm_tf.cli.main import main
from advskm_tf.data import catalog, records
from advskm_tf.data.importer import dataset_info
from advskm_tf.data.types import SPLITS, ImportedDatasetInfo, Windows
from advskm_tf.utils.errors import UserError
from tests.data import small_archives

HHAR, DEMO = catalog.BUILT_IN_DATASETS["ucihhar"], catalog.BUILT_IN_DATASETS["demo"]
IMPORTED = ImportedDatasetInfo("mine", ("a",), class_names=("on", "off"), channel_names=("volts",))


@pytest.fixture
def datadir(tmp_path):
    lines = small_archives.generate_hhar_lines("a", 4000)
    lines += small_archives.generate_hhar_lines("b", 4000, seed=1)
    (tmp_path / "Activity recognition exp.zip").write_bytes(small_archives.build_hhar_archive(lines))
    return tmp_path


@pytest.fixture
def run_prepare(datadir, package_log):
    return lambda *flags: main(["prepare", f"--datadir={datadir}", *flags])


def get_record_revisions(datadir):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in datadir.rglob("*.tfrecord")}


def create_windows(window_count, window_length=4, channel_count=1, label=0):
    return Windows(
        np.ones((window_count, window_length, channel_count), np.float32),
        np.full(window_count, label, np.int32),
    )


def write_splits(datadir, *splits):
    for split, content in zip(SPLITS, splits, strict=False):
        records.write_record(records.get_record_path(datadir, "mine", "a", split), content)


def test_get_dataset_info_imports_no_large_dependency(tmp_path):
    script = (
        "import sys; from advskm_tf.data import catalog; catalog.get_dataset_info('uwave', '.');"
        "print({'tensorflow', 'sklearn', 'scipy', 'polars', 'pooch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("name", "cause"), [("uci", "unknown"), ("../x", "unknown"), ("watch_noother", "no download")]
)
def test_an_unknown_name_lists_built_in_and_imported_datasets(tmp_path, name, cause):
    dataset_info.write_dataset_info(IMPORTED, records.get_record_directory(tmp_path))
    assert catalog.get_dataset_info("mine", tmp_path) == IMPORTED
    with pytest.raises(UserError, match=f"{cause}.*demo, ucihar, ucihhar, wisdm_ar, wisdm_at, uwave, mine"):
        catalog.get_dataset_info(name, tmp_path)


def test_the_demo_is_deterministic_and_writes_nothing(tmp_path):
    first, repeated, other = (catalog.load_domain(DEMO, domain, tmp_path)["train"] for domain in "112")
    np.testing.assert_array_equal(first.x, repeated.x)
    assert first.x.shape[1:] == (128, len(DEMO.channel_names))
    assert set(first.y) == set(range(len(DEMO.class_names)))
    assert np.linalg.norm(first.x.mean((0, 1)) - other.x.mean((0, 1))) > 0.2  # gravity has another direction
    assert not list(tmp_path.iterdir())


def test_existing_records_need_no_archive_and_no_write_access(datadir):
    built = catalog.load_domain(HHAR, "0", datadir)
    for path in [*datadir.glob("*.zip"), *datadir.rglob("*.lock")]:
        path.unlink()
    before = get_record_revisions(datadir), records.get_record_directory(datadir).stat().st_mtime_ns
    np.testing.assert_array_equal(catalog.load_domain(HHAR, "0", datadir)["test"].x, built["test"].x)
    assert catalog.load_domain(HHAR, "1", datadir)
    assert (get_record_revisions(datadir), records.get_record_directory(datadir).stat().st_mtime_ns) == before


def test_only_the_missing_record_is_built(datadir):
    valid = catalog.load_domain(HHAR, "0", datadir)["valid"]
    records.get_record_path(datadir, "ucihhar", "0", "valid").unlink()
    before = get_record_revisions(datadir)
    np.testing.assert_array_equal(catalog.load_domain(HHAR, "0", datadir)["valid"].x, valid.x)
    assert before.items() < get_record_revisions(datadir).items()


def test_building_removes_abandoned_partial_files(datadir, create_partial_files):
    directory = records.get_record_directory(datadir)
    active_path = create_partial_files(directory)
    catalog.load_domain(HHAR, "0", datadir)
    assert list(directory.glob(".partial-*")) == [active_path]


def test_records_of_another_partition_are_not_completed(datadir):
    train = catalog.load_domain(HHAR, "0", datadir)["train"]
    records.write_record(records.get_record_path(datadir, "ucihhar", "0", "train"), train[::-1])
    records.get_record_path(datadir, "ucihhar", "0", "valid").unlink()
    records.get_record_path(datadir, "ucihhar", "1", "valid").unlink()
    with pytest.raises(UserError, match=r"ucihhar_0_train\.tfrecord was built from other data"):
        catalog.load_domain(HHAR, "0", datadir)
    assert catalog.load_domain(HHAR, "1", datadir)


def test_concurrent_jobs_build_each_record_once(datadir, monkeypatch):
    written, write_record, barrier = [], records.write_record, threading.Barrier(6)
    monkeypatch.setattr(
        records, "write_record", lambda path, windows: (written.append(path), write_record(path, windows))
    )

    def count_windows(domain):
        barrier.wait()
        return sum(map(len, catalog.load_domain(HHAR, domain, datadir).values()))

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(count_windows, "010101")) == [31] * 6
    assert len(written) == len(set(written)) == 6


def test_a_read_only_datadir_is_reported(datadir, monkeypatch):
    def raise_read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "mkdir", raise_read_only)  # permissions would not stop root
    with pytest.raises(UserError, match="Read-only file system; choose a --datadir"):
        catalog.load_domain(HHAR, "0", datadir)


@pytest.mark.parametrize(
    ("stored", "requested"),
    [("none", "meanstd"), ("minmax", "meanstd"), ("meanstd", "minmax"), ("meanstd", "none")],
)
def test_records_of_another_normalization_are_rejected(datadir, stored, requested):
    catalog.load_domain(HHAR, "0", datadir, stored)
    with pytest.raises(UserError, match=f"pass --normalize={stored}"):
        catalog.load_domain(HHAR, "1", datadir, requested)


def test_codats_records_of_another_normalization_are_used_with_a_warning(datadir, package_log):
    built = catalog.load_domain(HHAR, "0", datadir, "minmax")
    for marker in datadir.rglob("*.normalize"):
        marker.unlink()
    np.testing.assert_array_equal(catalog.load_domain(HHAR, "0", datadir)["train"].x, built["train"].x)
    assert "scaled as by --normalize=minmax, not meanstd" in package_log.text


def test_an_empty_split_can_be_concatenated_with_the_others(tmp_path):
    write_splits(tmp_path, create_windows(0), create_windows(2), create_windows(1))
    splits = catalog.load_domain(IMPORTED, "a", tmp_path)
    assert Windows.concatenate(list(splits.values())).x.shape == (3, 4, 1)


@pytest.mark.parametrize(
    ("splits", "cause"),
    [
        ([create_windows(2), create_windows(2)], r"mine_a_test\.tfrecord is missing"),
        ([create_windows(0)] * 3, "no windows"),
        (
            [create_windows(2), create_windows(2, window_length=5), create_windows(2)],
            r"mine_a_valid.* \(5, 1\), not \(4, 1\)",
        ),
        ([create_windows(2, channel_count=3)] * 3, r"mine_a_train.* \(4, 3\), not \(4, 1\)"),
        ([create_windows(2), create_windows(2), create_windows(2, label=2)], r"mine_a_test.* label 2"),
    ],
)
def test_records_inconsistent_with_the_dataset_info_are_reported(tmp_path, splits, cause):
    write_splits(tmp_path, *splits)
    with pytest.raises(UserError, match=cause):
        catalog.load_domain(IMPORTED, "a", tmp_path)


@pytest.mark.parametrize("flags", [["--jobs=1", "--debug"], ["--noparallel"], ["--jobs=0"]])
def test_prepare_continues_after_missing_archives(datadir, run_prepare, capsys, flags):
    with pytest.raises(SystemExit, match=r"could not prepare ucihar, wisdm_ar, wisdm_at, uwave$"):
        run_prepare(*flags)
    assert len(get_record_revisions(datadir)) == 6
    stderr = capsys.readouterr().err
    assert stderr.count("download it manually") == 4
    assert "holds no data of domains 2, 3, 4, 5, 6, 7, 8" in stderr
    assert ("ucihhar_1_test.tfrecord: 7 windows" in stderr) == ("--debug" in flags)


def test_prepare_reports_a_damaged_record_and_keeps_it(datadir, run_prepare):
    run_prepare("--dataset=ucihhar")
    path = records.get_record_path(datadir, "ucihhar", "1", "test")
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(SystemExit, match=r"ucihhar_1_test\.tfrecord is truncated"):
        run_prepare("--dataset=ucihhar")
    assert path.stat().st_size == 500


@pytest.mark.parametrize(
    "flag", ["--dataset=ucihhar,nope", "--dataset=", "--jobs=-1", "--normalize=z", "uwave"]
)
def test_prepare_rejects_invalid_arguments_before_writing(datadir, run_prepare, flag):
    with pytest.raises(SystemExit, match="error: "):
        run_prepare(flag)
    assert not records.get_record_directory(datadir).exists()
