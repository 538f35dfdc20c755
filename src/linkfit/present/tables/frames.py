"""Tables of DataFrames, descriptions, cross-tabulations and classifications."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import isnan
from typing import Any

import pandas as pd

from linkfit import formatting
from linkfit.data.columns import as_text
from linkfit.errors import DataError, LimitError, counted
from linkfit.inference.describe import tests
from linkfit.inference.describe.crosstab import Crosstab
from linkfit.inference.describe.describe import Description, Measured, Variable
from linkfit.inference.describe.tests import Comparison
from linkfit.inference.metrics.classify import Classification
from linkfit.inference.testing.contrasts import Contrasts, PosteriorContrasts
from linkfit.present.labels import by_column, capitalised
from linkfit.present.tables.layout import (
    Cell,
    Column,
    Layout,
    Row,
    figure,
    interval_column,
    row_of,
    with_interval,
)

MOST_CELLS = 50_000

_WORDS = (
    "term contrast model outcome test statistic estimate deviance parameters ratio at probability"
)
_HEADINGS = {name: name.capitalize() for name in _WORDS.split()} | {
    "std_error": "SE",
    "p_value": "p",
    "sd": "SD",
    "df_resid": "Residual df",
    "deviance_drop": "Δ deviance",
    "loglik": "Log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "delta_aic": "ΔAIC",
    "delta_bic": "ΔBIC",
    "aic_weight": "AIC weight",
    "bic_weight": "BIC weight",
    "gvif": "GVIF",
    "ref_df": "Reference df",
    "r_hat": "R-hat",
    "ess_bulk": "Bulk ESS",
    "ess_tail": "Tail ESS",
    "mcse": "MCSE",
}
_DECIMALS = {
    **dict.fromkeys(["loglik", "aic", "bic", "delta_aic", "delta_bic"], 1),
    **dict.fromkeys(["aic_weight", "bic_weight", "r_hat"], 3),
    **dict.fromkeys(["ess_bulk", "ess_tail"], 0),
}
_TESTS = {"LR": "LR = likelihood-ratio chi-square.", "Wald": "Wald = Wald chi-square."}

_Filled = tuple[Column, list[Cell]]


def framed(frame: pd.DataFrame, labels: Mapping[str, str], digits: int) -> Layout:
    """The frame's rows as they stand, in groups if it starts with an ``outcome``."""
    if frame.size > MOST_CELLS:
        raise LimitError(
            f"The table has {counted(frame.size, 'cell')}, and linkfit's limit for a printed one "
            f"is {MOST_CELLS:,}. Choose some rows, or save data with pandas' to_csv."
        )
    about = frame.attrs
    spread = {"std_error": "SD"} if _is_posterior(frame) else {}
    labels = {**spread, **about.get("labels", {}), **labels}
    frame = FrameLabels.of(labels, about.get("response")).applied(frame)
    filled = [*_index(frame, labels, digits), *_columns(frame, labels, digits)]
    if not filled:
        raise DataError("The DataFrame has no columns, so there is no table to make.")
    grouped = list(frame.columns[:2]) == ["outcome", "term"] and filled[0][0].heading == "Outcome"
    groups = filled.pop(0)[1] if grouped else None
    rows = []
    for place, cells in enumerate(zip(*(cells for _, cells in filled), strict=True)):
        if groups and (not place or groups[place] != groups[place - 1]):
            rows.append(row_of(groups[place].text, width=len(cells), role="group"))
        rows.append(Row(cells))
    columns = [column for column, _ in filled]
    return Layout(str(about.get("title", "")), columns, rows, list(_notes(frame)))


def contrasted(
    result: Contrasts | PosteriorContrasts, labels: Mapping[str, str], digits: int
) -> Layout:
    """Linear hypotheses, with their joint test as a footnote."""
    frame = result.table.copy()
    frame.attrs |= {"level": result.level, "exponentiated": result.exponentiated}
    layout = framed(frame, {"term": "Hypothesis", **labels}, digits)
    said = [block for block in result.blocks() if isinstance(block, str)]
    return replace(layout, notes=[*layout.notes, *said])


