"""Name a posterior's parameters, and match the user's priors to those names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, nan

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import OptionError, listing, suggestion
from linkfit.families.links import Link, Log
from linkfit.fitting.bayes import priors
from linkfit.fitting.bayes.priors import JointPrior, ParameterPrior
from linkfit.fitting.bayes.variances import (
    CORRELATION_SHAPE,
    FisherZ,
    VarianceBlock,
    component_name,
    variance_blocks,
)
from linkfit.fitting.penalties import GUESSING_PRIOR
from linkfit.fitting.problem import Problem, WorkingModel
from linkfit.fitting.statistics import Coefficient, reported_coefficients
from linkfit.fitting.uncertainty import PosteriorDraws
from linkfit.priors import LKJ, Beta, Exponential, LogNormal, Normal, Prior

_CONSTANT_PRIORS = {"theta": LogNormal(1, 2), "guess": Beta(*GUESSING_PRIOR)}


class InheritedPriors(dict[str, Prior]):
    """Priors carried over from an earlier fit. Those of terms that were dropped are ignored."""


class LogSquare(Link):
    """The link from sigma to the log-dispersion."""

    name, means = "log_square", (0, inf)

    def link(self, mean: Floats) -> Floats:
        return 2 * np.log(mean)

    def inverse(self, eta: Floats) -> Floats:
        return np.exp(eta / 2)

    def slope(self, eta: Floats) -> Floats:
        return np.exp(eta / 2) / 2

    def bend(self, eta: Floats) -> Floats:
        return np.exp(eta / 2) / 4


@dataclass(frozen=True)
class _PriorOptions:
    """One parameter's default prior, and the names under which a user can give another."""

    default: ParameterPrior | None
    """None for an aliased coefficient."""

    forms: Mapping[str, ParameterPrior]
    """The parameter under each of its names, such as sigma and dispersion. Only one may be used."""

    groups: tuple[str, ...] = ()
    """Names that it shares with other parameters, such as its term's, the narrowest first."""


def joint_prior(problem: Problem, given: object, kind: str) -> JointPrior:
    """Build the joint prior from the priors given by name, with defaults for the rest."""
    inherited = isinstance(given, InheritedPriors)
    given = _check_priors({} if given is None else given)
    null = priors.null_dispersion(problem) if problem.model.family.estimates_dispersion else 1.0
    blocks = list(variance_blocks(problem))
    first = problem.layout.size + problem.model.family.estimates_dispersion
    size = first + sum(len(block.entries) for block in blocks)
    parameters = [
        *_coefficient_options(problem, kind),
        *_constant_options(problem, null),
        *_variance_options(problem, blocks, np.eye(size - first, size, first)),
    ]
    known = list(
        dict.fromkeys(name for options in parameters for name in (*options.forms, *options.groups))
    )
    given = _match_names(given, known)
    for name in given:
        if name not in known and not inherited:
            raise OptionError(_unknown_name_message(name, known))
    chosen = [
        _choose_prior(options, options.default, given) for options in parameters if options.default
    ]
    chosen[len(chosen) - (size - first) :] = _as_partial_correlations(
        blocks, chosen[len(chosen) - (size - first) :]
    )
    padded = (replace(each, row=np.pad(each.row, (0, size - len(each.row)))) for each in chosen)
    return JointPrior(tuple(padded), np.pad(_threshold_gaps(problem), ((0, 0), (0, size - first))))


def extra_draws(problem: WorkingModel, draws: PosteriorDraws) -> dict[str, Floats]:
    """The draws of the parameters that are not coefficients: theta, guess and sigma."""
    points = np.column_stack([draws.values, np.log(draws.dispersions)])
    extras = (next(iter(options.forms.values())) for options in _constant_options(problem, 1.0))
    return {each.name: each.link.inverse(points[:, each.row.argmax()]) for each in extras}


def named_draws(problem: WorkingModel, draws: PosteriorDraws) -> dict[str, Floats]:
    """The draws of each coefficient, NaN if it is aliased; the `extra_draws`; and any others."""
    items, combinations = reported_coefficients(problem.layout, problem.model.design)
    values = np.where(combinations.any(axis=1, keepdims=True), combinations @ draws.values.T, nan)
    names = (item.name for item in items)
    return (
        dict(zip(names, values, strict=True)) | extra_draws(problem, draws) | dict(draws.components)
    )


def with_natural_scales(
    problem: WorkingModel, prior: JointPrior, points: Floats, draws: PosteriorDraws
) -> PosteriorDraws:
    """Add the draws of each parameter that has its prior on another scale, such as ``mean``."""
    named = named_draws(problem, draws)
    natural = {
        each.name: each.link.inverse(points @ each.row)
        for each in prior.components
        if each.name not in named and not isinstance(each.prior, LKJ)
    }
    return replace(draws, components={**draws.components, **natural})


