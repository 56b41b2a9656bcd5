"""The suite's builders, on synthetic files in the original layouts. Most signals encode the sample index."""

import struct
import subprocess
import sys
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
import requests
from scipy.io import savemat

from advskm_tf.utils.errors import UserError
from benchmarks.suite_data import cnc, cwru, emg_uci, get_suite_path, mitbih, ssvep, wisdm_watch
from benchmarks.suite_data.__main__ import main
from benchmarks.suite_data.common import get_raw_path, split_recording


@pytest.fixture(autouse=True)
def mock_downloads(monkeypatch):
    """Replace the downloader. Return a dict from URL to content; other URLs fail after a partial write."""
    contents = {}

    def download_file(url, output_file, _pooch):
        Path(output_file).write_bytes(contents.get(url, b"partial"))
        if url not in contents:
            raise requests.ConnectionError

    monkeypatch.setattr("pooch.HTTPDownloader", lambda **_: download_file)
    return contents


def test_import_does_not_load_dependencies():
    code = "import sys, benchmarks.suite_data; assert not {'numpy', 'pooch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)


def test_download_is_pinned_quoted_and_cached(tmp_path, mock_downloads):
    mock_downloads["https://raw.githubusercontent.com/owner/name/abc/a/%5B1%5D.fif"] = b"content"
    assert get_raw_path("owner/name", "abc", tmp_path, "a/[1].fif") == tmp_path / "a/[1].fif"
    mock_downloads.clear()
    assert get_raw_path("owner/name", "abc", tmp_path, "a/[1].fif").read_bytes() == b"content"


def test_failed_download_names_url_and_path_and_leaves_no_file(tmp_path):
    with pytest.raises(UserError) as error:
        get_suite_path("cwru", tmp_path)
    assert f"/XiongMeijing/CWRU-1/{cwru.COMMIT}/Data/12k_DE/B007_0.mat" in str(error.value)
    assert str(tmp_path / "raw/cwru/Data/12k_DE/B007_0.mat") in str(error.value)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_unknown_name_is_rejected(tmp_path):
    with pytest.raises(UserError, match="unknown data set 'common'"):
        get_suite_path("common", tmp_path)


def test_command_keeps_existing_files_and_reports_failure(tmp_path, capsys):
    (tmp_path / "cnc.npz").write_bytes(b"existing")
    with pytest.raises(SystemExit, match=r"cannot download .*emg-signal-classifier"):
        main([f"--directory={tmp_path}"])
    assert capsys.readouterr().out == f"{tmp_path / 'cnc.npz'}\n"
    assert (tmp_path / "cnc.npz").read_bytes() == b"existing"


@pytest.mark.parametrize("stride", [1, 3, 5, 10, 20])
def test_train_and_test_windows_share_no_sample(stride):
    windows = list(split_recording(np.arange(207), 10, stride, 0, 0))
    train_end = max(window.values[-1] for window in windows if window.is_train)
    test_start = min(window.values[0] for window in windows if not window.is_train)
    assert 0 < test_start - train_end <= stride


def test_wisdm_watch_file_has_the_suite_layout(tmp_path):
    directory = tmp_path / "raw/wisdm_watch/Datasets/train"
    directory.mkdir(parents=True)
    for subject in range(1600, 1610):
        lines = (f"{subject},{code},{i},{ord(code)},{subject};\n" for code in "MFEDCBA" for i in range(704))
        (directory / f"data_{subject}_accel_watch.txt").write_text("".join(lines))
    with np.load(get_suite_path("wisdm_watch", tmp_path)) as data:
        assert set(data) == {"x", "y", "domain", "train", "class_names", "sample_rate"}
        x, train = data["x"], data["train"]
        assert (x.shape, x.dtype, train.dtype, data["sample_rate"]) == ((540, 128, 3), np.float16, bool, 20)
        assert tuple(data["class_names"]) == wisdm_watch.CLASS_NAMES
        assert [chr(int(code)) for code in x[:, 0, 1]] == ["ABCDEM"[label] for label in data["y"]]
        np.testing.assert_array_equal(x[:, 0, 2], data["domain"] + 1600)
    assert set(x[train, :, 0].flat) == set(range(512))
    assert set(x[~train, :, 0].flat) == set(range(512, 704))


def test_cwru_domains_select_sensor_and_load(tmp_path):
    indices = np.arange(90_000.0)[:, None]
    for load in (0, 3):
        variables = {"X1_DE_time": indices + load * 1e6, "X1_FE_time": indices + (10 + load) * 1e6}
        savemat(tmp_path / f"{load}.mat", variables | {"X1_BA_time": -indices, "X1RPM": 1800})
    windows = list(cwru.read_windows(lambda path: tmp_path / path.rpartition("_")[2]))
    assert len(windows) == 4 * 9 * 40
    for window in windows:
        source, start = divmod(window.values[0, 0], 1e6)
        assert source == (0, 3, 10, 13)[window.domain]
        assert (window.values.shape, window.is_train) == ((1024, 1), start < 28 * 2048)


