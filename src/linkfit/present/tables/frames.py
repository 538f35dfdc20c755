"""Any DataFrame as a table. The columns that linkfit's tools give get headings and formats."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import isnan
from typing import Any

import pandas as pd

from linkfit.data.columns import as_text
from linkfit.errors import DataError, LimitError, counted
from linkfit.inference.testing.contrasts import Contrasts
from linkfit.inference.testing.posterior_contrasts import PosteriorContrasts
from linkfit.present import numbers
from linkfit.present.labels import capitalised
from linkfit.present.tables.frame_labels import FrameLabels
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
    heading = f"{numbers.level(about['level'])} {kind}" if "level" in about else "Interval"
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
        return numbers.p_value
    if name in ("df", "df_resid", "n", "parameters"):
        return numbers.count
    if (places := _DECIMALS.get(name)) is not None:
        return lambda value: numbers.fixed(round(value, places), places)
    if all(isnan(each) or (each.is_integer() and abs(each) < 1e15) for each in values):
        return lambda value: f"{value:z.0f}".replace("-", numbers.MINUS)  # a year takes no comma
    return partial(numbers.estimate, digits=digits)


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
