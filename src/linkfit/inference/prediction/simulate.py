"""Simulate responses from a fit, or from a model with stated coefficients."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from math import inf, nan
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import Factor, Numbers
from linkfit.data.source import Source
from linkfit.data.table import TableChunk, row_labels
from linkfit.design.design import Design
from linkfit.engine.objective import ParameterLayout
from linkfit.engine.rank import ColumnBasis
from linkfit.errors import (
    DataError,
    FormulaError,
    OptionError,
    check_whole,
    counted,
    listing,
    suggestion,
)
from linkfit.families import Family, Link, family_and_parts
from linkfit.families.laws import Law
from linkfit.families.outcome import is_fractional
from linkfit.fitting.fit import Fit
from linkfit.fitting.model import Model
from linkfit.fitting.statistics import reported_coefficients
from linkfit.formula.parser import Name, names_in, parse_formula, quote_name
from linkfit.inference.prediction.distribution import (
    MOST_SETS,
    ResponseDistributions,
    check_distribution,
    check_simulation_size,
    make_generator,
    predictor_columns,
)
from linkfit.inference.prediction.new_effects import NewEffects, with_new_effects
from linkfit.inference.prediction.rows import (
    gather_rows,
    outside_bounds,
    row_count,
    warn_of_invalid_means,
)
from linkfit.inference.prediction.view import apply_random
from linkfit.io.sources import open_data
from linkfit.keywords import suggest_keyword


def simulate(
    model: Fit | str,
    data: object = None,
    family: str | Family | None = None,
    *,
    coefficients: Mapping[str, float] | Sequence[float] | pd.Series | None = None,
    draws: int | None = None,
    seed: int | np.random.Generator | None = None,
    trials: object = None,
    weights: object = None,
    random: str | None = None,
    **settings: Any,
) -> pd.Series | pd.DataFrame:
    """Draw new responses from a fit, or from a formula with chosen coefficients.

    A fit's estimates are taken as true, as in R, while a posterior gives each set its own draw of
    the parameters. Responses take the form that they have in data: levels, counts,
    successes for ``cbind``, or proportions. Times are never censored.

    Parameters
    ----------
    model
        A fit, or a formula whose response need not exist yet.
    data
        The rows to draw for; a response is missing where an input is. For a fit, the default is
        the rows used, each as often as its ``frequency`` says.
    family, coefficients
        For a formula. The coefficients are by name, or in the order that a fit would give them.
    draws
        How many sets to draw, as the columns ``sim_1``, ``sim_2``... By default, one Series.
    seed
        Makes the draws repeatable, whatever the number of threads.
    trials, weights
        With ``data``, each row's binomial trials or prior weight: a column, an array or a number.
    random
        For a mixed model. ``"marginal"``, the default, draws new effects for the groups in each
        set. ``"conditional"`` keeps their estimated effects, and draws only those of new groups.
        ``"zero"`` has none. A row whose group is not given is a group of its own.
    **settings
        For a formula: ``link``, ``zero`` and ``formulas`` as in `glm`; ``levels``, the response's
        classes in order; and the family's constants, such as ``theta`` or ``dispersion``.
        The last may be a formula instead.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("breaks ~ tension", lf.datasets.load("warpbreaks"), "poisson")
    >>> lf.simulate(m, draws=3, seed=1).head(2)
       sim_1  sim_2  sim_3
    0     33     32     31
    1     43     33     36
    >>> doses = {"dose": [0, 1, 2, 3]}
    >>> lf.simulate("dead ~ dose", doses, "binomial", coefficients=[-3, 2], trials=20, seed=1)
    0     1
    1     9
    2    17
    3    17
    Name: dead, dtype: int64
    """
    check_whole("draws", draws, most=MOST_SETS, optional=True)
    generator, effects = make_generator(seed), []
    if isinstance(model, Fit):
        stated = {"family": family, "coefficients": coefficients, **settings}
        if given := [name for name, value in stated.items() if value is not None]:
            hint = suggest_keyword(given[0], ["data", "draws", "seed", "trials", "weights"])
            raise OptionError(
                f"A fit has its own family and estimates, so it takes no {listing(given)}. To "
                f"choose them, give a formula in place of the fit.{hint}"
            )
        check_distribution(model, "Simulation")
        response, levels = model.design.response, _response_levels(model.design)
        # The effects that are drawn start from 0.
        centred = "zero" if model.random and random == "marginal" else random
        view = apply_random(model, centred, default="zero", scale="link", errors=None)
        rows = None if data is None else _require_memory(open_data(data))
        responses = _fit_distributions(view, rows, trials, weights, draws or 1)
        effects = NewEffects.of(model, rows, random or "marginal")
    elif isinstance(model, str) and data is not None:
        if random is not None:
            raise OptionError("random= is for a fitted mixed model. With a formula, leave it out.")
        source = _require_memory(open_data(data))
        specified = _SpecifiedModel.of(
            model, source, family or "gaussian", coefficients, **settings
        )
        response, levels, eta = (
            specified.model.design.response,
            settings.get("levels"),
            specified.eta(),
        )
        index, precision = _parse_weights(specified.model.family, source, trials, weights)
        responses = ResponseDistributions(
            specified.model.family, index, eta, specified.dispersion, precision
        )
    else:
        raise OptionError(
            "lf.simulate needs a fit, or a formula and the data to draw for, as in "
            "lf.simulate('y ~ x', data, 'poisson', coefficients=[0, 1])."
        )
    check_simulation_size(len(responses.index), draws or 1)
    with np.errstate(all="ignore"):
        successes, columns = trials is not None or response.width == 2, {}
        sets: Iterator[tuple[Booleans, Law]]
        invalid_mean = np.zeros(len(responses.index), dtype=bool)

        def distribution(each: ResponseDistributions) -> tuple[Booleans, Law]:
            if isinstance(model, Fit):  # stated coefficients that give no valid mean are refused
                invalid_mean[beyond := outside_bounds(model, each.eta) & each.known] = True
                each = replace(each, eta=np.where(beyond, nan, each.eta))
            return each.known, each.law()

        is_posterior = isinstance(model, Fit) and model.can("posterior")
        if drawn := is_posterior or bool(effects):
            count = draws or 1
            own = (
                responses.drawn(view, data, count, generator)
                if is_posterior
                else repeat(responses, count)
            )
            sets = map(distribution, with_new_effects(own, effects, generator))
        else:
            sets = repeat(distribution(responses), draws or 1)
        for place, (known, law) in enumerate(sets, 1):
            values = np.full(len(known), nan)
            values[known] = law.draw(generator) if known.any() else nan
            columns[f"sim_{place}"] = _to_response_type(values, responses, levels, successes)
    result = "missing in the draws concerned" if drawn else "missing"
    warn_of_invalid_means(responses.family, int(invalid_mean.sum()), len(invalid_mean), result)
    table = pd.DataFrame(columns, index=responses.index, copy=False)
    name = "successes" if response.width == 2 else response.label
    if isinstance(model, Fit) and model.random:
        table.attrs["random"] = random or "marginal"
    return table if draws else table["sim_1"].rename(name)


def _fit_distributions(
    fit: Fit, data: Source[TableChunk] | None, trials: object, weights: object, draws: int
) -> ResponseDistributions:
    """The response distributions under a fit, for its own rows or for new ones."""
    if data is None:
        if trials is not None or weights is not None:
            raise OptionError(
                "The fitted rows have their own trials and weights. Give data as well."
            )
        _require_memory(fit.model.data)
        return ResponseDistributions.fitted(fit).repeated(fit, draws)
    if trials is None and weights is None:
        if fit.design.response.width == 2:
            raise OptionError("The fit counts successes, so give the trials of the new rows.")
        weighted = "weights" in fit.design.inputs.extras and not fit.statistics.is_survey
        if weighted and fit.family.weights_divide_variance:
            raise OptionError("The fit has weights, so give those of the new rows, or weights=1.")
    eta = gather_rows(fit, data, lambda rows: predictor_columns(rows.eta())).to_numpy().T
    index, precision = _parse_weights(fit.family, data, trials, weights)
    return ResponseDistributions.of(fit, index, eta, precision)


def _require_memory(data: Source[TableChunk]) -> Source[TableChunk]:
    data.require_memory("Simulation", "Give the rows to draw for as a table in memory.")
    return data


def _parse_weights(
    family: Family, data: Source[TableChunk], trials: object, weights: object
) -> tuple[pd.Index, Floats]:
    """Check the trials or weights of new rows. Returns the rows' labels, and those values."""
    if trials is not None and (not family.kind.has_trials or weights is not None):
        raise OptionError("trials are for a binomial family, and take the place of weights.")
    if weights is not None and not family.weights_divide_variance:
        raise OptionError(f"Weights do not change a {family.name} response. Leave them out.")
    role, given = ("weights", weights) if trials is None else ("trials", trials)
    index = row_labels(data, range(row_count(data)))
    if isinstance(given, str):
        columns = list(data.each(lambda table: table[given]))
    else:
        whole = open_data(pd.DataFrame(index=index), attach={role: 1 if given is None else given})
        columns = list(whole.each(lambda table: table[role]))
    numbers = [column.values for column in columns if isinstance(column, Numbers)]
    kind = "whole numbers" if family.kind.has_trials else "finite numbers"
    values = np.concatenate(numbers) if numbers else np.array([-1.0])
    invalid = (values < 0) | np.isinf(values)
    if invalid.any() or (family.kind.has_trials and is_fractional(values).any()):
        raise DataError(f"The {role} must be {kind} of 0 or more, and some of those given are not.")
    return index, values


