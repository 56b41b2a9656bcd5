"""Conversion of the estimator's labels and domains to class indices and `Windows`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from advskm_tf.data.types import UNLABELED, Windows
from advskm_tf.utils.errors import UserError


def unwrap_argument(value: Any, dimension_count: int) -> Any:
    """Return the array inside `(array,)`, in which cross-validation leaves it whole, or else `value`."""
    is_wrapped = isinstance(value, tuple) and len(value) == 1 and np.ndim(value[0]) == dimension_count
    return value[0] if is_wrapped else value


def encode_source_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each window's index among them. With two values, -1 is a class."""
    is_unlabeled = np.asarray(y == ("-1" if y.dtype.kind == "U" else UNLABELED))
    if is_unlabeled.any() and len(set(y[~is_unlabeled].tolist())) < 2:
        is_unlabeled[:] = False
    check_classification_targets(y[~is_unlabeled])
    labels = np.full(len(y), UNLABELED, np.int32)
    classes, labels[~is_unlabeled] = np.unique(y[~is_unlabeled], return_inverse=True)
    return classes, labels


def find_labeled_windows(
    target: np.ndarray, y_target: ArrayLike | None, classes: ArrayLike = ()
) -> np.ndarray:
    """Return a mask of the windows whose `y_target` is a label. -1 is one only if it is in `classes`."""
    if y_target is None:
        return np.zeros(len(target), bool)
    values = _convert_labels(y_target)
    if len(values) != len(target):
        raise UserError(f"y_target has {len(values)} labels for {len(target)} windows; use -1 for no label")
    missing = {"", "None", "nan", "<NA>"} | {"-1", "-1.0"}
    known = set(np.asarray(classes).tolist())
    return np.array([value in known or str(value) not in missing for value in values])


def encode_target_labels(
    target: np.ndarray | None, y_target: ArrayLike | None, classes: np.ndarray
) -> tuple[np.ndarray, Windows | None]:
    """Return `classes` followed by those that only `y_target` has, and the labelled windows of `target`."""
    if (
        target is None
        or y_target is None
        or not (mask := find_labeled_windows(target, y_target, classes)).any()
    ):
        return classes, None
    values, known = _convert_labels(y_target)[mask].tolist(), classes.tolist()
    for value in values:
        if isinstance(value, str) != isinstance(known[0], str) or (not isinstance(value, str) and value % 1):
            raise UserError(f"y_target holds {value!r}, but the classes are like {known[0]!r}")
    added = sorted(value if isinstance(value, str) else int(value) for value in set(values) - set(known))
    indices = {value: index for index, value in enumerate(known + added)}
    labeled = Windows(target[mask], np.array([indices[value] for value in values], np.int32))
    return np.append(classes, added) if added else classes, labeled


def split_sample_domain(
    x: np.ndarray, y: np.ndarray, sample_domain: ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the sources' windows, labels and domains, and the target's windows if there are any."""
    check_consistent_length(x, sample_domain)
    domains = column_or_1d(sample_domain, input_name="sample_domain")
    if domains.dtype.kind not in "iuf" or (is_target := domains < 0).all():
        raise UserError("sample_domain must be numbers: 0 or more for a source, and negative for the target")
    return x[~is_target], y[~is_target], domains[~is_target], x[is_target] if is_target.any() else None


def group_by_source(windows: Windows, sources: ArrayLike | None) -> list[Windows]:
    """Return the labelled windows of each source that has any."""
    is_labeled = windows.y != UNLABELED
    if sources is None:
        return [windows if is_labeled.all() else windows[is_labeled]]
    check_consistent_length(windows.x, sources)
    names = column_or_1d(sources, input_name="sources")
    return [windows[is_labeled & (names == name)] for name in np.unique(names[is_labeled])]


def _convert_labels(y_target: ArrayLike) -> np.ndarray:
    values = np.asarray(unwrap_argument(y_target, 1), object)
    if values.ndim != 1:
        raise UserError(f"y_target must have one label for each window, but has the shape {values.shape}")
    return values
