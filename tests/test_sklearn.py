"""The estimators: scikit-learn's own checks, its own estimators' numbers, and data frames."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import linkfit as lf
from linkfit.sklearn import GLMClassifier, GLMRegressor, estimators

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(200, 4)) * [1, 3, 0.5, 1] + [0, 10, -2, 0]
ETA = (X - X.mean(axis=0)) @ [0.6, -0.1, 0.8, 0]
WEIGHTS = GENERATOR.uniform(0.2, 3, len(X))
AMOUNTS = GENERATOR.gamma(4, np.exp(ETA) / 4)
COUNTS = GENERATOR.poisson(np.exp(ETA))
CLASSES = np.array(["c", "a", "b"])[np.digitize(ETA + GENERATOR.logistic(size=len(X)), [-0.7, 0.7])]
TIGHT = {"tol": 1e-12, "solver": "newton-cholesky"}

BIRTHS, IRIS = lf.datasets.load("birthwt"), lf.datasets.load("iris")


@pytest.mark.parametrize(
    "estimator",
    [
        GLMRegressor(),
        GLMRegressor("poisson", alpha=0.01, l1_ratio=0.5),
        GLMClassifier(),
        GLMClassifier(alpha=0.01),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::linkfit.LinkfitWarning")
def test_every_check_of_scikit_learn_passes(estimator):
    results = check_estimator(estimator, on_skip=None)
    unrun = {each["check_name"] for each in results if each["status"] != "passed"}
    assert len(results) > 50
    assert unrun <= {"check_array_api_input"}  # scikit-learn skips it without SCIPY_ARRAY_API


@pytest.mark.parametrize(
    ("ours", "theirs", "y"),
    [
        (GLMRegressor(), linear_model.LinearRegression(), AMOUNTS),
        (
            GLMRegressor(fit_intercept=False),
            linear_model.LinearRegression(fit_intercept=False),
            AMOUNTS,
        ),
        (GLMRegressor("poisson"), linear_model.PoissonRegressor(alpha=0, **TIGHT), COUNTS),
        (GLMRegressor("poisson"), linear_model.PoissonRegressor(alpha=0, **TIGHT), AMOUNTS),
        (
            GLMRegressor("gamma", link="log", alpha=0.3, l1_ratio=0, standardize=False),
            linear_model.GammaRegressor(alpha=0.3, **TIGHT),
            AMOUNTS,
        ),
        (
            GLMRegressor(lf.families.Tweedie(power=1.5)),
            linear_model.TweedieRegressor(power=1.5, alpha=0, **TIGHT),
            COUNTS,
        ),
        (
            GLMRegressor(alpha=0.2, l1_ratio=0.7, standardize=False),
            linear_model.ElasticNet(alpha=0.2, l1_ratio=0.7, tol=1e-12),
            AMOUNTS,
        ),
    ],
)
def test_regressors_agree_with_scikit_learns(ours, theirs, y):
    ours.fit(X, y, WEIGHTS), theirs.fit(X, y, WEIGHTS)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    assert ours.intercept_ == pytest.approx(theirs.intercept_, abs=1e-6)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6)


@pytest.mark.parametrize("y", [CLASSES, CLASSES == "a"], ids=["three", "two"])
@pytest.mark.parametrize("alpha", [0, 0.05])
def test_classifiers_agree_with_scikit_learns(y, alpha):
    ours = GLMClassifier(alpha=alpha, l1_ratio=0, standardize=False).fit(X, y, WEIGHTS)
    strength = 1 / (alpha * WEIGHTS.sum()) if alpha else np.inf
    theirs = linear_model.LogisticRegression(C=strength, **TIGHT).fit(X, y, WEIGHTS)
    assert ours.classes_.tolist() == theirs.classes_.tolist()
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)
    for method in "predict_proba", "predict_log_proba", "decision_function":
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-6)
    assert (ours.predict(X) == theirs.predict(X)).all()


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("columns", [4, 60])
def test_a_multinomial_elastic_net_meets_the_conditions_of_its_minimum(
    l1_ratio, fit_intercept, columns
):
    x = np.hstack([X, np.random.default_rng(1).normal(size=(len(X), columns - 4))])[:50]
    y, shares, alpha = CLASSES[:50], WEIGHTS[:50] / WEIGHTS[:50].sum(), 0.04
    model = GLMClassifier(alpha=alpha, l1_ratio=l1_ratio, fit_intercept=fit_intercept)
    errors = (y[:, None] == model.fit(x, y, WEIGHTS[:50]).classes_) - model.predict_proba(x)
    deviation = np.sqrt(shares @ (x - shares @ x) ** 2)
    slopes = model.coef_ * deviation
    pull = errors.T * shares @ x / deviation / alpha - (1 - l1_ratio) * slopes
    assert 0 < np.count_nonzero(slopes) < slopes.size
    assert_allclose(pull[slopes != 0], l1_ratio * np.sign(slopes[slopes != 0]), atol=1e-6)
    assert np.abs(pull).max() <= l1_ratio + 1e-6
    assert np.allclose(shares @ errors, 0, atol=1e-8) == fit_intercept


def test_a_multinomial_lasso_does_not_depend_on_the_columns_origins():
    near, far = (GLMClassifier(alpha=1e-3).fit(X + shift, CLASSES) for shift in (0, 1e8))
    assert_allclose(far.coef_, near.coef_, atol=1e-6)
    assert_allclose(far.predict_proba(X + 1e8), near.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_a_frame_may_have_any_names_and_categories(convert):
    race = BIRTHS.race.map({1: "white", 2: "black", 3: "other"})
    columns = {"y": BIRTHS.age, "a `b` ~ \\": BIRTHS.lwt, "Intercept": BIRTHS.smoke == 1, ".": race}
    frame = convert(pd.DataFrame(columns | {" ": BIRTHS.ftv}).set_axis(BIRTHS.age))
    model = GLMClassifier().fit(frame, BIRTHS.low)
    plain = lf.glm("low ~ age + lwt + smoke + race + ftv", BIRTHS.assign(race=race), "binomial")
    assert_allclose([*model.intercept_, *model.coef_[0]], plain.coef, rtol=1e-9)
    assert_allclose(model.result_.se, plain.se, rtol=1e-9)
    assert_allclose(model.predict_proba(frame)[:, 1], plain.fitted, rtol=1e-9)
    assert model.feature_names_in_.tolist() == [*columns, " "]
    assert len(model.coef_names_) == 6


def test_a_formula_gives_offsets_and_transforms():
    terms = "~ log(age) + factor(race) + offset(log(lwt))"
    model = GLMRegressor("negative_binomial", formula=terms).fit(BIRTHS, BIRTHS.ftv)
    plain = lf.glm(f"ftv {terms}", BIRTHS, "negative_binomial")
    assert_allclose(model.predict(BIRTHS), plain.fitted, rtol=1e-9)
    assert model.coef_names_.tolist() == plain.coef.index[1:].tolist()


def test_ordinal_classes_keep_their_ranks_and_their_sorted_columns():
    ranked = pd.Series(pd.Categorical(CLASSES, ["c", "a", "b"], ordered=True))
    model = GLMClassifier("ordinal").fit(X, ranked)
    plain = lf.glm("y ~ .", pd.DataFrame(X).add_prefix("x").assign(y=ranked), "ordinal")
    assert_allclose(model.predict_proba(X), plain.fitted[["a", "b", "c"]], rtol=1e-9)
    assert_allclose(model.coef_[0], plain.coef[:4], rtol=1e-9)


def test_a_lopsided_link_predicts_the_likelier_class():
    model = GLMClassifier(link="cloglog").fit(X, CLASSES == "b")
    assert (model.predict(X) == (model.predict_proba(X)[:, 1] > 0.5)).all()


def test_separated_classes_warn_and_get_finite_predictions_at_the_limit():
    flowers = IRIS.drop(columns="species")
    with pytest.warns(lf.SeparationWarning):
        model = GLMClassifier().fit(flowers, IRIS.species)
    assert model.alpha_ == 1e-8
    assert np.isfinite(model.coef_).all()
    assert not np.isfinite(model.result_.coef).all()
    assert_allclose(model.predict_proba(flowers), model.result_.fitted, atol=1e-3)
    between = (flowers.iloc[[0]] + flowers.iloc[60]) / 2
    assert model.predict_proba(between).sum() == pytest.approx(1)


def test_one_hot_columns_are_redundant_but_predict_as_a_factor_does():
    looms = lf.datasets.load("warpbreaks")
    factors = looms[["wool", "tension"]]
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), GLMRegressor("poisson"))
    with pytest.warns(lf.AliasedWarning):
        pipeline.fit(factors, looms.breaks)
    plain = lf.glm("breaks ~ wool + tension", looms, "poisson")
    assert_allclose(pipeline.predict(factors), plain.fitted, rtol=1e-7)
    low, high, new = pipeline.predict(pd.DataFrame({"wool": ["B", "A", "C"], "tension": "L"}))
    assert new == pytest.approx((low * high) ** 0.5)


def test_a_search_gives_the_same_in_parallel():
    pipeline = make_pipeline(StandardScaler(), GLMClassifier())
    grid = {"glmclassifier__alpha": [0, 0.01, 10], "glmclassifier__standardize": np.array([True])}
    search = GridSearchCV(pipeline, grid, cv=3)
    with parallel_config("threading"):  # the checks above show that an estimator pickles
        found = [clone(search).set_params(n_jobs=jobs).fit(X, CLASSES) for jobs in (1, 2)]
    assert_allclose(*(each.cv_results_["mean_test_score"] for each in found))
    assert found[1].best_params_["glmclassifier__alpha"] < 10


def test_alpha_can_be_left_to_cross_validation():
    model = GLMRegressor("poisson", alpha="cv").fit(X, COUNTS)
    assert model.alpha_ == model.result_.cv.alpha_one_se
    assert_allclose(model.coef_, clone(model).set_params(alpha=model.alpha_).fit(X, COUNTS).coef_)


@pytest.mark.parametrize(
    ("estimator", "x", "y", "words"),
    [
        (GLMRegressor("multinomial"), X, COUNTS, "Use GLMClassifier"),
        (GLMClassifier("poisson"), X, CLASSES, "Use GLMRegressor"),
        (GLMClassifier("ordinal"), X, CLASSES, "order of the classes"),
        (GLMClassifier(alpha="cv"), X, CLASSES, "GridSearchCV"),
        (GLMRegressor(alpha=-1), X, COUNTS, "0 or more"),
        (GLMRegressor("gamma"), X, COUNTS, "positive"),
        (GLMRegressor(formula="y ~ x0"), X, COUNTS, "must start with ~"),
        (GLMRegressor(formula="~ x0 + (1 | x1)"), X, COUNTS, "no random effects.*lf.glm"),
        (GLMClassifier(formula="~ (1 | x1)", alpha=1), X, CLASSES, "no random effects.*lf.glm"),
        (GLMRegressor(formula="~ x0 + I(y > 1)"), X, COUNTS, "predict itself"),
        (GLMRegressor(formula="~ ifelse(x0 > 0, x1, NA)"), X, COUNTS, "gives NA"),
        (GLMRegressor(), pd.DataFrame({"g": ["a", None, "b"]}), [1, 2, 3], "'g' is missing"),
    ],
)
def test_bad_input_is_a_value_error_with_a_remedy(estimator, x, y, words):
    with pytest.raises(ValueError, match=words):
        estimator.fit(x, y)


def test_an_unseen_level_is_named():
    model = GLMRegressor().fit(IRIS[["species"]], IRIS.sepal_width)
    with pytest.raises(ValueError, match="'species' has the level 'rosa'"):
        model.predict(pd.DataFrame({"species": ["rosa"]}))


@pytest.mark.parametrize("spare", [0, -1])
def test_a_sparse_matrix_is_made_dense_up_to_a_limit(monkeypatch, spare):
    monkeypatch.setattr(estimators, "MOST_DENSE_CELLS", X.size + spare)
    with pytest.raises(ValueError, match="past the limit") if spare else nullcontext():
        found = GLMRegressor().fit(sparse.csr_array(X), AMOUNTS)
        assert_allclose(found.coef_, GLMRegressor().fit(X, AMOUNTS).coef_)
