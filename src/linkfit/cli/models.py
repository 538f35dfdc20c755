"""Turn a command's options into a fit, or into several fits to the same rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from typer import Option

import linkfit as lf
from linkfit import priors
from linkfit.arrays import Floats
from linkfit.cli.missing import imputation_options, impute
from linkfit.cli.options import (
    Frequency,
    flag,
    option,
)
from linkfit.cli.surveys import SURVEY, SurveyOptions
from linkfit.data.columns import format_level
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.design import Design, mask_unusable, usable_rows
from linkfit.design.variables import ResponseVariable
from linkfit.errors import DataError, OptionError, ResponseError, check_choice, check_whole, counted
from linkfit.families import FAMILIES, LINKS, OTHER_NAMES, Family, Tweedie
from linkfit.families.outcome import is_fractional
from linkfit.formula.terms import update_formula

_MOST_CLASSES = 20
_COUNTS = {
    "poisson": "counts",
    "negative_binomial": "counts that vary more than a Poisson's",
}
_CLASSES = {
    "ordinal": "a rating, or other ordered classes",
    "multinomial": "classes with no order",
}
_MEASUREMENTS = {"gaussian": "measurements"}
_TWO_PARTS = {
    "zero_inflated_poisson": "counts with extra zeros",
    "zero_inflated_negative_binomial": "the same, varying more than a Poisson's",
    "hurdle_poisson": "counts whose zeros all have a model of their own",
    "hurdle_negative_binomial": "the same, varying more than a Poisson's",
}


class FamilyChoice(NamedTuple):
    """A family, and the formula as that family needs it."""

    family: str
    formula: str
    reason: str | None = None
    """Why it was chosen, if the user did not choose it."""

    @property
    def announcement(self) -> str:
        """What to tell the user; nothing, if the choice was their own."""
        said = f"No --family was given, so {self.family} is used: {self.reason}."
        return said if self.reason else ""


class _ResponseValues(NamedTuple):
    """A summary of the response, of bounded size, from which a family is chosen."""

    distinct: Floats
    """In order. Of many, only the lowest few and the highest are kept."""

    whole: bool

    @staticmethod
    def of(values: Floats, whole: bool = True) -> "_ResponseValues":
        distinct = np.unique(values)
        kept = np.delete(distinct, slice(_MOST_CLASSES, -1))
        return _ResponseValues(kept, whole and not is_fractional(distinct).any())

    def merge(self, other: "_ResponseValues") -> "_ResponseValues":
        return _ResponseValues.of(
            np.append(self.distinct, other.distinct), self.whole and other.whole
        )


def _infer_family(
    formula: str, source: Source[TableChunk], extras: Mapping[str, str], *, weighted: bool
) -> FamilyChoice:
    """Infer the family from the response, or raise an error that lists those that could fit."""
    design = Design.learn(formula, source, extras=extras)
    response, name = design.response, design.response.label
    if response.width == 2:
        return FamilyChoice("binomial", formula, f"{name} gives successes and failures")
    responses = source.map(lambda table: np.asarray(design.rows(table).response))
    values, whole = responses.reduce(_ResponseValues.of, _ResponseValues.merge)
    if len(values) == 1:
        raise ResponseError(
            f"{name!r} has the same value in every row used, so nothing predicts it."
        )
    if response.levels or values.tolist() == [0, 1]:
        if len(values) == 2:
            return FamilyChoice("binomial", formula, f"{name} has two values")
    elif weighted and values[0] >= 0 and values[-1] <= 1:
        choices = {"binomial": "proportions, weighted by their trials"} | _MEASUREMENTS
        raise _ambiguous_family(f"{name!r} lies between 0 and 1 and has weights", choices.items())
    elif len(values) == 2:
        low, high = (format_level(value, "number") for value in values.tolist())
        reason = f"{name} has two values, and the higher, {high}, is modelled against {low}"
        return FamilyChoice("binomial", update_formula(design.formula, "factor(.) ~ ."), reason)
    choices = _candidates(response, values) if whole else _MEASUREMENTS
    if choices == _MEASUREMENTS:
        return FamilyChoice("gaussian", formula, f"{name} is continuous")
    held = "classes" if response.levels else "whole numbers"
    count = len(values) if len(values) <= _MOST_CLASSES else f"more than {_MOST_CLASSES}"
    raise _ambiguous_family(f"{name!r} holds {count} distinct {held}", choices.items())


def _ambiguous_family(cause: str, choices: Iterable[tuple[str, str]]) -> OptionError:
    """The error that lists some families, each with what it is for."""
    listed = list(choices)
    width = max(len(name) for name, _ in listed)
    lines = "".join(f"\n  --family {name:<{width}}  {use}" for name, use in listed)
    return OptionError(f"{cause}, so more than one family could fit. Choose one:{lines}")


def _candidates(response: ResponseVariable, values: Floats) -> dict[str, str]:
    if response.levels:
        return _CLASSES | {"lda": "the same, by linear discriminant analysis"}
    counts = _COUNTS if values[0] >= 0 else {}
    return counts | _MEASUREMENTS | (_CLASSES if len(values) <= _MOST_CLASSES else {})


FAMILY_NAMES = [*FAMILIES, "lda"]

_ERRORS = "vcov", "cluster", "correlation", "time", "test", *SURVEY
_SAMPLING = "draws", "chains", "target_accept", "default_prior", "prior"
_TUNING = "folds", "groups", "rule"
_PENALTY = "alpha", "l1_ratio", "standardize", *_TUNING
_L1_RATIOS = {"lasso": 1.0, "ridge": 0.0, "elastic_net": 0.5}


def _column(text: str) -> Any:
    return option("COLUMN", text)


@dataclass(frozen=True, kw_only=True)
class ModelOptions(SurveyOptions):
    """The options of a model, other than its formula and family."""

    link: Annotated[str | None, option("NAME", f"One of {', '.join(LINKS)}.")] = None
    power: Annotated[float | None, option("NUMBER", "A tweedie's power. Default: estimated.")] = (
        None
    )
    weights: Annotated[str | None, _column("Prior weights: a column or an expression.")] = None
    frequency: Frequency = None
    subset: Annotated[str | None, option("CONDITION", "The rows to use, as 'age >= 18'.")] = None
    offset: Annotated[str | None, _column("An offset: a column, or as 'log(years)'.")] = None
    by: Annotated[list[str] | None, _column("One fit for each group of this. Repeatable.")] = None
    zero: Annotated[str | None, option("FORMULA", "The formula for extra zeros, as '~ age'.")] = (
        None
    )
    dispersion: Annotated[
        str | None, option("FORMULA", "The formula for the log of the dispersion, as '~ age'.")
    ] = None
    event: Annotated[str | None, _column("For survival times: 1 for an event, 0 if censored.")] = (
        None
    )
    vcov: Annotated[
        str | None, option("NAME", "Robust standard errors: HC0 to HC3, or with clusters CR2.")
    ] = None
    cluster: Annotated[
        list[str] | None, _column("Cluster the standard errors by this. Repeatable.")
    ] = None
    correlation: Annotated[
        str | None,
        option("NAME", "For GEE, with --cluster: independence, exchangeable, ar1 or unstructured."),
    ] = None
    time: Annotated[str | None, _column("Whole-number times, for ar1 or unstructured.")] = None
    test: Annotated[
        str | None, option("NAME", "t, z or satterthwaite, with random effects or robust errors.")
    ] = None
    method: Annotated[
        str | None,
        option("NAME", "ml, firth or conditional; reml for a mixed model; or nuts or laplace."),
    ] = None
    quadrature: Annotated[
        int | None, option("COUNT", "Nodes that integrate a random effect out; 1 is Laplace.")
    ] = None
    bootstrap: Annotated[
        int | None, option("COUNT", "Take errors and intervals from so many refits, as 1000.")
    ] = None
    bootstrap_kind: Annotated[
        str | None, option("NAME", "nonparametric; or parametric, a mixed model's default.")
    ] = None
    impute: Annotated[
        int | None, option("COUNT", "Impute missing values so many times, and pool the fits.")
    ] = None
    impute_with: Annotated[
        list[str] | None, _column("Impute from this and the model's columns, not all. Repeatable.")
    ] = None
    bayes: Annotated[bool, flag("--bayes", "Draw from the posterior, with weak priors.")] = False
    draws: Annotated[int | None, option("COUNT", "Draws in each chain. Default: 1000.")] = None
    chains: Annotated[int | None, option("COUNT", "How many chains. Default: 4.")] = None
    target_accept: Annotated[
        float | None, option("NUMBER", "The sampler's acceptance rate. 0.99 takes small steps.")
    ] = None
    prior: Annotated[
        list[str] | None, option("NAME=PRIOR", "A prior, as 'sd=HalfNormal(1)'. Repeatable.")
    ] = None
    default_prior: Annotated[str | None, option("NAME", "normal (the default) or student_t.")] = (
        None
    )
    penalty: Annotated[str | None, option("NAME", "lasso, ridge or elastic_net.")] = None
    alpha: Annotated[
        float | None, option("NUMBER", "The penalty's strength. Default: by cross-validation.")
    ] = None
    l1_ratio: Annotated[
        float | None, option("NUMBER", "The lasso's share of an elastic net. Default: 0.5.")
    ] = None
    standardize: Annotated[
        bool | None, Option(help="Penalise slopes per SD, as by default.", show_default=False)
    ] = None
    folds: Annotated[int | None, option("COUNT", "Folds that choose alpha. Default: 10.")] = None
    groups: Annotated[str | None, _column("Keep rows that share this in one fold.")] = None
    rule: Annotated[str | None, option("NAME", "Picks alpha: one_se (the default) or min.")] = None
    seed: Annotated[int | None, option("NUMBER", "The seed of draws, folds or imputations.")] = None

    @property
    def mentions(self) -> list[str]:
        """The options' values that may name columns."""
        named = self._given(["weights", "frequency", "zero", "event", "groups"])
        named |= self._given(["subset", "offset", "dispersion", "time"])
        return [*named.values(), *(self.cluster or ()), *(self.by or ()), *self.survey_mentions]

    def check(self, families: Collection[str], *, seeded: bool = False) -> None:
        """Refuse unknown families, and options that would be ignored. ``seeded`` uses the seed."""
        for family in families:
            check_choice("family", family, FAMILY_NAMES, OTHER_NAMES)
        if "lda" in families:
            self._refuse(set(vars(self)) - {"frequency"}, "does not go with --family lda")
        if self.bayes:
            self._refuse(
                _ERRORS, "does not go with --bayes, whose intervals come from the posterior"
            )
            self._refuse(["quadrature"], "does not go with --bayes")
            self._refuse(["penalty"], "does not go with --bayes, where priors shrink the estimates")
        else:
            self._refuse(_SAMPLING, "goes with --bayes")
            if self.method in ("nuts", "laplace", "prior"):
                raise OptionError(f"--method {self.method} goes with --bayes.")
        self._check_refits()
        self._check_penalty(seeded=seeded)
        if families and "tweedie" not in families:
            self._refuse(["power"], "goes with --family tweedie")

    def choose(self, formula: str, data: Source[TableChunk], family: str | None) -> FamilyChoice:
        """Choose the family that was named, or else the one that the options or response imply."""
        if family is not None:
            return FamilyChoice(family, formula)
        if self.power is not None:
            return FamilyChoice("tweedie", formula, "only it takes --power")
        if self.event is not None:
            reason = "it is the simplest that takes --event. If the hazard may change, use weibull"
            return FamilyChoice("exponential", formula, reason)
        if self.zero is not None:
            raise _ambiguous_family("--zero asks for a count with a zero part", _TWO_PARTS.items())
        return _infer_family(
            formula, data, self._given(["subset"]), weighted=self.weights is not None
        )

    def complete(
        self, choices: Sequence[FamilyChoice], data: Source[TableChunk], progress: bool | None
    ) -> tuple[Sequence[object] | None, str]:
        """With ``--impute``, the completed tables for these models, and Python that makes them."""
        if self.impute is None:
            return None, ""
        formulas, survey = [choice.formula for choice in choices], self.survey(data)
        given = imputation_options(
            data, formulas, self.mentions, self.impute_with, self.cluster, survey
        )
        # With weights or censoring, the family's likelihood is not that of the response alone.
        if self.weights is None and not FAMILIES[choices[0].family].takes_event:
            given["family"] = choices[0].family
        return impute(data, {"m": self.impute, **given, "seed": self.seed, "progress": progress})

    def fit(
        self,
        choice: FamilyChoice,
        data: Source[TableChunk],
        tables: Sequence[object] | None,
        progress: bool | None = None,
    ) -> "lf.Result":
        """Fit the model, to any completed ``tables`` of the data. ``progress`` is a bootstrap's."""
        if choice.family == "lda":
            return lf.lda(choice.formula, data, frequency=self.frequency)
        names = "link", "weights", "frequency", "zero", "event", "vcov", "cluster", "test", "method"
        given = self._given([*names, "subset", "offset", "dispersion", "quadrature", *_SAMPLING])
        given |= self._given(["correlation", "time"])
        if self.penalty is not None:
            given["penalty"] = self._elastic_net(self.penalty)
        if self.cluster and len(self.cluster) == 1:
            (given["cluster"],) = self.cluster
        family: str | Family = choice.family
        if family == "tweedie" and self.power is not None:
            family = Tweedie(given.pop("link", None), power=self.power)
        if survey := self.survey(data):
            given["survey"] = survey
        if "prior" in given:
            given["priors"] = dict(map(_read_prior, given.pop("prior")))
        if self.bayes:
            return lf.bayes_glm(choice.formula, data, family, seed=self.seed, **given)
        model = lf.glm(choice.formula, tables or data, family, **given, **self._given(["by"]))
        if self.bootstrap is None:
            return model
        return lf.bootstrap(
            model, self.bootstrap, self.seed, kind=self.bootstrap_kind, progress=progress
        )

    def _check_refits(self) -> None:
        if self.by:
            self._refuse(["bayes", "bootstrap"], "does not go with --by")
        if self.bootstrap is None:
            self._refuse(["bootstrap_kind"], "goes with --bootstrap")
        else:
            self._refuse(["bayes", "penalty"], "does not go with --bootstrap")
        if self.impute is None:
            self._refuse(["impute_with"], "goes with --impute")
        else:
            check_whole("--impute", self.impute, least=2)
            others = "bayes", "penalty", "bootstrap", "by", "frequency"
            self._refuse(others, "does not go with --impute")

    def _check_penalty(self, *, seeded: bool) -> None:
        if self.penalty is None:
            self._refuse(_PENALTY, "goes with --penalty")
            if not (self.bayes or self._given(["bootstrap", "impute"]) or seeded):
                self._refuse(
                    ["seed"], "goes with --bayes, --bootstrap, --validate, --impute or --penalty"
                )
            return
        check_choice("penalty", self.penalty, list(_L1_RATIOS))
        self._refuse(
            [*_ERRORS, "method"], "does not go with --penalty, which gives no standard errors"
        )
        if self.penalty != "elastic_net":
            self._refuse(["l1_ratio"], "goes with --penalty elastic_net")
        if self.alpha is not None:
            self._refuse(
                [*_TUNING, "seed"], "does not go with --alpha, which skips cross-validation"
            )
        self._elastic_net(self.penalty)

    def _elastic_net(self, name: str) -> "lf.ElasticNet":
        return lf.ElasticNet(**{"l1_ratio": _L1_RATIOS[name], **self._given([*_PENALTY, "seed"])})

    def _given(self, names: Collection[str]) -> dict[str, Any]:
        """Those of these options that are not at their defaults."""
        defaults = {field.name: field.default for field in fields(self) if field.name in names}
        return {n: getattr(self, n) for n in defaults if getattr(self, n) is not defaults[n]}

    def _refuse(self, names: Collection[str], reason: str) -> None:
        for name, value in self._given(names).items():
            raise OptionError(f"--{'no-' * (value is False)}{name.replace('_', '-')} {reason}.")