def _check_priors(given: object) -> Mapping[str, Prior]:
    """Check that ``priors=`` maps names to priors."""
    if not isinstance(given, Mapping):
        raise OptionError(
            "priors must map names to priors, as in {'age': lf.priors.Normal(0, 1)}, but it is "
            f"{given!r}."
        )
    for name, prior in given.items():
        if not isinstance(prior, Prior):
            raise OptionError(
                f"The prior for {name!r} must come from lf.priors, as lf.priors.Normal(0, 1) "
                f"does, but it is {prior!r}."
            )
    return {str(name): prior for name, prior in given.items()}


def _match_names(given: Mapping[str, Prior], known: list[str]) -> dict[str, Prior]:
    """Key the priors by the model's own names, ignoring spaces and the order of factors."""

    def normalise(name: str) -> tuple[str, list[str]]:
        predictor, _, term = "".join(name.split()).rpartition("~")
        return predictor, sorted(term.split(":"))

    typed: dict[str, str] = {}
    for name in given:
        alike = (
            [] if name in known else [each for each in known if normalise(each) == normalise(name)]
        )
        canonical = alike[0] if len(alike) == 1 else name
        if typed.setdefault(canonical, name) != name:
            raise OptionError(
                f"{typed[canonical]!r} and {name!r} name the same term. Give a prior for only one."
            )
    return {canonical: given[name] for canonical, name in typed.items()}


def _unknown_name_message(name: str, known: list[str]) -> str:
    """The message for a name that is not in the model."""
    hint = suggestion(name, known)
    if name in ("mean", "zero_probability"):
        hint = " That name is for a predictor that has an intercept and nothing else."
    choices = listing(map(repr, known), conjunction="or", most=30)
    return f"priors has {name!r}, which is not in this model.{hint} The names are {choices}."


def _choose_prior(
    options: _PriorOptions, default: ParameterPrior, given: Mapping[str, Prior]
) -> ParameterPrior:
    """Choose the prior given under the parameter's most specific name, or else its default."""
    own = [name for name in options.forms if name in given]
    if len(own) > 1:
        raise OptionError(
            f"{listing(map(repr, own))} describe the same parameter. Give a prior for only one."
        )
    key = next((name for name in (*own, *options.groups) if name in given), None)
    if key is None:
        return default
    form = options.forms.get(key) or next(iter(options.forms.values()))
    parameter = replace(form, prior=given[key], given=True)
    if isinstance(parameter.prior, LKJ) != isinstance(default.prior, LKJ):
        raise OptionError(
            f"{key!r} cannot have the prior {parameter.prior!r}. Correlations, and nothing else, "
            "take lf.priors.LKJ, as in {'cor': lf.priors.LKJ(1)}."
        )
    if parameter.support[0] >= parameter.support[1]:
        low, high = parameter.link.means
        raise OptionError(
            f"{parameter.name!r} lies between {low:g} and {high:g}, where {parameter.prior!r} has "
            "no probability. Choose a prior that covers that range."
        )
    return parameter


def _coefficient_options(problem: Problem, kind: str) -> Iterator[_PriorOptions]:
    """The prior options of each reported coefficient."""
    layout = problem.layout
    items, combinations = reported_coefficients(layout, problem.model.design)
    columns = priors.column_defaults(problem, kind)
    has_dispersion = layout.family.estimates_dispersion
    ordinal, norms = bool(layout.family.predictors[0].threshold), problem.objective.scale.norms
    for item, row in zip(items, combinations, strict=True):
        plain = ParameterPrior(item.name, Normal(), np.append(row, np.zeros(int(has_dispersion))))
        forms = {item.name: plain, **_natural_forms(problem, item, plain)}
        if not row.any():
            yield _PriorOptions(None, forms, _group_names(problem, item))
            continue
        # The map to coefficients is triangular, so each one's first parameter is its own.
        if (default := columns.get(int(np.flatnonzero(row)[0]))) is None:
            continue  # it is penalised, so its prior comes from its smooth's sd
        prior, centred = default.prior, default.row
        if ordinal and item.column.term is None:
            prior = priors.make_prior(kind, 0.0, priors.THRESHOLD_SD)
            centred = row + layout.transform[0] - centred
        is_centred = np.abs(centred - row) @ (1 / norms) > 1e-9 * (np.abs(row) @ (1 / norms))
        padded = np.append(centred, np.zeros(int(has_dispersion)))
        yield _PriorOptions(
            ParameterPrior(item.name, prior, padded, centred=is_centred),
            forms,
            _group_names(problem, item),
        )