def _response_levels(design: Design) -> Sequence[object] | None:
    """The response's classes, as the values that the data has."""
    labels, inputs = design.response.levels, design.inputs
    kind = inputs.expressions[inputs.response or ""].kind
    if labels and kind == "number":
        return pd.to_numeric(pd.Series(labels)).tolist()
    return [False, True] if kind == "boolean" else labels


def _to_response_type(
    values: Floats,
    responses: ResponseDistributions,
    levels: Sequence[object] | None,
    successes: bool,
) -> Any:
    """Convert draws from the scale of the mean to the response's own levels, counts or amounts."""
    family = responses.family
    if successes:
        return _to_integers(values * responses.precision)
    if levels is not None and family.kind.predicts_probability:
        codes, classes = np.nan_to_num(values, nan=-1).astype(np.intp), pd.Index(list(levels))
        if classes.dtype.kind not in "bif":
            return pd.Categorical.from_codes(codes, classes, ordered=family.ordered)
        missing = (codes < 0).any()
        return pd.array(list(levels)).take(codes, allow_fill=True) if missing else classes[codes]
    single = family.kind.has_trials and not (responses.precision > 1).any()
    return _to_integers(values) if single or family.kind.is_count else values


def _to_integers(values: Floats) -> Any:
    """Round to integers, of the nullable type only if some are missing."""
    rounded = np.rint(values)
    return pd.array(rounded, dtype="Int64") if np.isnan(values).any() else rounded.astype(np.int64)