def _read_prior(text: str) -> tuple[str, priors.Prior]:
    """Read a name and its prior, as ``age=Normal(0, 1)``."""
    name, _, call = text.rpartition("=")
    kind, _, arguments = call.strip().removesuffix(")").partition("(")
    if name:
        check_choice("prior", kind, [each for each in priors.__all__ if each != "Prior"])
        numbers = [float(pd.to_numeric(n, "coerce")) for n in arguments.split(",") if n.strip()]
        with suppress(TypeError):  # too many numbers, or too few
            return name.strip(), getattr(priors, kind)(*numbers)
    raise OptionError(
        f"--prior takes a name and a distribution, as 'age=Normal(0, 1)', not {text!r}."
    )


def fit_to_common_rows(
    modelling: ModelOptions,
    choices: Sequence[FamilyChoice],
    data: Source[TableChunk],
    progress: bool | None,
) -> tuple[list["lf.Result"], list[str]]:
    """Fit every model to the rows that all can use. Also give a note, if any were dropped."""
    tables, _ = modelling.complete(choices, data, progress)
    some_two_part = any(choice.family in _TWO_PARTS for choice in choices)

    def fit(choice: FamilyChoice, rows: Source[TableChunk]) -> "lf.Result":
        spared = some_two_part and choice.family not in _TWO_PARTS
        return (replace(modelling, zero=None) if spared else modelling).fit(choice, rows, tables)

    models = [fit(choice, data) for choice in choices]
    designs = [model.design for model in models]
    if tables or all(design.rows_used == design.rows_total for design in designs):
        return models, []
    common = data.sum(lambda table: int(usable_rows(designs, table).sum()))
    if all(design.rows_used == common for design in designs):
        return models, []
    if not common:
        raise DataError("No row is complete for every model, so they cannot be compared.")
    narrowed = data.map(partial(mask_unusable, designs))
    models = [fit(choice, narrowed) for choice in choices]
    if any(model.design.rows_used != common for model in models):
        raise DataError("These models cannot be given the same rows. Drop the incomplete ones.")
    sentence = (
        f"The models lack values in different rows, so all are fitted to the "
        f"{counted(common, 'row')}, of {designs[0].rows_total:,}, that every one can use."
    )
    return models, [sentence]
