"""A fit as ``--json`` prints it."""

from functools import partial
from typing import Any

import numpy as np

import linkfit as lf
from linkfit.cli.printing import attempt, for_command
from linkfit.inference.coefficients import ratio_of
from linkfit.inference.smooths import smooths
from linkfit.present.summary.base import summary_notes


def fit_to_json(model: "lf.Result", level: float) -> dict[str, Any]:
    """Describe a fit for JSON. Every kind has the same fields, some of them null or empty."""
    design, statistics, table = model.design, model.statistics, model.tidy(level=level)
    raised = model.tidy(exponentiate=True, level=level)
    has_ratio = np.array([item.predictor.ratio is not None for item in model.coefficients], bool)
    ratios: dict[str, Any] = {
        "ratio_name": [ratio_of(model, item.predictor) for item in model.coefficients],
        "ratio": raised["estimate"].where(has_ratio),
        "ratio_low": raised["conf_low"].where(has_ratio),
        "ratio_high": raised["conf_high"].where(has_ratio),
    }
    if isinstance(model, lf.Pooled):
        ratios |= {name: model.pooling[name].to_numpy() for name in ("riv", "fmi")}
    sampling = model.sampling if isinstance(model, lf.Posterior) else None
    return {
        "formula": design.formula,
        "zero_formula": design.parts["zero"].formula if "zero" in design.parts else None,
        "dispersion_formula": getattr(design.parts.get("dispersion"), "formula", None),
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
        "random": _random_to_json(model, level) if model.random else None,
        "absorbed": model.absorbed
        and {
            "levels": dict(
                zip((e.name for e in design.absorbed), model.absorbed.used, strict=True)
            ),
            "rows_dropped": model.absorbed.dropped,
            "exact_df": model.absorbed.is_rank_exact,
            "within_r2": lf.r2(model, "within"),
        },
        "correlation": model.working
        and {
            "structure": model.working.kind,
            "estimates": dict(zip(model.working.names, model.working.values, strict=True)),
            "qic": model.qic,
        },
        "imputations": len(model.fits) or None,
        "deviance": statistics.deviance,
        "null_deviance": statistics.null.deviance,
        "df_resid": statistics.df_resid,
        "dispersion": statistics.dispersion,
        "loglik": statistics.loglik,
        "aic": statistics.aic,
        "bic": statistics.bic,
        "sampling": sampling
        and {name: getattr(sampling, name) for name in ("seed", "chains", "divergences")},
        "bootstrap": _bootstrap_to_json(model) if isinstance(model, lf.Bootstrapped) else None,
        "penalty": _penalty_to_json(model) if isinstance(model, lf.Penalised) else None,
        "warnings": [for_command(note.text) for note in model.notes if note.category],
        "notes": list(map(for_command, summary_notes(model, level))),
    }


def _random_to_json(model: "lf.Result", level: float) -> dict[str, Any]:
    assert model.random
    components = model.variance_components(level)
    return {
        "groups": {each.name: each.size for each in model.design.groupings},
        "quadrature": model.random.nodes,
        "variance_components": components,
        "intervals": for_command(components.attrs["intervals"]),
        "icc": attempt(partial(lf.icc, model))[0],
        "r2_marginal": attempt(partial(lf.r2, model, "marginal"))[0],
        "r2_conditional": attempt(partial(lf.r2, model, "conditional"))[0],
    }


def _bootstrap_to_json(model: "lf.Bootstrapped") -> dict[str, Any]:
    kind, seed, refits, _ = resampling = model.uncertainty.resampling
    return {"kind": kind, "seed": seed, "draws": resampling.count, "failed": len(refits.failures)}


def _penalty_to_json(model: "lf.Penalised") -> dict[str, Any]:
    penalty = model.penalty
    return {
        "alpha": model.alpha,
        "l1_ratio": penalty.l1_ratio,
        "standardize": penalty.standardize,
        "rule": penalty.rule if penalty.is_tuned else None,
        "selected": model.selected,
    }
