"""`Result`, the fitted model that users hold, and the steps that all fitting functions share."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.columns import TEXT, cached_attribute
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.design.sharing import with_shared_columns
from linkfit.display import UntruncatedFrame
from linkfit.errors import OptionError, warn_caller
from linkfit.families import Family
from linkfit.fitting.fit import Fit
from linkfit.fitting.model import Model, check_classes
from linkfit.fitting.uncertainty import Estimates
from linkfit.formula.expressions import DataColumn
from linkfit.formula.offsets import add_offset, has_term, offset_term, remove_offset
from linkfit.formula.terms import update_formula
from linkfit.inference import coefficients
from linkfit.inference.covariance.options import cluster_columns
from linkfit.io.ambiguity import check_ids
from linkfit.io.sources import open_data
from linkfit.keywords import check_keywords, checked_methods
from linkfit.messages import encode, mention, mentions_in

if TYPE_CHECKING:
    from linkfit.inference.prediction.rows import OutputPath
    from linkfit.present.summary.base import Summary


@dataclass(frozen=True)
class PreparedModel:
    """A model built by an earlier call, which a refit may reuse."""

    model: Model

    design_key: Hashable
    """The formulas and options that the design was built from. It is reused only if they match."""

    fit: Fit | None = None
    """The fit before any robust standard errors, if the later call changes only those."""


@dataclass(frozen=True)
class Call:
    """The call that made a fit, which can be repeated with another formula or other options."""

    function: Callable[..., Result]
    data: Source[TableChunk] | PreparedModel | tuple[Source[TableChunk], ...]
    options: Mapping[str, Any]

    @property
    def table(self) -> Source[TableChunk]:
        """The one table that it was given, with any arrays as further columns."""
        assert not isinstance(self.data, tuple)
        return self.data.model.data if isinstance(self.data, PreparedModel) else self.data

    def update(self, design: Design, formula: str = ". ~ .", **options: Any) -> Result:
        """Repeat the call that gave a design, with a change to its formula or other options."""
        changed = design.formula if formula == ". ~ ." else update_formula(design.formula, formula)
        if (offset := self.options.get("offset")) is not None:
            term = offset_term(offset, is_column=offset in design.variables)
            if "offset" in options:
                changed = remove_offset(changed, term)
            elif has_term(formula, term) and not has_term(changed, term):
                options["offset"] = None
        try:
            return self.repeat(changed, **options)
        except OptionError as error:
            for name in (each.option for each in mentions_in(error) if each.is_unwanted):
                if name not in options and self.options.get(name) is not None:
                    hint = f"update keeps the first fit's options, so give it {name}=None."
                    raise OptionError(f"{encode(error)} {hint}") from None
            raise

    def repeat(self, formula: str, **changes: Any) -> Result:
        """Repeat the call with this formula and these changed options."""
        check_keywords(self.function, changes, "update")
        data = self.data
        if isinstance(data, PreparedModel) and not changes.keys() <= {"vcov", "test"}:
            data = replace(data, fit=None)
        return self.function(formula, **{"data": data, **self.options, **changes})


@checked_methods
@dataclass(frozen=True, repr=False, eq=False)
class Result(Fit):
    """A fitted model, as `glm` and `lm` return it.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ age + smoke", lf.datasets.load("birthwt"), family="binomial")
    >>> m.coef.round(3)
    Intercept    0.061
    age         -0.050
    smoke        0.692
    Name: estimate, dtype: float64
    >>> m.predict({"age": [20], "smoke": [1]}).round(3).tolist()
    [0.44]
    """

    call: Call = field(kw_only=True)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def formula(self) -> str:
        """The formula, with any ``.`` written out."""
        return self.design.formula

    @property
    def coef(self) -> pd.Series:
        """The estimates: NaN if aliased or undetermined, and infinite under separation."""
        return self._series(self._estimates.estimate, "estimate")

    @property
    def se(self) -> pd.Series:
        """The standard errors."""
        return self._series(self._estimates.std_error, "std_error")

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of the estimates."""
        covariance = self.coefficients.covariance(self.uncertainty)
        return pd.DataFrame(covariance, index=self._names, columns=self._names)

    @property
    def dispersion(self) -> float:
        """1 where the family fixes it, and otherwise Pearson's estimate, or a mixed model's own.

        For GEE it is the mean squared Pearson residual, whatever the family.
        """
        return self.statistics.dispersion

    @property
    def correlation(self) -> pd.Series | None:
        """GEE's working correlation: one value, one for each pair of times, or none."""
        if self.working is None:
            return None
        names = pd.Index(self.working.names, dtype=TEXT)
        return pd.Series(self.working.values.copy(), names, name=self.working.kind)

    @property
    def qic(self) -> float | None:
        """For GEE, the quasi-likelihood information criterion, in the units of the deviance."""
        return None if self.working is None else self.working.qic(self.deviance, self.normal)

    @property
    def theta(self) -> float | None:
        """An estimated negative binomial shape or beta precision. `constants` has its error."""
        return self.constants.get("theta", (None,))[0]

    @property
    def guess(self) -> float | None:
        """The estimated share of responses that are guesses, for the robust binomial family."""
        return self.constants.get("guess", (None,))[0]

    @property
    def deviance(self) -> float:
        """The residual deviance."""
        return self.statistics.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance of the model with only its intercept and offsets."""
        return self.statistics.null.deviance

    @property
    def loglik(self) -> float:
        """The log-likelihood; NaN for a quasi family."""
        return self.statistics.loglik

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self.statistics.aic

    @property
    def bic(self) -> float:
        """Schwarz's information criterion."""
        return self.statistics.bic

    @property
    def nobs(self) -> int:
        """The number of observations. Rows of weight 0 are not counted."""
        return self.statistics.nobs

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom."""
        return self.statistics.df_resid

    @property
    def iterations(self) -> int:
        """The number of iterations that the optimiser took."""
        return self.solution.iterations

    @property
    def fitted(self) -> pd.Series | pd.DataFrame:
        """The fitted means of the rows used, with the data's index.

        In matched sets, they are conditional on each set's number of cases.
        """
        if not self.estimator.is_conditional:
            return self.predict()
        from linkfit.fitting.conditional.fit import case_probabilities

        return case_probabilities(self.likelihood)

    def residuals(
        self, kind: str = "deviance", seed: int | None = None, *, out: OutputPath = None
    ) -> Any:
        """The residuals of the rows used, with the data's index.

        The kinds are ``"deviance"``, ``"pearson"``, ``"response"``, ``"working"``,
        ``"standardized"``, ``"studentized"`` and ``"quantile"``, which takes a ``seed``.
        ``out`` is as for `predict`.
        """
        from linkfit.inference.diagnostics.residuals import residuals

        return residuals(self, kind, seed=seed, out=out)

    def predict(
        self,
        newdata: object = None,
        scale: str = "response",
        *,
        random: str | None = None,
        out: OutputPath = None,
    ) -> Any:
        """Predictions for new data, one for each row, or else for the rows used.

        A prediction is NaN where an input is missing or the fitted data cannot determine it.
        ``scale="link"`` gives the linear predictor. The result is a Series, or a table with a
        column for each class; for Dask rows, it is lazy. With ``out``, it is written to that
        Parquet file a chunk at a time, and the path is returned. For a mixed model, ``random`` is
        as in `predictions`.
        """
        from linkfit.inference.prediction.predict import predict

        return predict(self, newdata, scale, random=random, out=out)

    def confint(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """Intervals by ``"profile"``, the default where there is a likelihood, or ``"wald"``."""
        ends = coefficients.intervals(self, level, method).ends
        return pd.DataFrame(ends, index=self._names, columns=["conf_low", "conf_high"])

    def tidy(self, exponentiate: bool = False, level: float = 0.95) -> pd.DataFrame:
        """The coefficients, tests and intervals. Standard errors are never exponentiated."""
        table = coefficients.tidy(self, level)
        return UntruncatedFrame.of(
            coefficients.exponentiate_table(table) if exponentiate else table
        )

    def variance_components(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """A mixed model's standard deviations and correlations, with the residual sd last.

        The intervals are by ``"profile"`` or ``"wald"``. The default is the first, unless that
        would be slow; the table's ``attrs["intervals"]`` says which they are.
        """
        from linkfit.inference.mixed.components import variance_components

        return variance_components(self, level, method)

    def random_effects(self, group: str | None = None) -> pd.DataFrame:
        """Each level's estimated effects (conditional modes), for one grouping of a mixed model.

        Their standard errors take the coefficients and variances as known.
        """
        from linkfit.inference.mixed.components import random_effects

        return random_effects(self, group)

    def fixed_effects(self, name: str | None = None) -> pd.Series:
        """The estimates of one set of absorbed effects, such as ``"firm"``, in level order.

        The first set carries the intercept. Each later set is 0 at its first level, and at the
        first of any group of levels that no row connects to the rest. Dropped levels are absent.
        """
        from linkfit.inference.absorbed.table import fixed_effects

        return fixed_effects(self, name)

    def summary(self, level: float = 0.95) -> Summary:
        """Summarise the fit, for printing or for a notebook."""
        return _summary_class(self)(self, self.tidy(level=level), level)

    def update(self, formula: str = ". ~ .", **options: Any) -> Result:
        """Fit again with a changed formula, such as ``". ~ . - age"``, or changed options.

        If the formula and the rows are the same, they are not read or checked again.
        """
        return self.call.update(self.design, formula, **options)

    def save(self, path: str | os.PathLike[str], *, groups: bool = True) -> Path:
        """Write the model as JSON, without its rows, for `load` in this release or any later one.

        The file is written whole or not at all, and its path is returned. With random or absorbed
        effects, it holds the name and the effects of each group, unless ``groups=False``.

        Raises
        ------
        WriteError
            If the file cannot be written, or the family, link or a prior is the user's own code.
        """
        from linkfit.saving import save

        return save(self, path, groups=groups)

    @cached_attribute
    def _estimates(self) -> Estimates:
        """Without any degrees of freedom of their own, which only intervals need."""
        uncertainty = (
            replace(self.normal, own_df=None) if self.uncertainty.own_df else self.uncertainty
        )
        return self.coefficients.estimates(uncertainty)

    @property
    def _names(self) -> pd.Index:
        return _cached_index(tuple(self.coefficients.names)).view()  # which a user may rename

    def _series(self, values: Floats, name: str) -> pd.Series:
        return pd.Series(values.copy(), index=self._names, name=name, copy=False)


def _summary_class(fit: Fit) -> type[Summary]:
    if fit.random:
        from linkfit.present.summary.mixed import MixedSummary

        return MixedSummary
    if fit.absorbed:
        from linkfit.present.summary.absorbed import AbsorbedSummary

        return AbsorbedSummary
    if fit.working:
        from linkfit.present.summary.gee import GeeSummary

        return GeeSummary
    if fit.estimator.is_conditional:
        from linkfit.present.summary.conditional import ConditionalSummary

        return ConditionalSummary
    from linkfit.present.summary.base import Summary

    return Summary


@lru_cache(maxsize=8)
def _cached_index(names: tuple[str, ...]) -> pd.Index:
    """A cached index of names. Making one takes a tenth of a small fit's time."""
    return pd.Index(names, dtype=TEXT)


