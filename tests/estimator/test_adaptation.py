"""Adaptation without the sources, labels, the diagnosis and novelty, through the estimator."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from advskm_tf import AdvSKMClassifier, score_held_out_domains
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.stored_models import load_run
from tests.signals import simulate_windows

NAMES = np.array(["slow", "medium", "fast", "another"])
SOURCE, TARGET = simulate_windows(), simulate_windows((40, 40, 40), seed=1, gain=0.6)
# Its first two classes are swapped, and it has a fourth.
ODD_TARGET = simulate_windows((30, 30, 30, 30), seed=2)
ODD_LABELS = NAMES[[1, 0, 2, 3]][ODD_TARGET.y]
NETWORK_PARAMETERS = {"method": "coral", "steps": 60, "train_batch": 32}


def fit_model(target=TARGET.x, **parameters):
    return AdvSKMClassifier(**parameters).fit(SOURCE.x, NAMES[SOURCE.y], X_target=target)


@pytest.fixture(scope="module")
def model():
    return fit_model()


@pytest.fixture(scope="module")
def network():
    return fit_model(**NETWORK_PARAMETERS)


def test_adapting_a_model_without_a_target_equals_a_joint_fit(model):
    with pytest.warns(UserWarning, match="without adaptation"):
        shipped = pickle.loads(pickle.dumps(fit_model(None)))
    before = shipped.predict_proba(TARGET.x)
    adapted = shipped.adapt(TARGET.x)
    np.testing.assert_allclose(adapted.predict_proba(TARGET.x), model.predict_proba(TARGET.x), atol=1e-4)
    np.testing.assert_array_equal(shipped.predict_proba(TARGET.x), before)
    assert (shipped.trust_, adapted.trust_.level) == (None, "high")


def test_advskm_plus_needs_no_tensorflow():
    code = """
import pickle, sys, numpy as np
from advskm_tf import AdvSKMClassifier
x = np.random.default_rng(0).normal(size=(20, 16, 2))
model = AdvSKMClassifier().fit(x, [0, 1] * 10, x).adapt(x)
pickle.loads(pickle.dumps(model)).novelty_score(x[model.suggest_windows(x, 2)])
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("missing", [-1, None, "", np.nan])
def test_suggested_labels_swap_two_classes_and_add_one(model, missing):
    adapted = model.adapt(ODD_TARGET.x)
    indices = adapted.suggest_windows(ODD_TARGET.x, 8)
    assert set(ODD_LABELS[indices]) == set(NAMES)
    labels = np.full(len(ODD_LABELS), missing, object)
    labels[indices] = ODD_LABELS[indices]
    assert not set(indices) & set(adapted.suggest_windows(ODD_TARGET.x, 112, labels))
    joint = AdvSKMClassifier().fit(SOURCE.x, NAMES[SOURCE.y], ODD_TARGET.x, y_target=labels)
    for result in (pickle.loads(pickle.dumps(adapted.adapt(ODD_TARGET.x, labels))), joint):
        assert result.classes_.tolist() == sorted(NAMES)
        assert result.labeled_window_count_ == 8
        assert result.score(ODD_TARGET.x, ODD_LABELS) > 0.95
    assert len(adapted.classes_) == 3


def test_shot_adapts_a_network_and_leaves_the_original(network):
    target = simulate_windows(seed=3, gain=8)
    before = network.predict_proba(target.x + 10)
    adapted = network.adapt(target.x + 10)
    assert (
        network.score(target.x + 10, NAMES[target.y])
        < 0.8
        < 0.9
        < adapted.score(target.x + 10, NAMES[target.y])
    )
    np.testing.assert_array_equal(network.predict_proba(target.x + 10), before)
    assert adapted.trust_.level == "medium"


def test_labels_add_a_class_to_a_network(network):
    labels = np.where(np.arange(120) % 10, "", NAMES[ODD_TARGET.y])
    adapted = pickle.loads(pickle.dumps(network.adapt(ODD_TARGET.x, labels)))
    joint = AdvSKMClassifier(**NETWORK_PARAMETERS).fit(
        SOURCE.x, NAMES[SOURCE.y], ODD_TARGET.x, y_target=labels
    )
    assert min(result.score(ODD_TARGET.x, NAMES[ODD_TARGET.y]) for result in (adapted, joint)) > 0.85