def _index(frame: pd.DataFrame, labels: Mapping[str, str], digits: int) -> Iterator[_Filled]:
    """The index, unless it only numbers rows that are in order or have names of their own."""
    index = frame.index
    if index.name is None and pd.api.types.is_integer_dtype(index):
        named = frame.shape[1] and not _is_numeric(frame.iloc[:, 0])
        if named or index.equals(pd.RangeIndex(len(index))):
            return
    for place, name in enumerate(index.names):
        heading = "" if name is None else _heading(name, labels)
        cells = _cells("term", pd.Series(index.get_level_values(place)), labels, digits)
        yield Column(heading, numeric=False), cells


def _columns(frame: pd.DataFrame, labels: Mapping[str, str], digits: int) -> Iterator[_Filled]:
    intervals = list(_intervals(frame, labels, digits))
    for place, name in enumerate(frame.columns):
        values = frame.iloc[:, place]
        if intervals and name == "estimate":
            yield from intervals
        elif not (intervals and name in ("conf_low", "conf_high")):
            path: tuple[object, ...] = name if isinstance(name, tuple) else (name,)
            *above, own = path
            spanner = ": ".join(labels.get(str(each), str(each)) for each in above)
            column = Column(_heading(own, labels), spanner, _is_numeric(values))
            cells = _cells(own, values, {}, digits)
            if not intervals or any(cell.text for cell in cells):
                yield column, cells


def _intervals(frame: pd.DataFrame, labels: Mapping[str, str], digits: int) -> Iterator[_Filled]:
    """The estimates and their intervals, which are rounded together."""
    names, about = ["estimate", "conf_low", "conf_high"], frame.attrs
    if any(list(frame.columns).count(name) != 1 or not _is_numeric(frame[name]) for name in names):
        return
    ratio = bool(about.get("exponentiated")) or "ratio" in frame
    pairs = [
        with_interval(*row, ratio=ratio, digits=digits)
        for row in frame[names].astype(float).to_numpy()
    ]
    scale = "exp(Estimate)" if ratio and "ratio" not in frame else "Estimate"
    yield Column(labels.get("estimate", scale)), [each for each, _ in pairs]
    if frame[names[1:]].isna().all(axis=None):
        return
    kind = "HDI" if _is_posterior(frame) else "CI"
    heading = f"{formatting.level(about['level'])} {kind}" if "level" in about else "Interval"
    yield interval_column(heading), [each for _, each in pairs]


def _is_posterior(frame: pd.DataFrame) -> bool:
    return "HDI" in str(frame.attrs.get("intervals"))


def _heading(name: object, labels: Mapping[str, str]) -> str:
    return labels.get(str(name), _HEADINGS.get(str(name), str(name)))


def _is_numeric(values: "pd.Series[Any]") -> bool:
    return pd.api.types.is_any_real_numeric_dtype(values)


def _cells(
    name: object, values: "pd.Series[Any]", labels: Mapping[str, str], digits: int
) -> list[Cell]:
    if not _is_numeric(values):
        texts = as_text(values).fillna("").tolist()
        return [Cell(labels.get(text, text)) for text in texts]
    floats = values.astype(float).tolist()
    if pd.api.types.is_integer_dtype(values) and any(abs(each) >= 1e15 for each in floats):
        return _cells(name, as_text(values), {}, digits)  # a float would lose their digits
    write = _format(str(name), floats, digits)
    return [figure(each, write) for each in floats]


