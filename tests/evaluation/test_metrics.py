import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from advskm_tf.data.types import UNLABELED, DomainWindows, Windows
from advskm_tf.evaluation.metrics import compute_classification_scores, evaluate_model
from advskm_tf.training.ensemble import Ensemble


@pytest.mark.parametrize("seed", range(4))
def test_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    # For odd seeds the last class is absent.
    labels, classes = rng.integers(4 - seed % 2, size=300), [0, 1, 2, 3]
    one_hot = np.eye(4)[labels]
    probabilities = softmax(rng.normal(size=(300, 4)) + 1.5 * one_hot, 1).astype("f")
    predicted, is_confident = probabilities.argmax(1), probabilities.ravel() > 0.5
    expected = {
        "accuracy_task": metrics.accuracy_score(labels, predicted),
        "precision_task": metrics.precision_score(one_hot.ravel(), is_confident),
        "recall_task": metrics.recall_score(one_hot.ravel(), is_confident),
    }
    options = {"labels": classes, "zero_division": 0}
    for average in ("micro", "macro", "weighted"):
        expected[f"f1score_{average}_task"] = metrics.f1_score(labels, predicted, average=average, **options)
    recalls = metrics.recall_score(labels, predicted, average=None, **options)
    confusion_matrices = metrics.multilabel_confusion_matrix(labels, predicted, labels=classes)
    for name, recall, matrix in zip("abcd", recalls, confusion_matrices, strict=True):
        expected[f"accuracy_task_class_{name}"] = recall
        for rate_name, count in zip(("TN", "FP", "FN", "TP"), matrix.ravel(), strict=True):
            expected[f"rates_task_class_{name}/{rate_name}"] = count

    actual = compute_classification_scores(labels, probabilities, "abcd")
    exact_auc = metrics.roc_auc_score(one_hot.ravel(), probabilities.ravel())
    assert actual.pop("auc_task") == pytest.approx(exact_auc, abs=1e-3)  # It uses 200 thresholds.
    assert actual == pytest.approx(expected)


def test_an_ensemble_averages_probabilities_and_losses_over_pooled_sources(create_config, task):
    ensemble = Ensemble(create_config(method="dann", ensemble=2), task.input_spec)
    sources = [task.sources[0], task.sources[1][:5]]
    domains = DomainWindows(sources, Windows(task.target, np.full(24, UNLABELED)))
    scores = evaluate_model(ensemble.build_inference_model(), domains, "abc", "validation").scores

    pooled_sources = Windows.concatenate(sources)
    member_probabilities = [
        softmax(member.network(pooled_sources.x)["logits"], 1) for member in ensemble.members
    ]
    accuracy = metrics.accuracy_score(pooled_sources.y, np.mean(member_probabilities, 0).argmax(1))
    assert scores["accuracy_task/source/validation"] == pytest.approx(accuracy)
    loss = np.mean(
        [metrics.log_loss(pooled_sources.y, probabilities) for probabilities in member_probabilities]
    )
    assert scores["loss/task/source/validation"] == pytest.approx(loss, rel=1e-4)
    target_tags = {tag for tag in scores if "/target/" in tag}
    assert target_tags == {"accuracy_domain/target/validation", "loss/domain/target/validation"}


def test_each_source_has_its_own_domain_label(create_config, task):
    model = Ensemble(create_config(method="dann"), task.input_spec).build_inference_model()
    sources = [task.sources[0], task.sources[1][:5]]
    scores = evaluate_model(model, DomainWindows(sources), "abc", "validation").scores
    probabilities = softmax(model.compute_outputs(Windows.concatenate(sources).x)[0]["domain_logits"], 1)
    expected = metrics.log_loss([1] * 24 + [2] * 5, probabilities, labels=[0, 1, 2])
    assert scores["loss/domain/source/validation"] == pytest.approx(expected, rel=1e-5)