def _group_names(problem: Problem, item: Coefficient) -> tuple[str, ...]:
    """The shared names of a coefficient: its term's and, with several classes, its column's."""
    predictor, (column, term) = item.predictor, (item.column.name, item.column.term)
    if predictor.part is None:
        return ("thresholds",)
    label = column if term is None else problem.model.design.parts[predictor.part].terms[term].label
    own = f"{predictor.name}~{label}" if predictor.name else label
    return (own, column, label) if predictor.part == "mean" else (own,)


def _natural_forms(
    problem: Problem, item: Coefficient, plain: ParameterPrior
) -> dict[str, ParameterPrior]:
    """An intercept-only predictor on its natural scale, such as ``mean``, by name."""
    family, part = problem.model.family, item.predictor.part
    if part is None or family.kind.is_categorical or problem.model.design.parts[part].terms:
        return {}
    own = item.predictor
    if own.is_secondary and not own.has_own_scale:
        return {}
    name, link = (own.parameter, own.link) if own.is_secondary else ("mean", family.link)
    return {name: replace(plain, name=name, link=link)}


def _constant_options(problem: WorkingModel, null_dispersion: float) -> Iterator[_PriorOptions]:
    """The prior options of theta, guess and sigma, where the family has them."""
    layout, family = problem.layout, problem.model.family
    units = np.eye(layout.size + family.estimates_dispersion)
    unique_name = partial(_unique_name, problem)
    for k, (predictor, span) in enumerate(zip(family.predictors, layout.slices, strict=True)):
        if predictor.is_constant:
            name, link = unique_name(predictor.name), predictor.link
            prior = _CONSTANT_PRIORS.get(predictor.name)
            centre = priors.typical_value(problem, k) if isinstance(problem, Problem) else 0.0
            wide = ParameterPrior(name, Normal(centre, priors.DEFAULT_SD), units[span.start])
            natural = ParameterPrior(name, prior or Normal(), units[span.start], link)
            yield _PriorOptions(natural if prior else wide, {name: natural})
    if family.estimates_dispersion:
        sigma = ParameterPrior(
            unique_name("sigma"), Exponential(null_dispersion**-0.5), units[-1], LogSquare()
        )
        square = replace(sigma, name=unique_name("dispersion"), link=Log())
        yield _PriorOptions(sigma, {sigma.name: sigma, square.name: square})


def _unique_name(problem: WorkingModel, name: str) -> str:
    """Put a parameter's name in parentheses, if a column or a term has the same."""
    mean = problem.model.design.parts["mean"]
    taken = {column.name for column in mean.columns} | {term.label for term in mean.terms}
    return f"({name})" if name in taken else name


def _variance_options(
    problem: Problem, blocks: Sequence[VarianceBlock], units: Floats
) -> Iterator[_PriorOptions]:
    """The prior options of each sd and each partial correlation, whose rows are these."""
    entries = ((block, *entry) for block in blocks for entry in block.entries)
    for (block, i, j), row in zip(entries, units, strict=True):
        kind, grouping = "sd" if i == j else "cor", block.grouping
        shared = (f"{kind}({grouping.name})", kind) if grouping else ("smooths",)
        if i == j:
            plain = ParameterPrior(block.names[i], block.defaults[i], row, Log())
        else:
            assert grouping
            name = component_name(grouping, *block.columns)
            plain = ParameterPrior(name, LKJ(CORRELATION_SHAPE), row, FisherZ())
        default = replace(plain, centred=i == 0 and block.means is not None)
        groups = tuple(_unique_name(problem, each) for each in shared)
        yield _PriorOptions(default, {plain.name: plain}, groups)


def _as_partial_correlations(
    blocks: Sequence[VarianceBlock], chosen: Sequence[ParameterPrior]
) -> Iterator[ParameterPrior]:
    """Spread each matrix's LKJ prior over its partial correlations, which are then independent.

    That is by Lewandowski, Kurowicka and Joe (2009). The last of them has the matrix's own shape.
    """
    rest = iter(chosen)
    for block in blocks:
        yield (first := next(rest))
        for (_, j), each in zip(block.entries[1:], rest, strict=False):
            if isinstance(each.prior, LKJ):
                shape = each.prior.eta + (len(block.names) - 2 - j) / 2
                each = replace(each, prior=LKJ(shape), centred=first.centred)
            yield each


def _threshold_gaps(problem: Problem) -> Floats:
    """The rows that give the gaps between successive thresholds.

    Each later threshold's parameter is its distance from the first.
    """
    layout = problem.layout
    pairs = zip(layout.family.predictors, layout.slices, strict=True)
    later = [span.start for predictor, span in pairs if predictor.threshold and not predictor.part]
    units = np.eye(layout.size + layout.family.estimates_dispersion)[later]
    return np.diff(units, axis=0, prepend=0)
