"""Refuse text columns that would silently become the wrong factor or the wrong groups.

`check_text` checks a model's variable for numbers or dates stored as text, spellings of missing,
and near-duplicate levels. `check_ids` checks a column of cluster or stratum ids for the last two,
in bounded memory however many ids there are. Each ``_diagnose`` function returns the message for
one such problem, or None.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from linkfit.arrays import Booleans, Floats
from linkfit.data.columns import DURATION
from linkfit.data.groups import GroupRows, Keys, summarise_groups
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.errors import (
    CATEGORICAL_DTYPE,
    DataError,
    counted,
    listed_levels,
    listing,
    read_option,
)
from linkfit.io.cells import (
    PADDING,
    PROBE_ROWS,
    CellColumn,
    all_match,
    any_true,
    clean_text,
    is_among,
    matches,
)
from linkfit.io.dates import DATE, parse_date_formats
from linkfit.io.numbers import NUMBER, NUMBER_WITH, parse_numbers
from linkfit.io.values import MISSING, PLACES, ambiguous_missing_words

# Past this many distinct values, numbers mixed with words are not taken for categories.
MOST_CATEGORIES = 30

# Labels that belong beside a short run of whole numbers: <5, over 2, 3+, 4-6, 5 or more, 2b.
_BAND = (
    r"(?:[<>≤≥]=?|(?i:\pL+ than|over|under|above|below|at least|up to|before|after)) ?[0-9]+"
    r"|[0-9]+(?: ?\+| ?(?:-|\x{2013}|to) ?[0-9]+| (?:or|and) \pL+|[a-dA-D])"
)
_LONGEST_RUN = 12
_MEASUREMENT = f"(?:{NUMBER}) ?[\\pL°][\\pL/²³]*\\.?"
_PLAIN = "[-+.0-9eE]+|(?i:[-+]?inf(?:inity)?)"
_CLOCK = r"[0-9]{1,3}:[0-5][0-9](?:\.[0-9]+)?"
# Accounting style for a negative number. Statistical tables also bracket unreliable figures.
_NEGATIVE = f"[$€£¥₹]? *\\((?:{NUMBER})\\)|(?:{NUMBER})-"
# Parts of dates and times, however the whole is written.
_TIME_PART = (
    r".*(?:[0-9]:[0-5][0-9]|[0-9] ?(?i:h|hrs?|hours?|m|mins?),? ?[0-9]{1,2} ?(?i:m|s)"
    r"|\b[0-9]{1,2}(?:st|nd|rd|th|\.|,)? (?:de )?(?:\pL{3,}\.?,? (?:de )?)?(?:19|20)[0-9]{2}$).*"
    r"|PT[0-9.HMS]+"
)
_ORDINAL = "[0-9]+(?:st|nd|rd|th)"

# The counters that are summed over ids with the same normalised form: the spellings seen, a hash of
# each and its square, and the number in each class of `_classify_ids`.
_MET, _HASH, _SQUARE, _BLANK, _NA, _PLACE, _DIGITS, _WORD = range(_WIDTH := 8)


def check_text(
    name: str,
    counts: Mapping[str, int],
    *,
    term: str,
    as_factor: bool,
    first_row: Callable[[str], str],
    complete: bool = True,
) -> None:
    """Raise a DataError unless the values of a text column are plainly the levels of a factor.

    Parameters
    ----------
    name
        The column's name.
    counts
        The number of rows with each distinct value.
    term
        The column as a formula spells it.
    as_factor
        Whether the formula asks for a factor, which settles most doubts.
    first_row
        Gives a phrase such as "row 17" for the first row that holds a value.
    complete
        Whether these are all the column's values, and not just some of very many.

    Examples
    --------
    >>> check_text("age", {"18-24": 5, "25+": 9}, term="age", as_factor=False, first_row=str)
    """
    if not counts:
        return
    written = pa.array(list(counts), pa.large_string())
    column = _TextValues(name, term, counts, first_row, complete, written, clean_text(written))
    problem = None
    if any_true(pc.match_substring_regex(written, "[0-9]")):
        problem = (not as_factor and _diagnose_negatives(column)) or _diagnose_numbers(
            column, as_factor
        )
        for check in (
            ()
            if as_factor
            else (_diagnose_units, _diagnose_dates, _diagnose_times, _diagnose_other_times)
        ):
            problem = problem or check(column)
    if not as_factor:
        problem = problem or _diagnose_missing_words(column)
    if problem := problem or _diagnose_case_and_spaces(column) or _diagnose_look_alikes(column):
        raise DataError(problem)


def are_numbers(values: Iterable[str]) -> list[bool]:
    """Whether each value is a number, in any of the ways that files write them."""
    return matches(
        clean_text(pa.array(list(values), pa.large_string())), f"{NUMBER}|{_NEGATIVE}"
    ).to_pylist()


def check_decimal_mark(name: str, values: Iterable[str]) -> None:
    """Refuse text that is to be read as numbers, if it would also do with a decimal comma.

    >>> check_decimal_mark("dose", ["1.234", "2.5"])
    """
    written = clean_text(pa.array(list(values), pa.large_string()))
    marked = written.filter(pc.match_substring_regex(written, "[.,]"))
    if len(marked) and all_match(written, NUMBER_WITH[","]):
        raise DataError(_explain_ambiguous_mark(repr(name), repr(marked[0].as_py()), written))


def check_plain_numbers(name: str, numbers: Sequence[str]) -> None:
    """Refuse numbers among text that as.numeric() would lose, as 1,5 or 12%, or could misread."""
    written = clean_text(pa.array(numbers, pa.large_string()))
    if marked := written.filter(matches(written, _NEGATIVE)).to_pylist():
        raise DataError(_explain_negative(name, repr(marked[0])))
    if lost := written.filter(pc.invert(matches(written, _PLAIN))).to_pylist():
        raise DataError(
            f"{name!r} holds numbers such as {lost[0]!r}, which as.numeric() would make missing. "
            f"Name any words that stand among them, as with {read_option('missing', 'unknown')}, "
            f"and any decimal mark that is in doubt, as with {read_option('decimal', ',')}."
        )
    if parse_numbers(CellColumn([written.cast(pa.string())])).doubtful:
        check_decimal_mark(name, numbers)


@dataclass(frozen=True)
class _TextValues:
    """A text column's distinct values: ``written`` as in the data, and ``values`` trimmed."""

    name: str
    term: str
    counts: Mapping[str, int]
    first_row: Callable[[str], str]
    complete: bool
    written: pa.Array
    values: pa.Array

    def where(self, flags: pa.Array) -> list[str]:
        """Select the values, as written, by a mask."""
        return self.written.filter(flags).to_pylist()

    def sharing(self, keys: pa.Array) -> list[str]:
        """Find the values that share the first duplicated key; none if the keys are unique."""
        groups = pc.value_counts(keys)
        shared = groups.field("values").filter(pc.greater(groups.field("counts"), 1))
        return self.where(pc.equal(keys, shared[0])) if len(shared) else []

    def how_to_keep_apart(self) -> str:
        """Write the sentence on how to keep similar levels separate."""
        levels = listed_levels(list(self.counts)) if self.complete else "..."
        return (
            f"To keep them apart, write factor({self.term}, levels=c({levels})) or give the column "
            f"{CATEGORICAL_DTYPE}."
        )

    @property
    def recurs(self) -> bool:
        """Whether the column has a few values that repeat, as category labels do."""
        distinct = len(self.counts)
        return distinct <= MOST_CATEGORIES and (
            distinct < 4 or 2 * distinct <= sum(self.counts.values())
        )

    def its_values(self) -> str:
        return f"its {len(self.counts):,} values" if self.complete else "its values"

    def rows(self, values: list[str]) -> int:
        """Count the rows that hold any of these values."""
        return sum(map(self.counts.__getitem__, values))

    def cite(self, values: list[str]) -> str:
        """List the first few values for a message, each with its count and first row."""
        cited = [
            f"{value[:60]!r} ({counted(self.counts[value], 'row')}, first: {self.first_row(value)})"
            for value in values[:3]
        ]
        others = counted(len(values) - 3, "other value") if self.complete else "other values"
        return listing(cited + [others] * (len(values) > 3))


