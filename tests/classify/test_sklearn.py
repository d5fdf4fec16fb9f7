import pickle

import numpy as np
import pytest
from sklearn import datasets
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import qeclipse_jax as qe
from qeclipse_jax.sklearn import NotCertifiedWarning, SignatureClassifier


@pytest.mark.filterwarnings("ignore::qeclipse_jax.sklearn.NotCertifiedWarning")
@pytest.mark.filterwarnings("ignore:.*almost any labels would certify")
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


@pytest.mark.slow
def test_rounded_weights_cost_little_on_the_digits():
    x, y = datasets.load_digits(return_X_y=True)
    folds = StratifiedKFold(5, shuffle=True, random_state=1)
    accuracy = {
        width: cross_val_score(SignatureClassifier(64, weight_bits=width), x, y, cv=folds).mean()
        for width in (None, 8, 4, 1)
    }
    assert accuracy[8] >= accuracy[None] - 0.005 and accuracy[4] >= accuracy[None] - 0.02
    assert accuracy[1] >= 0.9


@pytest.mark.parametrize(("classes", "bits"), [(2, 8), (5, 10), (5, 9)])
def test_the_decision_function_reads_the_codes_and_agrees_with_predict(classes, bits):
    rng = np.random.default_rng(0)
    y = np.arange(150) % classes
    model = SignatureClassifier(bits).fit(rng.standard_normal((150, 6)) + 11 * np.eye(6)[y], y)
    anywhere = 20 * rng.standard_normal((2000, 6))
    scores = model.decision_function(anywhere)
    np.testing.assert_array_equal(
        scores > 0 if classes == 2 else scores.argmax(axis=1), model.predict(anywhere)
    )
    _, first, same = np.unique(model.transform(anywhere), True, True, axis=0)
    np.testing.assert_array_equal(scores, scores[first][same])


def test_roc_scores_calibration_and_one_against_the_rest():
    x, y = datasets.load_wine(return_X_y=True)
    model = SignatureClassifier(8)
    assert cross_val_score(model, x, y == 1, scoring="roc_auc", cv=3).mean() > 0.93
    calibrated = CalibratedClassifierCV(model, cv=2)
    assert cross_val_score(calibrated, x, y, scoring="roc_auc_ovr", cv=2).mean() > 0.95
    assert calibrated.fit(x, y, sample_weight=1 + y).score(x, y) > 0.95
    assert cross_val_score(OneVsRestClassifier(model), x, y, cv=3).mean() > 0.9


def test_every_keyword_reaches_the_certificate():
    x, y = datasets.load_wine(return_X_y=True)
    options = {"noise": 0.1, "weight_bits": 4, "class_weight": "balanced", "holdout": 0.2}
    by_point = {"sample_weight": 1 + np.arange(178) % 3, "groups": np.arange(178) % 10}
    cert = SignatureClassifier(8, **options).fit(x, y, **by_point).certificate_
    direct = qe.certify(x, y, bits=8, outliers=0.1, scale=True, **options, **by_point)
    np.testing.assert_array_equal(cert.phi, direct.phi)
    assert str(cert) == str(direct) and "2 held-out groups" in str(cert)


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
