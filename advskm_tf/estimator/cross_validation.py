"""Leave-one-domain-out evaluation, in which each held-out domain is adapted to."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.metrics import check_scoring
from sklearn.utils import check_consistent_length, column_or_1d

from advskm_tf.estimator.classifier import AdvSKMClassifier
from advskm_tf.utils.errors import UserError


def score_held_out_domains(
    estimator: AdvSKMClassifier, X: ArrayLike, y: ArrayLike, groups: ArrayLike, scoring: Any = None
) -> dict[Any, float]:
    """Score each domain with a model that was trained on the others, and adapted to it without its labels.

    The windows that are scored are those that the model adapted to, as when a whole recording is classified.

    Parameters
    ----------
    estimator : AdvSKMClassifier
        It is cloned for each domain.
    X : array-like of shape (window, time, channel)
    y : array-like of shape (window,)
    groups : array-like of shape (window,)
        Each window's person or machine.
    scoring : str or callable, optional
        As in scikit-learn. The default is accuracy.

    Returns
    -------
    dict
        The score of each group.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(40, 16, 3))
    >>> list(score_held_out_domains(AdvSKMClassifier(), X, [0, 1] * 20, groups=["a"] * 20 + ["b"] * 20))
    ['a', 'b']
    """
    check_consistent_length(X, y, groups)
    x, labels, domains = np.asarray(X), column_or_1d(y), column_or_1d(groups, input_name="groups")
    if len(names := np.unique(domains).tolist()) < 2:
        raise UserError(f"groups must name two domains or more, not {len(names)}")
    scorer, scores = check_scoring(estimator, scoring), {}
    for name in names:
        is_source = domains != name
        model = clone(estimator).fit(x[is_source], labels[is_source], x[~is_source], domains[is_source])
        scores[name] = float(scorer(model, x[~is_source], labels[~is_source]))
    return scores