def _explain_ambiguous_mark(name: str, example: str, values: pa.Array) -> str:
    marks = [mark for mark in ",." if all_match(values, NUMBER_WITH[mark])]
    options = listing((read_option("decimal", mark) for mark in marks), conjunction="or")
    return (
        f"{name} holds numbers as text, such as {example}, and its decimal mark is in doubt. Use "
        f"{options}, or convert the column to numbers."
    )


def _explain_negative(name: str, example: str) -> str:
    return (
        f"{name!r} holds numbers such as {example}, which may be negative. Write them with a minus "
        "sign in front, or as plain numbers."
    )


def _diagnose_negatives(column: _TextValues) -> str | None:
    """Diagnose numbers that may be negatives in accounting style: (3.2) or 3.2-."""
    marked = column.where(matches(column.values, _NEGATIVE))
    plain = column.where(matches(column.values, NUMBER))
    if not marked or 2 * (len(marked) + len(plain)) <= len(column.counts):
        return None
    problem = _explain_negative(column.name, column.cite(marked[:1]))
    return f"{problem} If they are categories, write factor({column.term})."


def _diagnose_numbers(column: _TextValues, as_factor: bool) -> str | None:
    """Diagnose numbers that are stored as text, or mixed with stray words."""
    is_number = matches(column.values, NUMBER)
    if not any_true(is_number):
        return None
    numbers, words = column.where(is_number), column.where(pc.invert(is_number))
    if not words:
        return None if as_factor else _explain_numbers_as_text(column)
    share = column.rows(numbers) / sum(column.counts.values())
    if len(numbers) <= len(words) and (len(numbers) < 2 or share <= 0.5):
        return None
    few = column.complete and len(column.counts) <= MOST_CATEGORIES
    if few and (as_factor or _are_bands(column, is_number)):
        return None
    keep = f"write factor({column.term})" if few else f"give the column {CATEGORICAL_DTYPE}"
    is_plain = all_match(column.values.filter(is_number), _PLAIN)
    convert = f", or write as.numeric({column.term}), which makes them missing" * is_plain
    return (
        f"{column.name!r} holds numbers, but also {column.cite(words)}. Correct those cells. If "
        f"they mean missing, use {read_option('missing', words[0][:60])}{convert}. If "
        f"{column.its_values()} are categories, {keep}."
    )