def formula_options(formulas: Mapping[str, str] | None, **named: str | None) -> dict[str, Any]:
    """The other predictors' formulas, as options for a refit. Those with an option are in that."""
    others = dict(formulas or {})
    options = {name: others.pop(name, formula) for name, formula in named.items()}
    return {**options, "formulas": others} if others else options


def open_model(
    formula: str,
    data: object,
    family: Family,
    extras: Mapping[str, Any],
    *,
    parts: Mapping[str, str] = {},
    expect: Iterable[str] = (),
    threads: int | None = None,
    robust: bool = False,
) -> tuple[PreparedModel, dict[str, Any]]:
    """Build the model of the user's data. Also returns the column name of each extra.

    An extra, such as the weights, is an expression, an array, or None if it was not given.
    The ``"offset"`` becomes a term of the formula.
    The ``"cluster"`` is a column of any type, or several, which only have to be present.
    ``expect`` names any other columns that the call will read, as a survey's are.
    ``robust`` is as for `Model.of`.
    """
    given = {role: value for role, value in extras.items() if value is not None}
    if "event" in given and not family.takes_event:
        raise OptionError(
            f"The {family.name} family has no censoring, so it takes no event. "
            f"For times to an event, use {mention('family', 'weibull')}, 'lognormal' or "
            "'exponential'."
        )
    clusters = cluster_columns(given.get("cluster"))
    arrays = {
        f"({role})": value
        for role, value in given.items()
        if not (isinstance(value, str) or (role == "cluster" and clusters))
    }
    names = {role: f"({role})" if f"({role})" in arrays else given[role] for role in given}
    numeric = {role: name for role, name in names.items() if role not in ("cluster", "offset")}
    required = cluster_columns(names.get("cluster")) or ()
    mentions = [formula, *parts.values(), *numeric.values(), *required, *expect]
    mentions += [names["offset"]] if "offset" in names else []
    earlier = data if isinstance(data, PreparedModel) else None
    rows = earlier.model.data if earlier else data
    source = open_data(rows, attach=arrays, expect=map(str, mentions), threads=threads)
    for role, name in names.items():
        if name == f"({role})" and not source.ask(partial(_has_column, name)):
            raise OptionError(
                f"The fit was given its {role} as an array, which other rows do not have. Give "
                f"{role}= again, with the new data."
            )
    if (offset := names.get("offset")) is not None:
        is_column = source.ask(partial(_has_column, offset))
        formula = add_offset(formula, offset_term(offset, is_column=is_column))
    # Classes are read from the response as levels, and other responses as numbers.
    design_key = tuple(parts.items()), tuple(numeric.items()), required, family.kind.is_categorical
    if earlier and source is rows and earlier.design_key == (formula, design_key):
        if earlier.fit and (robust or earlier.model.family.has_likelihood == family.has_likelihood):
            return earlier, names
        design = earlier.model.design
    else:
        design = Design.learn(formula, source, parts=parts, extras=numeric, required=required)
        design = with_shared_columns(design)
        for name in required:
            check_ids(source, name, "cluster")
        groupings = *design.groupings, *design.absorbed
        for key in dict.fromkeys(key for each in groupings for key in each.keys):
            if isinstance(column := design.inputs.expressions[key], DataColumn):
                check_ids(source, column.label, "grouping")
    model = Model.of(family, design, source, robust=robust)
    if family.kind.is_categorical:
        check_classes(model.design, model.family, model.rows)
    return PreparedModel(model, (design.formula, design_key)), names


def _has_column(name: str, table: TableChunk) -> bool:
    return name in table


def issue_warnings(fit: Fit) -> None:
    """Issue the fit's warnings, attributed to the nearest line of code outside linkfit."""
    for note in fit.notes:
        if note.category:
            warn_caller(note.text, note.category)
