"""Fit one model to each group of rows, for ``by=``.

The design is learned once, from all the rows, so a coefficient means the same in every group.
Groups with an ordinary maximum are fitted together, a stack at a time. Any other is given to the
function that the user called, so it gets exactly what its own fit would. On Dask the rows are first
shuffled, so that each group lies in one partition and is fitted by the worker that holds it.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from linkfit.arrays import Booleans, Integers
from linkfit.data.columns import TEXT, Numbers
from linkfit.data.source import Source, threaded_map
from linkfit.data.table import TableChunk, join_chunks, select_rows
from linkfit.design.design import Design
from linkfit.design.groups import Grouping, GroupLevels
from linkfit.design.model_frame import CompleteCases, ModelFrameSpec
from linkfit.design.model_matrix import TermVariable
from linkfit.errors import (
    SURVEY,
    AliasedWarning,
    DataError,
    LinkfitError,
    OptionError,
    counted,
    no_such_column,
    warn_caller,
    withheld_warnings,
)
from linkfit.families import Family
from linkfit.fitting.fit import Fit
from linkfit.fitting.groups import GroupEstimates, GroupStacks
from linkfit.fitting.model import Model
from linkfit.fitting.notes import Note, aliasing_notes
from linkfit.fitting.problem import build_problem
from linkfit.fitting.statistics import reported_coefficients
from linkfit.formula.expressions import DataColumn
from linkfit.formula.parser import parse_formula, quote_name
from linkfit.formula.terms import has_absorbed_effects, has_dot
from linkfit.inference.by_group import GroupFits
from linkfit.inference.effects.average import parse_by
from linkfit.io.ambiguity import check_ids
from linkfit.io.sources import open_data
from linkfit.io.stream import Progress
from linkfit.messages import encode, in_python, mention
from linkfit.result import Call, PreparedModel, Result

_MODEL_OPTIONS = (
    *("family", "link", "zero", "dispersion", "formulas"),
    *("weights", "frequency", "event", "subset", "offset"),
)
"""The options that leave a fit a plain maximum of the likelihood, with its own standard errors."""


def check_by(by: object, formula: str, *, survey: object, penalty: object) -> tuple[list[str], str]:
    """Check ``by`` and its company. Return its columns, and the formula with those out of ``.``."""
    if not (names := parse_by(by)):
        raise OptionError(f"{mention('by')} needs the name of at least one column.")
    if survey is not None:
        raise OptionError(
            f"A group's standard errors need the whole of a {SURVEY}, so that takes no "
            f"{mention('by')}. Fit each group with {mention('subset')}, or add an interaction."
        )
    if penalty is not None:
        raise OptionError(
            f"{mention('by')} gives a table of tests, and a fit with a {mention('penalty')} has "
            f"none. Fit each group with {mention('subset')}."
        )
    if has_absorbed_effects(formula):
        raise OptionError(
            "Each group would have other levels of the effects after the bar, so those do not go "
            f"with {mention('by')}. Fit each group with {mention('subset')}."
        )
    removed = "".join(f" - {quote_name(name)}" for name in names)
    return names, formula + removed * has_dot(parse_formula(formula))


def fit_by_group(call: Call, names: Sequence[str]) -> Any:
    """Make a call once for each group of these columns. Its data must be a `PreparedModel`."""
    assert isinstance(call.data, PreparedModel)
    model, data = call.data.model, call.data.model.data
    if not data.on_cluster:
        data.require_memory(
            f"A fit with {mention('by')}",
            f"Load the columns that it uses with {in_python('lf.read')}, or use a Dask table.",
        )
    grouping, ungrouped = _learn_groups(model, names)
    fitter = _GroupFitter.of(call, grouping)
    if data.on_cluster:
        frames: Any = data
        parts = frames.rearranged(lambda frame: frame.shuffle(names)).each(fitter.fit_all)
        rows_of: Callable[[int], Source[TableChunk]] = partial(_rows_on_cluster, frames, grouping)
    else:
        table = join_chunks(data)
        parts = [fitter.fit_all(table, data.threads, progress=None)]
        rows_of = _Membership.of(grouping, table, data.threads).rows_of
    found, problems = fitter.missing_estimates(grouping.size), dict[int, Sequence[Note]]()
    for groups, estimates, notes in parts:
        found.fill(groups, estimates)
        problems |= notes
    if np.isnan(found.statistics[:, 0]).all():
        raise DataError(
            f"None of the {counted(grouping.size, 'group')} of {grouping.name} could be fitted. "
            f"For {grouping.levels[0]!r}: {encode(problems[0][0].text)}"
        )
    fits = GroupFits(
        _as_index(grouping),
        fitter.terms,
        found,
        problems,
        ungrouped,
        partial(fitter.fit_one, rows_of),
        partial(replace(call, options={**call.options, "by": names}).update, model.design),
    )
    for text, category in fits.warnings():
        assert category
        warn_caller(text, category)
    return fits


def _learn_groups(model: Model, names: Sequence[str]) -> tuple[Grouping, int]:
    """Find the groups that have rows, complete or not, and count the rows that have no group."""
    data, design = model.data, model.design
    for name in names:
        if not data.ask(partial(_has_column, name)):
            hint = no_such_column(name, data.ask(lambda table: table.names))
            raise DataError(f"{mention('by')} takes a column's name. {hint}")
        if name in design.variables or name in design.response.variables:
            raise OptionError(
                f"{name!r} is the same in all the rows of a group, so it cannot be in the formula "
                f"as well as in {mention('by')}. Take it out of one."
            )
        check_ids(data, name, "grouping")
    kinds = data.ask(lambda table: tuple(table[name].kind for name in names))
    keys, label = tuple(f"(by {name})" for name in names), " and ".join(names)
    roles = {k: v for k, v in design.inputs.extras.items() if k in ("subset", "frequency")}
    expressions = {key: design.inputs.expressions[key] for key in roles.values()}
    expressions |= dict(zip(keys, map(DataColumn, names, kinds), strict=True))
    frames = data.map(ModelFrameSpec(expressions, extras=roles).frame)
    values = frames.sum(partial(GroupLevels.of, label, keys)).in_order()
    if not len(values[0]):
        raise DataError(f"No row is in a group, since {label} is missing in all of them.")
    ungrouped = frames.sum(lambda frame: frame.table.rows - len(frame.positions))
    return Grouping(tuple(names), label, kinds, values, ()), ungrouped


def _has_column(name: str, table: TableChunk) -> bool:
    return name in table


def _as_index(grouping: Grouping) -> pd.Index:
    """The groups, with the types of their columns."""
    columns = [
        pd.Index(
            values
            if kind == "number" or values.dtype == object
            else Numbers(values.astype(float), kind).to_pandas(),  # type: ignore[arg-type]
            dtype=TEXT if values.dtype == object else None,
            name=name,
        )
        for name, kind, values in zip(grouping.keys, grouping.kinds, grouping.values, strict=True)
    ]
    return columns[0] if len(columns) == 1 else pd.MultiIndex.from_arrays(columns)


def _codes(grouping: Grouping, table: TableChunk) -> Integers:
    """Each row's group, or -1."""
    return grouping.codes([table[name] for name in grouping.keys])