def test_cnc_splits_by_run_and_omits_both_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(cnc, "CLASS_NAMES", ("OP04",))
    paths = []

    def write_run(path):
        with h5py.File(tmp_path / "run.h5", "w") as file:
            file["vibration_data"] = [[1000 * i, 1000 * len(paths), 0] for i in range(700)]
        paths.append(path)
        return tmp_path / "run.h5"

    windows = list(cnc.read_windows(write_run))
    assert len(set(paths)) == 60
    for domain in range(3):
        for is_train, run_count in ((True, 14), (False, 6)):
            selected = [window for window in windows if window[2:] == (domain, is_train)]
            counts = Counter(paths[int(window.values[0, 1])] for window in selected)
            assert list(counts.values()) == [3] * run_count
            assert all(path.startswith(f"data/M0{domain + 1}/OP04/good/") for path in counts)
    assert len({(window.values[0, 1], window.is_train) for window in windows}) == 60
    assert all(window.values[0, 0] >= 70 and window.values[511, 0] < 630 for window in windows)


def test_emg_tests_on_the_fourth_repetition(tmp_path, monkeypatch):
    monkeypatch.setattr(emg_uci, "SESSIONS", emg_uci.SESSIONS[:1])
    for number in (1, 2):
        lines = ["\t".join(["time", *(f"channel{i}" for i in range(1, 9)), "class"])]
        for repetition in (2 * number - 1, 2 * number):
            for code in (0, 1, 0, 6, 0, 7):
                lines += [f"0\t{repetition}e-05\t{code}e-05" + "\t0" * 5 + f"\t-0.00128\t{code}"] * 350
        (tmp_path / str(number)).write_text("\r\n".join(lines))
    windows = list(emg_uci.read_windows(lambda path: tmp_path / Path(path).name[0]))
    assert len(windows) == 2 * 4 * 2
    for window in windows:
        repetition = round(window.values[0, 0] * 128)
        expected_row = [repetition, window.label + 1, 0, 0, 0, 0, 0, -128]
        np.testing.assert_allclose(window.values * 128, [expected_row] * 200)
        assert window.is_train == (repetition < 4)


def test_format_212_decoding():
    content = bytes.fromhex("23 41 56  ff 87 00  ff 0f 01")
    assert mitbih.decode_format_212(content).tolist() == [[0x123, 0x456], [2047, -2048], [-1, 1]]


def test_annotation_decoding():
    content = bytes.fromhex(
        "0570"  # A rhythm change (28) after 5 samples
        "03fc 284e0000"  # Three bytes of auxiliary text, and padding
        "2c05"  # N (1) after 300 samples
        "01f4 01f8 01f0"  # The subtype, channel and number fields
        "00ec 0100 0080"  # A skip of 65,536 + 32,768 samples
        "0214"  # V (5) after 2 samples
        "0000"
    )
    assert list(mitbih.decode_annotations(content)) == [(5, 28), (305, 1), (98_611, 5)]


def test_mitbih_centres_lead_mlii_and_drops_beats_at_the_boundaries(tmp_path, monkeypatch):
    monkeypatch.setattr(mitbih, "RECORD_GROUPS", ((114,),))
    (tmp_path / "114.hea").write_text(
        "114 2 360 2000\n114.dat 212 200 11 1024 0 0 0 V5\n114.dat 212 200 11 1024 0 0 0 MLII\n"
    )
    (tmp_path / "114.dat").write_bytes(b"".join(bytes([0, i // 256 * 16, i % 256]) for i in range(2000)))
    codes = {100: 1, 200: 2, 300: 6, 400: 8, 500: 8, 600: 8, 1272: 1, 1273: 1, 1527: 1, 1528: 3}
    codes |= {1600: 5, 1700: 5, 1800: 10, 1900: 1}
    words = np.array(list(codes.values())) * 1024 + np.diff([0, *codes])
    (tmp_path / "114.atr").write_bytes(words.astype("<u2").tobytes() + bytes(2))
    windows = list(mitbih.read_windows(lambda path: tmp_path / Path(path).name))
    centres = [round(window.values[128, 0] * 200 + 1024) for window in windows]
    assert centres[:3] == [200, 1272, 1528]
    assert centres[3] in (400, 500, 600) and centres[4] in (1600, 1700, 1800)
    assert [window.label for window in windows] == [0, 0, 0, 1, 2]
    assert [window.is_train for window in windows] == [True, True, False, True, False]


def encode_fif_tag(kind, values):
    return struct.pack(">4i", kind, 0, values.nbytes, 0) + values.tobytes()


def test_ssvep_labels_match_flicker_rates(tmp_path, monkeypatch):
    monkeypatch.setattr(ssvep, "SESSIONS", (("session",),))
    codes, trial_length = [1, 2, 3, 4] * 8, 6 * 256
    rates = np.repeat([{1: 9, 2: 13, 3: 21, 4: 17}[code] for code in codes], trial_length)
    # The high-pass filter must remove the offset.
    signal = 0.01 + 0.001 * np.sin(2 * np.pi * rates * np.arange(len(rates)) / 256)
    buffers = np.array_split(np.repeat(signal, 8).astype(">f4"), 3)
    header = encode_fif_tag(200, np.array([8], ">i4"))
    (tmp_path / "raw.fif").write_bytes(header + b"".join(encode_fif_tag(300, values) for values in buffers))
    events = np.array([[i * trial_length, 0, code] for i, code in enumerate(codes)], ">i4")
    (tmp_path / "eve.fif").write_bytes(header + encode_fif_tag(3561, events))
    windows = list(ssvep.read_windows(lambda path: tmp_path / path[-7:]))
    assert [window.is_train for window in windows] == ([True] * 18 + [False] * 6) * 4
    for window in windows:
        expected = np.sin(2 * np.pi * (9, 13, 17, 21)[window.label] * np.arange(128) / 64)
        np.testing.assert_allclose(window.values, np.tile(expected[:, None], 8), atol=0.02)