def _format(name: str, values: Sequence[float], digits: int) -> Callable[[float], str]:
    if name == "p_value":
        return formatting.p_value
    if name in ("df", "df_resid", "n", "parameters"):
        return formatting.count
    if (places := _DECIMALS.get(name)) is not None:
        return lambda value: formatting.fixed(round(value, places), places)
    if all(isnan(each) or (each.is_integer() and abs(each) < 1e15) for each in values):
        return lambda value: f"{value:z.0f}".replace("-", formatting.MINUS)  # a year takes no comma
    return partial(formatting.estimate, digits=digits)


def _notes(frame: pd.DataFrame) -> Iterator[str]:
    about, names = frame.attrs, list(frame.columns)
    ratio = about.get("exponentiated") or {"ratio", "conf_low"} <= set(names)
    if ratio and "std_error" in names:
        yield f"{'SD' if _is_posterior(frame) else 'SE'} is that of the logarithm."
    if names.count("test") == 1 and "statistic" in names:
        yield from (meaning for test, meaning in _TESTS.items() if (frame["test"] == test).any())
    if "likelihood ratio" in str(about.get("tests")) and "p_value" in names:
        yield f"Tests: {about['tests']}."
    for key, subject in [
        ("intervals", "intervals"),
        ("errors", "standard errors"),
        ("adjust", "adjustment for multiple comparisons"),
    ]:
        if about.get(key):
            yield f"{capitalised(subject)}: {about[key]}."


_BASES = {"row": "each row", "column": "each column", "total": "the total"}


def described(result: Description, labels: Mapping[str, str]) -> Layout:
    """A paper's "Table 1"."""
    by = labels.get(result.by or "", result.by_label)
    variables = tuple(replace(v, label=labels.get(v.name, v.label)) for v in result.variables)
    groups = [_level(labels, result.by, group) for group in result.groups]
    columns = [Column("Characteristic", numeric=False), _paired("Overall", "")]
    columns += [_paired(group, by) for group in groups]
    columns += [Column("p"), Column("Effect size")] * bool(groups)
    chosen = [slice(None), *(slice(place, place + 1) for place in range(len(groups)))]
    sizes = [int(result.sizes[each].sum()) for each in chosen]
    width = len(columns)
    rows = [row_of("N", *map(_count, sizes), width=width, role="measure")]
    for variable in variables:
        rows += _variable(variable, chosen, labels, width)
        if any(missing := [n - variable.present(c) for n, c in zip(sizes, chosen, strict=True)]):
            rows.append(row_of("Missing", *map(_count, missing), width=width, role="level"))
    *_, notes = replace(result, variables=variables, by_label=by).blocks()
    title = "Descriptive statistics" + f" by {by}" * bool(groups)
    return Layout(title, columns, rows, [" ".join(str(notes).splitlines())] * bool(notes))


def crossed(result: Crosstab, labels: Mapping[str, str]) -> Layout:
    """Counts with their margins, and the test as a footnote."""
    table = result.table
    labels = {**table.attrs.get("labels", {}), **labels}
    down, across = (labels.get(str(axis.name), str(axis.name)) for axis in table.axes)
    counts = _with_totals(table)
    bases = {
        "row": counts.iloc[:, [-1]],
        "column": counts.iloc[[-1]],
        "total": counts.iloc[-1:, -1:],
    }
    shares = counts.to_numpy() / (
        bases[result.percent].to_numpy() if result.percent else float("nan")
    )
    headings = [(_level(labels, table.columns.name, name), across) for name in table.columns]
    columns = [Column(down, numeric=False)]
    for heading, spanner in [*headings, ("Total", "")]:
        parts = (f"{heading}: n", f"{heading}: %") if result.percent else ()
        columns.append(Column(heading, spanner, parts=parts))
    names = [*(_level(labels, table.index.name, name) for name in table.index), "Total"]
    rows = [
        Row([Cell(name), *map(_count, row, own)], ruled=place == len(table))
        for place, (name, row, own) in enumerate(zip(names, counts.to_numpy(), shares, strict=True))
    ]
    notes = [f"Percentages are of {_BASES[result.percent]}."] if result.percent else []
    notes.append(_sentence(result.test))
    if result.dropped:
        notes.append(f"Left out for missing values: {result.dropped:,}.")
    return Layout(f"{down} by {across}", columns, rows, [" ".join(notes)])


