import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import estimator_checks_generator

from advskm_tf import AdvSKMClassifier
from advskm_tf.cli.main import main
from advskm_tf.data.splits import hold_out_test
from advskm_tf.training.trainer import Trainer
from tests.run_files import read_events

QUICK_PARAMETERS = {"method": "none", "model": "mlp", "steps": 1, "train_batch": 8}


def generate_sinusoids(window_count, seed):
    y = np.resize(["slow", "fast", "très fast"], window_count)
    x = np.sin(np.outer(np.resize([0.3, 1.0, 2.2], window_count), np.arange(24)))[..., None]
    x = x + np.random.default_rng(seed).normal(0, 0.2, (window_count, 24, 3))
    return x * [1, 1e-3, 50] + [0, 0, 1e4], y


X, Y = generate_sinusoids(48, 0)
TARGET, TARGET_Y = generate_sinusoids(48, 1)


@pytest.fixture(scope="module")
def fitted_estimator():
    return AdvSKMClassifier(sensors=[(0, 1, 2)]).fit(X, Y, X_target=TARGET)


@pytest.fixture
def recorded_tasks(monkeypatch):
    """Disable training, and return the list that collects the task of each fit."""
    recorded_tasks, original_init = [], Trainer.__init__

    def record_task(self, config, task):
        recorded_tasks.append(task)
        original_init(self, config, task)

    monkeypatch.setattr(Trainer, "__init__", record_task)
    monkeypatch.setattr(Trainer, "fit", lambda self: self)
    return recorded_tasks


def test_it_learns_raw_windows_and_predicts_the_original_labels(fitted_estimator):
    assert fitted_estimator.score(TARGET, TARGET_Y) > 0.9
    probabilities = fitted_estimator.predict_proba(TARGET)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)
    assert (
        fitted_estimator.classes_[probabilities.argmax(1)].tolist()
        == fitted_estimator.predict(TARGET).tolist()
    )
    assert len(fitted_estimator.transform(TARGET)) == len(TARGET)


def test_pickle_keeps_the_model_and_clone_only_its_parameters(fitted_estimator):
    restored = pickle.loads(pickle.dumps(fitted_estimator))
    np.testing.assert_allclose(
        restored.predict_proba(TARGET), fitted_estimator.predict_proba(TARGET), atol=1e-6
    )
    assert clone(fitted_estimator).get_params() == fitted_estimator.get_params()
    assert not hasattr(clone(fitted_estimator), "classes_")


