"""The scikit-learn interface, which passes arrays to the training code that the commands run."""

import copy
import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from advskm_tf.config import MAX_SEED, Config
from advskm_tf.data.run_data import RunData, rescale_sources
from advskm_tf.data.types import (
    UNLABELED,
    DomainWindows,
    ImportedDatasetInfo,
    Sensors,
    Windows,
    parse_sensors,
)
from advskm_tf.estimator.arguments import (
    encode_source_labels,
    encode_target_labels,
    find_labeled_windows,
    group_by_source,
    split_sample_domain,
    unwrap_argument,
)
from advskm_tf.evaluation.suggestions import sample_candidates, select_windows
from advskm_tf.evaluation.trust import TrustReport
from advskm_tf.registry import BASELINE_METHOD, METHODS, require_stored_model
from advskm_tf.runs.adaptation import save_adapted_run
from advskm_tf.runs.array_training import train_in_directory, train_in_memory
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.fitting import FittedModel, ModelNames, adapt_fitted_model, log_trust
from advskm_tf.runs.migrations import format_1
from advskm_tf.utils.errors import UserError, require_choice
from advskm_tf.utils.stored_format import FORMAT_VERSION, require_supported_version

logger = logging.getLogger(__name__)

_NAMED_SETTINGS = ("model", "steps", "train_batch", "lr", "alpha", "adv_steps", "ensemble", "moving_average")
# Settings that the arguments of `fit`, or the estimator's own parameters, replace.
_RESERVED_SETTINGS = {
    *("method", "preset", "seed", "dataset", "sources", "target", "test", "normalize", "datadir"),
    *("logdir", "modeldir", "time_training", "trim_time_steps", "trim_features"),
    *("source_feature_subset", "target_feature_subset", "labels"),
}


class AdvSKMClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """A classifier of raw windows [window, time, channel] that adapts to an unlabelled target.

    Parameters
    ----------
    method : str, default="advskm_plus"
        Any method of `advskm train`.
    preset : {"fast", "paper", "authors"}, optional
        Named defaults. None selects "fast", which is 500 steps; "paper" is 30,000.
    model, steps, train_batch, lr, alpha, adv_steps, ensemble, moving_average : optional
        As the flags of `advskm train`, for the methods that train a network. None leaves each to the preset.
    sensors : sequence of (int, int, int)
        The x, y and z channel of each 3-axis sensor, as in `[(0, 1, 2), (3, 4, 5)]`.
    channels_first : bool, optional
        True if arrays are [window, channel, time], as in aeon, sktime and tsai. With None they are
        [window, time, channel], and more channels than time steps are refused as ambiguous.
    settings : mapping, optional
        Further flags of `advskm train`, by name.
    logdir : path, optional
        If given, each fit writes a run directory there, for TensorBoard, `predict` and `export`.
    selection : {"last", "best_source"}, default="last"
        "best_source" needs `logdir`, and holds out a fifth of `X`.
    random_state : int, RandomState or None, default=0
        An integer is the run's seed.

    Attributes
    ----------
    classes_ : ndarray of shape (class,)
        The labels, in the order of `predict_proba`'s columns.
    config_ : Config
        Every setting that was used.
    trust_ : TrustReport or None
        The diagnosis of the adaptation, whose `level` is "high", "medium" or "low". None without a target.
    labeled_window_count_ : int
        The number of target windows whose labels were used.
    run_folder_ : Path or None
        The run's directory, or None without `logdir`.

    Examples
    --------
    >>> X, X_new = np.random.default_rng(0).normal(size=(2, 20, 16, 3))
    >>> model = AdvSKMClassifier("advskm", steps=2).fit(X, ["idle", "worn"] * 10, X_target=X_new)
    >>> model.predict_proba(X_new).shape
    (20, 2)
    """

    # Routed to `fit` without an explicit request, since adaptation needs it.
    __metadata_request__fit: ClassVar = {"X_target": True, "y_target": True, "sample_domain": True}

    def __init__(
        self,
        method: str = "advskm_plus",
        *,
        preset: str | None = None,
        model: str | None = None,
        steps: int | None = None,
        train_batch: int | None = None,
        lr: float | None = None,
        alpha: float | None = None,
        adv_steps: int | None = None,
        ensemble: int | None = None,
        moving_average: bool | None = None,
        sensors: Sequence[Sequence[int]] = (),
        channels_first: bool | None = None,
        settings: Mapping[str, Any] | None = None,
        logdir: str | PathLike | None = None,
        selection: str = "last",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method = method
        self.preset = preset
        self.model = model
        self.steps = steps
        self.train_batch = train_batch
        self.lr = lr
        self.alpha = alpha
        self.adv_steps = adv_steps
        self.ensemble = ensemble
        self.moving_average = moving_average
        self.sensors = sensors
        self.channels_first = channels_first
        self.settings = settings
        self.logdir = logdir
        self.selection = selection
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        X_target: ArrayLike | None = None,
        sources: ArrayLike | None = None,
        y_target: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
    ) -> Self:
        """Train on labelled windows, and adapt to the target's.

        Parameters
        ----------
        X : array-like of shape (window, time, channel)
        y : array-like of shape (window,)
            Beside two or more classes, -1 marks an unlabelled window. Without `X_target`, those are the
            target.
        X_target : array-like of shape (target window, time, channel), optional
            Without it, the model is not adapted. It may be wrapped as `(X_target,)`, which
            cross-validation never splits into folds.
        sources : array-like of shape (window,), optional
            Each window's person or machine.
        y_target : array-like of shape (target window,), optional
            Training labels for some of `X_target`, with -1, None, NaN or "" for the others. A label that
            `y` lacks adds a class. It may be wrapped like `X_target`.
        sample_domain : array-like of shape (window,), optional
            As in skada, instead of `X_target` and `sources`: the windows with a negative number are the
            target, and their `y` is not read.

        Returns
        -------
        self
        """
        x, y = validate_data(self, X, y, dtype=np.float32, allow_nd=True)
        x = self._check_window_shape(x, "X")
        if self.channels_first is None and x.shape[2] > x.shape[1]:
            raise UserError(
                f"X has the shape {x.shape}, with more channels than time steps; pass channels_first=True "
                "if it is [window, channel, time], or channels_first=False"
            )
        if y_target is not None and X_target is None:
            raise UserError("y_target needs X_target")
        target = None if X_target is None else self._validate_target(X_target, x.shape[1:])
        if sample_domain is not None:
            if target is not None or sources is not None:
                raise UserError("sample_domain replaces X_target and sources; pass one or the other")
            x, y, sources, target = split_sample_domain(x, np.asarray(y), sample_domain)
        classes, labels = encode_source_labels(np.asarray(y))
        if unlabeled_count := np.count_nonzero(labels == UNLABELED):
            role = "used as the target" if target is None else "ignored"
            logger.warning(
                "%d windows have y = -1, which means unlabelled, and are %s.", unlabeled_count, role
            )
            target = x[labels == UNLABELED] if target is None else target
        classes, labeled = encode_target_labels(target, y_target, classes)
        source_windows = group_by_source(Windows(x, labels), sources)
        source_names = [str(number) for number in range(1, len(source_windows) + 1)]
        config = self._create_config(",".join(source_names), has_target=target is not None)
        info = ImportedDatasetInfo(
            config.dataset,
            (*source_names, *filter(None, [config.target])),
            tuple(map(str, classes)),
            tuple(map(str, range(x.shape[2]))),
            self._parse_sensors(x.shape[2]),
            window_length=x.shape[1],
            reading_options={"stride": x.shape[1], "channels_first": bool(self.channels_first)},
        )
        target_windows = (
            None if target is None else Windows(target, np.full(len(target), UNLABELED, np.int32))
        )
        data = RunData(
            info, DomainWindows(source_windows, target_windows), DomainWindows(), "valid", "", labeled
        )
        data = rescale_sources(config, data)
        self.run_folder_: Path | None = None
        if self.logdir is None:
            fitted = train_in_memory(config, data)
        else:
            fitted, config, self.run_folder_ = train_in_directory(config, data, self.selection)
        self.config_ = config
        return self._set_model(fitted, classes, labeled)

    def adapt(self, X_target: ArrayLike, y_target: ArrayLike | None = None) -> Self:
        """Return a new fitted estimator for another target, without the sources. This one is unchanged.

        Parameters
        ----------
        X_target : array-like of shape (window, time, channel)
        y_target : array-like of shape (window,), optional
            As in `fit`.

        Returns
        -------
        AdvSKMClassifier
            If this estimator has a `run_folder_`, the new one has its own beside it.
        """
        check_is_fitted(self)
        target = self._validate_target(X_target, self._fitted.classifier.window_shape)
        classes, labeled = encode_target_labels(target, y_target, self._output_classes)
        names = ModelNames(tuple(map(str, classes)), tuple(map(str, range(target.shape[2]))))
        fitted = adapt_fitted_model(self._fitted, target, labeled, names, self.config_.seed)
        log_trust(fitted.trust)
        adapted = object.__new__(type(self))
        adapted.__dict__ = copy.deepcopy({k: v for k, v in vars(self).items() if k != "_fitted"})
        adapted.config_ = replace(self.config_, target="target")
        if self.run_folder_ is not None:
            parent, root = RunDirectory.from_logdir(self.run_folder_), self.run_folder_.parent
            directory = save_adapted_run(parent, fitted, names.classes, "target", target, labeled, root, root)
            adapted.run_folder_ = directory.logdir
        return adapted._set_model(fitted, classes, labeled)

    def suggest_windows(
        self, X_target: ArrayLike, count: int, y_target: ArrayLike | None = None
    ) -> np.ndarray:
        """Return the windows whose labels would help `adapt` most. Two for each class are a good start.

        Parameters
        ----------
        X_target : array-like of shape (window, time, channel)
        count : int
        y_target : array-like of shape (window,), optional
            The labels so far, as in `fit`. Their windows are not suggested again.

        Returns
        -------
        ndarray of shape (count,)
            Indices into `X_target`.
        """
        target = self._validate_windows(X_target)
        is_labeled = find_labeled_windows(target, y_target)
        indices = np.flatnonzero(~is_labeled)[sample_candidates(int((~is_labeled).sum()))]
        return indices[select_windows(self._fitted.classifier, target[indices], count, target[is_labeled])]

    def novelty_score(self, X: ArrayLike) -> np.ndarray:
        """Return how poorly each window fits any class.

        Parameters
        ----------
        X : array-like of shape (window, time, channel)

        Returns
        -------
        ndarray of shape (window,)
            About 1% of the target's windows score over 1. A constant, clipped or wrongly scaled window
            scores 100.
        """
        windows = self._validate_windows(X)
        if (scores := self._fitted.classify_windows(windows)[1]) is None:
            raise UserError(
                "an estimator from version 0.1 has no novelty detector; call adapt, or fit it again"
            )
        return scores

    def predict(self, X: ArrayLike, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """Return the most probable class of each window.

        Parameters
        ----------
        X : array-like of shape (window, time, channel)
        sample_domain : array-like, optional
            Accepted for skada. Every window is classified as the target's.

        Returns
        -------
        ndarray of shape (window,)
            Elements of `classes_`.
        """
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]

    def predict_proba(self, X: ArrayLike, sample_domain: ArrayLike | None = None) -> np.ndarray:
        """Return the class probabilities of each window.

        Parameters
        ----------
        X : array-like of shape (window, time, channel)
        sample_domain : array-like, optional
            As in `predict`.

        Returns
        -------
        ndarray of shape (window, class)
            Columns are in the order of `classes_`.
        """
        windows = self._validate_windows(X)
        probabilities = self._fitted.classifier.predict_probabilities(windows)
        if len(invalid_indices := np.flatnonzero(~np.isfinite(probabilities).all(1))):
            raise UserError(f"X[{invalid_indices[0]}] holds values too large for the model")
        return probabilities[:, np.argsort(self._output_classes)]

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the features that the classifier reads.

        Parameters
        ----------
        X : array-like of shape (window, time, channel)

        Returns
        -------
        ndarray of shape (window, feature)
        """
        windows = self._validate_windows(X)
        return self._fitted.classifier.compute_features(windows)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sample_domain: ArrayLike | None = None,
    ) -> float:
        """Return the accuracy on the labelled windows.

        Parameters
        ----------
        X : array-like of shape (window, time, channel)
        y : array-like of shape (window,)
            Unless -1 is one of `classes_`, its windows are not scored.
        sample_weight : array-like of shape (window,), optional
        sample_domain : array-like, optional
            As in `predict`.

        Returns
        -------
        float
        """
        check_is_fitted(self)
        weights = (column_or_1d(y) != UNLABELED) | (UNLABELED in self.classes_.tolist())
        return super().score(X, y, weights * np.asarray(1.0 if sample_weight is None else sample_weight))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Return the parameters, with the config and the model in their stored forms."""
        state = dict(super().__getstate__())
        if "_fitted" in state:
            del state["trust_"]
            state |= {"config_": self.config_.to_dict(), "_fitted": self._fitted.to_dict()}
        return state | {"format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = format_1.migrate_estimator_state(state)
        require_supported_version(state.pop("format_version", FORMAT_VERSION), "this pickle")
        if "_fitted" in state:
            config = Config.from_dict(state["config_"])
            fitted = FittedModel.from_dict(state["_fitted"], config.eval_batch)
            state |= {"config_": config, "_fitted": fitted, "trust_": fitted.trust}
        super().__setstate__(state)

    def _set_model(self, fitted: FittedModel, classes: np.ndarray, labeled: Windows | None) -> Self:
        """`classes` are those of the model's outputs, where added classes come last."""
        self._fitted, self._output_classes, self.classes_ = fitted, classes, np.sort(classes)
        self.trust_: TrustReport | None = fitted.trust
        self.labeled_window_count_ = len(labeled or ())
        return self

    def _validate_target(self, X_target: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
        target = check_array(
            unwrap_argument(X_target, 3), dtype=np.float32, allow_nd=True, input_name="X_target"
        )
        return self._check_window_shape(target, "X_target", shape)

    def _validate_windows(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        x = validate_data(self, X, dtype=np.float32, allow_nd=True, reset=False)
        return self._check_window_shape(x, "X", self._fitted.classifier.window_shape)

    def _check_window_shape(
        self, x: np.ndarray, name: str, shape: tuple[int, ...] | None = None
    ) -> np.ndarray:
        if x.ndim != 3 or not x.size:
            raise UserError(f"{name} must be [window, time, channel], but has the shape {x.shape}")
        x = x.transpose(0, 2, 1) if self.channels_first else x
        if shape and x.shape[1:] != shape:
            raise UserError(
                f"{name} has windows of {x.shape[1:]} (time, channel), but the sources' are {shape}"
            )
        return x

    def _create_config(self, sources: str, has_target: bool) -> Config:
        require_choice("method", self.method, METHODS)
        require_stored_model(self.method)
        require_choice("selection", self.selection, ("last", "best_source"))
        if self.selection != "last" and self.logdir is None:
            raise UserError("selection='best_source' needs a logdir to keep its checkpoints in")
        if reserved := _RESERVED_SETTINGS.intersection(self.settings or {}):
            raise UserError(f"{min(reserved)} cannot be given in settings")
        method = self.method if has_target or not METHODS[self.method].needs_target else BASELINE_METHOD
        if not has_target and self.method != BASELINE_METHOD:
            warnings.warn("No X_target was given, so the model is trained without adaptation.", stacklevel=3)
        seed = self.random_state
        explicit = {
            "method": method,
            "preset": self.preset or "fast",
            "dataset": "arrays",
            "sources": sources,
            "target": "target" if has_target else "",
            "seed": seed
            if isinstance(seed, int | np.integer)
            else check_random_state(seed).randint(MAX_SEED),
            # The process is the caller's, so its GPU memory is not capped.
            "gpumem": 0,
            **dict.fromkeys(
                ("logdir", "modeldir") if self.logdir is not None else (), fspath(self.logdir or "")
            ),
            **(self.settings or {}),
            **{name: value for name in _NAMED_SETTINGS if (value := getattr(self, name)) is not None},
        }
        # Parameter grids are often made of NumPy's numbers.
        return Config.create(**{k: v.item() if isinstance(v, np.generic) else v for k, v in explicit.items()})

    def _parse_sensors(self, channel_count: int) -> Sensors:
        axes = np.array(self.sensors, object)
        if axes.size and (
            axes.shape[1:] != (3,) or len(set(axes.flat) & set(range(channel_count))) != axes.size
        ):
            raise UserError(
                f"sensors must be like [(0, 1, 2)], with different channels below {channel_count}"
            )
        return parse_sensors(axes.tolist())