@pytest.mark.parametrize(
    ("labels", "message"),
    [([-1] * 5, "5 labels for 120"), ([2] * 120, "classes are like 'fast'"), ([["a", "b"]] * 120, "shape")],
)
def test_invalid_target_labels_are_reported(model, labels, message):
    with pytest.raises(ValueError, match=message):
        model.adapt(TARGET.x, labels)


@pytest.mark.parametrize("count", [0, 121])
def test_an_invalid_count_is_reported(model, count):
    with pytest.raises(ValueError, match="between 1 and 120"):
        model.suggest_windows(TARGET.x, count)


def test_sample_domain_selects_the_target_and_hides_its_labels(model):
    x, domains = np.concatenate([SOURCE.x, TARGET.x]), np.repeat([1, -2], [90, 120])
    fitted = AdvSKMClassifier().fit(x, np.append(NAMES[SOURCE.y], ["hidden"] * 120), sample_domain=domains)
    np.testing.assert_array_equal(fitted.predict_proba(x, sample_domain=domains), model.predict_proba(x))


def test_an_adapted_estimator_gets_its_own_run(tmp_path):
    parent = fit_model(logdir=tmp_path)
    adapted = parent.adapt(ODD_TARGET.x)
    run = load_run(RunDirectory.from_logdir(adapted.run_folder_))
    assert run.metadata.parent == parent.run_folder_.name
    np.testing.assert_array_equal(run.model.predict_probabilities(TARGET.x), adapted.predict_proba(TARGET.x))


def test_held_out_domains_are_adapted_to():
    y = np.tile([0, 1, 2], 60)
    groups = np.repeat(["a", "b"], 90)
    amplitudes = 3.0**y * np.where(groups == "a", 1, 3)
    x = np.random.default_rng(0).normal(size=(180, 64, 2)) * amplitudes[:, None, None]
    scores = score_held_out_domains(AdvSKMClassifier(), x, y, groups, "balanced_accuracy")
    assert scores == pytest.approx({"a": 1, "b": 1}, abs=0.05)


@pytest.mark.parametrize("name", ["model", "network"])
def test_a_later_class_and_faulty_windows_are_novel(request, name):
    estimator = request.getfixturevalue(name)
    later = simulate_windows((100, 100, 100, 100), seed=4, gain=0.6)
    scores, known = estimator.novelty_score(later.x), later.x[later.y < 3]
    assert roc_auc_score(later.y == 3, scores) > 0.9
    assert np.mean(scores[later.y < 3] >= 1) < 0.05
    one_dead_channel = known * np.float32([1, 0, 1])
    for faulty in (0 * known, 0 * known + 5, one_dead_channel, known.clip(-0.3, 0.3), 10 * known, known / 10):
        assert estimator.novelty_score(faulty).min() == 100


def test_dead_windows_in_the_target_are_still_novel_and_do_not_change_the_model(model):
    adapted = model.adapt(np.concatenate([TARGET.x, 0 * TARGET.x[:60]]))
    assert adapted.novelty_score(0 * TARGET.x[:1]) == 100
    np.testing.assert_allclose(adapted.predict_proba(TARGET.x), model.predict_proba(TARGET.x), atol=1e-4)


def test_trust_names_an_imbalanced_target_and_a_missing_class(model):
    trust = model.adapt(simulate_windows((90, 10, 0), seed=1).x).trust_
    assert trust.level != "high"
    assert trust.missing_classes == ["fast"]
    assert trust.predicted_proportions == pytest.approx({"slow": 0.9, "medium": 0.1, "fast": 0})
    assert "slow 90% against 33%" in str(trust)
    assert "Only labels" in str(trust)


def test_trust_names_a_channel_outside_the_sources_range(model):
    trust = model.adapt(TARGET.x + np.float32([0, 50, 0])).trust_
    assert trust.level != "high"
    assert trust.range_excess["1"] == pytest.approx(50 / SOURCE.x[..., 1].std(), rel=0.05)


def test_trust_is_low_for_a_target_without_classes(model):
    assert model.adapt(np.random.default_rng(0).normal(size=(120, 48, 3))).trust_.level == "low"


def test_a_network_is_trusted_only_if_it_has_learned(network):
    assert network.trust_.level == "high"
    assert fit_model(method="coral", steps=0, lr=1e-9).trust_.level == "low"
