"""The commands adapt, suggest, train --labels, and predict's segments and plot."""

import itertools
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from advskm_tf.cli.main import main
from advskm_tf.inference.segments import find_cheapest_path
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.evaluate import evaluate_run
from advskm_tf.utils.files import read_yaml
from tests.run_files import read_directory_content

CLASSES = np.array(["007", "=wörn", "<b>idle</b>", "leak"])
RUN = "--run=own-base-advskm_plus"
WINDOW_LENGTH, SEGMENT_LENGTH = 32, 320


def create_recording(domain, seed, frequencies=(0.3, 0.9, 2.0), segment_count=12):
    row = np.arange(segment_count * SEGMENT_LENGTH)
    label = row // SEGMENT_LENGTH % len(frequencies)
    x, y = np.sin(row * np.array(frequencies)[label]) + np.random.default_rng(seed).normal(
        0, 0.2, (2, len(row))
    )
    return pl.DataFrame({"pump": domain, "time": 1000 + row / 10, "x": x, "y": y, "state": CLASSES[label]})


# Its first two classes are swapped, and it has a fourth.
ODD = create_recording("odd", 2, (0.9, 0.3, 2.0, 2.9))


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    with chdir(directory := tmp_path_factory.mktemp("template")):
        pl.concat([create_recording("a", 0), ODD]).write_csv("all.csv")
        ODD.write_csv("odd.csv")
        main(
            [
                "import",
                "all.csv",
                "--name=own",
                "--domain_column=pump",
                "--label_column=state",
                "--window=32",
                "--time_unit=s",
            ]
        )
        main(["train", "--dataset=own", "--sources=a", "--method=advskm_plus", "--uid=base"])
    return directory


