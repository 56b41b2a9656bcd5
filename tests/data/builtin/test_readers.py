"""Each reader, against a reference implementation of CoDATS's preprocessing."""

import sys
import zipfile

import libarchive
import numpy as np
import pytest
from sklearn.model_selection import train_test_split

from advskm_tf.data import catalog, records
from advskm_tf.data.builtin.readers import samples
from advskm_tf.data.types import SPLITS
from advskm_tf.utils.errors import UserError
from tests.data import small_archives

WISDM_CASES = {
    "wisdm_ar": ("WISDM_ar_v1.1/WISDM_ar_v1.1_raw.txt", "Upstairs", 4),
    "wisdm_at": ("home/share/data/public_sets/WISDM_at_v2.0/WISDM_at_v2.0_raw.txt", "LyingDown", 5),
}


def load_domain(name, domain, datadir, normalize="meanstd"):
    return catalog.load_domain(catalog.BUILT_IN_DATASETS[name], domain, datadir, normalize)


def split_stratified(x, y, seed):
    return train_test_split(x, y, test_size=0.2, stratify=y, random_state=seed)


def fit_scaler(rows, normalize):
    """Return the scaling function for `rows`, which has one row per channel."""
    if normalize == "meanstd":
        return lambda x: (x - rows.mean(1)) / (rows.std(1) + 1e-5)
    if normalize == "minmax":
        return lambda x: (x - rows.min(1)) / (rows.max(1) - rows.min(1) + 1e-5) - 0.5
    return lambda x: x


def split_valid_and_normalize(non_test, test, non_test_y, test_y, normalize):
    train, valid, train_y, valid_y = split_stratified(non_test, non_test_y, 0)
    scale_values = fit_scaler(train.T.reshape(train.shape[2], -1), normalize)
    return {
        "train": (scale_values(train), train_y),
        "valid": (scale_values(valid), valid_y),
        "test": (scale_values(test), test_y),
    }


def compute_expected_splits(rows, normalize="meanstd"):
    starts = range(0, len(rows) - 128, 128)
    x = np.array([[row[:3] for row in rows[start : start + 128]] for start in starts], np.float32)
    return split_valid_and_normalize(
        *split_stratified(x, [rows[start + 127][3] for start in starts], 42), normalize
    )


def assert_splits_equal(actual, expected):
    for split, (x, y) in expected.items():
        np.testing.assert_array_equal(actual[split].x, x, strict=True)
        np.testing.assert_array_equal(actual[split].y, y)


def test_ucihar_is_split_but_never_normalized(tmp_path):
    files, subjects = small_archives.generate_ucihar()
    (tmp_path / "UCI HAR Dataset.zip").write_bytes(small_archives.build_zip(files))
    for subject, (x, y) in subjects.items():
        assert_splits_equal(
            load_domain("ucihar", subject, tmp_path, "minmax"),
            split_valid_and_normalize(*split_stratified(x, y, 42), "none"),
        )


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("y_test.txt", b"1\n", "number of lines"),
        ("y_test.txt", b"7\n" * 10, "unknown class"),
        ("y_test.txt", b"", "is empty"),
        ("subject_test.txt", b"who\n", "subject_test.txt: could not convert"),
        ("Inertial Signals/body_acc_x_test.txt", b"1 2\n" * 10, "128 finite numbers"),
    ],
)
def test_ucihar_with_an_invalid_member_writes_no_record(tmp_path, file, text, cause):
    files = small_archives.generate_ucihar()[0] | {f"UCI HAR Dataset/test/{file}": text}
    (tmp_path / "UCI HAR Dataset.zip").write_bytes(small_archives.build_zip(files))
    with pytest.raises(UserError, match=cause):
        load_domain("ucihar", "1", tmp_path)
    assert not list(tmp_path.rglob("*.tfrecord"))