class _Membership(NamedTuple):
    """Some rows in the order of their groups."""

    table: TableChunk
    threads: int | None
    order: Integers

    starts: Integers
    """Where each group starts in `order`, and where the last one ends."""

    @staticmethod
    def of(
        grouping: Grouping, table: TableChunk, threads: int | None, places: Any = slice(None)
    ) -> "_Membership":
        """Sort all the rows of a table, or only those at some places."""
        codes = _codes(grouping, table)[places]
        order = np.argsort(codes, kind="stable")
        starts = np.searchsorted(codes[order], np.arange(grouping.size + 1))
        return _Membership(table, threads, order, starts)

    @property
    def sizes(self) -> Integers:
        return np.diff(self.starts)

    def rows_of(self, group: int) -> Source[TableChunk]:
        own = self.order[self.starts[group] : self.starts[group + 1]]
        return select_rows(self.table, own, self.threads)


def _rows_on_cluster(data: Any, grouping: Grouping, group: int) -> Source[TableChunk]:
    def keep(part: pd.DataFrame) -> pd.DataFrame:
        return part[_codes(grouping, join_chunks(open_data(part))) == group]

    return cast(Source[TableChunk], data.rearranged(lambda frame: frame.map_partitions(keep)))


class _Fitted(NamedTuple):
    """The results of the groups that lie in one table."""

    groups: Integers
    estimates: GroupEstimates
    problems: Mapping[int, Sequence[Note]]