def _are_bands(column: _TextValues, is_number: pa.Array) -> bool:
    """Whether these are a short run of whole numbers among labels such as 3+.

    Scattered numbers beside <10 are measurements with a detection limit.
    """
    if not all_match(column.values, f"[0-9]{{1,4}}|{_BAND}"):
        return False
    numbers = [int(number) for number in column.values.filter(is_number).to_pylist()]
    return max(numbers) - min(numbers) < _LONGEST_RUN


def _explain_numbers_as_text(column: _TextValues) -> str:
    """Explain why a column that holds only numbers is text, and what to do."""
    name, values = repr(column.name), column.values
    as_categories = f"If they are categories, write factor({column.term})."
    marked = column.where(pc.match_substring_regex(values, "[.,]"))
    with_comma = all_match(values, NUMBER_WITH[","])
    if marked and with_comma:
        return f"{_explain_ambiguous_mark(name, column.cite(marked[:1]), values)} {as_categories}"
    if not with_comma and not all_match(values, NUMBER_WITH["."]):
        pair = [column.where(pc.invert(matches(values, one)))[0] for one in NUMBER_WITH.values()]
        return (
            f"{name} holds numbers with both decimal marks: {column.cite(pair)}. "
            "Write them all with the same one."
        )
    if signed := column.where(pc.invert(matches(values, _PLAIN))):
        return (
            f"{name} holds numbers as text, with signs or separators, such as "
            f"{column.cite(signed[:3])}. Write them all as plain numbers. {as_categories}"
        )
    example = column.where(matches(values, "0[0-9]+"))[:1] or column.written[:1].to_pylist()
    return (
        f"{name} holds numbers stored as text, such as {column.cite(example)}. If they are "
        f"amounts, write as.numeric({column.term}). {as_categories}"
    )


