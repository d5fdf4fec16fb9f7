import pickle

import numpy as np
import pytest
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from qeclipse_jax.sklearn import NotCertifiedWarning, SignatureClassifier


@pytest.mark.filterwarnings("ignore::qeclipse_jax.sklearn.NotCertifiedWarning")
@parametrize_with_checks([SignatureClassifier()])
@pytest.mark.slow
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("name", "bits", "least"),
    [
        pytest.param("digits", 32, 0.96, marks=pytest.mark.slow),
        ("digits", 64, 0.97),
        ("wine", 8, 0.96),
        ("iris", 8, 0.94),
        ("breast_cancer", 8, 0.955),
    ],
)
def test_held_out_accuracy(name, bits, least):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    folds = StratifiedKFold(5, shuffle=True, random_state=1)
    run = cross_validate(SignatureClassifier(bits), x, y, cv=folds, return_estimator=True)
    assert run["test_score"].mean() >= least
    for model, (rows, _) in zip(run["estimator"], folds.split(x, y), strict=True):
        assert model.certificate_.verify(x[rows], y[rows]) and model.certificate_.bits <= bits


def test_frames_pipelines_searches_and_pickles():
    x, y = datasets.load_wine(return_X_y=True, as_frame=True)
    y = y.map(dict(enumerate("abc")))
    model = pickle.loads(pickle.dumps(SignatureClassifier(8).fit(x, y)))
    assert model.score(x, y) == 1 and model.certificate_.columns == tuple(x.columns)
    codes = model.set_output(transform="pandas").transform(x)
    assert (model.certificate_.predict(codes) == y).all() and codes.index.equals(x.index)
    grid = {"pca__n_components": [1, 13], "signatureclassifier__bits": [3, 8]}
    search = GridSearchCV(make_pipeline(PCA(), SignatureClassifier(outliers=0.5)), grid, cv=3)
    assert search.fit(x, y).best_params_["pca__n_components"] == 13


@pytest.mark.slow
def test_where_it_cannot_certify_it_warns_and_predicts():
    y = np.arange(400) % 2
    x = np.random.default_rng(0).standard_normal((400, 2)) + y[:, None]
    with pytest.warns(NotCertifiedWarning, match="raise outliers"):
        model = SignatureClassifier(8).fit(x, y)
    assert not model.certificate_.certified and model.score(x, y) > 0.72