@pytest.fixture(autouse=True)
def _enter_copy(template, tmp_path, monkeypatch):
    shutil.copytree(template, tmp_path, symlinks=True, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def adapt(capsys):
    def run_adapt_command(*arguments):
        capsys.readouterr()
        main(["adapt", *arguments])
        return capsys.readouterr().out.split()

    return run_adapt_command


def read_text_table(path):
    return pl.read_csv(path, infer_schema=False)


def predict_classes(run, path="odd.csv", *flags):
    main(["predict", f"--run={run}", path, "--output=out.csv", *flags])
    return read_text_table("out.csv")["class"].str.strip_prefix("'").to_numpy()


def compute_accuracy(run):
    return np.mean(predict_classes(run, "odd.csv", "--nounknown") == ODD["state"].to_numpy()[::WINDOW_LENGTH])


def fill_suggestions(path="labels.csv"):
    table = read_text_table(path)
    return table.with_columns(label=ODD["state"].gather(table["start"].cast(int)))


def test_adapt_needs_no_sources_and_gives_each_domain_a_new_run(adapt):
    shutil.rmtree("datasets")
    before = read_directory_content(Path("logs")) | read_directory_content(Path("models"))
    runs = adapt(RUN, "all.csv")
    assert runs == ["logs/own-adapted_a-advskm_plus", "logs/own-adapted_odd-advskm_plus"]
    assert adapt(RUN, "odd.csv") == ["logs/own-adapted_odd_2-advskm_plus"]
    assert len(adapt(RUN, "all.csv", "--pool")) == 1
    assert (
        before.items()
        <= (read_directory_content(Path("logs")) | read_directory_content(Path("models"))).items()
    )
    assert read_yaml(Path(runs[0], "trust.yaml"))["level"] == "high"
    with pytest.raises(SystemExit, match="exists; choose another --uid"):
        adapt(RUN, "odd.csv", "--uid=base")


def test_labels_inside_the_recording_are_not_read(adapt):
    ODD.drop("state").write_csv("bare.csv")
    first, second = (Path("models", Path(adapt(RUN, name)[0]).name) for name in ("odd.csv", "bare.csv"))
    with np.load(first / "inference-0.npz") as expected, np.load(second / "inference-0.npz") as actual:
        np.testing.assert_array_equal(actual["weights"], expected["weights"])


@pytest.mark.parametrize("style", ["plain", "spreadsheet"])
def test_suggested_labels_fix_swapped_classes_and_add_one(adapt, style):
    (run,) = adapt(RUN, "odd.csv")
    assert compute_accuracy(run) < 0.5
    main(["suggest", f"--run={run}", "odd.csv", "--count=8"])
    assert read_text_table("labels.csv")["label"].is_null().all()
    table = fill_suggestions()
    if style == "plain":
        table.write_csv("labels.csv")
    else:
        table.reverse().with_columns(
            pl.col("label").replace({"007": "7", "=wörn": "'=WÖRN "}),
            pl.col("start", "end").str.replace(r"^(\d)(\d{3})$", "$1.$2"),
            time=pl.lit("1,0E+03"),
        ).write_csv("labels.csv", separator=";", include_bom=True, line_terminator="\r\n")
    (labeled_run,) = adapt(f"--run={run}", "odd.csv", "--labels=labels.csv")
    assert compute_accuracy(labeled_run) > 0.95
    assert RunDirectory.from_logdir(Path(labeled_run)).read_metadata().labeled_window_count == 8


def test_a_second_round_keeps_the_labels_and_suggests_other_windows(adapt):
    main(["suggest", RUN, "odd.csv", "--count=4"])
    fill_suggestions().write_csv("labels.csv")
    with pytest.raises(SystemExit, match="would be lost"):
        main(["suggest", RUN, "odd.csv"])
    main(["suggest", RUN, "odd.csv", "--count=4", "--labels=labels.csv", "--output=more.csv"])
    table = read_text_table("more.csv")
    assert (table["start"].n_unique(), table["label"].null_count()) == (8, 4)
    assert (
        RunDirectory.from_logdir(Path(adapt(RUN, "odd.csv", "--labels=more.csv")[0]))
        .read_metadata()
        .labeled_window_count
        == 4
    )


def test_typed_time_ranges_are_labels(adapt):
    starts = 1001 + np.arange(4) * SEGMENT_LENGTH / 10
    pl.DataFrame({"start": starts, "end": starts + 10, "label": CLASSES}).write_csv("ranges.csv")
    assert compute_accuracy(adapt(RUN, "odd.csv", "--labels=ranges.csv")[0]) > 0.95


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("start,end,predicted,label\n0,32,a,\n", "holds no label"),
        ("start,end,predicted,label\n5,37,a,leak\n", "line 2: no window has this start"),
        ("start,end,predicted,label\n0,32,a,leak\n0,32,a,007\n", "line 3: an earlier line"),
        ("file,start,end,predicted,label\nother.csv,0,32,a,leak\n", "labels no window"),
        ("start,end,label\n1001,1002,leak\n", "32 samples or more"),
        ("start,end,label\n1024,1056,leak\n1088,1120,007\n", "restore that column"),
        ("begin,label\n1,leak\n", "needs the columns"),
    ],
)
def test_invalid_labels_are_reported_and_write_no_run(adapt, text, message):
    Path("labels.csv").write_text(text)
    with pytest.raises(SystemExit, match=message):
        adapt(RUN, "odd.csv", "--labels=labels.csv")
    assert len(list(Path("logs").iterdir())) == 1


def test_train_takes_labels_and_never_scores_their_windows():
    starts = np.arange(0, len(ODD), 2 * WINDOW_LENGTH)
    columns = {
        "file": "odd.csv",
        "start": starts,
        "end": starts + 32,
        "predicted": "a",
        "label": ODD["state"][starts],
    }
    pl.DataFrame(columns).write_csv("labels.csv")
    command = ["train", "--dataset=own", "--sources=a", "--target=odd", "--method=advskm_plus"]
    main([*command, "--uid=plain"])
    main([*command, "--uid=labeled", "--labels=labels.csv"])
    Path("odd.csv").unlink()
    plain, labeled = (
        evaluate_run(RunDirectory.from_logdir(Path(f"logs/own-{uid}-advskm_plus")), "best_source")
        for uid in ("plain", "labeled")
    )
    plain_count, labeled_count = (
        sum(
            result["results"][f"rates_task_class_leak/{kind}/target/validation"]
            for kind in ("TP", "FP", "FN", "TN")
        )
        for result in (plain, labeled)
    )
    assert labeled_count == pytest.approx(plain_count / 2, abs=2)
    assert (plain["labeled_window_count"], labeled["labeled_window_count"]) == (0, 60)
    assert labeled["results"]["accuracy_task/target/validation"] == 1
    assert labeled["trust"]["predicted_proportions"]["leak"] == pytest.approx(0.25, abs=0.05)


