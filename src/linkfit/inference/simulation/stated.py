"""A model whose coefficients are chosen rather than estimated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, nan
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linkfit.arrays import Floats
from linkfit.data.columns import Factor
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.design.design import Design
from linkfit.design.parser import parse_formula
from linkfit.design.syntax import Name, names_in, quoted
from linkfit.engine.basis import Basis
from linkfit.engine.batch import Layout
from linkfit.errors import FormulaError, OptionError, counted, listing, suggestion
from linkfit.families import Family, Link, as_family
from linkfit.fitting.coefficients import reported
from linkfit.fitting.formulas import other_formulas
from linkfit.fitting.problem import Model


@dataclass(frozen=True)
class Stated:
    """A model of a response that does not exist yet. Its parameters are the raw coefficients."""

    model: Model
    layout: Layout
    parameters: Floats
    dispersion: float

    @staticmethod
    def of(
        formula: str,
        data: Source[Table],
        family: str | Family,
        coefficients: Any,
        *,
        link: str | Link | None = None,
        zero: str | None = None,
        levels: Sequence[object] | None = None,
        **constants: object,
    ) -> "Stated":
        """The model with these coefficients, and these values of the family's constants."""
        model = _model(formula, data, as_family(family, link), zero, levels)
        family, parts = model.family, model.design.parts
        plain = {name: Basis(part.width, tuple(range(part.width))) for name, part in parts.items()}
        layout = Layout(family, plain)
        items, combinations = reported(layout, model.design)
        values = _in_order(coefficients, [item.name for item in items])
        if family.ordered and not (np.diff(values[-len(family.predictors) :]) > 0).all():
            raise OptionError(
                "The thresholds, which come last, must increase from each to the next."
            )

        places = {
            predictor.name: (predictor.link, own.start)
            for predictor, own in zip(family.predictors, layout.slices, strict=True)
            if predictor.part is None and not predictor.threshold
        }
        needed = [*places, *(["dispersion"] if family.estimates_dispersion else [])]
        natural = _constants(family, needed, constants)
        known = [link.link(np.array([natural[name]])) for name, (link, _) in places.items()]
        system = np.vstack([combinations, np.eye(layout.size)[[i for _, i in places.values()]]])
        parameters = np.linalg.solve(system, np.concatenate([values, *known]))
        return Stated(model, layout, parameters, natural.get("dispersion", 1.0))

    def eta(self) -> Floats:
        """The linear predictors of every row of the data; NaN where an input is missing."""

        def predict(table: Table) -> Floats:
            rows = self.model.design.new_rows(table)
            batch = self.layout.batch(rows, self.model.matrix_kind())
            eta = np.full((len(batch.matrices), table.rows), nan)
            eta[:, rows.places - table.start] = batch.eta(self.parameters)
            return eta

        return np.hstack(list(self.model.data.each(predict)))


def _model(
    formula: str,
    data: Source[Table],
    family: Family,
    zero: str | None,
    levels: Sequence[object] | None,
) -> Model:
    """The model of a constant response that the family accepts: the first level, or else 1."""
    parsed = parse_formula(formula)
    name = parsed.left.name if isinstance(parsed.left, Name) else "simulated"
    if not isinstance(parsed.left, Name | None) or name in (n.name for n in names_in(parsed.right)):
        raise FormulaError(
            f"The response of {formula!r} does not exist yet, so it must be a plain name that is "
            "not among the predictors. For successes out of several trials, give trials."
        )
    if family.support == "classes" and levels is None:
        raise OptionError(f"The {family.name} family needs its classes, as in levels=['a', 'b'].")
    labels = None if levels is None else tuple(map(str, levels))
    if labels is not None and (isinstance(levels, str) or len(set(labels)) < len(labels)):
        raise OptionError(f"levels must be a list of distinct classes, but it is {levels!r}.")

    def with_response(table: Table) -> Table:
        first = Factor(np.zeros(table.rows, dtype=np.int8), labels, "ordered") if labels else 1.0
        return table.with_columns({name: first})

    data = data.map(with_response)
    formula = f"{quoted(name)} ~ {parsed.right.text}"
    design = Design.learn(formula, data, parts=other_formulas(family, zero))
    response = replace(design.response, levels=labels, ordered_by_user=True)
    return Model.of(family, replace(design, response=response), data)


def _in_order(coefficients: Any, names: list[str]) -> Floats:
    """The coefficients as an array, from values by name or in order."""
    expected = f"The model has {counted(len(names), 'coefficient')}: {listing(map(repr, names))}."
    if isinstance(coefficients, Mapping | pd.Series):
        given = dict(coefficients)
        for name in [name for name in given if name not in names]:
            hint = suggestion(str(name), names) or f" {expected}"
            raise OptionError(f"There is no coefficient {name!r}.{hint}")
        if lacking := [repr(name) for name in names if name not in given]:
            raise OptionError(f"Give a value for {listing(lacking)} too, if only 0.")
        coefficients = [given[name] for name in names]
    values = list(coefficients) if pd.api.types.is_list_like(coefficients) else []
    if len(values) != len(names):
        raise OptionError(f"{expected} Give each a value, in that order or by name.")
    for name, value in zip(names, values, strict=True):
        if not (isinstance(value, Real) and -inf < float(value) < inf):
            raise OptionError(f"The coefficient {name!r} must be a finite number, not {value!r}.")
    return np.array(values, dtype=float)


def _constants(family: Family, needed: list[str], given: Mapping[str, object]) -> dict[str, float]:
    """The values of exactly those constants that the family has."""
    for name in [name for name in given if name not in needed]:
        hint = suggestion(name, [*needed, "coefficients", "levels", "link", "zero"])
        raise OptionError(f"The {family.name} family has no setting {name!r}.{hint}")
    highest = {predictor.name: predictor.link.means[1] for predictor in family.predictors}
    values = {}
    for name in needed:
        value, most = given.get(name), highest.get(name, inf)
        if not (isinstance(value, Real) and 0 < float(value) < most):
            kind = "a positive number" if most == inf else f"a number between 0 and {most:g}"
            found = "" if value is None else f", not {value!r}"
            raise OptionError(f"The {family.name} family needs its {name}: give {kind}{found}.")
        values[name] = float(value)
    return values