@dataclass(frozen=True)
class _SpecifiedModel:
    """A model with coefficients chosen by the user, for a response that does not exist yet.

    Its parameters are the raw coefficients, with no change of basis.
    """

    model: Model
    layout: ParameterLayout
    parameters: Floats
    dispersion: float

    @staticmethod
    def of(
        formula: str,
        data: Source[TableChunk],
        family: str | Family,
        coefficients: Any,
        *,
        link: str | Link | None = None,
        zero: str | None = None,
        formulas: Mapping[str, str] | None = None,
        levels: Sequence[object] | None = None,
        **constants: Any,
    ) -> "_SpecifiedModel":
        """The model with these coefficients, and these values of the family's constants."""
        spread = (
            constants.pop("dispersion") if isinstance(constants.get("dispersion"), str) else None
        )
        family, others = family_and_parts(family, link, formulas, zero=zero, dispersion=spread)
        model = _placeholder_model(formula, data, family, others, levels)
        if model.design.groupings:
            raise OptionError(
                "A formula with chosen coefficients cannot have random effects, whose variances "
                "would be unknown. Simulate from a fitted mixed model, or draw each group's effect "
                "into a column and give that as an offset."
            )
        if model.design.absorbed:
            raise OptionError(
                "A formula with chosen coefficients cannot have absorbed effects, whose values "
                "would be unknown. Put each row's effect in a column, and give that as an offset."
            )
        family, parts = model.family, model.design.parts
        plain = {
            name: ColumnBasis(part.width, tuple(range(part.width))) for name, part in parts.items()
        }
        layout = ParameterLayout(family, plain)
        items, combinations = reported_coefficients(layout, model.design)
        values = _parse_coefficients(coefficients, [item.name for item in items])
        if family.ordered and not (np.diff(values[-len(family.predictors) :]) > 0).all():
            raise OptionError(
                "The thresholds, which come last, must increase from each to the next."
            )

        places = {
            predictor.name: (predictor.link, span.start)
            for predictor, span in zip(family.predictors, layout.slices, strict=True)
            if predictor.is_constant
        }
        needed = [*places, *(["dispersion"] if family.estimates_dispersion else [])]
        natural = _parse_constants(family, needed, constants)
        known = [link.link(np.array([natural[name]])) for name, (link, _) in places.items()]
        system = np.vstack([combinations, np.eye(layout.size)[[i for _, i in places.values()]]])
        parameters = np.linalg.solve(system, np.concatenate([values, *known]))
        return _SpecifiedModel(model, layout, parameters, natural.get("dispersion", 1.0))

    def eta(self) -> Floats:
        """The linear predictors of every row of the data; NaN where an input is missing."""

        def predict(table: TableChunk) -> Floats:
            rows = self.model.design.new_rows(table)
            batch = self.layout.batch(rows, self.model.matrix_kind())
            eta = np.full((len(batch.matrices), table.rows), nan)
            eta[:, rows.places - table.start] = batch.eta(self.parameters)
            return eta

        return np.hstack(list(self.model.data.each(predict)))