def classified(result: Classification, labels: Mapping[str, str]) -> Layout:
    """Observed against predicted classes, and then the rates."""
    classes = [labels.get(name, name) for name in result.table.index]
    columns = [Column("Observed", numeric=False)]
    columns += [*(Column(name, "Predicted") for name in classes), Column("Total")]
    counts = _with_totals(result.table).to_numpy()
    rows = [
        Row([Cell(name), *map(_count, row)])
        for name, row in zip([*classes, "Total"], counts, strict=True)
    ]
    blank = [Cell()] * len(classes)
    rows.append(Row([Cell("Accuracy"), *blank, _share(result.accuracy)], "measure", ruled=True))
    for name, rates in result.rates.items():
        cells = [_share(rate) for rate in rates]
        cells = [*cells, Cell()] if result.threshold is None else [*blank, cells[1]]
        rows.append(Row([Cell(capitalised(str(name).replace("_", " "))), *cells], "measure"))
    rule = (
        "The most probable class is predicted. Rates are for each class against the rest."
        if result.threshold is None
        else f"{classes[1]!r} is predicted where its probability is above {result.threshold:.4g}."
    )
    baseline = (
        f"Always predicting the commonest class is {formatting.percent(result.baseline)} accurate."
    )
    return Layout("Classification", columns, rows, [f"{result.rows} {rule} {baseline}"])


def _variable(
    variable: Variable, chosen: Sequence[slice], labels: Mapping[str, str], width: int
) -> Iterator[Row]:
    (heading, *texts), *_ = variable.lines(chosen)
    records = [list(variable.records(each)) for each in chosen]
    cells = [Cell()] * len(chosen)
    if isinstance(variable, Measured):
        dated = variable.kind in ("date", "instant")
        cells = [
            _mean(text, None if dated else record["mean"], record["sd"])
            for text, (record,) in zip(texts, records, strict=True)
        ]
    yield row_of(heading, *cells, *_test(variable.test), width=width, role="entry")
    for level in zip(*records, strict=True):
        if "level" in level[0]:
            name = _level(labels, variable.name, level[0]["level"])
            cells = [_count(each["n"], each["proportion"]) for each in level]
            yield row_of(name, *cells, width=width, role="level")


def _mean(text: str, mean: float | None, sd: float) -> Cell:
    """A description's own text for a mean and its SD. The mean of dates stays text."""
    signed = formatting.MINUS + text[1:] if text.startswith("-") else text
    centre, _, spread = signed.partition(" ")
    parts = Cell(centre, None if mean is None else float(mean)), Cell(spread.strip("()"), float(sd))
    return Cell(f"{centre} {spread}".strip(), parts=parts)


def _test(test: Comparison | None) -> list[Cell]:
    if test is None:
        return []
    effect = tests.effect_size(test).replace("-", formatting.MINUS)
    return [figure(test.p_value, formatting.p_value), figure(test.effect_size, lambda _: effect)]


def _sentence(test: Comparison) -> str:
    found = []
    if not isnan(test.statistic):
        found.append(f"{formatting.estimate(test.statistic)} on {formatting.count(test.df)} df")
    if not isnan(test.p_value):
        found.append(formatting.p_phrase(test.p_value))
    if test.effect:
        found.append(f"{test.effect} = {formatting.fixed(test.effect_size, 2)}")
    return capitalised(test.test) + f": {', '.join(found)}" * bool(found) + "."


def _paired(heading: str, spanner: str) -> Column:
    return Column(heading, spanner, parts=(f"{heading}: n or mean", f"{heading}: % or SD"))


def _count(count: float, share: float = float("nan")) -> Cell:
    cell = figure(count, formatting.count)
    if isnan(share):
        return cell
    return Cell(f"{cell.text} ({formatting.percent(share)})", parts=(cell, _share(share)))