def _diagnose_units(column: _TextValues) -> str | None:
    """Diagnose numbers with a unit, such as 61 kg. A few that repeat, as doses do, are labels."""
    if column.recurs or not all_match(column.values, f"{_MEASUREMENT}|{NUMBER}"):
        return None
    units = pc.unique(pc.replace_substring_regex(column.values, "^.*[0-9] ?", "")).to_pylist()
    if len(set(units) - {""}) != 1 or all_match(column.values, _ORDINAL):
        return None
    example = column.where(pc.invert(matches(column.values, NUMBER)))[:1]
    return (
        f"{column.name!r} holds numbers with a unit, such as {column.cite(example)}. Remove the "
        f"unit from the cells. If {column.its_values()} are categories, write "
        f"factor({column.term})."
    )


def _diagnose_dates(column: _TextValues) -> str | None:
    """Diagnose a column that is mostly dates."""
    is_date = matches(column.values, DATE)
    if 2 * pc.sum(is_date).as_py() <= len(is_date):
        return None
    name, term = repr(column.name), column.term
    example = column.cite(column.where(is_date)[:1])
    as_categories = f"If they are categories, write factor({term})."
    if others := column.where(pc.invert(is_date)):
        return (
            f"{name} holds dates, but also {column.cite(others)}. Correct those cells or, if they "
            f"mean missing, use {read_option('missing', others[0][:60])}."
        )
    # Distinct dates are few, but times of day are not: a spread of them shows the format.
    spread = column.values[:: len(is_date) // (50 * PROBE_ROWS) + 1]
    match [f"as.Date({term}, {layout!r})" for layout in parse_date_formats(spread)]:
        case []:
            return (
                f"{name} holds dates such as {example}, but no one format fits them all, or some "
                f"do not exist. Write them all as year-month-day. {as_categories}"
            )
        case [day_first, month_first] if "%m" in month_first:
            return (
                f"{name} holds dates whose day and month could be either way round, such as "
                f"{example}. Write {day_first} if the day comes first, or {month_first} if the "
                "month does."
            )
        case calls:
            return (
                f"{name} holds dates as text, such as {example}. Write {calls[0]}. {as_categories}"
            )


def _diagnose_times(column: _TextValues) -> str | None:
    """Diagnose a column that is mostly times or durations."""
    is_time = matches(column.values, f"{DURATION}|{_CLOCK}")
    if 2 * pc.sum(is_time).as_py() <= len(is_time):
        return None
    name, term = repr(column.name), column.term
    as_categories = f"If they are categories, write factor({term})."
    if others := column.where(pc.invert(is_time)):
        return (
            f"{name} holds times, but also {column.cite(others)}. Correct those cells or, if they "
            f"mean missing, use {read_option('missing', others[0][:60])}. {as_categories}"
        )
    if short := column.where(matches(column.values, _CLOCK)):
        return (
            f"{name} holds times such as {column.cite(short[:1])}. Write "
            f"as.difftime({term}, '%H:%M') if that is hours and minutes, or "
            f"as.difftime({term}, '%M:%S') if it is minutes and seconds. {as_categories}"
        )
    example = column.cite(column.where(is_time)[:1])
    return (
        f"{name} holds times as text, such as {example}. Write as.difftime({term}). {as_categories}"
    )


def _diagnose_other_times(column: _TextValues) -> str | None:
    """Diagnose dates or times in other forms. A few that repeat, as shifts do, are labels."""
    times = column.where(matches(column.values, _TIME_PART))
    if column.recurs or 2 * len(times) <= len(column.counts):
        return None
    return (
        f"{column.name!r} seems to hold dates or times, such as {column.cite(times[:1])}, in a "
        "form that linkfit cannot read. Write them as 2024-01-31 or 29:30:00, or give "
        f"as.Date() their format. If {column.its_values()} are categories, write "
        f"factor({column.term})."
    )


def _diagnose_missing_words(column: _TextValues) -> str | None:
    """Diagnose blanks and words such as NA, which other programs' readers leave as text."""
    if not (
        words := column.where(
            is_among(column.values, MISSING | ambiguous_missing_words(column.values))
        )
    ):
        return None
    term, listed = column.term, ", ".join(map(repr, words))
    return (
        f"{column.name!r} holds {column.cite(words)}, which could be a level or mean missing. "
        f"If it is a level, write factor({term}). If not, write ifelse({term} %in% c({listed}), "
        f"NA, {term}), or use {read_option('missing', words[0])}."
    )


def _diagnose_case_and_spaces(column: _TextValues) -> str | None:
    """Diagnose levels that differ only in case, surrounding spaces or Unicode encoding."""
    lowered = pc.utf8_lower(column.values)
    if not (twins := column.sharing(lowered)):
        return None
    trimmed = len(pc.unique(column.values))
    causes, merged = [], column.term
    if trimmed < len(lowered):
        if trimmed < len(pc.unique(pc.utf8_trim(column.written, PADDING))):
            return (
                f"{column.name!r} has levels that differ only in how accents or spaces are "
                f"encoded: {column.cite(twins)}. Merge them with pandas' .str.normalize('NFKC')."
            )
        causes, merged = ["surrounding spaces"], f"trimws({merged})"
    if len(pc.unique(lowered)) < trimmed:
        causes, merged = ["letter case", *causes], f"tolower({merged})"
    return (
        f"{column.name!r} has levels that differ only in {' or '.join(causes)}: "
        f"{column.cite(twins)}. To merge them, write {merged}. {column.how_to_keep_apart()}"
    )


def _diagnose_look_alikes(column: _TextValues) -> str | None:
    """Diagnose levels that differ only in a final full stop, doubled spaces or character width."""
    if not (twins := column.sharing(_normalise(column.values))):
        return None
    return (
        f"{column.name!r} has levels that differ only in a final full stop, a doubled space or "
        f"Unicode form (such as full-width letters): {column.cite(twins)}. To merge them, "
        f"correct the cells. {column.how_to_keep_apart()}"
    )


def check_ids(data: Source[TableChunk], name: str, role: str) -> None:
    """Refuse a column of ids in which one id has two spellings, or missing ids form a group.

    A categorical column is taken as it is.
    """
    holds = data.ask(lambda table: table[name].kind if name in table else None)
    if holds == "number":
        data.metadata.check_spellings(name, "write them alike in the file")
    if holds != "text":
        return
    counts, examples = np.zeros(_WIDTH, dtype=int), dict[int, int]()
    spellings = partial(_id_counters, name)
    for more, keys in summarise_groups(
        data, spellings, _count_id_classes, width=_WIDTH, names=[name]
    ):
        counts, examples = counts + more, keys | examples
    apart = f"If they are different, give the column {CATEGORICAL_DTYPE}."
    if counts[_HASH]:
        raise DataError(
            f"The {role} column {name!r} has ids that differ only in letter case, surrounding "
            f"spaces or Unicode form: {_cite_id(data, name, examples[_HASH])[1]}. Correct "
            f"the cells, so that each has one spelling. {apart}"
        )
    # NA may be Namibia, and a word is odd only among ids that are numbers.
    is_odd = {_BLANK: True, _NA: not counts[_PLACE], _WORD: counts[_DIGITS] > 2 * counts[_WORD]}
    for kind in (kind for kind in is_odd if is_odd[kind] and counts[kind]):
        word, cited = _cite_id(data, name, examples[kind])
        raise DataError(
            f"The {role} column {name!r} holds {cited}, which may mean that the id is missing. If "
            f"so, make those cells missing, as with {read_option('missing', word)}. If it is an "
            f"id, give the column {CATEGORICAL_DTYPE}."
        )


def _hash_ids(name: str, table: TableChunk) -> tuple[list[str], Keys, list[Booleans]]:
    """Return a chunk's distinct ids, the hash of each after normalising, and their class masks."""
    factor = table[name].factor
    ids = [factor.levels[code] for code in np.flatnonzero(factor.occurs).tolist()]
    folded, *kinds = _classify_ids(ids)
    return ids, hash_array(folded, categorize=False), kinds


def _id_counters(name: str, table: TableChunk) -> GroupRows:
    """Give each distinct id in a chunk its row of counters, to be summed by normalised id."""
    ids, keys, kinds = _hash_ids(name, table)
    own = (hash_array(np.array(ids, dtype=object), categorize=False) % 65_521).astype(float)
    return GroupRows(keys, np.column_stack([np.ones(len(ids)), own, own**2, *kinds]).__getitem__)


def _count_id_classes(keys: Keys, totals: Floats) -> tuple[list[int], dict[int, int]]:
    """Count the ids of each class, and give an example key for each.

    The entry at `_HASH` counts ids with several spellings: those whose hashes have a variance.
    """
    found, mean = totals > 0, totals[:, _HASH] / totals[:, _MET]
    found[:, _HASH] = totals[:, _SQUARE] / totals[:, _MET] != mean**2
    examples = {kind: int(keys[own.argmax()]) for kind, own in enumerate(found.T) if own.any()}
    return found.sum(axis=0).tolist(), examples


def _cite_id(data: Source[TableChunk], name: str, key: int) -> tuple[str, str]:
    """Return the first spelling with a key, and a list of all with their counts and first rows."""

    def find(table: TableChunk) -> list[tuple[str, int, str]]:
        (ids, keys, _), factor = _hash_ids(name, table), table[name].factor
        words = (ids[at] for at in np.flatnonzero(keys == key))
        rows = ((word, factor.codes == factor.levels.index(word)) for word in words)
        return [(word, int(own.sum()), table.first_row(own)) for word, own in rows]

    found: dict[str, tuple[int, str]] = {}
    for word, rows, first in data.sum(find):
        earlier = found.get(word, (0, first))
        found[word] = earlier[0] + rows, earlier[1]
    cited = (f"{word[:60]!r} ({counted(n, 'row')}, first: {at})" for word, (n, at) in found.items())
    return next(iter(found)), listing(cited, most=3)


def _classify_ids(ids: Sequence[str]) -> list[Any]:
    """Normalise and classify ids.

    Returns an array of the normalised ids, then five masks: a spelling of missing, "NA", a country
    or region code, all digits, and no digits.
    """
    text = clean_text(pa.array(ids, pa.string()))
    found = (
        pc.replace_substring_regex(_normalise(text), r"^0+([0-9]+)$", r"\1"),
        is_among(text, MISSING - {"NA"}),
        pc.equal(text, "NA"),
        is_among(text, PLACES),
        matches(text, "[0-9]+"),
        matches(text, r"\PN*"),
    )
    return [each.to_numpy(zero_copy_only=False) for each in found]


def _normalise(values: pa.Array) -> pa.Array:
    """Normalise accidental variation: case, doubled spaces, a final full stop, wide letters."""
    plain = pc.replace_substring_regex(pc.utf8_normalize(values, "NFKC"), "  +", " ")
    return pc.utf8_lower(pc.utf8_rtrim(plain, "."))
