"""Run directories: what is logged and saved when, and what may be resumed."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from advskm_tf.cli.main import main
from advskm_tf.data import catalog
from advskm_tf.data.run_data import create_training_task, load_run_data
from advskm_tf.data.types import UNLABELED, Windows
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.evaluate import evaluate_run
from advskm_tf.runs.loop import TrainingLoop
from advskm_tf.runs.naming import resolve_config
from advskm_tf.runs.stored_models import load_run
from advskm_tf.runs.train import train
from advskm_tf.utils.errors import UserError
from tests.run_files import (
    list_checkpoint_numbers,
    read_checkpoint,
    read_directory_content,
    read_events,
    read_logged_steps,
)

TARGET_ACCURACY_TAG = "accuracy_task/target/validation"
CLASS_NAME = catalog.BUILT_IN_DATASETS["demo"].class_names[0]


def patch_domain(monkeypatch, patched_domain, transform):
    load_domain = catalog.load_domain

    def load_transformed_domain(dataset_info, domain, *arguments):
        splits = load_domain(dataset_info, domain, *arguments)
        return (
            {split: transform(windows) for split, windows in splits.items()}
            if domain == patched_domain
            else splits
        )

    monkeypatch.setattr(catalog, "load_domain", load_transformed_domain)


def test_intervals_follow_codats(create_config):
    intervals = {"log_train_steps": 3, "log_val_steps": 4, "log_plots_steps": 9, "model_steps": 5}
    directory = train(
        create_config(steps=10, latest_checkpoints=9, max_plot_embedding=4, **intervals)
    ).directory
    assert directory.logdir.name == "demo-1to2-advskm"
    assert read_logged_steps(directory.logdir, TARGET_ACCURACY_TAG) == [1, 5, 9, 11]
    for tag in ("accuracy_task/target/training", "step_time/training", "discrepancy/after_ascents"):
        assert read_logged_steps(directory.logdir, tag) == [1, 4, 7, 10]
    assert (
        read_logged_steps(directory.logdir, "tsne") == read_logged_steps(directory.logdir, "pca") == [1, 10]
    )
    assert list_checkpoint_numbers(directory.modeldir) == [0, 4, 5, 8, 10]
    assert (directory.logdir / "finished.txt").read_text() == "\n"
    # Logging and validation do not affect the weights.
    assert read_checkpoint(directory.modeldir) == read_checkpoint(
        train(create_config("unlogged", steps=10)).directory.modeldir
    )


def test_the_best_checkpoint_has_the_highest_accuracy_and_is_the_later_on_a_tie(create_config, monkeypatch):
    accuracies = iter([(0.2, 0.2), (1.0, 0.9), (1.0, 0.5), (0.9, 0.1), (0, 0)])
    tags = ("accuracy_task/source/validation", TARGET_ACCURACY_TAG)
    monkeypatch.setattr(
        TrainingLoop, "compute_held_out_scores", lambda _: dict(zip(tags, next(accuracies), strict=True))
    )
    directory = train(create_config(steps=3, log_val_steps=1)).directory
    results = {
        selection: evaluate_run(directory, selection) for selection in ("last", "best_source", "best_target")
    }
    assert [(result["max_accuracy_step"], result["max_accuracy"]) for result in results.values()] == [
        (3, None),
        (2, 1),
        (1, 0.9),
    ]
    assert [result["uses_target_labels"] for result in results.values()] == [False, False, True]


def test_the_moving_average_is_scored_and_loaded(create_config):
    unaveraged, averaged = (
        train(create_config(str(is_enabled), moving_average=is_enabled, log_val_steps=2))
        for is_enabled in (False, True)
    )
    model_variables = {
        name: value
        for name, value in read_checkpoint(unaveraged.directory.modeldir).items()
        if "model" in name
    }
    assert model_variables.items() <= read_checkpoint(averaged.directory.modeldir).items()
    loss_tag = "loss/total/source/validation"
    assert averaged.scores[loss_tag] != pytest.approx(unaveraged.scores[loss_tag], rel=1e-3)
    assert evaluate_run(averaged.directory, "last", test=False)["results"][loss_tag] == pytest.approx(
        averaged.scores[loss_tag]
    )
    assert read_events(averaged.directory.logdir)[loss_tag][-1][1] == pytest.approx(averaged.scores[loss_tag])


def test_a_finished_run_accepts_only_compatible_settings_directories_and_data(
    create_config, tmp_path, monkeypatch, caplog
):
    config = create_config()
    result = train(config)
    previous_content = read_directory_content(tmp_path)
    assert train(replace(config, gpumem=0.0, log_val_steps=3)).scores == result.scores
    with pytest.raises(UserError, match=r"alpha was 1.0 and is now 0.5"):
        train(replace(config, alpha=0.5))
    with pytest.raises(UserError, match="has no checkpoints in"):
        train(replace(config, modeldir=str(tmp_path / "elsewhere")))
    with pytest.raises(UserError, match="checkpoints of a run that is not in"):
        train(replace(config, logdir=str(tmp_path / "elsewhere")))
    with monkeypatch.context() as patch:
        patch_domain(patch, "1", lambda windows: windows[1:])
        with pytest.raises(UserError, match="data has changed"):
            train(config)
        with pytest.raises(UserError, match="not those that"):
            evaluate_run(result.directory, "last")
    assert read_directory_content(tmp_path) == previous_content

    shutil.move(tmp_path / "run", tmp_path / "moved")
    assert load_run(RunDirectory.from_logdir(tmp_path / "moved/logs/demo-1to2-advskm")).checkpoint_number == 6
    extended = train(create_config("moved", steps=8, ignore_old_config=True)).directory
    assert read_logged_steps(extended.logdir, TARGET_ACCURACY_TAG) == [7, 9]


def test_a_run_that_codats_wrote_is_not_modified(create_config, tmp_path):
    config = create_config(ignore_old_config=True)
    logdir = RunDirectory.from_config(resolve_config(config)).logdir
    logdir.mkdir(parents=True)
    (logdir / "config.yaml").write_text("method: dann\n")
    previous_content = read_directory_content(tmp_path)
    with pytest.raises(UserError, match="CoDATS, whose checkpoints cannot be continued"):
        train(config)
    assert read_directory_content(tmp_path) == previous_content


@pytest.mark.parametrize(
    ("settings", "name", "seed"),
    [
        ({}, "demo-1to2-advskm", 0),
        ({"sources": "3, 1"}, "demo-3_1to2-advskm", 0),
        ({"method": "none", "target": ""}, "demo-u1-none", 0),
        ({"debugnum": 3, "uid": "5_0"}, "demo-5_0-advskm-3", 3),
        ({"debugnum": 3, "seed": 8}, "demo-1to2-advskm-3", 8),
        ({"debug": True}, "demo-1to2-advskm-1", 1),
        ({"debug": True, "uid": "1.5"}, "demo-1.5-advskm-11", 11),
        ({"subdir": False}, "logs", 0),
    ],
)
def test_names_and_seeds(create_config, tmp_path, settings, name, seed):
    for existing_name in ("demo-1.5-advskm-9", "demo-1.5-advskm-10", "demo-1x5-advskm-20"):
        (tmp_path / "run/logs" / existing_name).mkdir(parents=True)
    config = resolve_config(create_config(**{"seed": -1, **settings}))
    assert (RunDirectory.from_config(config).logdir.name, config.seed) == (name, seed)


def test_splits_limits_and_channels(create_config):
    subsets = {"source_feature_subset": "2,0", "target_feature_subset": "1,2"}
    config = create_config(train_max_examples=7, max_target_examples=4, method="daws", **subsets)
    data = load_run_data(config, test=True)
    task = create_training_task(config, data)
    source, target = (catalog.load_domain(data.dataset_info, domain, config.datadir) for domain in "12")
    np.testing.assert_array_equal(task.sources[0].x[0::2], source["train"].x[:4, :16][..., [2, 0]])
    np.testing.assert_array_equal(task.sources[0].x[1::2], source["valid"].x[:3, :16][..., [2, 0]])
    np.testing.assert_array_equal(data.held_out.target.x, target["test"].x[:, :16, 1:])
    class_counts = np.bincount([*target["train"].y[:2], *target["valid"].y[:2]], minlength=5)
    np.testing.assert_array_equal(task.class_prior, class_counts / 4)
    assert (len(task.target), task.input_spec.sensors) == (4, ())


def test_a_target_without_labels_trains_and_is_not_scored(create_config, monkeypatch):
    labeled_result = train(create_config("labeled"))
    patch_domain(monkeypatch, "2", lambda windows: Windows(windows.x, np.full_like(windows.y, UNLABELED)))
    result = train(create_config())
    assert result.accuracy("target") is None
    assert read_checkpoint(result.directory.modeldir) == read_checkpoint(labeled_result.directory.modeldir)
    with pytest.raises(UserError, match="no best_target checkpoint"):
        evaluate_run(result.directory, "best_target")
    with pytest.raises(UserError, match="needs target_proportions"):
        train(create_config(method="daws"))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda windows: Windows(windows.x * np.nan, windows.y), "NaN or infinite"),
        (lambda windows: Windows(windows.x, windows.y * 0), "only one class"),
        (lambda windows: windows[:0], "source 1 has no labelled training windows"),
        (lambda windows: Windows(windows.x[:, :9], windows.y), "9×3 and 16×3"),
    ],
)
def test_invalid_data_is_reported_and_creates_no_directory(
    create_config, tmp_path, monkeypatch, transform, message
):
    patch_domain(monkeypatch, "1", transform)
    with pytest.raises(UserError, match=message):
        train(create_config())
    assert not any(tmp_path.iterdir())


def test_few_windows_and_a_constant_channel_work(create_config, monkeypatch):
    patch_domain(
        monkeypatch, "1", lambda windows: Windows(windows.x[:5] * np.float32([1, 0, 1]), windows.y[:5])
    )
    assert np.isfinite(list(train(create_config()).scores.values())).all()


def test_collapsed_predictions_are_reported(create_config, monkeypatch, caplog):
    patch_domain(monkeypatch, "2", lambda windows: Windows(windows.x * 0, windows.y))
    train(create_config())
    assert "collapsed" in caplog.text


def test_the_default_uid_of_many_sources_fits_in_a_file_name(create_config):
    names = [f"participant_{number}" for number in range(51)]
    first, second = (
        resolve_config(create_config(sources=",".join(part), debugnum=1)) for part in (names[1:], names[:-1])
    )
    assert first.uid != second.uid
    assert first.uid.startswith("50sources_")
    RunDirectory.from_config(first).logdir.mkdir(parents=True)


def test_a_reimport_during_loading_is_rejected(create_config, tmp_path, monkeypatch):
    def import_dataset(windows=None):
        np.savez(
            tmp_path / "own.npz", x=np.zeros((40, 16, 1)), y=np.arange(40) % 2, domain=np.arange(40) // 20
        )
        main(["import", str(tmp_path / "own.npz"), "--name=own", f"--datadir={tmp_path}"])
        return windows

    import_dataset()
    patch_domain(monkeypatch, "0", import_dataset)
    with pytest.raises(UserError, match="imported again while"):
        train(create_config(dataset="own", sources="0", target="1", datadir=str(tmp_path)))


def test_unlabeled_source_windows_are_not_trained_on(create_config, monkeypatch):
    patch_domain(
        monkeypatch, "1", lambda windows: Windows(windows.x, np.where(windows.y < 2, UNLABELED, windows.y))
    )
    data = load_run_data(config := create_config(), test=False)
    (source,), (expected,) = create_training_task(config, data).sources, data.training.sources
    np.testing.assert_array_equal(source.x, expected.x[expected.y >= 2])


def test_evaluation_limits_the_windows_and_refuses_a_split_that_was_trained_on(create_config):
    directory = train(create_config(test=True, method="none", steps=0)).directory
    scores = evaluate_run(directory, "last", eval_max_examples=7)["results"]
    assert (
        sum(
            scores[f"rates_task_class_{CLASS_NAME}/{kind}/target/validation"]
            for kind in ("TP", "FP", "FN", "TN")
        )
        == 7
    )
    with pytest.raises(UserError, match="was trained with --test"):
        evaluate_run(directory, "last", test=False)