def test_eval_and_report_skip_adapted_runs_and_show_the_trust(adapt):
    main(["train", "--dataset=own", "--sources=a", "--target=odd", "--method=advskm_plus"])
    adapt(RUN, "odd.csv")
    main(["eval", "--output_file=results.yaml", "--jobs=1"])
    assert len(read_yaml(Path("results.yaml"))) == 2
    main(["report", "logs", "--notsne"])
    level = read_yaml(Path("logs/own-atoodd-advskm_plus/trust.yaml"))["level"]
    assert pl.read_csv("logs/tables/own-trust.csv")["Trust"].to_list() == [level]


def test_a_sweep_leaves_each_domain_out(capsys):
    main(
        [
            "sweep",
            "--dataset=own",
            "--pairs=leave_one_out",
            "--methods=advskm_plus",
            "--seeds=1",
            "--outdir=s",
            "--dry_run",
        ]
    )
    assert capsys.readouterr().out.split()[::3] == ["own-oddtoa-advskm_plus-0", "own-atoodd-advskm_plus-0"]


def test_segments_ignore_a_glitch_and_end_at_a_gap(adapt):
    frame = create_recording("b", 3, segment_count=6)
    glitch = pl.int_range(pl.len()).is_between(64, 95)
    dead = pl.int_range(pl.len()).is_between(1280, 1599)
    frame = frame.with_columns(
        pl.when(glitch).then(pl.col("x", "y").shift(-320)).when(dead).then(0).otherwise(pl.col("x", "y")),
        pl.col("time") + 500 * (pl.int_range(pl.len()) >= 800),
    )
    frame.write_csv("b.csv")
    (run,) = adapt(RUN, "b.csv")
    assert predict_classes(run, "b.csv")[[1, 2, 45]].tolist() == ["007", "=wörn", "unknown"]
    assert "unknown" not in predict_classes(run, "b.csv", "--nounknown")
    classes = predict_classes(run, "b.csv", "--segments")
    assert classes.tolist() == [*CLASSES[[0, 1, 2, 2, 0]], "unknown", CLASSES[2]]
    table = pl.read_csv("out.csv")
    assert table["start"].to_list() == [0, 320, 640, 800, 960, 1280, 1600]
    assert table["end"].to_list() == [320, 640, 800, 960, 1280, 1600, 1920]
    assert table["end_time"].to_list()[:3] == [1032, 1064, 1079.9]


def test_the_cheapest_path_equals_an_exhaustive_search():
    for costs in np.random.default_rng(0).random((20, 6, 3)):

        def compute_cost(path, costs=costs):
            return costs[np.arange(6), list(path)].sum() + 0.3 * np.count_nonzero(np.diff(path))

        expected = min(itertools.product(range(3), repeat=6), key=compute_cost)
        assert tuple(find_cheapest_path(costs, 0.3)) == expected


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_pages_show_names_as_text_in_a_browser(tmp_path):
    create_recording("a", 5).write_csv("a.csv")
    main(["suggest", RUN, "a.csv", "--count=3"])
    main(["predict", RUN, "a.csv", "--plot=timeline.html", "--output=out.csv"])
    for name, svg_count in (("labels.html", 6), ("timeline.html", 3)):
        command = [
            "chromium",
            "--headless",
            "--no-sandbox",
            f"--user-data-dir={tmp_path}/profile",
            "--dump-dom",
        ]
        page = subprocess.run(
            [*command, (tmp_path / name).as_uri()], capture_output=True, text=True, timeout=120
        ).stdout
        assert page.count("<svg") == svg_count
        assert "&lt;b&gt;idle" in page
        assert "<b>" not in page
    assert page.count("2.1 min (33%)") == 3
