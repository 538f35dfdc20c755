"""`impute`: multiple imputation by chained equations, and the completed tables that it gives."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import pandas as pd

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import Column, Numbers
from linkfit.data.source import threaded_map
from linkfit.data.table import TableChunk, find_mentioned
from linkfit.display import Displayed, TextTable
from linkfit.errors import (
    DataError,
    OptionError,
    ResponseError,
    check_whole,
    choose_seed,
    counted,
    listing,
)
from linkfit.families import Family
from linkfit.inference.missing.analysis import AnalysisModel
from linkfit.inference.missing.chains import ImputationChain, ImputationPlan
from linkfit.inference.missing.pattern import open_whole_table, parse_columns
from linkfit.inference.missing.plan import (
    CodedColumn,
    groups_of,
    in_level_order,
    why_unusable,
    with_predictors,
)
from linkfit.inference.missing.provenance import (
    RECORD,
    group_key,
    make_record,
    model_columns,
    structure_of,
)
from linkfit.inference.plottable import Plottable
from linkfit.io.stream import Progress
from linkfit.messages import mention

_METHODS = {"gaussian": "predictive mean matching", "binomial": "logistic"}
_MOST = 1_000  # tables, or iterations
_ROWS_FOR_THREADS = 20_000  # with fewer, threads would only wait for each other


@dataclass(frozen=True, repr=False, eq=False)
class Imputations(Displayed, Plottable, Sequence[pd.DataFrame]):
    """A sequence of completed tables. Give it as the data of `glm` to pool their fits.

    Each table is made when it is asked for, so together they take little more memory than one.
    """

    data: pd.DataFrame
    """The table with its missing values."""

    table: pd.DataFrame
    """For each imputed ``column``: the number ``missing``, and the ``method``."""

    chains: pd.DataFrame
    """The ``mean`` and ``sd`` of each ``column``'s imputed values, by ``imputation`` and
    ``iteration``. Those of a factor are of its levels' positions, counting from 1."""

    seed: int
    notes: tuple[str, ...]

    columns: Mapping[str, CodedColumn]
    donors: Sequence[Mapping[str, Integers]]
    """For each table and column, the place in that column's pool of each imputed value."""

    provenance: Mapping[str, Any]

    def __len__(self) -> int:
        return len(self.donors)

    @overload
    def __getitem__(self, place: int) -> pd.DataFrame: ...

    @overload
    def __getitem__(self, place: slice) -> list[pd.DataFrame]: ...

    def __getitem__(self, place: int | slice) -> pd.DataFrame | list[pd.DataFrame]:
        if isinstance(place, slice):
            return [self[each] for each in range(len(self))[place]]
        table, names = self.data.copy(), list(map(str, self.data.columns))
        for name, donors in self.donors[place].items():
            own, values = self.columns[name], table.iloc[:, names.index(name)]
            if len(own.pool) > own.rows:
                values = pd.Series(own.pool.to_pandas()).astype(values.dtype)
            table.isetitem(names.index(name), values.array.take(own.filled(donors)))
        table.attrs[RECORD] = dict(self.provenance)
        return table

    def blocks(self) -> Iterator[str | TextTable]:
        iterations = counted(self.chains["iteration"].max(), "iteration")
        yield (
            f"{counted(len(self), 'completed table')} of {counted(len(self.data), 'row')}, each "
            f"after {iterations} of chained equations. Seed {self.seed}."
        )
        rows = [
            [name, f"{count:,}", f"{count / len(self.data):.1%}", method]
            for name, count, method in self.table.itertuples(index=False)
        ]
        yield TextTable(["", "Imputed", "Share", "Method"], rows)
        yield "\n".join(self.notes)


