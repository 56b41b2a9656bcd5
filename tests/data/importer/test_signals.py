"""Sentinels, precision, interleaved devices, resampling, paths, label ranges and container formats."""

from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest
from scipy.io import savemat

from advskm_tf.data.importer import limits, tables
from advskm_tf.data.importer.options import ImportOptions
from advskm_tf.data.importer.recordings import inherit_options
from advskm_tf.data.task import create_task
from advskm_tf.data.types import Windows
from advskm_tf.utils.errors import UserError
from tests.importing import get_source_labels, get_source_windows, read_index

FLAGS = ("--label_column=label", "--window=16")
VALUES = np.random.default_rng(0).normal(size=(320, 2)).astype(np.float32)
TABLE = pl.DataFrame(
    {"time": np.arange(320) / 50, "u": VALUES[:, 0], "v": VALUES[:, 1], "label": ["a"] * 160 + ["b"] * 160}
)


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_frames(frames, **options):
    for name, frame in frames.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        frame.write_csv(Path("in", name))
    return read_index([Path("in", name) for name in frames], ImportOptions(16, **options))


def get_samples(index):
    return index.get_windows(index.target_windows.view_indices).reshape(-1, len(index.channel_names))


def compute_signal(times):
    return np.sin(2 * np.pi * 3 * times)


@pytest.mark.parametrize(("value", "rows"), [(-9999, [99]), (1e30, [99]), (-999, list(range(99, 320, 20)))])
def test_a_sentinel_is_named_and_read_as_missing(run_import, value, rows):
    TABLE.with_columns(TABLE["v"].clone().scatter(rows, value)).write_csv("p.csv")
    _, domain_splits, summary = run_import("p.csv", *FLAGS)
    assert f"p.csv, line 101, channel 'v': {value:g} is far" in summary
    assert np.abs(Windows.concatenate(list(domain_splits["p"].values())).x).max() < 5
    assert "far from" not in run_import("p.csv", *FLAGS, "--nodrop_sentinels")[2]


def test_impulses_and_an_idle_state_are_not_sentinels():
    impulses, speed = VALUES[:, 0].copy(), 1500 + VALUES[:, 1]
    impulses[::40], speed[:48] = np.linspace(200, 300, 8), 0
    index = read_frames({"p.csv": TABLE.with_columns(u=impulses, v=speed)})
    np.testing.assert_array_equal(get_samples(index), np.c_[impulses, speed])


@pytest.mark.parametrize("value", [-9999, 1e30])
def test_scaling_survives_a_spike(value):
    x = np.random.default_rng(0).normal(size=(450, 64, 2)).astype(np.float32)
    x[7, 7, 0] = value
    task = create_task([Windows(x, np.arange(450) % 2)], x, 2, is_raw=True)
    np.testing.assert_allclose(task.input_spec.channel_std, 1, atol=0.1)
    assert np.abs(task.target).max() < 100
    assert (task.target != x).sum() == 1


def test_null_is_a_class_unless_it_is_declared_missing(run_import):
    TABLE.with_columns(label=np.repeat(["a", "null", "NA", "b"], 80)).write_csv("p.csv")
    assert run_import("p.csv", *FLAGS)[0].class_names == ("a", "b", "null")
    assert run_import("p.csv", *FLAGS, "--missing_labels=null")[0].class_names == ("a", "b")


def test_a_small_signal_on_a_large_level_keeps_its_precision_in_import_and_prediction(run_import):
    values = 5e7 + VALUES[:, 0].astype(float) / 2
    TABLE.with_columns(u=values, written=1711357200000 + 20 * np.arange(320)).write_csv("p.csv")
    info, _, summary = run_import("p.csv", *FLAGS)
    assert "column written: a counter" in summary
    samples = get_samples(read_index([Path("p.csv")], inherit_options(info, {})))
    np.testing.assert_allclose(
        samples + np.array(info.channel_offsets), np.c_[values, VALUES[:, 1]], atol=1e-6, rtol=0
    )


@pytest.mark.parametrize("ids", [("left", "right"), (3, 7)])
def test_devices_with_equal_times_are_never_interleaved(ids):
    devices = [
        TABLE.with_columns(pl.col("u") + 10 * index, unit=pl.lit(name)) for index, name in enumerate(ids)
    ]
    frame = pl.concat(devices).sort("time", maintain_order=True)
    for content, options in ((frame, {}), (frame, {"channels": ("u",)}), (frame.drop("unit"), {})):
        with pytest.raises(UserError, match="--session_column"):
            read_frames({"p.csv": content}, **options)
    samples = np.c_[VALUES[:, 0], VALUES[:, 0] + 10]
    np.testing.assert_allclose(
        get_samples(read_frames({"p.csv": frame}, session_column="unit"))[:, 0], samples.T.ravel(), atol=1e-6
    )
    index = read_frames({"p.csv": frame}, sensor_column="unit", channels=("u",))
    assert index.channel_names == [f"{name} u" for name in ids]
    np.testing.assert_allclose(get_samples(index), samples, atol=1e-6)


