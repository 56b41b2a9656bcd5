"""Simulated files in the layouts of real devices, in `cases/`, each with its known content."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from advskm_tf.data.types import Windows

CASES = Path(__file__).parent / "cases"
LABELED = "--window=16 --label_column=label"
AXES, METAWEAR_AXES = "ax,ay,az", "x-axis (g),y-axis (g),z-axis (g)"

# The arguments, channels and rate; each domain's counts of unlabelled, run and walk windows; and the
# first sample of the last domain named.
EXPECTED = [
    (
        f"one-file-per-sensor/labelled {LABELED} --domain_column=subject",
        ",".join(f"{sensor} {axis}" for sensor in ("Accelerometer", "Gyroscope") for axis in "zyx"),
        100,
        {"p1": [0, 4, 4]},
        [0.941, 2.304, 3.348, 11.008, 12.327, 13.359],
    ),
    (
        f"blank-line-bursts/labelled.csv {LABELED}",
        "aX,aY,aZ,gX,gY,gZ",
        None,
        {"labelled": [0, 4, 4]},
        [0.956, 2.293, 3.388, 4.032, 4.723, 5.559],
    ),
    (
        "blank-line-bursts/run.csv blank-line-bursts/walk.csv --window=16 --path_pattern={label}.csv",
        "aX,aY,aZ,gX,gY,gZ",
        None,
        {"blank-line-bursts": [0, 4, 4]},
        [0.956, 2.293, 3.388],
    ),
    *(
        (
            f"long-format/{name}.csv {LABELED} --domain_column=id",
            AXES,
            50,
            {"p2": [0, 2, 2], "p1": [0, 2, 2]},
            [1.011, 2.309, 3.39],
        )
        for name in ("by_time", "by_kind")
    ),
    (
        "channels-first/arrays.npz --channels_first",
        ",".join("012345678"),
        None,
        {"p2": [0, 5, 5], "p1": [0, 5, 5]},
        [0.965, 2.36, 3.357],
    ),
    (
        "label-in-file-name --window=16 --path_pattern={domain}-{label}-{set}_*.csv",
        METAWEAR_AXES,
        12.5,
        {"p2": [0, 4, 4], "p1": [0, 4, 4]},
        [1.002, 2.34, 3.388],
    ),
    (
        f"metawear-clock/labelled.csv {LABELED}",
        METAWEAR_AXES,
        12.5,
        {"labelled": [0, 6, 5]},
        [1.008, 2.297, 3.341],
    ),
    *(
        (
            f"channel-names-differ {LABELED} {flag}",
            "X (m/s^2),Y (m/s^2),Z (m/s^2)",
            100,
            {"phone_a": [0, 4, 4], "phone_b": [8, 0, 0]},
            [1, 2.374, 3.366],
        )
        for flag in (
            "--channels=*x*,*y*,*z*",
            "'--rename=*x (m/s^2)=X (m/s^2),Acceleration y (m/s^2)=Y (m/s^2),acc*z*=Z (m/s^2)'",
        )
    ),
    (
        f"late-samples/labelled.csv {LABELED}",
        "gFx,gFy,gFz,TgF",
        100,
        {"labelled": [0, 10, 10]},
        [1.021, 2.344, 3.385, 4.242],
    ),
    (
        f"actigraph-no-header/source.csv actigraph-no-header/device.csv {LABELED} "
        "--columns=axis1,axis2,axis3,steps",
        "axis1,axis2,axis3,steps",
        0.1,
        {"source": [0, 4, 4], "device": [8, 0, 0]},
        [118, 86, 187, 9],
    ),
    (
        "space-separated --window=16 --label_column=24 --missing_labels=0",
        ",".join(map(str, range(1, 24))),
        None,
        {"subject2": [2, 2, 2], "subject1": [2, 2, 2]},
        [0.974, 2.342, 3.382],
    ),
    *(
        (
            f"wisdm-semicolon/{file} --window=16 --domain_column=user --label_column=activity",
            "x,y,z",
            20,
            {"2": [0, 4, 4], "1": [0, 4, 4]},
            [1.004, 2.299, 3.319],
        )
        for file in ("raw.txt --columns=user,activity,timestamp,x,y,z", "with_header.txt")
    ),
    (
        f"lvm-repeated-time {LABELED}",
        "Force,Displacement",
        1000,
        {"source": [0, 4, 4], "device": [8, 0, 0]},
        [0.969, 2.358],
    ),
    ("uea-ts", "0,1,2", None, {"Sines_TEST": [0, 6, 6], "Sines_TRAIN": [0, 10, 10]}, [0.977, 2.363, 3.341]),
    (
        f"two-rates/rate100.csv two-rates/rate50.csv {LABELED}",
        AXES,
        50,
        {"rate100": [0, 4, 4], "rate50": [0, 4, 4]},
        [1.037, 2.327, 3.37],
    ),
    (f"two-rates/sensors.csv {LABELED} --channels=b,a", "b,a", 50, {"sensors": [0, 4, 4]}, [2.369]),
]


def resolve_arguments(text):
    return [argument if argument.startswith("-") else CASES / argument for argument in shlex.split(text)]


@pytest.mark.parametrize(
    ("arguments", "channels", "rate", "counts", "first_sample"),
    EXPECTED,
    ids=[case[0][:40] for case in EXPECTED],
)
def test_a_device_layout_gives_its_known_content(run_import, arguments, channels, rate, counts, first_sample):
    info, domain_splits, _ = run_import(*resolve_arguments(arguments))
    windows = {domain: Windows.concatenate(list(splits.values())) for domain, splits in domain_splits.items()}
    assert (",".join(info.channel_names), info.sample_rate) == (channels, rate)
    assert {
        domain: np.bincount(part.y + 1, minlength=3).tolist() for domain, part in windows.items()
    } == counts
    assert (
        np.float32(first_sample).tolist() in windows[list(counts)[-1]].x[:, 0, : len(first_sample)].tolist()
    )
    if "bursts" in arguments:
        assert all(np.ptp(part.x[..., 0], axis=1).max() < 1 for part in windows.values())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("channels-first/arrays.npz", "pass --channels_first"),
        (f"channel-names-differ {LABELED}", "--rename=OLD=NEW or with wildcards"),
        (f"actigraph-no-header {LABELED}", "name them with --columns"),
        (
            f"actigraph-no-header {LABELED} --columns=a,b",
            "has 4 columns and no header, but --columns names 2",
        ),
        ("label-in-file-name --window=16", "{label} in --path_pattern"),
        ("label-in-file-name --window=16 --path_pattern={label}/*.txt", "4 files that do not match"),
        (f"channel-names-differ {LABELED} --rename=typo=x", "no file has exactly one column 'typo'"),
    ],
)
def test_an_ambiguous_layout_is_refused_with_its_remedy(run_import, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run_import(*resolve_arguments(arguments))
