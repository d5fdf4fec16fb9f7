"""`certify` as a scikit-learn estimator. It needs the extra: `pip install ".[sklearn]"`."""

import numbers
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .classify.certify import certify
from .classify.points import check_unmasked

__all__ = ["NotCertifiedWarning", "SignatureClassifier"]


class NotCertifiedWarning(UserWarning):
    """The classifier predicts, but with no guarantee on the classes' sets."""


class SignatureClassifier(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, BaseEstimator
):
    """Classify points from signatures of at most `bits` bits, with a certificate.

    `transform` gives the integer codes, and `predict` and `decision_function` read nothing else.

    `decision_function` agrees with `predict`, so `scoring="roc_auc"`, `CalibratedClassifierCV` and
    `OneVsRestClassifier` work. Two classes take one bit, so their score has two values, and its
    area under the ROC curve is just the balanced accuracy. For more classes, scikit-learn's ROC
    scores need probabilities, which `CalibratedClassifierCV` adds.

    >>> model = SignatureClassifier(bits=8).fit([[0], [1], [5], [6]], ["a", "a", "b", "b"])
    >>> model.predict([[2], [9]]).tolist(), model.certificate_.bits
    (['a', 'b'], 1)

    Args:
        bits: The most that a signature may take.
        outliers: The largest share of the points that may be left out, so that the rest certify.
        scale: Divide each column by its standard deviation, inside the certificate.
        model: The convex set that stands for a class: "hull", "ball" or "ellipsoid".
        random_state: The seed of the fit, or None or a `RandomState` from which to draw one.
        noise: Certify every point within this Euclidean distance of a class's set too, in the
            scaled columns if `scale` is true.
        weight_bits: Make each row of Φ a scale times integers of this width.
        class_weight: "balanced", or a dictionary from labels to factors on their points' weights.
        holdout: The share of each class, or of the groups, to keep from the fit. The accuracy on
            them is then in `certificate_.holdout`.

    Attributes:
        certificate_: The `Certificate` of the fit. It can `verify`, `pack` and `save`, and it
            lists the rows that were `left_out`.
        classes_: The labels, sorted.
        n_features_in_: The number of features that `fit` saw.
        feature_names_in_: Their names, if they came with any.
    """

    def __init__(
        self,
        bits: int = 64,
        *,
        outliers: float = 0.1,
        scale: bool = True,
        model: str = "hull",
        random_state: Any = 0,
        noise: float = 0.0,
        weight_bits: int | None = None,
        class_weight: Any = None,
        holdout: float | None = None,
    ) -> None:
        self.bits = bits
        self.outliers = outliers
        self.scale = scale
        self.model = model
        self.random_state = random_state
        self.noise = noise
        self.weight_bits = weight_bits
        self.class_weight = class_weight
        self.holdout = holdout

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the embedding and the tests with `qeclipse_jax.certify`.

        Args:
            X: The points, of shape (N, n).
            y: The label of each point.
            sample_weight: A weight for each point. One of weight 0 takes no part in the fit.
            groups: The group of each point, such as its subject, for `holdout`.

        Returns:
            The estimator itself.

        Warns:
            NotCertifiedWarning: If the classes could not be certified. It still predicts.
        """
        check_unmasked("X", X)
        check_unmasked("y", y)
        points, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(y)
        if self.bits is None:
            raise ValueError("bits must be a whole number, got None")
        classes = np.unique(y)
        if len(classes) < 2:
            raise ValueError("at least two classes are needed, but y has one class")
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31 - 1)

        has_column_names = hasattr(self, "feature_names_in_")
        cert = certify(
            X if has_column_names else points,  # so that the certificate keeps the names
            y,
            bits=self.bits,
            outliers=self.outliers,
            scale=self.scale,
            model=self.model,
            seed=seed,
            progress=False,
            noise=self.noise,
            weight_bits=self.weight_bits,
            holdout=self.holdout,
            groups=groups,
            class_weight=self.class_weight,
            sample_weight=sample_weight,
        )
        self.certificate_ = cert
        self.classes_ = classes[np.isin(classes, cert.labels)]  # weights of 0 may remove a class
        self._n_features_out = cert.m
        if not cert.certified:
            warnings.warn(f"{cert}\nIt still predicts.", NotCertifiedWarning, stacklevel=2)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Turn points into their integer codes.

        Args:
            X: The points, of shape (N, n).

        Returns:
            The int64 codes, of shape (N, m).
        """
        return self._encode(X)

    def predict(self, X: Any) -> np.ndarray:
        """Name each point's class from its codes alone.

        Args:
            X: The points, of shape (N, n).

        Returns:
            For each point, the label that wins the most pairwise tests.
        """
        codes = self._encode(X)
        return self.certificate_.predict(codes).astype(self.classes_.dtype)

    def decision_function(self, X: Any) -> np.ndarray:
        """Score each point's classes from its codes alone, in agreement with `predict`.

        The scores are only as fine as the codes. Two classes take one bit, so their score has just
        two values.

        Args:
            X: The points, of shape (N, n).

        Returns:
            `Certificate.scores`, of shape (N, K). For two classes it is the second's score less
            the first's, of shape (N,), which is positive where the second is predicted.
        """
        codes = self._encode(X)
        scores = self.certificate_.scores(codes)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def _encode(self, X: Any) -> np.ndarray:
        """Always an array, whereas `set_output` may have `transform` return a DataFrame."""
        check_is_fitted(self)
        check_unmasked("X", X)
        points = validate_data(self, X, reset=False, accept_sparse="csr", dtype=np.float64)
        return self.certificate_.encode(points)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = []  # codes are integers
        return tags
