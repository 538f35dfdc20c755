"""The names of a posterior's parameters, and the priors that users give by those names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import inf, nan

import numpy as np

from linkfit.arrays import Floats
from linkfit.errors import OptionError, listing, suggestion
from linkfit.families.links import Link, Log
from linkfit.fitting.bayes import priors
from linkfit.fitting.bayes.priors import Belief, JointPrior
from linkfit.fitting.penalties import GUESS
from linkfit.fitting.problem import Problem, WorkingModel
from linkfit.fitting.statistics import Coefficient, reported
from linkfit.fitting.uncertainty import PosteriorDraws
from linkfit.priors import Beta, Exponential, LogNormal, Normal, Prior

_CONSTANTS = {"theta": LogNormal(1, 2), "guess": Beta(*GUESS)}


class Inherited(dict[str, Prior]):
    """The priors of an earlier fit, some of whose terms a changed formula may have dropped."""


class _LogSquare(Link):
    """From sigma to the logarithm of the dispersion."""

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
class _Slot:
    """One dimension of a point, and the ways in which a prior can be put on it."""

    default: Belief | None
    """None for an aliased coefficient."""

    forms: Mapping[str, Belief]
    """By its own names. Only one of these may be given."""

    groups: tuple[str, ...] = ()
    """The names that it shares with others, the narrowest first."""


def joint_prior(problem: Problem, given: object, kind: str) -> JointPrior:
    """The priors that were given by name, and defaults for the rest."""
    inherited, given = isinstance(given, Inherited), _checked({} if given is None else given)
    null = priors.null_dispersion(problem) if problem.model.family.estimates_dispersion else 1.0
    slots = [*_coefficient_slots(problem, kind), *_constant_slots(problem, null)]
    known = list(dict.fromkeys(name for slot in slots for name in (*slot.forms, *slot.groups)))
    given = _respelled(given, known)
    for name in given:
        if name not in known and not inherited:
            raise OptionError(_unknown(name, known))
    beliefs = tuple(_chosen(slot, slot.default, given) for slot in slots if slot.default)
    return JointPrior(beliefs, _threshold_gaps(problem))


def extra_draws(problem: WorkingModel, draws: PosteriorDraws) -> dict[str, Floats]:
    """The draws of the parameters that are not coefficients: theta, guess and sigma."""
    points = np.column_stack([draws.values, np.log(draws.dispersions)])
    extras = (next(iter(slot.forms.values())) for slot in _constant_slots(problem, 1.0))
    return {each.name: each.link.inverse(points[:, each.row.argmax()]) for each in extras}


def named_draws(problem: WorkingModel, draws: PosteriorDraws) -> dict[str, Floats]:
    """The draws of each coefficient, NaN if it is aliased, and then the `extra_draws`."""
    items, combinations = reported(problem.layout, problem.model.design)
    values = np.where(combinations.any(axis=1, keepdims=True), combinations @ draws.values.T, nan)
    names = (item.name for item in items)
    return dict(zip(names, values, strict=True)) | extra_draws(problem, draws)


def _checked(given: object) -> Mapping[str, Prior]:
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


def _respelled(given: Mapping[str, Prior], known: list[str]) -> dict[str, Prior]:
    """Under the model's names, whose spaces and order of factors need not be those typed."""

    def bare(name: str) -> tuple[str, list[str]]:
        predictor, _, term = "".join(name.split()).rpartition("~")
        return predictor, sorted(term.split(":"))

    typed: dict[str, str] = {}
    for name in given:
        alike = [] if name in known else [each for each in known if bare(each) == bare(name)]
        own = alike[0] if len(alike) == 1 else name
        if typed.setdefault(own, name) != name:
            raise OptionError(f"{typed[own]!r} and {name!r} are one name. Give only one a prior.")
    return {own: given[name] for own, name in typed.items()}


def _unknown(name: str, known: list[str]) -> str:
    hint = suggestion(name, known)
    if name in ("mean", "zero_probability"):
        hint = " That name is for a predictor that has an intercept and nothing else."
    choices = listing(map(repr, known), conjunction="or", most=30)
    return f"priors has {name!r}, which is not in this model.{hint} The names are {choices}."