def _share(share: float) -> Cell:
    return Cell(formatting.percent(share), float(share))


def _with_totals(table: pd.DataFrame) -> pd.DataFrame:
    counts = pd.DataFrame(table.to_numpy())  # numbered, since a level may be called "Total"
    counts[counts.shape[1]] = counts.sum(axis=1)
    counts.loc[len(counts)] = counts.sum()
    return counts


def _level(labels: Mapping[str, str], variable: object, level: str) -> str:
    return labels.get(f"{variable}[{level}]", level)


@dataclass(frozen=True)
class FrameLabels:
    """A frame has only text, where a fit has a design. What has no label stays as it is."""

    exact: Mapping[str, str]

    given: Mapping[str, str]
    """The same, and each also under the name of its column."""

    response: str | None

    @staticmethod
    def of(labels: Mapping[str, str], response: str | None) -> "FrameLabels":
        """A label for ``factor(race)`` or for its level is also one for ``race``."""
        bare = {by_column(name): label for name, label in labels.items()}
        return FrameLabels(labels, {**bare, **labels}, response)

    def applied(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The frame with its terms, contrasts, settings and levels labelled."""
        labelled = frame.copy()
        has_terms = list(frame.columns).count("term") == 1
        terms = _texts(frame["term"]) if has_terms else [""] * len(frame)
        factors = {key[:place] for key in self.given for place in _places(key, "[")}
        for place, name in enumerate(frame.columns):
            if name in ("term", "contrast", "at", "outcome") or name in factors:
                texts = _texts(frame.iloc[:, place])
                found = [self._cell(name, *pair) for pair in zip(terms, texts, strict=True)]
                if found != texts:
                    labelled.isetitem(place, pd.array(found))
        return labelled

    def _cell(self, column: str, term: str, text: str) -> str:
        match column:
            case "term":
                return self._term(text)
            case "contrast":
                return self._contrast(term, text)
            case "at":
                return ", ".join(map(self._setting, re.split(r", (?=[^,=]+ = )", text)))
            case "outcome":
                return self._level(self.response or column, text)
        return self._level(column, text)

    def _level(self, name: str, level: str) -> str:
        key = f"{name}[{level}]"
        return self.given.get(key, self.given.get(by_column(key), level))

    def _variable(self, name: str) -> str:
        return self.given.get(name, self.given.get(by_column(name), name))

    def _term(self, term: str) -> str:
        """A variable, a term or one level's coefficient, after any class or part and a tilde."""
        if term in self.exact:
            return self.exact[term]
        part, tilde, own = term.rpartition("~")
        if tilde:
            return f"{self._level(self.response or '', part)}~{self._term(own)}"
        if not (found := re.fullmatch(r"([^][:]+)\[([^][]*)\]", term)):
            return self._variable(term)
        name, level = found.groups()
        words = self._variable(name), self._level(name, level)
        return term if words == (name, level) else f"{by_column(words[0])}: {words[1]}"

    def _contrast(self, term: str, text: str) -> str:
        """A level may have a dash or a slash of its own, so the split with most labels is taken."""
        name, best, most = term.rpartition("~")[2], text, 0
        for sign in " - ", " / ":
            for place in _places(text, sign):
                levels = text[:place], text[place + len(sign) :]
                if (count := sum(f"{name}[{each}]" in self.given for each in levels)) > most:
                    best, most = sign.join(self._level(name, each) for each in levels), count
        return best

    def _setting(self, text: str) -> str:
        name, equals, level = text.partition(" = ")
        return self._variable(name) + equals + self._level(name, level) if equals else text


def _texts(values: "pd.Series[str] | pd.DataFrame") -> list[str]:
    return as_text(pd.Series(values)).fillna("").tolist()


def _places(text: str, sign: str) -> list[int]:
    return [place for place in range(len(text)) if text.startswith(sign, place)]