def test_without_a_target_it_warns_and_trains_without_adaptation(recorded_tasks):
    with pytest.warns(UserWarning, match="without adaptation"):
        model = AdvSKMClassifier("advskm", steps=np.int64(3)).fit(X, Y, sources=np.arange(48) // 40)
    assert (model.config_.method, model.config_.steps) == ("none", 3)
    assert [len(source) for source in recorded_tasks[0].sources] == [40, 8]


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("target", [TARGET[:20], (TARGET,)], ids=["shorter", "as long as X, wrapped"])
def test_the_target_is_transformed_and_not_split_by_cross_validation(recorded_tasks, routing, target):
    estimator, grid = AdvSKMClassifier(**QUICK_PARAMETERS), {"lr": [0.01]}
    expected = target[0] if isinstance(target, tuple) else target
    if routing:
        steps = [("double", FunctionTransformer(lambda x: 2 * x)), ("model", estimator)]
        estimator, grid = Pipeline(steps, transform_input=["X_target"]), {"model__lr": [0.01]}
        expected = 2 * expected
    with sklearn.config_context(enable_metadata_routing=routing):
        GridSearchCV(estimator, grid, cv=2, error_score="raise").fit(X, Y, X_target=target)
    assert [len(task.sources[0]) for task in recorded_tasks] == [24, 24, 48]
    for task in recorded_tasks:
        np.testing.assert_array_equal(task.target, expected.astype(np.float32))


def test_a_logdir_changes_no_weight_and_is_usable_by_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = AdvSKMClassifier(**QUICK_PARAMETERS | {"method": "coral"}, moving_average=True, random_state=5)
    expected = model.fit(X, Y, X_target=TARGET).predict_proba(TARGET)
    assert not list(tmp_path.iterdir())
    model.set_params(logdir=tmp_path / "logs").fit(X, Y, X_target=TARGET)
    np.testing.assert_allclose(model.predict_proba(TARGET), expected, atol=1e-6)
    np.savez("target.npz", x=TARGET)
    main(["predict", f"--run={model.run_folder_}", "target.npz", "--output=out.csv"])
    np.testing.assert_allclose(pl.read_csv("out.csv").select("^p_.*$"), expected, atol=1e-5)


def test_best_source_keeps_the_best_step_on_held_out_windows(tmp_path):
    settings = {"log_val_steps": 1, "lr_schedule": "constant"}
    model = AdvSKMClassifier(
        **QUICK_PARAMETERS | {"steps": 5}, settings=settings, logdir=tmp_path, selection="best_source"
    )
    model.fit(X, Y)
    held_out_indices = hold_out_test(np.unique(Y, return_inverse=True)[1])[1]
    best_accuracy = float((model.run_folder_ / "best_valid_accuracy_source.txt").read_text())
    assert model.score(X[held_out_indices], Y[held_out_indices]) == pytest.approx(best_accuracy)


def test_best_source_holds_out_no_sample_that_it_trains_on(recorded_tasks, tmp_path):
    signal = np.random.default_rng(0).normal(size=(2000, 2)).astype(np.float32)
    order = np.random.default_rng(0).permutation(490)
    x = np.lib.stride_tricks.sliding_window_view(signal, (32, 2))[::4, 0][order]
    model = AdvSKMClassifier(**QUICK_PARAMETERS, logdir=tmp_path, selection="best_source").fit(
        x, order // 130
    )
    events = read_events(model.run_folder_)
    held_out_count = sum(
        events[f"rates_task_class_0/{kind}/source/validation"][-1][1] for kind in ("TP", "FP", "FN", "TN")
    )
    # A random split would leave almost no window without a training sample.
    assert 30 < held_out_count <= (~np.isin(x, recorded_tasks[0].sources[0].x).all(2).any(1)).sum()


def test_channels_first_transposes_every_array(recorded_tasks):
    model = AdvSKMClassifier(**QUICK_PARAMETERS, channels_first=True)
    model.fit(X.transpose(0, 2, 1), Y, X_target=TARGET.transpose(0, 2, 1))
    expected = AdvSKMClassifier(**QUICK_PARAMETERS).fit(X, Y, X_target=TARGET).predict_proba(TARGET)
    np.testing.assert_array_equal(model.predict_proba(TARGET.transpose(0, 2, 1)), expected)
    np.testing.assert_array_equal(recorded_tasks[0].target, recorded_tasks[1].target)


def test_minus_one_marks_unlabeled_windows_unless_it_is_one_of_two_classes(recorded_tasks):
    arrays = np.load(Path(__file__).parents[1] / "data/importer/cases/masked-labels/arrays.npz")
    x, y, model = arrays["x"], arrays["y"], AdvSKMClassifier(**QUICK_PARAMETERS)
    for arguments in ({}, {"X_target": x[y == -1]}, {"sources": arrays["sample_domain"]}):
        assert model.fit(x, y, **arguments).classes_.tolist() == [0, 1]
        np.testing.assert_array_equal(recorded_tasks[-1].target, x[32:].astype(np.float32))
        assert sum(map(len, recorded_tasks[-1].sources)) == 32
    assert model.score(x, y) == np.mean(model.predict(x[:32]) == y[:32])
    assert model.fit(x[:32], 2 * y[:32] - 1).classes_.tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({}, {"X": X[..., 0]}, r"\[window, time, channel\]"),
        ({}, {"X": X.transpose(0, 2, 1)}, "pass channels_first=True"),
        ({}, {"X_target": TARGET[..., :2]}, "X_target has windows of"),
        ({}, {"X_target": TARGET * np.nan}, "X_target contains NaN"),
        ({}, {"y": ["one"] * 48}, "only one class"),
        ({}, {"sources": [1, 2]}, "inconsistent numbers"),
        ({"method": "advskn"}, {}, "unknown method"),
        ({"steps": -1}, {}, "steps must be between"),
        ({"sensors": [(0, 1, 3)]}, {}, "sensors must be"),
        ({"sensors": (0, 1, 2)}, {}, "sensors must be"),
        ({"settings": {"trim_features": 1}}, {}, "cannot be given"),
        ({"selection": "best_source"}, {}, "needs a logdir"),
    ],
)
def test_invalid_parameters_and_arguments_are_reported(parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        AdvSKMClassifier(**QUICK_PARAMETERS | parameters).fit(
            **{"X": X, "y": Y, "X_target": TARGET, **arguments}
        )


def test_importing_the_estimator_does_not_start_tensorflow():
    code = "import sys; from advskm_tf import AdvSKMClassifier; print('tensorflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


class OneChannelClassifier(AdvSKMClassifier):
    """Takes the 2-D tables of scikit-learn's checks as windows of one channel, so that all of them apply."""

    def _check_window_shape(self, x, name, shape=None):
        return super()._check_window_shape(x[..., None], name, shape)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags


CHECKS = list(
    estimator_checks_generator(OneChannelClassifier(**QUICK_PARAMETERS | {"steps": 9, "train_batch": 32}))
)


@pytest.mark.parametrize(("estimator", "check"), CHECKS, ids=[check.func.__name__ for _, check in CHECKS])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