def _chosen(slot: _Slot, default: Belief, given: Mapping[str, Prior]) -> Belief:
    own = [name for name in slot.forms if name in given]
    if len(own) > 1:
        raise OptionError(
            f"{listing(map(repr, own))} are one parameter. Give a prior for only one."
        )
    key = next((name for name in (*own, *slot.groups) if name in given), None)
    if key is None:
        return default
    form = slot.forms.get(key) or next(iter(slot.forms.values()))
    belief = replace(form, prior=given[key], given=True)
    if belief.support[0] >= belief.support[1]:
        low, high = belief.link.means
        raise OptionError(
            f"{belief.name!r} lies between {low:g} and {high:g}, where {belief.prior!r} has no "
            "weight. Choose a prior that covers that range."
        )
    return belief


def _coefficient_slots(problem: Problem, kind: str) -> Iterator[_Slot]:
    layout = problem.layout
    items, combinations = reported(layout, problem.model.design)
    columns, spare = priors.column_defaults(problem, kind), layout.family.estimates_dispersion
    ordinal, norms = bool(layout.family.predictors[0].threshold), problem.objective.scale.norms
    for item, row in zip(items, combinations, strict=True):
        plain = Belief(item.name, Normal(), np.append(row, np.zeros(int(spare))))
        forms = {item.name: plain, **_natural_forms(problem, item, plain)}
        if not row.any():
            yield _Slot(None, forms, _groups(problem, item))
            continue
        # The map to coefficients is triangular, so each one's first parameter is its own.
        found = columns[int(np.flatnonzero(row)[0])]
        prior, centred = found.prior, found.row
        if ordinal and item.column.term is None:
            prior = priors.shaped(kind, 0.0, priors.THRESHOLD_SPREAD)
            centred = row + layout.transform[0] - centred
        moved = np.abs(centred - row) @ (1 / norms) > 1e-9 * (np.abs(row) @ (1 / norms))
        padded = np.append(centred, np.zeros(int(spare)))
        yield _Slot(Belief(item.name, prior, padded, centred=moved), forms, _groups(problem, item))


def _groups(problem: Problem, item: Coefficient) -> tuple[str, ...]:
    """A coefficient's term; and, among several classes, its column and term in them all."""
    predictor, (column, term) = item.predictor, (item.column.name, item.column.term)
    if predictor.part is None:
        return ("thresholds",)
    label = column if term is None else problem.model.design.parts[predictor.part].terms[term].label
    own = f"{predictor.name}~{label}" if predictor.name else label
    return (own, column, label) if predictor.part == "mean" else (own,)


def _natural_forms(problem: Problem, item: Coefficient, plain: Belief) -> dict[str, Belief]:
    family, part = problem.model.family, item.predictor.part
    if part is None or family.kind.is_categorical or problem.model.design.parts[part].terms:
        return {}
    own = item.predictor
    if own.is_secondary and not own.has_own_scale:
        return {}
    name, link = (own.parameter, own.link) if own.is_secondary else ("mean", family.link)
    return {name: replace(plain, name=name, link=link)}


def _constant_slots(problem: WorkingModel, null_dispersion: float) -> Iterator[_Slot]:
    layout, family = problem.layout, problem.model.family
    units = np.eye(layout.size + family.estimates_dispersion)
    mean = problem.model.design.parts["mean"]
    taken = {column.name for column in mean.columns} | {term.label for term in mean.terms}

    def free(name: str) -> str:
        return f"({name})" if name in taken else name

    for predictor, own in zip(family.predictors, layout.slices, strict=True):
        if predictor.part is None and not predictor.threshold:
            name, link = free(predictor.name), predictor.link
            prior = _CONSTANTS.get(predictor.name)
            wide = Belief(name, Normal(0, priors.SPREAD), units[own.start])
            natural = Belief(name, prior or Normal(), units[own.start], link)
            yield _Slot(natural if prior else wide, {name: natural})
    if family.estimates_dispersion:
        sigma = Belief(free("sigma"), Exponential(null_dispersion**-0.5), units[-1], _LogSquare())
        square = replace(sigma, name=free("dispersion"), link=Log())
        yield _Slot(sigma, {sigma.name: sigma, square.name: square})


def _threshold_gaps(problem: Problem) -> Floats:
    """Each later threshold's parameter is its distance from the first."""
    layout = problem.layout
    pairs = zip(layout.family.predictors, layout.slices, strict=True)
    later = [own.start for predictor, own in pairs if predictor.threshold and not predictor.part]
    units = np.eye(layout.size + layout.family.estimates_dispersion)[later]
    return np.diff(units, axis=0, prepend=0)
