"""SPSS, Stata and SAS files, whose variables and values may carry labels."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pandas as pd

from linkfit.data.read.missing import codes
from linkfit.data.read.options import ReadOptions
from linkfit.errors import ReadError

_READERS = {
    "SPSS": "read_sav",
    "Stata": "read_dta",
    "SAS": "read_sas7bdat",
    "SAS transport": "read_xport",
}


def read_labelled(file: IO[bytes], kind: str, options: ReadOptions) -> pd.DataFrame:
    import pyreadstat

    try:
        # By default, the values that the file declares missing come as NaN.
        frame, about = getattr(pyreadstat, _READERS[kind])(
            file, encoding=options.encoding, dates_as_pandas_datetime=True
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise ReadError(
            f"It is a damaged {kind} file, or needs the option encoding: {error}."
        ) from None
    labels = about.variable_value_labels if options.value_labels else {}
    frame = pd.DataFrame(
        {name: _column(frame[name], labels.get(name, {}), options.missing) for name in frame}
    )
    frame.attrs["labels"] = {
        name: label for name, label in about.column_names_to_labels.items() if label
    }
    return frame


def as_entered(file: IO[bytes], kind: str, options: ReadOptions) -> pd.DataFrame:
    """The same table for copying, with the codes that the file declares missing: 99, or .a."""
    import pyreadstat

    frame = read_labelled(file, kind, replace(options, missing=()))
    if kind == "SAS transport":  # whose reader does not tell one missing value from another
        return frame
    file.seek(0)
    entered, about = getattr(pyreadstat, _READERS[kind])(
        file, encoding=options.encoding, dates_as_pandas_datetime=True, user_missing=True
    )
    labels = about.variable_value_labels if options.value_labels else {}
    for name, values in frame.items():
        hidden = entered[name][values.isna() & entered[name].notna() & (entered[name] != "")]
        if hidden.empty:
            continue
        if values.dtype.kind in "fM" and hidden.dtype.kind == values.dtype.kind:
            frame[name] = values.fillna(hidden)
            continue
        own, dot = labels.get(name, {}), "." * (kind != "SPSS")
        words = {code: own.get(code) or dot + _plain(code) for code in hidden.unique()}
        frame[name] = values.astype(object).map(_plain, na_action="ignore").astype("str")
        frame.loc[hidden.index, name] = hidden.map(words)
    return frame


def _column(
    values: "pd.Series[Any]", labels: Mapping[Any, str], missing: Collection[str]
) -> "pd.Series[Any]":
    values = values.infer_objects()
    if values.dtype.kind == "O" and pd.api.types.infer_dtype(values) in ("integer", "empty"):
        values = values.astype(float)  # Stata's whole numbers, where some are missing
    is_numeric = values.dtype.kind in "iuf"
    labels = {code: label for code, label in labels.items() if isinstance(code, str) != is_numeric}
    unwanted = [code for code, label in labels.items() if label in missing]
    values = values.mask(
        values.isin([*unwanted, *(codes(missing) if is_numeric else ["", *missing])])
    )
    seen = set(values.dropna().unique()) if labels else set()
    labelled, bare = seen & labels.keys(), seen - labels.keys()

    if labelled and (not is_numeric or _are_categories(labelled, bare)):
        return _categorical(values, sorted(seen), labels)
    if labelled and (apart := _set_apart(labelled, bare)):
        # As words among numbers, they stop a fit that uses the column until they are settled.
        words = {code: labels[code] if code in apart else _plain(code) for code in seen}
        return values.map(words).astype("str")
    if is_numeric and (values.abs() < 2**53).all() and (values % 1 == 0).all():
        return values.astype("int64")
    return values


def _are_categories(labelled: set[float], bare: set[float]) -> bool:
    """Whether labels name the codes, give or take a few, and do not just anchor a scale."""
    if all(min(labelled) < code < max(labelled) for code in bare):
        return len(labelled) > 2 * len(bare)
    return len(labelled) > len(bare)


def _set_apart(labelled: set[float], bare: set[float]) -> set[float]:
    """The labelled codes that lie off the scale of the others, as 99 for "Refused" does."""
    scale = np.array(sorted(bare))
    step = np.diff(scale).max(initial=1)
    return {
        code
        for code in labelled
        if not scale[0] - step <= code <= scale[-1] + step or code < 0 <= scale[0]
    }


def _categorical(
    values: "pd.Series[Any]", order: list[Any], labels: Mapping[Any, str]
) -> "pd.Series[Any]":
    names = {code: labels.get(code) or _plain(code) for code in order}
    uses = Counter(names.values())
    levels = {
        code: name if uses[name] == 1 else f"{name} ({_plain(code)})"
        for code, name in names.items()
    }
    return pd.Series(pd.Categorical(values, categories=order).rename_categories(levels))


def _plain(code: object) -> str:
    return code if isinstance(code, str) else str(code).removesuffix(".0")