def impute(
    data: object,
    m: int = 20,
    formula: str | None = None,
    cluster: str | Sequence[str] | None = None,
    seed: int | None = None,
    *,
    family: str | Family | None = None,
    columns: Sequence[str] | None = None,
    iterations: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Imputations:
    """Fill in missing values ``m`` times, by chained equations.

    Each column is drawn in turn from a regression on the others, whose parameters are drawn too:
    numbers by predictive mean matching, and levels by logistic, ordinal or multinomial regression.
    Values are taken to be missing at random.

    Parameters
    ----------
    data
        A table or a file. It is never modified.
    m
        The number of completed tables.
    formula
        The model to be fitted. The imputations then respect its interactions, curves,
        transformations and random effects, which would otherwise be biased towards 0.
    cluster
        A column of groups, a crossing such as ``"school:class"``, or a list of those. Each gets a
        random intercept in every regression, and a column that is constant within groups is
        imputed once for each.
    seed
        For the same tables again, on any number of threads.
    family
        The family of ``formula``. By default it is chosen from the response.
    columns
        The columns to impute and to impute from, besides those of ``formula``. By default they are
        all but text with over 50 levels, or a level for most rows.
    iterations
        The sweeps through the columns before each table is taken. The default is 10; or 30 if a
        column with gaps is in an interaction or a curve, since its chain then moves slowly.
    threads, progress
        The most threads, and whether to show a bar. By default, a slow run has one in a terminal
        or a notebook.

    Examples
    --------
    >>> import linkfit as lf
    >>> births = lf.datasets.load("birthwt")
    >>> births["lwt"] = births.lwt.mask(births.index % 5 == 0)
    >>> tables = lf.impute(births, m=5, seed=1)
    >>> len(tables), int(tables[0].lwt.isna().sum())
    (5, 0)
    >>> lf.glm("low ~ lwt + smoke", tables, "binomial").nobs
    189
    """
    check_whole("m", m, least=2, most=_MOST)
    check_whole("iterations", iterations, most=_MOST, optional=True)
    seed = choose_seed(seed)
    check_whole("threads", threads, optional=True)
    frame, table = open_whole_table(data, "Imputation")
    clusters = _parse_clusters(cluster, table)
    with np.errstate(all="ignore"):
        plan, unused, structure = _plan(table, formula, family, clusters, columns)
    iterations = iterations or (30 if plan.targets[0].name in plan.weighted else 10)
    chains = [ImputationChain(plan, each) for each in np.random.default_rng(seed).spawn(m)]
    workers = threads if table.rows >= _ROWS_FOR_THREADS else 1
    moments: list[Floats] = []
    with Progress(progress).bar("Imputing", total=m * iterations, unit=" sweeps") as bar:
        for _ in range(iterations):
            sweeps: Any = threaded_map(ImputationChain.sweep, chains, workers)
            with closing(sweeps):  # so that Ctrl-C stops the threads at once
                for donors in sweeps:
                    moments += [_moments(plan.columns[n].pool, own) for n, own in donors.items()]
                    bar.update()
    names = [each.name for each in plan.targets]
    steps = pd.MultiIndex.from_product(
        [range(1, iterations + 1), range(1, m + 1), names],
        names=["iteration", "imputation", "column"],
    )
    imputed = [each for each in plan.columns.values() if len(each.missing)]
    counts = {each.name: len(each.missing) for each in imputed}
    methods = [_describe_method(each, plan) for each in imputed]
    return Imputations(
        frame,
        pd.DataFrame({"column": list(counts), "missing": list(counts.values()), "method": methods}),
        pd.DataFrame(moments, steps, ["mean", "sd"]).reset_index(),
        seed,
        tuple(_notes(plan, [":".join(names) for names in clusters], unused)),
        {each.name: each for each in imputed},
        [chain.donors for chain in chains],
        make_record(table.rows, counts, unused, structure),
    )


def _parse_clusters(cluster: Any, table: TableChunk) -> list[list[str]]:
    """The columns that make each grouping."""
    given = [] if cluster is None else cluster if isinstance(cluster, list | tuple) else [cluster]
    crossed = (c.split(":") if isinstance(c, str) and c not in table else [c] for c in given)
    return [parse_columns("cluster", names, table) for names in crossed]


def _plan(
    table: TableChunk,
    formula: str | None,
    family: str | Family | None,
    clusters: Sequence[Sequence[str]],
    columns: Sequence[str] | None,
) -> tuple[ImputationPlan, dict[str, str], set[str]]:
    """Plan the chains. Also return why each other column is unused, and what they will respect."""
    wanted = parse_columns("columns", table.names if columns is None else columns, table)
    analysis, needed, groupings = None, [], list(clusters)
    if formula is not None:
        analysis = _analysis_model(formula, family, table)
        needed, groupings = model_columns(analysis.design), [*groupings, *analysis.groupings]
    elif family is not None:
        raise OptionError(f"{mention('family')} is that of {mention('formula')}. Give that too.")
    keyed = {group_key(names): names for names in groupings}
    groups = sorted((groups_of(table, names) for names in keyed.values()), key=lambda g: g.size)
    unused, coded = {}, {}
    for name in (n for n in table.names if not any(n in names for names in groupings)):
        reason = why_unusable(table[name]) if name in (*wanted, *needed) else "not chosen"
        if reason and not (name in needed and table[name].clean):
            unused[name] = reason
            continue
        own = in_level_order(table[name])
        pool, column = analysis.pool_of(name, own) if analysis else (own, own)
        if isinstance(column, Numbers) and (infinite := np.isinf(column.values)).any():
            raise DataError(
                f"{name!r} is infinite in {table.first_row(infinite)}, so nothing can be imputed "
                "from it. Make such values missing, or leave it out with columns=."
            )
        coded[name] = CodedColumn.of(name, table.rows, pool, column, groups)
    if not any(len(each.missing) for each in coded.values()):
        gaps = [f"{n!r} has {why}" for n, why in unused.items() if table[n].missing().any()]
        raise DataError(
            f"There is nothing to impute: {listing(gaps) or 'no value is missing'}. Fit the table "
            "as it is or, if a code such as -99 means missing, read it with missing=."
        )
    chosen = with_predictors(coded, needed, analysis.responses if analysis else ())
    structure = {*keyed, *(structure_of(analysis.design) if analysis else ())}
    return ImputationPlan(table, chosen, groups, analysis), unused, structure


def _analysis_model(formula: str, family: str | Family | None, table: TableChunk) -> AnalysisModel:
    """Learn the model, without blaming the data for a response that only filling has made."""
    try:
        return AnalysisModel.of(formula, family, _filled_at_random(table, formula))
    except ResponseError:
        gaps = [table[table.names[k]].missing() for k in find_mentioned(table.names, [formula])]
        if not len(complete := np.flatnonzero(~np.any(gaps, axis=0))):
            raise
        model = AnalysisModel.of(formula, family, table.take(complete))
    raise DataError(
        f"The columns of {model.design.response.label!r} are imputed one at a time, which could "
        "give an impossible response. Drop the rows that lack it, or make columns that may take "
        "any of their values together, as in cbind(successes, failures)."
    )


def _filled_at_random(table: TableChunk, formula: str) -> TableChunk:
    """The table with the formula's columns complete, from which to learn knots and levels."""
    generator, filled = np.random.default_rng(0), {}
    for name in (table.names[place] for place in sorted(find_mentioned(table.names, [formula]))):
        if not why_unusable(table[name]) and (absent := table[name].missing()).any():
            donors = generator.choice(np.flatnonzero(~absent), table.rows)
            filled[name] = table[name].take(np.where(absent, donors, np.arange(table.rows)))
    return table.with_columns(filled)


def _moments(column: Column, donors: Integers) -> Floats:
    values = column.values[donors] if isinstance(column, Numbers) else column.codes[donors] + 1.0
    return np.array([values.mean(), values.std()])


def _describe_method(column: CodedColumn, plan: ImputationPlan) -> str:
    method = _METHODS.get(column.family.name, column.family.name)
    if column.name in plan.weighted:
        method = f"{'matching' if column.family.is_linear else method}, weighted by the model"
    return method + ", once for each group" * bool(column.units)


def _notes(
    plan: ImputationPlan, clusters: Sequence[str], unused: Mapping[str, str]
) -> Iterator[str]:
    if model := plan.analysis:
        yield f"They respect the {model.family.name} model {model.design.formula}."
    if clusters:
        yield f"They respect the groups of {listing(clusters)}."
    if reasons := [f"{name} ({why})" for name, why in unused.items() if why != "not chosen"]:
        yield f"Neither used nor imputed: {listing(reasons)}."
