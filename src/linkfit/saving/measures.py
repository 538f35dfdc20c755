"""Save and load the results that need the rows: fit statistics, coefficient tables and notes."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from linkfit import errors
from linkfit.errors import ConvergenceError, DataError, NotApplicableError
from linkfit.fitting.fit import SavedResults
from linkfit.fitting.maximize import Maximum, Solution
from linkfit.fitting.notes import SEPARATION_REMEDIES, Note
from linkfit.fitting.statistics import (
    Coefficients,
    NullDeviance,
    Statistics,
    StoredStatistics,
    reported_coefficients,
)
from linkfit.inference.coefficients import (
    SAVED_LEVEL,
    estimates_risks,
    profile_to_save,
    roots_to_save,
)
from linkfit.inference.diagnostics.check import advice
from linkfit.inference.metrics.r2 import default_kind, has_free_scale, r2
from linkfit.inference.smooths import smooths
from linkfit.messages import restore_mentions
from linkfit.result import Result
from linkfit.saving.absorbed import read_estimates
from linkfit.saving.file import Json, absent, read_array, read_number, write_array, write_number
from linkfit.saving.mixed import read_mixed_results
from linkfit.saving.options import read_family

_WARNINGS = {
    None: None,
    "aliased": errors.AliasedWarning,
    "boundary": errors.BoundaryWarning,
    "sampling": errors.SamplingWarning,
    "separation": errors.SeparationWarning,
    "other": errors.LinkfitWarning,
}
_COLUMNS = "estimate", "std_error", "statistic", "df", "p_value", "conf_low", "conf_high"
_SMOOTH_COLUMNS = "edf", "ref_df", "statistic", "p_value"


@dataclass(frozen=True)
class _RowlessStatistics(StoredStatistics):
    """Saved statistics of a model that has no rows, including those of its null model."""

    null: Any = None
    roughness: Any = None


def write_statistics(statistics: Statistics) -> Json:
    """Deviances, the likelihood and degrees of freedom."""
    null = None
    with suppress(ConvergenceError):
        null = {
            "deviance": write_number(statistics.null.deviance),
            "residual_df": write_number(statistics.null.df_resid),
        }
    return {
        "observations": statistics.nobs,
        "residual_df": statistics.df_resid,
        "design_df": statistics.design_df,
        "coefficients": statistics.coefficients,
        "aic_parameters": write_number(statistics.parameters),
        "deviance": write_number(statistics.deviance),
        "pearson": write_number(statistics.pearson),
        "dispersion": write_number(statistics.dispersion),
        "log_likelihood": write_number(statistics.loglik),
        "exact_fit": statistics.exact,
        "null_model": null,
    }


def read_statistics(
    content: Json, solution: Solution, maximum: Maximum | None, *, with_rows: bool
) -> Statistics:
    """The reverse of `write_statistics`."""
    measures: dict[str, Any] = {
        "design_df": content["design_df"],
        "nobs": int(content["observations"]),
        "df_resid": content["residual_df"],
        "coefficients": content["coefficients"],
        "parameters": read_number(content["aic_parameters"]),
        "deviance": float(content["deviance"]),
        "pearson": float(content["pearson"]),
        "dispersion": float(content["dispersion"]),
        "loglik": float(content["log_likelihood"]),
        "exact": content["exact_fit"],
    }
    if with_rows:
        return StoredStatistics(solution, maximum, **measures)
    null = content["null_model"]
    if null:
        null = NullDeviance(float(null["deviance"]), read_number(null["residual_df"]))
    roughness = absent() if solution.model.has_smooths else None
    return _RowlessStatistics(solution, **measures, null=null or absent(), roughness=roughness)


def write_coefficients(fit: Result) -> Json:
    """The table that ``tidy`` gives, and any 95% profile intervals and likelihood ratios."""
    table, profile, roots = fit.tidy(), profile_to_save(fit), roots_to_save(fit)
    return {
        "table": _write_table(table, _COLUMNS),
        "intervals": table.attrs.get("intervals"),
        "tests": table.attrs.get("tests"),
        "profile_intervals": None if profile is None else write_array(profile),
        "signed_roots": None if roots is None else write_array(roots),
        "without_error": np.flatnonzero(fit.coefficients.pinned).tolist(),
    }


def read_coefficients(content: Json, solution: Solution) -> Coefficients:
    """Rebuild the coefficients, and check that they match the file's own table.

    This verifies that this release reads the file as the release that wrote it did.
    """
    items, combinations = reported_coefficients(solution.layout, solution.model.design)
    table, parameters = _read_table(content["table"]), solution.parameters
    if [item.name for item in items] != table["term"].tolist():
        raise ValueError("its coefficients are not those of its formulas")
    listed, sizes = table["estimate"].to_numpy(), np.abs(combinations) @ np.abs(parameters)
    finite = np.isfinite(listed)
    if not (np.abs(listed - combinations @ parameters) <= 1e-6 * sizes + 1e-12)[finite].all():
        raise ValueError("its coefficients do not agree with its parameters")
    return Coefficients(
        items=tuple(items),
        combinations=combinations,
        aliased=~combinations.any(axis=1) & ~finite,
        limit_value=np.where(finite, 0.0, listed),
        pinned=np.isin(np.arange(len(items)), content["without_error"]),
    )


def write_findings(fit: Result) -> Json:
    """The sections on R², the tests of smooths, notes and advice."""
    kind = default_kind(fit)
    kinds = [kind, "conditional"] if fit.random else [kind, *["adjusted"] * fit.is_linear]
    kinds += ["within"] * bool(fit.absorbed)
    tests = _write_table(smooths(fit), _SMOOTH_COLUMNS) if fit.model.has_smooths else None
    return {
        "r_squared": [_write_r_squared(fit, each) for each in kinds],
        "estimates_risks": estimates_risks(fit),
        "smooth_tests": tests,
        "notes": write_notes(fit),
        "advice": advice(fit),
    }


def write_notes(fit: Result) -> list[Json]:
    """The fit's notes and warnings."""
    codes = {category: code for code, category in _WARNINGS.items()}
    return [{"text": note.text, "warning": codes.get(note.category, "other")} for note in fit.notes]


