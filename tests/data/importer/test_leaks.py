"""No sample is in two splits, and a target's labels change nothing that training reads."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from advskm_tf.cli.main import main
from advskm_tf.config import Config
from advskm_tf.data.overlap import locate_windows
from advskm_tf.data.run_data import create_training_task, load_run_data
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.evaluate import evaluate_run
from tests.run_files import read_checkpoint

CASE = Path(__file__).parent / "cases/target-only-class"
FLAGS = ("--label_column=label", "--window=16")


def create_config(**settings):
    return Config.create(
        dataset="own", method="advskm", **{"sources": "source", "target": "target", **settings}
    )


def create_table(seed, row_count=1200, classes="abc"):
    rng = np.random.default_rng(seed)
    labels = np.repeat(rng.choice(list(classes), row_count), rng.integers(20, 70, row_count))[:row_count]
    return pl.DataFrame(
        {
            "time": np.arange(row_count) / 50,
            "u": rng.normal(size=row_count),
            "v": rng.normal(size=row_count),
            "label": labels,
        }
    )


def assert_disjoint_samples(splits):
    samples = [
        {sample.tobytes() for sample in windows.x.reshape(-1, windows.x.shape[2])}
        for windows in splits.values()
    ]
    assert all(samples)
    assert sum(map(len, samples)) == len(set.union(*samples))


def test_the_weights_are_equal_with_and_without_target_labels(run_import, capsys):
    weights, outputs = [], []
    for uid, target in (("a", "unlabelled/target.csv"), ("b", "target.csv")):
        run_import(CASE / "source.csv", CASE / target, *FLAGS)
        flags = (
            "--dataset=own --sources=source --target=target --method=advskm --preset=fast --steps=30 "
            f"--uid={uid}"
        )
        main(["train", *flags.split(), "--log_train_steps=0", "--train_batch=8"])
        main(["predict", f"--run=own-{uid}-advskm", str(CASE / "target.csv")])
        outputs.append(capsys.readouterr())
        weights.append(read_checkpoint(Path(f"models/own-{uid}-advskm")))
    np.testing.assert_equal(*weights)
    assert outputs[1].out.splitlines()[-19].endswith("class,p_run,p_walk,novelty")
    assert "absent from the sources count as errors: jump" in outputs[1].err
    result = evaluate_run(RunDirectory.from_logdir(Path("logs/own-b-advskm")), "last")
    scores = result["results"]
    assert not result["uses_target_labels"]
    assert scores["rates_task_class_jump/FN/target/training"] > 0
    assert (
        scores["rates_task_class_jump/TP/target/training"]
        == scores["rates_task_class_jump/FP/target/training"]
        == 0
    )
    assert scores["accuracy_task/source/training"] > 0.7


@pytest.mark.parametrize(
    "flags", [(), ("--stride=4",), ("--sample_rate=30",), ("--missing_labels=c", "--drop_unlabelled"), "npz"]
)
def test_the_task_is_equal_with_and_without_target_labels(run_import, flags):
    tasks, tables = [], {"source": create_table(0, classes="bcd"), "target": create_table(1, classes="abcd")}
    for excluded in ([], ["label"]):
        for name, table in tables.items():
            table = table.drop(excluded if name == "target" else [])
            table.write_csv(f"{name}.csv")
            labels = {"y": table["label"].to_numpy()[::16].astype(str)} if "label" in table.columns else {}
            np.savez(f"{name}.npz", x=table["u", "v"].to_numpy().reshape(-1, 16, 2), **labels)
        run_import(
            *(
                ["source.npz", "target.npz"]
                if flags == "npz"
                else ["source.csv", "target.csv", *FLAGS, *flags]
            )
        )
        task = create_training_task(create_config(), load_run_data(create_config(), test=False))
        tasks.append([task.input_spec.to_dict(), task.target, task.sources[0].x, task.sources[0].y])
    np.testing.assert_equal(*tasks)
    assert set(task.sources[0].y) == set(range(task.input_spec.class_count))


@pytest.mark.parametrize("stride", [1, 4, 32, 60])
@pytest.mark.parametrize("has_label_runs", [True, False])
def test_shuffled_overlapping_windows_are_split_without_shared_samples(run_import, stride, has_label_runs):
    rng = np.random.default_rng(stride)
    x = sliding_window_view(rng.normal(size=(64 + stride * 1999, 3)), 64, 0)[::stride].transpose(0, 2, 1)
    y = np.arange(2000) // 250 % 4 if has_label_runs else rng.integers(0, 4, 2000)
    y[777] = 4
    order = rng.permutation(np.r_[:2000, :50])
    np.savez("p.npz", x=x[order], y=y[order])
    _, domain_splits, _ = run_import("p.npz")
    assert_disjoint_samples(domain_splits["p"])
    assert set(domain_splits["p"]["train"].y) == set(range(5))
    assert len(domain_splits["p"]["train"]) > 700


@pytest.mark.parametrize("level_count", [2, 5, 1000])
def test_quantized_signals_overlap_only_where_they_share_samples(level_count):
    signal = np.random.default_rng(0).integers(0, level_count, (128 * 500, 1)).astype(np.float32)
    padded = signal.reshape(500, 128, 1) * ((np.arange(128) > 20) & (np.arange(128) < 100))[:, None]
    for x in (signal.reshape(500, 128, 1), padded):
        assert len(set(locate_windows(x)[0])) == 500
    segment_ids, starts = locate_windows(sliding_window_view(signal[:3200, 0], 128)[::32, :, None][::-1])
    assert (set(segment_ids), starts[::-1].tolist()) == ({0}, list(range(0, 3073, 32)))


@pytest.mark.parametrize("excluded", [[], ["time"]])
def test_cumulative_exports_give_each_row_once(run_import, excluded):
    table = create_table(0).drop(excluded).with_columns(who=pl.lit("p"))
    Path("exports").mkdir()
    for row_count in (400, 800, 1200):
        table.head(row_count).write_csv(f"exports/{row_count}.csv")
    _, domain_splits, summary = run_import("exports", *FLAGS, "--domain_column=who", "--stride=5")
    assert_disjoint_samples(domain_splits["p"])
    assert "1,200 rows that repeat earlier rows" in summary


def test_concatenated_exports_give_each_row_once_but_a_periodic_signal_is_kept(run_import):
    table = create_table(0)
    pl.concat([table.head(700), table]).write_csv("p.csv")
    assert "700 rows that repeat earlier rows" in run_import("p.csv", *FLAGS)[2]
    periodic = table.with_columns(pl.col("u", "v").gather(np.arange(1200) % 25))
    for frame in (periodic, periodic.drop("time")):
        frame.write_csv("p.csv")
        assert "repeat" not in run_import("p.csv", *FLAGS)[2]


def test_target_windows_that_a_source_holds_are_not_scored(run_import):
    table = create_table(0, 4000)
    table.head(2000).write_csv("source.csv")
    table.slice(7).write_csv("target.csv")
    run_import("source.csv", "target.csv", *FLAGS)
    data = load_run_data(create_config(), test=True)
    # An overlap of one or two samples cannot be told from chance.
    assert np.isin(data.held_out.target.x, data.training.sources[0].x).all(2).sum(1).max() <= 2
    assert len(data.held_out.target) >= 20