@dataclass(frozen=True)
class _GroupFitter:
    """All that is needed to fit the groups of any table, wherever that is held."""

    function: Callable[..., Result]
    options: Mapping[str, Any]
    model: Model
    design_key: Hashable
    grouping: Grouping
    terms: Sequence[str]

    stacks: GroupStacks | None
    """None if every group must be fitted alone."""

    @staticmethod
    def of(call: Call, grouping: Grouping) -> "_GroupFitter":
        assert isinstance(call.data, PreparedModel)
        model, design = call.data.model, call.data.model.design
        with model.rows.numerical_context():
            problem = build_problem(replace(model, design=replace(design, groupings=())))
        others = (value for name, value in call.options.items() if name not in _MODEL_OPTIONS)
        is_plain = (
            all(value in (None, "ml") for value in others)
            and model.estimator.is_plain
            and not (design.groupings or model.has_smooths or any(aliasing_notes(problem)))
            and type(model.family).settled is Family.settled
        )
        return _GroupFitter(
            call.function,
            call.options,
            model,
            call.data.design_key,
            grouping,
            [item.name for item in reported_coefficients(problem.layout, design)[0]],
            GroupStacks(problem.layout, design, model.totals.average) if is_plain else None,
        )

    def missing_estimates(self, groups: int) -> GroupEstimates:
        """NaN for so many groups, to be filled in."""
        predictors = self.model.family.predictors
        constants = sum(each.is_constant for each in predictors)
        return GroupEstimates.missing(groups, len(self.terms), constants)

    def fit_one(self, rows_of: Callable[[int], Source[TableChunk]], group: int) -> Result:
        """Make the user's call on one group's rows, with the design of them all."""
        data = rows_of(group)
        model = replace(self.model, data=data, design=_design_for(self.model.design, data))
        prepared = PreparedModel(model, self.design_key)
        with withheld_warnings():
            fit = self.function(model.design.formula, prepared, **self.options)
        return replace(fit, notes=(*_recoding_notes(fit.design, self.model.design), *fit.notes))

    def fit_all(
        self, table: TableChunk, threads: int | None = 1, *, progress: bool | None = False
    ) -> _Fitted:
        """Fit every group that has rows in a table."""
        table = replace(table, start=0)
        members, problems = (
            _Membership.of(self.grouping, table, threads),
            dict[int, Sequence[Note]](),
        )
        groups, found = np.flatnonzero(members.sizes), self.missing_estimates(self.grouping.size)
        with Progress(progress).bar("Fitting", total=len(groups), unit=" groups") as bar:
            is_done = self._fit_stacks(table, threads, found, bar.update)
            for group in groups[~is_done[groups]].tolist():
                try:
                    fit = self.fit_one(members.rows_of, group)
                    incomparable = _incomparable(fit, self.model.design)
                    found.fill(np.array([group]), GroupEstimates.of(fit, incomparable))
                    notes = [note for note in fit.notes if note.category]
                except OptionError:
                    raise
                except LinkfitError as error:
                    notes = [Note(encode(error))]
                problems |= {group: notes} if notes else {}
                bar.update()
        return _Fitted(groups, GroupEstimates._make(each[groups] for each in found), problems)

    def _fit_stacks(
        self,
        table: TableChunk,
        threads: int | None,
        found: GroupEstimates,
        advance: Callable[[int], object],
    ) -> Booleans:
        """Fill in the groups that can be fitted together, and flag them."""
        is_done, stacks = np.zeros(self.grouping.size, dtype=bool), self.stacks
        if stacks is None:
            return is_done
        rows = self.model.design.rows(table)
        members = _Membership.of(self.grouping, table, threads, rows.places)
        all_sizes = members.sizes

        @np.errstate(all="ignore")
        def fit(groups: Integers) -> tuple[Integers, GroupEstimates]:
            sizes = all_sizes[groups]
            steps = np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
            places = members.order[members.starts[groups, None] + steps]
            estimates, is_regular = stacks.fit(rows, places, sizes)
            return groups[is_regular], GroupEstimates._make(e[is_regular] for e in estimates)

        results: Any = threaded_map(fit, stacks.divide(all_sizes), threads)
        with closing(results):  # so that Ctrl-C stops the threads at once
            for groups, estimates in results:
                found.fill(groups, estimates)
                is_done[groups] = True
                advance(len(groups))
        return is_done


def _design_for(shared: Design, data: Source[TableChunk]) -> Design:
    """A design with one group's counts of rows, reference levels and levels of random effects."""
    cases = CompleteCases.count(data.map(shared.inputs.frame), None)
    design = replace(
        shared.with_references_in(data),
        rows_total=cases.rows,
        rows_used=cases.complete,
        missing=dict(cases.missing),
    )
    return replace(design, groupings=design.relearn(data).groupings) if design.groupings else design


def _recoded(own: Design, shared: Design) -> Iterator[tuple[str, TermVariable]]:
    """Each formula and factor that one group codes differently from the rest."""
    for name, part in own.parts.items():
        for label, factor in part.factors.items():
            if factor != shared.parts[name].predictors[label]:
                yield name, factor


def _recoding_notes(own: Design, shared: Design) -> list[Note]:
    texts = (
        f"No row has a level of {factor.label!r} that the others are compared with. So this "
        f"group's own fit compares them with {factor.reference!r}, and the table of all the groups "
        "has NaN for them. Choose a reference level that every group has, with relevel()."
        for _, factor in _recoded(own, shared)
    )
    return [Note(text, AliasedWarning) for text in dict.fromkeys(texts)]


def _incomparable(fit: Fit, shared: Design) -> list[bool]:
    """Which of a group's coefficients do not mean what they do in the other groups."""
    changed = {(part, factor.label) for part, factor in _recoded(fit.design, shared)}
    return [
        any((item.predictor.part, label) in changed for label, _ in item.column.levels)
        for item in fit.coefficients
    ]
