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

__all__ = ["NotCertifiedWarning", "SignatureClassifier"]


class NotCertifiedWarning(UserWarning):
    """The classifier predicts, but with no guarantee on the classes' sets."""


class SignatureClassifier(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, BaseEstimator
):
    """Classify points from signatures of at most `bits` bits, with a certificate.

    `transform` gives the integer codes, and `predict` reads nothing else.

    >>> model = SignatureClassifier(bits=8).fit([[0], [1], [5], [6]], ["a", "a", "b", "b"])
    >>> model.predict([[2], [9]]).tolist(), model.certificate_.bits
    (['a', 'b'], 1)

    Args:
        bits, outliers, scale, model: as for `qeclipse_jax.certify`.
        random_state: its `seed`, or None or a `RandomState` from which to draw one.

    Attributes:
        certificate_: it can `verify`, `pack` and `save`, and lists the rows that were `left_out`.
    """

    def __init__(
        self,
        bits: int = 64,
        *,
        outliers: float = 0.1,
        scale: bool = True,
        model: str = "hull",
        random_state: Any = 0,
    ) -> None:
        self.bits, self.outliers, self.scale, self.model = bits, outliers, scale, model
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        points, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(y)
        if self.bits is None:
            raise ValueError("bits must be a whole number, got None")
        if len(classes := np.unique(y)) < 2:
            raise ValueError("at least two classes are needed, but y has one class")
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        options = {name: getattr(self, name) for name in ("bits", "outliers", "scale", "model")}
        named = X if hasattr(self, "feature_names_in_") else points
        cert = certify(named, y, seed=seed, progress=False, **options)
        self.certificate_, self.classes_, self._n_features_out = cert, classes, cert.m
        if not cert.certified:
            warnings.warn(f"{cert}\nIt still predicts.", NotCertifiedWarning, stacklevel=2)
        return self

    def _encode(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        points = validate_data(self, X, reset=False, accept_sparse="csr", dtype=np.float64)
        return self.certificate_.encode(points)

    def transform(self, X: Any) -> np.ndarray:
        return self._encode(X)

    def predict(self, X: Any) -> np.ndarray:
        codes = self._encode(X)
        return self.certificate_.predict(codes).astype(self.classes_.dtype)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.transformer_tags.preserves_dtype = True, []
        return tags