@pytest.mark.parametrize("normalize", ["meanstd", "minmax", "none"])
def test_hhar_matches_the_reference(tmp_path, monkeypatch, package_log, normalize):
    monkeypatch.setattr(samples, "BLOCK_BYTES", 50_000)
    # The last window of subject c ends on the last row, and so is dropped.
    subjects = {
        "0": small_archives.generate_hhar_lines("a", 30 * 128 + 1),
        "2": small_archives.generate_hhar_lines("c", 30 * 128, seed=1),
    }
    invalid_lines = ["1,2,3,4,5,6,a,s3,s3_1,null"] * 2 + ["", "1,2,3,4,5", "1,2,3,4,?,6,a,s3,s3_1,sit"]
    lines = (
        subjects["2"][:1000] + subjects["0"][:77] + invalid_lines + subjects["0"][77:] + subjects["2"][1000:]
    )
    (tmp_path / "Activity recognition exp.zip").write_bytes(small_archives.build_hhar_archive(lines))
    for subject, subject_lines in subjects.items():
        fields = [line.split(",") for line in subject_lines]
        rows = [(*map(float, row[3:6]), small_archives.HHAR_CLASSES.index(row[9])) for row in fields]
        assert_splits_equal(
            load_domain("ucihhar", subject, tmp_path, normalize), compute_expected_splits(rows, normalize)
        )
    assert "dropped 5 of 7,686 lines: 2 without a label and 3 malformed" in package_log.text
    with pytest.raises(UserError, match="no data of domain 1"):
        load_domain("ucihhar", "1", tmp_path, normalize)