def test_a_coarse_clock_is_one_device_and_keeps_equal_rows():
    values = np.repeat(VALUES[:160, 0], 2)
    index = read_frames({"p.csv": pl.DataFrame({"time (s)": np.arange(320) // 10, "u": values})})
    np.testing.assert_array_equal(get_samples(index)[:, 0], values)
    assert index.dataset_fields["sample_rate"] == 10


@pytest.mark.parametrize("rate", [20, 50, 104, 333])
@pytest.mark.parametrize("timing", ["regular", "jittered", "late"])
def test_resampling_recovers_a_signal_and_removes_aliases(rate, timing):
    rng, times = np.random.default_rng(0), np.arange(10 * rate) / rate
    times[1:] += rng.uniform(-0.2, 0.2, len(times) - 1) / rate * (timing == "jittered")
    stamps = times + (np.arange(len(times)) % 13 == 5) * 0.9 / rate * (timing == "late")
    # At 50 Hz, a tone of 47 Hz would appear at the signal's own 3 Hz.
    alias = np.sin(2 * np.pi * 47 * times) * (rate > 100)
    index = read_frames(
        {"p.csv": pl.DataFrame({"time": stamps, "u": compute_signal(times) + alias})}, sample_rate=50
    )
    samples = get_samples(index)[:, 0]
    assert len(samples) == 496
    errors = samples - compute_signal(np.arange(496) / 50)
    assert errors[16:-16].std() < (0.25 if timing == "jittered" and rate > 100 else 0.01)


@pytest.mark.parametrize("layout", ["files", "directories", "long", "sparse"])
def test_sensors_at_different_rates_are_joined_on_time_and_gaps_are_kept(layout):
    fast, slow = np.arange(1000) / 100, 0.503 + np.arange(360) / 40
    slow = slow[(slow < 4) | (slow > 5)]
    frames = {
        name: pl.DataFrame({"time": times + 1.7e9, "value": sign * compute_signal(times)})
        for name, times, sign in (("acc", fast, 1), ("gyro", slow, -1))
    }
    if layout == "files":
        index = read_frames({f"p_{name}.csv": frame for name, frame in frames.items()})
    elif layout == "directories":
        index = read_frames(
            {f"{name}/p.csv": frame for name, frame in frames.items()},
            path_pattern=("{sensor}/{domain}.csv",),
        )
    elif layout == "long":
        index = read_frames(
            {
                "p.csv": pl.concat(
                    frame.with_columns(sensor=pl.lit(name)) for name, frame in frames.items()
                ).sort("time")
            }
        )
    else:
        index = read_frames(
            {
                "p.csv": pl.concat(
                    [frame.rename({"value": name}) for name, frame in frames.items()], how="diagonal"
                ).sort("time")
            }
        )
    assert (index.channel_names, index.domain_names, index.dataset_fields["sample_rate"]) == (
        ["acc", "gyro"],
        ["p"],
        40,
    )
    x = get_source_windows(index)
    assert len(x) == (4 - 0.5) * 40 // 16 + (9.5 - 5) * 40 // 16
    np.testing.assert_allclose(x[..., 1], -x[..., 0], atol=0.01)
    # A window across the gap would break this recurrence of a sine.
    np.testing.assert_allclose(x[:, 2:] + x[:, :-2], 2 * np.cos(2 * np.pi * 3 / 40) * x[:, 1:-1], atol=0.02)


def test_an_unknown_time_unit_is_inferred_only_near_the_requested_rate():
    frames = {"p.csv": TABLE.with_columns(time=np.arange(320) * 2)}
    assert read_frames(frames).dataset_fields["time_step"] == 2
    assert len(get_samples(read_frames(frames, sample_rate=250))) == 160
    with pytest.raises(UserError, match="pass --time_unit"):
        read_frames(frames, sample_rate=50)
    assert len(get_samples(read_frames(frames, sample_rate=50, time_unit="ms"))) == 32


def test_paths_give_labels_and_domains_and_prediction_reuses_the_options(run_import):
    for index, name in enumerate(
        ["up/p1/t1.txt", "up/p2/t1.txt", "down/p1/t1.txt", "down/p1/t2.txt", "new/p3.txt"]
    ):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(Path("in", name), VALUES[64 * index : 64 * index + 64])
    Path("in/README.md").write_text("Notes")
    patterns = "--path_pattern=new/{domain}.txt", "--path_pattern={label}/{domain}/{trial}.txt"
    info, _, summary = run_import(
        "in", *patterns, "--columns=u,v", "--rename=v=w", "--window=16", "--sample_rate=50"
    )
    assert [line.split()[:1] + line.split()[-3:] for line in summary.splitlines()[-3:]] == [
        ["p1", "8", "4", "0"],
        ["p2", "0", "4", "0"],
        ["p3", "0", "0", "4"],
    ]
    assert (info.channel_names, info.sample_rate) == (("u", "w"), 50)
    np.savetxt("other.txt", VALUES)
    np.testing.assert_array_equal(
        get_samples(read_index([Path("other.txt")], inherit_options(info, {}))), VALUES
    )
    assert (
        len(get_samples(read_index([Path("other.txt")], inherit_options(info, {"sample_rate": 100})))) == 160
    )


def test_wildcards_select_channels_and_sensors(run_import):
    columns = {
        f"{sensor}_{axis}": VALUES[:, 0] + index
        for index, sensor in enumerate(("acc", "gyro", "mag"))
        for axis in "xyz"
    }
    TABLE.with_columns(**columns).write_csv("p.csv")
    info, _, _ = run_import("p.csv", *FLAGS, "--channels=gyro*,u,acc_?", "--sensors=acc*,gyro*")
    assert info.channel_names == ("gyro_x", "gyro_y", "gyro_z", "u", "acc_x", "acc_y", "acc_z")
    assert info.sensors == ((4, 5, 6), (0, 1, 2))


def test_an_error_in_one_of_many_small_files_names_that_file():
    frames = {f"p{index}.csv": TABLE.slice(32 * index, 32) for index in range(4)}
    frames["p2.csv"] = frames["p2.csv"].with_columns(frames["p2.csv"]["u"].cast(pl.String).scatter(5, "oops"))
    with pytest.raises(UserError, match=r"p2\.csv, line 7, column 'u'"):
        read_frames(frames)


def test_time_ranges_give_labels():
    frames = {"p.csv": TABLE.drop("label"), "q.csv": TABLE.drop("label")}
    Path("ranges.csv").write_text("file;start;end;label\np;0;0,64;a\np.csv;3,2;3,52;b\n")
    assert (
        get_source_labels(read_frames(frames, labels="ranges.csv"))
        == ["a"] * 2 + [None] * 8 + ["b"] + [None] * 29
    )
    for content, message in (
        ("start,end,label\n0,1,a", "line 2: the range occurs in several recordings"),
        ("start,end,label,domain\n0,1,a,p\n0.5,2,b,p", "line 3: the range overlaps"),
        ("start,end,label\n100,101,a", "run from 0 to 6.38"),
        ("start,end,label\n2,1,a", "line 2: the range needs"),
        ("start,label\n2,a", "needs the columns"),
    ):
        Path("ranges.csv").write_text(content)
        with pytest.raises(UserError, match=message):
            read_frames(frames, labels="ranges.csv")


def test_container_variables_are_channels():
    for name in ("X097", "X105"):
        savemat(
            f"{name}.mat",
            {
                f"{name}_DE_time": VALUES[:, :1],
                f"{name}_FE_time": VALUES[:, 1],
                f"{name}RPM": 1797,
                "fs": 12000,
            },
        )
    savemat("struct.mat", {"bearing": {"signal": VALUES.T, "fs": 12000.0, "notes": "none", "short": [1, 2]}})
    with h5py.File("p.h5", "w") as root:
        root["imu/samples"] = VALUES
        root["imu"].attrs["sample_rate"] = 12000
    with h5py.File("v73.mat", "w", userblock_size=512) as root:
        root["samples"], root["Fs"] = VALUES.T, [[12000.0]]
        root["samples"].attrs["MATLAB_class"] = np.bytes_("single")
    np.save("p.npy", VALUES)
    for names, options in (
        (["X097.mat", "X105.mat"], {"channels": ("*DE_time", "*FE_time")}),
        *(([name], {}) for name in ("X097.mat", "struct.mat", "p.h5", "v73.mat")),
        (["p.npy"], {"sample_rate": 12000}),
    ):
        index = read_index(list(map(Path, names)), ImportOptions(16, **options))
        np.testing.assert_array_equal(get_samples(index), np.tile(VALUES, (len(names), 1)), err_msg=names[0])
        assert index.dataset_fields["sample_rate"] == 12000


def test_containers_of_windows():
    x, y = VALUES.reshape(20, 16, 2), np.arange(20) % 2
    savemat("p.mat", {"x": x, "y": y})
    with h5py.File("p.h5", "w") as root:
        root["signals"], root["y"] = x, list(map(str, y))
    Path("0").mkdir()
    np.save("0/p.npy", x)
    for name, labels in (("p.mat", y), ("p.h5", y), ("0/p.npy", 0 * y)):
        index = read_index([Path(name)], ImportOptions(path_pattern=("{label}/p.*",)))
        np.testing.assert_array_equal(get_source_windows(index), x)
        assert get_source_labels(index) == list(map(str, labels))


@pytest.mark.parametrize("suffix", [".mat", ".h5", ".npy", ".ts"])
@pytest.mark.parametrize(
    "content", [b"", b"garbage" * 50, b"MATLAB 5.0" + bytes(range(200))], ids=["empty", "text", "binary"]
)
def test_a_damaged_container_is_named(suffix, content):
    Path(f"p{suffix}").write_bytes(content)
    with pytest.raises(UserError, match=f"p{suffix} (is not a valid|has no windows)"):
        read_index([Path(f"p{suffix}")], ImportOptions(16))


def test_too_many_values_are_refused_after_the_first_block(monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_CHARACTERS", 2**20)
    monkeypatch.setitem(limits.LIMITS, "values", 10**6)
    # The last line would be another error, if it were reached before the limit.
    Path("p.csv").write_text("u,v\n" + "1.5,2.5\n" * 400_000 + "1,2,3\n" + "1.5,2.5\n" * 400_000)
    with pytest.raises(UserError, match="limit of 1,000,000 values"):
        read_index([Path("p.csv")], ImportOptions(16))


def test_a_unix_time_that_a_spreadsheet_rounded_yields_to_the_elapsed_time():
    frame = TABLE.rename({"time": "seconds_elapsed"}).with_columns(time=pl.lit("1.71136E+18"))
    assert read_frames({"p.csv": frame}).dataset_fields["sample_rate"] == 50


def test_numbered_channels_are_matched_by_name_in_any_order():
    frame = TABLE.rename({"u": "ch1", "v": "ch2"})
    index = read_frames({"p.csv": frame, "q.csv": frame.select("time", "ch2", "ch1", "label")})
    np.testing.assert_array_equal(get_samples(index), np.tile(VALUES, (2, 1)))


@pytest.mark.parametrize(
    ("head", "separator", "names"),
    [
        (
            '"TOA5","mast","CR1000","17","os","program","17","T"\n"u","v"\n"m/s","m/s"\n"Smp","Smp"\n',
            ",",
            "uv",
        ),
        ("Model,Scope\nRecord Length,320\n,\nu,v\n", ",", "uv"),
        ('# Text File\n# {"rate": 1000}\n# EndOfHeader\n', "\t", "12"),
        ("Device ABC\nStart 10:00\n", ",", "12"),
        ("0,1\n", ",", "01"),
        ("# u v\n", " ", "uv"),
    ],
)
def test_metadata_is_not_taken_for_the_header(head, separator, names):
    Path("p.txt").write_text(head + TABLE["u", "v"].write_csv(separator=separator, include_header=False))
    index = read_index([Path("p.txt")], ImportOptions(16))
    assert index.channel_names == list(names)
    np.testing.assert_array_equal(get_samples(index), VALUES)


def test_an_alternating_device_column_is_refused_without_equal_times():
    frame = TABLE.with_columns(pl.col("u") + np.arange(320) % 2 * 10, unit=np.resize(["left", "right"], 320))
    for content in (frame, frame.drop("time")):
        with pytest.raises(UserError, match="interleaves the values of column 'unit'"):
            read_frames({"p.csv": content})
    assert len(get_samples(read_frames({"p.csv": frame.with_columns(TABLE["u"])}))) == 320


def test_simultaneous_files_of_one_domain_need_a_role_and_an_unused_sensor_sets_no_rate():
    wrist = TABLE.select(pl.col("time") + 1.7e9, "u", who=pl.lit("p"))
    frames = {"wrist.csv": wrist, "ankle.csv": wrist.with_columns(u=TABLE["v"])}
    with pytest.raises(UserError, match="cover the same times"):
        read_frames(frames, domain_column="who")
    frames["battery.csv"] = wrist.gather_every(10).select("time", "who", level=pl.lit(90))
    index = read_frames(frames, domain_column="who", path_pattern=("{sensor}.csv",))
    np.testing.assert_array_equal(get_samples(index), VALUES)