def _placeholder_model(
    formula: str,
    data: Source[TableChunk],
    family: Family,
    formulas: Mapping[str, str],
    levels: Sequence[object] | None,
) -> Model:
    """Build the model on a placeholder response that the family accepts."""
    parsed = parse_formula(formula)
    name = parsed.left.name if isinstance(parsed.left, Name) else "simulated"
    if not isinstance(parsed.left, Name | None) or name in (n.name for n in names_in(parsed.right)):
        raise FormulaError(
            f"The response of {formula!r} does not exist yet, so it must be a plain name that is "
            "not among the predictors. For successes out of several trials, give trials."
        )
    if family.kind.is_categorical and levels is None:
        raise OptionError(f"The {family.name} family needs its classes, as in levels=['a', 'b'].")
    labels = None if levels is None else tuple(map(str, levels))
    if labels is not None and (isinstance(levels, str) or len(set(labels)) < len(labels)):
        raise OptionError(f"levels must be a list of distinct classes, but it is {levels!r}.")

    def with_response(table: TableChunk) -> TableChunk:
        first = labels and Factor(np.zeros(table.rows, dtype=np.int8), labels, "ordered")
        return table.with_columns({name: first or family.kind.example_response})

    data = data.map(with_response)
    formula = f"{quote_name(name)} {replace(parsed, left=None).with_right(parsed.right.text)}"
    design = Design.learn(formula, data, parts=formulas)
    response = replace(design.response, levels=labels, ordered_by_user=True)
    return Model.of(family, replace(design, response=response), data)


def _parse_coefficients(coefficients: Any, names: list[str]) -> Floats:
    """Check coefficients given by name or in order, and return them as an array."""
    expected = f"The model has {counted(len(names), 'coefficient')}: {listing(map(repr, names))}."
    if isinstance(coefficients, Mapping | pd.Series):
        given = dict(coefficients)
        for name in [name for name in given if name not in names]:
            hint = suggestion(str(name), names) or f" {expected}"
            raise OptionError(f"There is no coefficient {name!r}.{hint}")
        if lacking := [repr(name) for name in names if name not in given]:
            raise OptionError(f"Give a value for {listing(lacking)} too, even if it is 0.")
        coefficients = [given[name] for name in names]
    values = list(coefficients) if pd.api.types.is_list_like(coefficients) else []
    if len(values) != len(names):
        raise OptionError(f"{expected} Give each a value, in that order or by name.")
    for name, value in zip(names, values, strict=True):
        if not (isinstance(value, Real) and -inf < float(value) < inf):
            raise OptionError(f"The coefficient {name!r} must be a finite number, not {value!r}.")
    return np.array(values, dtype=float)


def _parse_constants(
    family: Family, needed: list[str], given: Mapping[str, object]
) -> dict[str, float]:
    """Check that exactly the family's constants are given, each in range, and return them."""
    for name in [name for name in given if name not in needed]:
        hint = suggestion(name, [*needed, "coefficients", "levels", "link", "zero", "formulas"])
        raise OptionError(f"The {family.name} family has no setting {name!r}.{hint}")
    ranges = {p.name: p.link.means for p in family.predictors if p.part is None}
    values = {}
    for name in needed:
        value, (least, most) = given.get(name), ranges.get(name, (0, inf))
        least = max(least, 0)
        if not (isinstance(value, Real) and least < float(value) < most):
            kind = (
                "a positive number" if most == inf else f"a number between {least:g} and {most:g}"
            )
            instead = "" if value is None else f", not {value!r}"
            raise OptionError(f"The {family.name} family needs its {name}: give {kind}{instead}.")
        values[name] = float(value)
    return values
