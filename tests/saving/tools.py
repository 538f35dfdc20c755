"""Every public tool, and a way to hold any two answers against each other."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from saving.kinds import new_rows, rows

import linkfit as lf


def _report(fit):
    with tempfile.TemporaryDirectory() as folder:
        return lf.report(fit, Path(folder) / "report.html").read_text(encoding="utf-8")


def _measures(fit):
    names = "deviance", "dispersion", "nobs", "df_resid", "theta", "guess", "iterations", "formula"
    return [getattr(fit, name) for name in names]


WITHOUT_ROWS = {
    "summary": lambda m: [str(m), m._repr_html_()],
    "table": lambda m: lf.table(m),
    "tidy": lambda m: [m.tidy(), m.tidy(exponentiate=True)],
    "coef": lambda m: m.coef,
    "se": lambda m: [m.se, m.vcov],
    "measures": _measures,
    "null_deviance": lambda m: m.null_deviance,
    "aic": lambda m: [m.loglik, m.aic, m.bic],
    "confint": lambda m: m.confint(),
    "confint wald": lambda m: m.confint(0.8, "wald"),
    "r2": lf.r2,
    "smooths": lf.smooths,
    "update with data": lambda m: m.update(data=rows()[:50]).coef,
}
"""What a loaded model answers by itself."""

PREDICTING = {
    "predict": lambda m: [m.predict(new_rows(), scale) for scale in m.family.scales],
    "predictions": lambda m: lf.predictions(m, new_rows(), level=0.9),
    "prediction intervals": lambda m: lf.predictions(m, new_rows(), interval="prediction"),
    "count_probabilities": lambda m: lf.count_probabilities(m, new_rows(), up_to=3),
}
"""The same, for new rows."""

OTHERS = {
    "fitted": lambda m: m.fitted,
    "residuals": lambda m: m.residuals(),
    "residuals studentized": lambda m: m.residuals("studentized"),
    "residuals quantile": lambda m: m.residuals("quantile", seed=1),
    "summary 80%": lambda m: m.summary(0.8),
    "update": lambda m: m.update(". ~ . - x").coef,
    "draws": lambda m: [getattr(m, name, None) for name in ("draws", "priors", "sigma")],
    "anova": lf.anova,
    "anova type 3": lambda m: lf.anova(m, type=3),
    "anova wald": lambda m: lf.anova(m, test="wald"),
    "anova nested": lambda m: lf.anova(m.update(". ~ 1", data=rows()), m),
    "average_predictions": lf.average_predictions,
    "average_predictions new": lambda m: lf.average_predictions(m, at=new_rows()),
    "bootstrap": lambda m: lf.bootstrap(m, 20, seed=1).se,
    "calibration": lf.calibration,
    "check": lf.check,
    "classify": lf.classify,
    "classify new": lambda m: lf.classify(m, newdata=rows()[:30]),
    "compare": lambda m: lf.compare(m, m),
    "contrast": lambda m: lf.contrast(m, dict.fromkeys(m.coef.index[-2:], 1)),
    "count_probabilities fitted": lf.count_probabilities,
    "cross_validate": lambda m: lf.cross_validate(m, 2),
    "decision_boundary": lambda m: lf.decision_boundary(m, "x"),
    "dfbetas": lf.dfbetas,
    "goodness_of_fit": lf.goodness_of_fit,
    "grid": lambda m: lf.grid(m, "x"),
    "icc": lf.icc,
    "influence": lf.influence,
    "interpret": lf.interpret,
    "lift": lf.lift,
    "loo": lf.loo,
    "marginal_means": lambda m: lf.marginal_means(m, "region"),
    "marginal_effects": lf.marginal_effects,
    "marginal_effects new": lambda m: lf.marginal_effects(m, at=new_rows()),
    "pairwise": lambda m: lf.pairwise(m, "region"),
    "posterior_predictive": lambda m: lf.posterior_predictive(m, new_rows(), draws=5, seed=1),
    "predictions fitted": lf.predictions,
    "predictive_check": lambda m: lf.predictive_check(m, draws=20, seed=1),
    "prior_predictive": lambda m: lf.prior_predictive(m, new_rows(), draws=5, seed=1),
    "r2 mcfadden": lambda m: lf.r2(m, "mcfadden"),
    "r2 new": lambda m: lf.r2(m, newdata=rows()[:30]),
    "ranova": lf.ranova,
    "ratios": lf.ratios,
    "roc": lf.roc,
    "roc new": lambda m: lf.roc(m, newdata=rows()[:30]),
    "simulate": lambda m: lf.simulate(m, draws=2, seed=1),
    "simulate new": lambda m: lf.simulate(m, new_rows(), draws=2, seed=1),
    "standardized": lf.standardized,
    "subgroups": lambda m: lf.subgroups(m, "x", by="region"),
    "table of two": lambda m: lf.table(m, m),
    "univariable": lambda m: lf.univariable(m).coef,
    "validate": lambda m: lf.validate(m, 20, seed=1),
    "vif": lf.vif,
}

_DRAWN = (
    *("alpha_search", "binned_residuals", "calibration", "coefficients", "diagnostics", "effects"),
    *("influence", "marginal_effects", "path", "posterior", "qq", "residuals", "roc", "rootogram"),
    *("lift", "random_effects", "survival", "trace"),
)
PICTURES = {
    **{f"plot.{name}": lambda m, name=name: getattr(lf.plot, name)(m) for name in _DRAWN},
    "plot.effect": lambda m: lf.plot.effect(m, "x", points=False),
    "plot.marginal_means": lambda m: lf.plot.marginal_means(m, "region"),
    "plot.decision_boundary": lambda m: lf.plot.decision_boundary(m, "x", "z"),
    "plot.posterior_predictive": lambda m: lf.plot.posterior_predictive(m, draws=20, seed=1),
    "report": _report,
}

TOOLS = WITHOUT_ROWS | PREDICTING | OTHERS | PICTURES


def answer(tool, fit):
    """What the tool gives, or the error of linkfit's own that it raises."""
    with warnings.catch_warnings(action="ignore", category=lf.LinkfitWarning):
        try:
            return _plain(TOOLS[tool](fit))
        except lf.LinkfitError as error:
            return error


def _plain(value):
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, Figure):
        lines = [np.asarray(line.get_xydata()) for axes in value.axes for line in axes.lines]
        return [
            *lines,
            *(text.get_text() for text in value.findobj(lambda a: hasattr(a, "get_text"))),
        ]
    if isinstance(value, pd.Series | pd.DataFrame):
        return pd.DataFrame(value)
    return value if isinstance(value, float) else str(value)


def assert_same(found, expected, tolerance=1e-9):
    """Numbers to a tolerance, and all else exactly."""
    assert type(found) is type(expected) or isinstance(expected, float), (found, expected)
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, rtol=tolerance, atol=tolerance / 1000)
    elif isinstance(expected, float | np.ndarray):
        assert_allclose(found, expected, tolerance, tolerance / 1000)
    else:
        assert str(found) == str(expected)
