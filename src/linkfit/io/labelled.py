"""Read SPSS, Stata and SAS files, whose variables and values may carry labels."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np
import pandas as pd

from linkfit.data.columns import as_text
from linkfit.data.metadata import doubtful_codes, non_answer_codes
from linkfit.errors import ReadError, read_option
from linkfit.io.formats import ReadOptions
from linkfit.io.values import numeric_codes

_READERS = {
    "SPSS": "read_sav",
    "Stata": "read_dta",
    "SAS": "read_sas7bdat",
    "SAS transport": "read_xport",
}
# How the display formats of times start, with the origin of the numbers behind them (a duration
# has none) and their unit. The first that fits counts.
_SAS_TIMES = [
    ("DATETIME|DATEAMPM|MDYAMPM|DT|NLDATM|(IS|E|B)8601(D[TNXZ]|LX)", "1960-01-01", "s"),
    ("TIME|HHMM|MMSS|HOUR|TOD|NLTIM|(IS|E|B)8601(T|LZ)", None, "s"),
    ("DATE|DDMMYY|MMDDYY|YYMM|MMYY|MONYY|YYMON|YYQ|W(EEK|ORD)DAT|JULIAN|NLDATE", "1960-01-01", "D"),
    ("(IS|E|B)8601DA", "1960-01-01", "D"),
]
_TIMES: dict[str, list[tuple[str, str | None, str]]] = {
    "SPSS": [("[DM]?TIME", None, "s"), ("[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR", "1582-10-14", "s")],
    "Stata": [
        ("%-?t[cC][Hh]{2}[^DdNnYy]*$", None, "ms"),
        ("%-?t[cC]", "1960-01-01", "ms"),
        ("%-?t?d", "1960-01-01", "D"),
    ],
    "SAS": _SAS_TIMES,
    "SAS transport": _SAS_TIMES,
}
_MICROSECONDS = {"ms": 1e3, "s": 1e6, "D": 86_400e6}
_FIRST_DAY, _LAST_DAY = np.datetime64("1000-01-01", "us"), np.datetime64("9999-12-31", "us")
_UNICODE_STATA = re.compile(rb"<stata_dta><header><release>(11[89]|1[2-9]\d)")


@dataclass(frozen=True)
class _LabelledColumn:
    """A column after its value labels are applied, with its entries for `Metadata`."""

    values: "pd.Series[Any]"
    codes: dict[str, float] = field(default_factory=dict)
    non_answers: list[str] = field(default_factory=list)


def read_labelled(file: IO[bytes], kind: str, options: ReadOptions) -> pd.DataFrame:
    """Read a file, apply its value labels and time formats, and record its labels in attrs."""
    is_assumed = kind == "Stata" and not (options.encoding or _UNICODE_STATA.match(file.read(40)))
    if is_assumed and options.like.encoding:
        return read_labelled(file, kind, replace(options, encoding=options.like.encoding))
    stored, about = _read_raw(file, kind, options)  # the codes declared missing come as NaN
    labels = about.variable_value_labels if options.value_labels else {}
    variables = {
        name: _apply_labels(stored[name], labels.get(name, {}), options.missing) for name in stored
    }
    formats = about.original_variable_types
    frame = pd.DataFrame(
        {name: _convert_times(each.values, kind, formats[name]) for name, each in variables.items()}
    )
    titles = {name: label for name, label in about.column_names_to_labels.items() if label}
    missing_codes = {
        name: own
        for name in labels
        if frame[name].dtype.kind in "if" and (own := _missing_codes(labels[name], options))
    }
    found: dict[str, Any] = {
        "notation": {"missing_codes": missing_codes} if missing_codes else None,
        "codes": {name: each.codes for name, each in variables.items() if each.codes},
        "non_answers": {name: v.non_answers for name, v in variables.items() if v.non_answers},
        "not_unicode": is_assumed and _first_accented(frame, titles.values()),
    }
    frame.attrs = {"labels": titles} | {key: value for key, value in found.items() if value}
    return frame


def read_with_missing_codes(file: IO[bytes], kind: str, options: ReadOptions) -> pd.DataFrame:
    """Read a file for copying, keeping the codes for missing values, such as 99 or .a."""
    frame = read_labelled(file, kind, replace(options, missing=()))
    if kind == "SAS transport":  # whose reader does not tell one missing value from another
        return frame
    entered, about = _read_raw(file, kind, options, user_missing=True)
    labels = about.variable_value_labels if options.value_labels else {}
    for name, values in frame.items():
        hidden = entered[name][values.isna() & entered[name].notna() & (entered[name] != "")]
        if hidden.empty:
            continue
        own, hidden = labels.get(name, {}), _to_numeric(hidden)
        if values.dtype.kind in "Mm":
            hidden = _convert_times(hidden, kind, about.original_variable_types[name])
        if values.dtype.kind in "fMm" and hidden.dtype.kind == values.dtype.kind:
            frame[name] = values.fillna(hidden)
            continue
        dot = "." * (kind != "SPSS")
        words = {
            c: own.get(c) or dot * isinstance(c, str) + _format_code(c) for c in hidden.unique()
        }
        frame[name] = as_text(values.astype(object).map(_format_code, na_action="ignore"))
        frame.loc[hidden.index, name] = hidden.map(words)
    return frame


def _read_raw(file: IO[bytes], kind: str, options: ReadOptions, **more: bool) -> tuple[Any, Any]:
    """Read the raw values and metadata. pyreadstat's times wrap at 24 hours, so are turned off."""
    import pyreadstat

    file.seek(0)
    try:
        return getattr(pyreadstat, _READERS[kind])(
            file, encoding=options.encoding, disable_datetime_conversion=True, **more
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise ReadError(
            f"It is a damaged {kind} file, or needs its encoding named, as with "
            f"{read_option('encoding', 'cp1250')}: {error}."
        ) from None


def _to_numeric(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Convert Stata's integers to floats where missing values have made them Python objects."""
    values = values.infer_objects()
    is_whole = values.dtype.kind == "O" and pd.api.types.infer_dtype(values) in ("integer", "empty")
    return values.astype(float) if is_whole else values


def _apply_labels(
    values: "pd.Series[Any]", labels: Mapping[Any, str], missing: Collection[str]
) -> _LabelledColumn:
    """Apply a column's value labels, which makes it a categorical or leaves it as numbers."""
    values = _to_numeric(values)
    is_numeric = values.dtype.kind in "iuf"
    labels = {code: label for code, label in labels.items() if isinstance(code, str) != is_numeric}
    unwanted = {code for code, label in labels.items() if label in missing}
    unwanted.update(numeric_codes(missing) if is_numeric else ["", *missing])
    values = values.mask(values.isin(unwanted))
    labels = {code: label for code, label in labels.items() if code not in unwanted}
    seen = set(values.dropna().unique().tolist()) if labels else set()
    if seen.isdisjoint(labels):
        return _LabelledColumn(_to_integers_if_whole(values) if is_numeric else as_text(values))
    unanswered = non_answer_codes(labels) if is_numeric else set()
    answers = {code: label for code, label in labels.items() if code not in unanswered}
    bare = seen - labels.keys()
    if not is_numeric or not bare or _are_categories(seen & answers.keys(), bare):
        return _to_categorical(values, seen, labels)
    refusals = sorted(seen & unanswered)
    values = _to_integers_if_whole(values.mask(values.isin(refusals)))
    if doubtful := seen & doubtful_codes(answers, bare):
        # Keep these labels as words, so that a fit which uses the column asks what they mean.
        words = {code: labels[code] if code in doubtful else _format_code(code) for code in seen}
        values = as_text(values.map(words))
    return _LabelledColumn(values, non_answers=[labels[code] for code in refusals])


def _missing_codes(labels: Mapping[Any, str], options: ReadOptions) -> list[float]:
    """The numeric codes whose labels mean missing, whether or not they occur in the file."""
    numeric = {code: label for code, label in labels.items() if not isinstance(code, str)}
    named = {code for code, label in numeric.items() if label in options.missing}
    return sorted(map(float, named | non_answer_codes(numeric)))


def _to_integers_if_whole(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Convert floats to integers if all are whole and none is missing."""
    is_whole = (values.abs() < 2**53).all() and (values % 1 == 0).all()
    return values.astype("int64") if is_whole else values


def _are_categories(labelled: set[float], bare: set[float]) -> bool:
    """Whether most codes have labels, so that they are categories and not anchors on a scale."""
    if labelled and all(min(labelled) < code < max(labelled) for code in bare):
        return len(labelled) > 2 * len(bare)
    return len(labelled) > len(bare)


def _to_categorical(
    values: "pd.Series[Any]", seen: set[Any], labels: Mapping[Any, str]
) -> _LabelledColumn:
    """Turn codes into levels named by their labels. A repeated label gets its code added."""
    names = {code: labels.get(code) or _format_code(code) for code in sorted({*seen, *labels})}
    uses = Counter(names[code] for code in seen)
    levels = {
        code: f"{name} ({_format_code(code)})" if uses[name] > (code in seen) else name
        for code, name in names.items()
    }
    column = pd.Categorical(values, categories=sorted(seen)).rename_categories(levels)
    numbered = {name: float(code) for code, name in levels.items() if not isinstance(code, str)}
    return _LabelledColumn(pd.Series(column), codes=numbered)


def _convert_times(values: "pd.Series[Any]", kind: str, display: str | None) -> "pd.Series[Any]":
    """Convert numbers to dates or durations, if their display format says that they are."""
    rules = (rule for rule in _TIMES[kind] if re.match(rule[0], display or ""))
    if values.dtype.kind not in "if" or (rule := next(rules, None)) is None:
        return values
    _, origin, unit = rule
    micro = np.round(values.to_numpy(float) * _MICROSECONDS[unit])
    is_wild = np.abs(micro) > 2.0**62
    times = np.where(is_wild, np.nan, micro).astype("timedelta64[us]")
    if origin is not None:
        times = np.datetime64(origin, "us") + times
        is_wild |= (times < _FIRST_DAY) | (times > _LAST_DAY)
    if not is_wild.any():
        return pd.Series(times, values.index)
    # Return text, so that out-of-range values stop only a fit that uses this column.
    words = pd.Series(times, values.index).map(str, na_action="ignore")
    return as_text(words.astype(object).mask(is_wild, values.map(_format_code)))


def _first_accented(frame: pd.DataFrame, titles: Collection[str]) -> str:
    """Find the first name, value or variable label that is not ASCII; "" if there is none."""
    texts = (column.dropna().unique() for _, column in frame.items() if column.dtype.kind == "O")
    words = (word for some in (frame.columns, *texts, titles) for word in some)
    return next((word for word in words if not word.isascii()), "")


def _format_code(code: object) -> str:
    return code if isinstance(code, str) else str(code).removesuffix(".0")