@pytest.mark.parametrize("name", WISDM_CASES)
def test_wisdm_matches_the_reference(tmp_path, package_log, name):
    member, activity, label = WISDM_CASES[name]
    rng = np.random.default_rng(0)

    def generate_rows(row_count):
        values = rng.normal(3, 2, (row_count, 3)).round(4).tolist()
        return [(*xyz, label if i // 3000 % 2 else 0) for i, xyz in enumerate(values)]

    def format_lines(subject_id, rows, ending=";"):
        return [f"{subject_id},{activity if y else 'Walking'},0,{a},{b},{c}{ending}" for a, b, c, y in rows]

    # Id 9 reaches the minimum only through a line without a last value, which is counted but not read.
    id_9, id_10 = generate_rows(19201), generate_rows(19300)
    text = [
        *format_lines(10, id_10[:500], ending=",;"),
        *format_lines(3, generate_rows(19201)),
        "3,Walking,0,1,2,",
        "",
        "10,Walking,0,1,2,3;10,Walking,0,1,2,3;",
        "9,Walking,0,1,2,;",
        *format_lines(9, id_9, ending=";\r"),
        *format_lines(10, id_10[500:]),
    ]
    (tmp_path / f"WISDM_{name[-2:]}_latest.tar.gz").write_bytes(
        small_archives.build_tar(member, "\n".join(text))
    )
    assert_splits_equal(load_domain(name, "0", tmp_path), compute_expected_splits(id_9))
    assert_splits_equal(load_domain(name, "1", tmp_path), compute_expected_splits(id_10))
    assert "dropped 4 malformed lines of 57,706, and 1 of 3 subjects" in package_log.text


def write_uwave_archive(directory):
    rng = np.random.default_rng(0)
    rars, recordings, labels = {"readme.txt": b"hello"}, [], []
    for day in (7, 2):
        files = {"A_Template_Mapping.txt": b"not a gesture"}
        for gesture in (8, 1, 3):
            for repeat in ("", 5, 2, 3, 4):
                recordings.append(rng.integers(-9, 20, (rng.choice([1, 40, 315]), 3)).astype(np.float32))
                labels.append(gesture - 1)
                files[f"A_Template_Acceleration{gesture}-{repeat}.txt"] = small_archives.format_table(
                    recordings[-1]
                )
        rars[f"U8 ({day}).rar"] = small_archives.build_rar(files)
    (directory / "uWaveGestureLibrary.zip").write_bytes(small_archives.build_zip(rars))
    return recordings, labels


def test_uwave_is_normalized_before_and_after_padding(tmp_path):
    non_test, test, non_test_y, test_y = split_stratified(*write_uwave_archive(tmp_path), 42)
    scale_values = fit_scaler(np.concatenate(non_test).T.copy(), "meanstd")
    non_test, test = (
        np.array([np.pad(scale_values(x), ((0, 315 - len(x)), (0, 0))) for x in part])
        for part in (non_test, test)
    )
    assert_splits_equal(
        load_domain("uwave", "8", tmp_path),
        split_valid_and_normalize(non_test, test, non_test_y, test_y, "meanstd"),
    )


def test_uwave_reports_a_damaged_rar(tmp_path):
    rar = small_archives.build_rar({"Acceleration1-1.txt": b"1 2 3\n" * 50})
    (tmp_path / "uWaveGestureLibrary.zip").write_bytes(small_archives.build_zip({"U1 (1).rar": rar[:200]}))
    with pytest.raises(UserError, match=r"U1 \(1\)\.rar"):
        load_domain("uwave", "1", tmp_path)


def test_uwave_reports_a_missing_libarchive(tmp_path, monkeypatch):
    write_uwave_archive(tmp_path)
    monkeypatch.setitem(sys.modules, "libarchive", None)
    with pytest.raises(UserError, match="apt install libarchive13"):
        load_domain("uwave", "8", tmp_path)


def test_real_ucihar_equals_the_records_of_codats(tmp_path, find_real_data):
    codats_datadir = find_real_data("codats-samples")
    (tmp_path / "UCI HAR Dataset.zip").symlink_to(find_real_data("UCI HAR Dataset.zip"))
    for subject in ("14", "19"):
        expected = {
            split: records.read_record(records.get_record_path(codats_datadir, "ucihar", subject, split))
            for split in SPLITS
        }
        assert_splits_equal(
            load_domain("ucihar", subject, tmp_path),
            {split: (windows.x, windows.y) for split, windows in expected.items()},
        )


@pytest.mark.parametrize(
    ("subject", "sizes", "first_indices"),
    [("1", [358, 90, 113], [158, 485, 555]), ("8", [358, 90, 112], [76, 250, 399])],
)
def test_real_uwave_matches_the_reference_values(tmp_path, find_real_data, subject, sizes, first_indices):
    archive = find_real_data("uWaveGestureLibrary.zip")
    (tmp_path / archive.name).symlink_to(archive)
    texts = []
    with zipfile.ZipFile(archive) as rars:
        for rar in (name for name in rars.namelist() if f"U{subject} (" in name):
            with libarchive.memory_reader(rars.read(rar)) as files:
                texts += [b"".join(file.get_blocks()) for file in files if "Acceleration" in file.name]
    actual = load_domain("uwave", subject, tmp_path)
    assert [len(actual[split]) for split in SPLITS] == sizes
    for split, first_index in zip(SPLITS, first_indices, strict=True):
        recording = np.array(texts[first_index].split(), float).reshape(-1, 3)
        # Scaling is affine, so each channel has correlation 1 with the raw recording.
        for raw, scaled in zip(recording.T, actual[split].x[0, : len(recording)].T, strict=True):
            assert np.corrcoef(raw, scaled)[0, 1] == pytest.approx(1)


def test_real_hhar_lines_are_all_read(tmp_path, find_real_data, package_log):
    text = find_real_data("Phones_accelerometer_excerpt.csv").read_bytes()
    (tmp_path / "Activity recognition exp.zip").write_bytes(
        small_archives.build_zip({small_archives.HHAR_MEMBER_NAME: text})
    )
    fields = [line.split(",") for line in text.decode().splitlines()[1:]]
    labeled = np.array([row[3:6] for row in fields if row[9] != "null"], float).astype(np.float32)
    actual = np.concatenate([split.x for split in load_domain("ucihhar", "0", tmp_path, "none").values()])
    expected = [labeled[start : start + 128] for start in range(0, len(labeled) - 128, 128)]
    assert sorted(x.tobytes() for x in actual) == sorted(x.tobytes() for x in expected)
    assert "and 0 malformed" in package_log.text