def read_notes(content: Json) -> tuple[Note, ...]:
    """The reverse of `write_notes`."""
    return tuple(
        Note(restore_mentions(each["text"], SEPARATION_REMEDIES), _WARNINGS[each["warning"]])
        for each in content["notes"]
    )


def read_record(content: Json, text: str) -> SavedResults:
    """The saved results that a model without its rows returns in place of computing them."""
    coefficients, tests = content["coefficients"], content["smooth_tests"]
    table, profile = _read_table(coefficients["table"]), coefficients["profile_intervals"]
    table.attrs.update(intervals=coefficients["intervals"], tests=coefficients["tests"])
    roots, explained = coefficients["signed_roots"], _read_r_squared(content)
    ending = f"Try {read_family(content['family']).remedies.overdispersion}."
    results: dict[Hashable, object] = {
        ("tidy", SAVED_LEVEL): table,
        "signed roots": None if roots is None else read_array(roots, len(table)),
        "binary": content["estimates_risks"],
        "advice": tuple(restore_mentions(each, [ending]) for each in content["advice"]),
        "default R²": next(iter(explained)),
        **{("R²", kind): value for kind, value in explained.items()},
    }
    if profile is not None:
        results["profile", SAVED_LEVEL] = read_array(profile, len(table), 2)
    if "random" in content:
        results |= read_mixed_results(content["random"])
    if "absorbed" in content:
        results["fixed effects"] = read_estimates(content)
    if tests is not None:
        results["smooths"] = _read_table(tests)
    return SavedResults(results, text)


def _read_r_squared(content: Json) -> dict[str, float | str]:
    """Each kind of R², the default first. An earlier release may have defaulted to Nagelkerke's."""
    found: dict[str, float | str] = {
        each["kind"]: each.get("refusal") or float(each["value"]) for each in content["r_squared"]
    }
    family, robust = read_family(content["family"]), bool(content["standard_errors"])
    if next(iter(found)) != "nagelkerke" or not has_free_scale(family, robust=robust):
        return found
    if isinstance(refusal := found["nagelkerke"], str):
        return {"deviance": refusal, **found}
    statistics = content["statistics"]
    return {
        "deviance": 1 - float(statistics["deviance"]) / float(statistics["null_model"]["deviance"]),
        **found,
    }


def _write_r_squared(fit: Result, kind: str) -> Json:
    try:
        return {"kind": kind, "value": write_number(r2(fit, kind))}
    except (ConvergenceError, DataError, NotApplicableError) as refusal:
        return {"kind": kind, "refusal": str(refusal)}


def _write_table(table: pd.DataFrame, columns: tuple[str, ...]) -> list[Json]:
    names = [name for name in columns if name in table]
    rows = zip(table["term"], write_array(table[names].to_numpy(float)), strict=True)
    return [{"term": term, **dict(zip(names, row, strict=True))} for term, row in rows]


def _read_table(rows: list[Json]) -> pd.DataFrame:
    known = dict.fromkeys((*_SMOOTH_COLUMNS[:2], *_COLUMNS))
    names = [name for name in known if name in rows[0]] if rows else _COLUMNS
    numbers = {name: read_array([row[name] for row in rows], len(rows)) for name in names}
    return pd.DataFrame({"term": [row["term"] for row in rows], **numbers})
