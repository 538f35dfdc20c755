"""What ``--json`` says of a fit. docs/command-line.md describes the fields."""

from typing import Any

import numpy as np

import linkfit as lf
from linkfit.cli.remedies import in_options
from linkfit.inference.estimates.risks import ratio_of
from linkfit.inference.estimates.smooths import smooths
from linkfit.present.summary import notes


def of_fit(model: "lf.Result", level: float) -> dict[str, Any]:
    """The same fields for every kind of fit. Those that do not apply are null or empty."""
    design, statistics, table = model.design, model.statistics, model.tidy(level=level)
    raised = model.tidy(exponentiate=True, level=level)
    has_ratio = np.array([item.predictor.ratio is not None for item in model.coefficients], bool)
    ratios: dict[str, Any] = {
        "ratio_name": [ratio_of(model, item.predictor) for item in model.coefficients],
        "ratio": raised["estimate"].where(has_ratio),
        "ratio_low": raised["conf_low"].where(has_ratio),
        "ratio_high": raised["conf_high"].where(has_ratio),
    }
    sampling = model.sampling
    return {
        "formula": design.formula,
        "zero_formula": design.parts["zero"].formula if "zero" in design.parts else None,
        "family": model.family.name,
        "link": model.family.link.name,
        "method": model.method,
        "classes": model.family.classes(design.response),
        "rows_used": design.rows_used,
        "rows_dropped": design.rows_total - design.rows_used,
        "nobs": model.nobs,
        "level": level,
        "intervals": table.attrs["intervals"],
        "errors": None if model.errors is None else str(model.errors),
        "coefficients": table.assign(**ratios),
        "smooths": smooths(model) if model.model.has_smooths else [],
        "constants": {
            name: {"estimate": value, "std_error": error}
            for name, (value, error) in model.constants.items()
        },
        "deviance": statistics.deviance,
        "null_deviance": statistics.null.deviance,
        "df_resid": statistics.df_resid,
        "dispersion": statistics.dispersion,
        "loglik": statistics.loglik,
        "aic": statistics.aic,
        "bic": statistics.bic,
        "sampling": sampling
        and {name: getattr(sampling, name) for name in ("seed", "chains", "divergences")},
        "penalty": _penalty(model) if isinstance(model, lf.Penalised) else None,
        "warnings": [in_options(note.text) for note in model.notes if note.category],
        "notes": list(map(in_options, notes(model, level))),
    }


def _penalty(model: "lf.Penalised") -> dict[str, Any]:
    penalty = model.penalty
    return {
        "alpha": model.alpha,
        "l1_ratio": penalty.l1_ratio,
        "standardize": penalty.standardize,
        "rule": penalty.rule if penalty.is_tuned else None,
        "selected": model.selected,
    }
