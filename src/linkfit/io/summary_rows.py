"""Detect rows of totals, means and other summaries among a table's observations.

A summary row holds a statistic of the rows above or below it. The evidence is measured in "digits":
minus the base-10 logarithm of the chance that a data row would agree as closely. A row with both
such agreement and a label such as "Total" is left out. A row with only one of the two is doubtful,
and the table is refused.

`SummaryCandidates` is filled while the table is read, and `find_summaries` judges them. Only the
table's two ends and the positions of labelled rows are held, so a stream gets the same result as a
file that is read whole.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.arrays import Booleans, Floats, Integers
from linkfit.io.cells import PADDING, CellColumn, bytes_within, cast_or_none, end_bytes, matches
from linkfit.io.numbers import NUMBER_WITH, parse_or_nan

END_ROWS = 1000
"""How many rows at each end of a table are searched for summaries that have no label."""

MOST_LABELLED = 100_000
"""A word that labels more rows than this is a level of its column."""

LABEL_COLUMNS = 40

# Words that name a statistic wherever they stand: "Total", "North Total", "Mean (all sites)".
_WORDS = {
    "sum": "(?:sub-? ?|sous-)?(?:totals?|totale|totaal|totalt)|sum|result|summa|suma|soma|somme"
    "|(?:zwischen|gesamt)?summe|(?:gesamt|teil)?ergebnis|(?:ins)?gesamt|razem|ogółem|celkem|yhteensä|toplam|итого|всего"
    "|[合总總小][计計]",
    "mean": "means?|averages?|avg|mittel(?:wert)?|durchschnitt|moyenne|m[eé]dia|promedio"
    "|gemiddelde|平均",
    "median": "m[eé]dian[ae]?",
    "sd": r"st(?:an)?d(?:ard)?[. ]*dev(?:iation)?\.?|stdev|variance",
}
_EVERYTHING = r"all|\(all\)|overall"
# These are also names, states and answers, so count only among other summaries or at the end.
_SHORT_WORDS = {
    "sd": r"s\.?d\.?|std\.?",
    "se": r"s\.?e\.?m?\.?|st(?:an)?d(?:ard)?[. ]*err(?:or)?\.?",
    "count": "n|count",
    "min": r"min\.?|minimum",
    "max": r"max\.?|maximum",
    "": "(?:25|50|75)%|q[13]|iqr|range|var|cv|mode",
}
# What a spreadsheet calls its other subtotals: "North Count". "5 min" is a time.
_OF_A_GROUP = r".{0,80}\D (count|min|max)"
_ANY_WORD = "|".join(_WORDS.values())
_ALONE = f"(?:(?:grand|overall|group|column) )?(?:{_ANY_WORD}|{_EVERYTHING})\\.?"
_LABEL = (
    f"(?i)\\s*(?:(?:.{{1,80}} )?(?:{_ANY_WORD})(?:[ :(.*†].{{0,80}})?|{_OF_A_GROUP}"
    f"|(?:{_EVERYTHING}|{'|'.join(_SHORT_WORDS.values())}):?)\\s*"
)
_IN_NUMERALS = np.isin(np.arange(256), list(b"0123456789+-.,"))

_NUMBER_COLUMNS, _FOOTER_ROWS = 12, 12
_MEAN_ROWS = 3  # a mean is this near an end of the table, allowing for rows of SD and count
_CERTAIN, _DOUBTFUL = 4.0, 3.0  # digits of agreement
_MISMATCH = -0.5
_NEVER_A_LEVEL = re.compile(r"(sub|sous|grand)-? ?total|zwischensumme|median|dev")


def find_summaries(
    candidates: "SummaryCandidates",
    cells: Sequence[CellColumn],
    *,
    usual_mark: str,
    absent: Collection[int],
    kept: Collection[int],
) -> "SummaryRows":
    """Find the summary rows, ignoring any already dropped (``absent``) or to be ``kept``."""
    if candidates.rows - len(absent) < 3:
        return SummaryRows({})
    table = _NumericColumns(candidates, cells, usual_mark)
    labels = candidates.labels()
    labels = {row: labels[row] for row in sorted(labels.keys() - {*absent, *kept})}
    labelled = _LabelledRows(table, labels, absent).classify()
    # Report all doubtful rows at once, since the remedy for some could hide the others.
    doubts = dict.fromkeys(labelled.doubtful, labelled.doubt)
    unlabelled = table.unlabelled({*absent, *labelled.certain, *labelled.doubtful})
    below = () if doubts else _after_grand_total(candidates.rows, labelled.certain)
    for rows, doubt in (
        (below, "stands below the table's totals"),
        (unlabelled, "holds the sums of those above or below it, or their means"),
    ):
        if rows := [row for row in rows if row not in kept and row not in absent]:
            doubts = dict.fromkeys(rows, f"{doubt} ({candidates.text(rows[0])[:60]!r})") | doubts
    return SummaryRows(labelled.certain, sorted(doubts), doubts[min(doubts)] if doubts else "")


@dataclass(frozen=True)
class SummaryRows:
    """The positions of the rows that are summaries, and of those that may be."""

    certain: dict[int, str]
    """The label of each row that is certainly a summary."""

    doubtful: Sequence[int] = ()
    doubt: str = ""
    """Why the first doubtful row is suspect, as a phrase: "is labelled 'Mean'"."""


@dataclass(frozen=True)
class _LabelMeaning:
    """The statistics that a label names. Rows whose labels mean the same are judged together."""

    statistics: tuple[str, ...]
    is_short: bool = False
    """Whether it is a word such as "SD" or "min", which could also be an ordinary value."""
    is_alone: bool = True
    """Whether the word is the whole label, as it is not in "Total knee replacement"."""

    @staticmethod
    def of(label: str) -> "_LabelMeaning":
        word = re.sub(r"\s*(\(.+\))?[:*†]*$", "", label.lower()) or label.lower()
        for statistic, pattern in _SHORT_WORDS.items():
            if re.fullmatch(pattern, word):
                return _LabelMeaning((statistic,), is_short=True)
        named = [
            name for name, each in _WORDS.items() if re.search(f"(?<!\\w)({each})(?!\\w)", word)
        ]
        if not named and (subtotal := re.fullmatch(_OF_A_GROUP, word)):
            return _LabelMeaning((subtotal[1],), is_alone=False)
        return _LabelMeaning(
            tuple(named or ["sum", "mean"]), is_alone=bool(re.fullmatch(_ALONE, word))
        )


class SummaryCandidates:
    """A table's two ends, and the rows that have a summary's label or repeat the header."""

    def __init__(self, names: Sequence[str] | None) -> None:
        self.names, self.rows = names or (), 0
        self.head = self.tail = pa.table({})
        self._labelled: dict[tuple[int, str], list[Integers]] = defaultdict(list)
        self._levels: set[tuple[int, str]] = set()
        self._headers: list[int] = []
        self._is_name_a_value = False

    def add(self, cells: pa.Table) -> None:
        """Scan the next block of rows."""
        both = [self.head, self.tail] if self.rows else [cells[:0], cells[:0]]
        self.head = pa.concat_tables([both[0], cells[: END_ROWS - len(both[0])]])
        self.tail = pa.concat_tables([both[1], cells[-END_ROWS:]])[-END_ROWS:]
        for place, column in enumerate(cells.columns[:LABEL_COLUMNS]):
            for label, rows in _summary_labels(column):
                self._note((place, label), self.rows + rows)
        self._find_headers(cells)
        self.rows += len(cells)

    @property
    def repeated_headers(self) -> list[int]:
        """The rows that hold the column names again, as where files were joined."""
        return [] if self._is_name_a_value else self._headers

    def labels(self) -> dict[int, str]:
        """The label of each row that may be a summary, by its position."""
        found: dict[int, str] = {}
        for (_, label), parts in sorted(self._labelled.items(), reverse=True):
            rows = np.concatenate(parts)
            # Totals may stand together at the foot of a table. Any other label that stands in two
            # rows running is a level.
            is_total = (meaning := _LabelMeaning.of(label)).is_alone and "sum" in meaning.statistics
            if is_total or 1 not in np.diff(rows):
                found |= dict.fromkeys(rows.tolist(), label)
        return found

    def text(self, row: int) -> str:
        """Join the cells of a row near either end of the table, for a message."""
        cells = self.head[row:] if row < len(self.head) else self.tail[row - self.rows :]
        values = (column[0].as_py() for column in cells.columns[:LABEL_COLUMNS])
        return " ".join(str(each).removesuffix(".0") for each in values if each is not None)

    def _note(self, key: tuple[int, str], rows: Integers) -> None:
        if key not in self._levels:
            (parts := self._labelled[key]).append(rows)
            if sum(map(len, parts)) > MOST_LABELLED:
                self._levels.add(key)
                del self._labelled[key]

    def _find_headers(self, cells: pa.Table) -> None:
        offset = max(cells.num_columns - len(self.names), 0)  # R's row names have no name
        named = [(at + offset, name) for at, name in enumerate(self.names) if name][:3]
        if len(named) < 2 or any(cells[at].type != pa.string() for at, _ in named):
            return
        if max(named[0][1]) > "9" and bytes_within(cells[named[0][0]], "+", "9"):
            return
        for count, (place, name) in enumerate(named):
            is_name = pc.is_in(cells[place], pa.array([name, f"\ufeff{name}"])).to_numpy()
            if count == 0 and not (first := is_name).any():
                return
            self._is_name_a_value |= not np.array_equal(first, is_name)
        self._headers += (self.rows + np.flatnonzero(first)).tolist()


def _summary_labels(column: pa.ChunkedArray) -> Iterator[tuple[str, Integers]]:
    """Yield each label in a column that names a statistic, with its rows."""
    start = 0
    for cells in column.chunks if column.type == pa.string() else ():
        if len(rows := _with_words(cells)):
            coded = (cells if len(rows) == len(cells) else cells.take(rows)).dictionary_encode()
            codes = coded.indices.fill_null(-1).to_numpy()
            found = matches(coded.dictionary, _LABEL).to_numpy(zero_copy_only=False)
            chosen = np.flatnonzero(np.append(found, False)[codes])
            chosen = chosen[np.argsort(codes[chosen], kind="stable")]
            for some in np.split(chosen, np.flatnonzero(np.diff(codes[chosen])) + 1):
                if len(some):
                    label = coded.dictionary[codes[some[0]]].as_py().strip(PADDING)
                    yield label, start + rows[some]
        start += len(cells)


def _with_words(cells: pa.Array) -> Integers:
    """Find the cells whose first or last byte is not numeric. This is far faster than a regex."""
    if bytes_within(cells, "+", "9"):
        return np.empty(0, np.intp)
    first, last = end_bytes(cells)
    return np.flatnonzero(~(_IN_NUMERALS[first] & _IN_NUMERALS[last]))


class _LabelledRows:
    """Tests the rows whose labels name a statistic against the numbers in the table."""

    def __init__(
        self, table: "_NumericColumns", labels: dict[int, str], absent: Collection[int]
    ) -> None:
        self.table, self.labels, self.absent = table, labels, absent
        self.first = next(row for row in range(table.rows) if row not in absent)
        last = next(row for row in reversed(range(table.rows)) if row not in absent)
        meaning_of = {label: _LabelMeaning.of(label) for label in set(labels.values())}
        self.runs = [
            run
            for run in _runs(labels)
            if run[-1] == last or not all(meaning_of[labels[row]].is_short for row in run)
        ]
        self.footer = self.runs[-1] if self.runs and self.runs[-1][-1] == last else []
        self.meanings = {row: meaning_of[labels[row]] for run in self.runs for row in run}
        self.by_label_alone = self._unlikely_categories(self.footer)

    def classify(self) -> SummaryRows:
        """Classify the labelled rows by backward elimination.

        A data row that is wrongly set aside distorts the statistics of the rest. So the least
        convincing label is returned to the data, and the others are tested again.
        """
        suspects, doubtful, proved = dict(self.meanings), set(self.by_label_alone), set[int]()
        while suspects:
            digits = self.table.agreement(suspects, self.absent)
            groups = defaultdict(list)
            for row, meaning in suspects.items():
                groups[meaning].append(row)
            evidence = {meaning: self._evidence(rows, digits) for meaning, rows in groups.items()}
            sure = [meaning for meaning in groups if evidence[meaning] >= _CERTAIN]
            agreeing = {row for meaning in sure for row in groups[meaning] if digits[row]}
            proved = self._with_neighbours(agreeing, digits)
            for meaning, rows in groups.items():
                if meaning in sure and not meaning.is_short:
                    doubtful.update(rows)
                elif evidence[meaning] >= _DOUBTFUL:
                    doubtful.update(row for row in rows if digits[row] and self._is_plain(row))
            unsure = [m for m in groups if m not in sure and not proved.issuperset(groups[m])]
            if not unsure:
                break
            likeliest = min(unsure, key=lambda m: (m.is_alone, not m.is_short, evidence[m]))
            for row in set(groups[likeliest]) - proved:
                del suspects[row]
        if self.first in self.meanings and self.table.could_summarise(self.first):
            doubtful.update(self._unlikely_categories([self.first]))
        certain = {row: self.labels[row] for row in sorted(proved)}
        if not (rows := sorted(doubtful - proved)):
            return SummaryRows(certain)
        return SummaryRows(certain, rows, f"is labelled {self.labels[rows[0]]!r}")

    def _evidence(self, rows: list[int], digits: dict[int, float]) -> float:
        """Sum the digits of rows with one meaning, with a bonus for being at either end."""
        agreeing = [row for row in rows if digits[row]]
        evidence = sum(digits[row] + _MISMATCH for row in agreeing) - (len(rows) - len(agreeing))
        if agreeing and not self.meanings[rows[0]].is_short:
            is_at_end = self.first in agreeing or not set(self.footer).isdisjoint(agreeing)
            evidence += 2.0 * is_at_end + 3.0 * (set(rows) <= set(self.by_label_alone))
        return evidence

    def _with_neighbours(self, proved: set[int], digits: dict[int, float]) -> set[int]:
        """Add the labelled rows next to proven summaries, unless they may start the next group."""
        beside = (
            (row, run is self.footer or not self.meanings[row].is_short)
            for run in self.runs
            if not proved.isdisjoint(run)
            for row in run
        )
        return proved | {row for row, sure in beside if row in digits and (sure or digits[row])}

    def _unlikely_categories(self, end: list[int]) -> list[int]:
        """Find the rows at one end whose label is unlikely to be a category, and any alike."""
        uses, meanings = Counter(self.labels.values()), self.meanings
        for row in filter(self._is_plain, end):
            rest, meaning = end[row - end[0] :], meanings[row]
            if _NEVER_A_LEVEL.search(self.labels[row].lower()):
                return [*rest, *(other for other in meanings if meanings[other] == meaning)]
            are_single = (uses[self.labels[each]] == 1 or meanings[each].is_short for each in rest)
            if meaning.is_alone and not meaning.is_short and all(are_single):
                return rest
        return []

    def _is_plain(self, row: int) -> bool:
        """Whether a row at either end is its label followed by numbers, with no other word."""
        if END_ROWS <= row < self.table.rows - END_ROWS:
            return False
        text = self.table.candidates.text(row).lstrip(PADDING)
        rest = text.removeprefix(self.labels[row])
        return rest != text and bool(re.search("[0-9]", rest)) and not re.search("[a-z]{2}", rest)


def _runs(rows: Collection[int]) -> list[list[int]]:
    """Split increasing row positions into runs of consecutive ones."""
    groups = groupby(enumerate(rows), lambda pair: pair[1] - pair[0])
    return [[row for _, row in group] for _, group in groups]


def _after_grand_total(rows: int, certain: Collection[int]) -> range:
    """Find the few rows, such as percentages, that follow a table's only block of summaries."""
    runs = _runs(certain)
    is_footer = (
        len(runs) == 1 and runs[0][0] > rows - runs[0][-1] and rows - runs[0][-1] <= _FOOTER_ROWS
    )
    return range(runs[0][-1] + 1, rows) if is_footer else range(0)


@dataclass(frozen=True)
class _RowStatistics:
    """Column statistics of sets of rows that a summary could cover. Fields are sets by columns."""

    count: Floats
    total: Floats
    squares: Floats
    least: Floats
    most: Floats

    @staticmethod
    def running(values: Floats) -> "_RowStatistics":
        """Compute cumulative statistics: of the first row, the first two, and so on."""
        count, total, squares = np.nancumsum([~np.isnan(values), values, values**2], axis=1)
        return _RowStatistics(
            count, total, squares, np.fmin.accumulate(values), np.fmax.accumulate(values)
        )

    def __getitem__(self, rows: Integers | slice) -> "_RowStatistics":
        return _RowStatistics(*(each[rows] for each in vars(self).values()))

    def pooled(self) -> "_RowStatistics":
        """Combine all the sets into one."""
        sums = (each.sum(axis=0) for each in (self.count, self.total, self.squares))
        ends = np.fmin.reduce(self.least), np.fmax.reduce(self.most)
        return _RowStatistics(*(each[None] for each in (*sums, *ends)))

    @cached_property
    def mean(self) -> Floats:
        return self.total / self.count

    @cached_property
    def sd(self) -> Floats:
        return np.sqrt(np.maximum(self.squares - self.total * self.mean, 0) / (self.count - 1))

    def digits(self, statistic: str, values: Floats, times: float = 1) -> Floats:
        """Score each value's agreement with a statistic, in digits. NaN means no evidence."""
        expected = {
            "sum": lambda: times * self.total,
            "mean": lambda: self.mean,
            "sd": lambda: self.sd,
            "se": lambda: self.sd / np.sqrt(self.count),
            "count": lambda: self.count,
            "min": lambda: self.least,
            "max": lambda: self.most,
        }.get(statistic, lambda: np.nan)()
        size, rounding = np.abs(values), _last_digit(values) / 2
        slack = np.maximum(rounding * (1 + 1e-6), 1e-4 * size * (statistic == "sum"))
        if statistic == "sum":  # allow for the rounding of each term
            slack = np.maximum(slack, np.minimum(rounding * np.sqrt(self.count), size / 200))
        spread = np.minimum(size, np.maximum(2.5 * self.sd, np.abs(values - self.mean)))
        digits = np.log10(np.maximum(spread / (2 * slack), 1.1))
        if statistic == "sum":  # a row of data is seldom the largest, and then not by much
            beyond = size / np.maximum(np.abs(self.least), np.abs(self.most))
            digits += np.where(beyond > 1, np.log10(beyond**2 * (self.count + 1)) / 2, 0)
        agrees = np.abs(values - expected) <= slack
        is_silent = np.isnan(values + expected) | (values == 0) & agrees | ~(self.count > 1)
        is_silent |= (self.least == self.most) & (values == self.most)  # a year, or a group's code
        return np.where(is_silent, np.nan, np.where(agrees, digits, _MISMATCH))


def _last_digit(values: Floats) -> Floats:
    """The place value of each number's last decimal: 0.01 for 3.25."""
    worth = np.abs(values) * 1e-9
    for decimals in range(8, -1, -1):
        worth = np.where(np.round(values, decimals) == values, 10.0**-decimals, worth)
    return worth


class _NumericColumns:
    """A table's first few numeric columns, with NaN for any cell that is not a number."""

    def __init__(
        self, candidates: SummaryCandidates, cells: Sequence[CellColumn], usual_mark: str
    ) -> None:
        self.candidates, self.rows, self.cells = candidates, candidates.rows, cells
        self.marks: dict[int, str] = {}
        for place, column in enumerate(candidates.head.columns[:LABEL_COLUMNS]):
            if len(self.marks) < _NUMBER_COLUMNS and (
                mark := _detect_mark(column[:50], usual_mark)
            ):
                self.marks[place] = mark
        self.head = self._of(candidates.head)
        self.tail = self.head if self.rows <= END_ROWS else self._of(candidates.tail)

    def _of(self, table: pa.Table) -> Floats:
        columns = [parse_or_nan(table[place], mark) for place, mark in self.marks.items()]
        return np.array(columns).reshape(len(columns), len(table)).T

    def split(self, rows: Integers, absent: Collection[int]) -> tuple[Floats, _RowStatistics]:
        """Read the values in ``rows``, and the statistics of the runs of other rows around them."""
        values = np.full((len(rows), len(self.marks)), np.nan)
        sums = np.zeros((3, len(rows) + 1, len(self.marks)))
        least, most = np.full((2, *sums.shape[1:]), np.nan)
        for column, (place, mark) in enumerate(self.marks.items()):
            start = 0
            for block in self.cells[place]:
                numbers, at = parse_or_nan(block, mark), start + np.arange(len(block))
                is_chosen, run = np.isin(at, rows), rows.searchsorted(at)
                values[run[is_chosen], column] = numbers[is_chosen]
                other = ~(is_chosen | np.isnan(numbers) | np.isin(at, list(absent)))
                numbers, run, start = numbers[other], run[other], start + len(block)
                for power, total in enumerate(sums):
                    total[:, column] += np.bincount(run, numbers**power, len(rows) + 1)
                np.fmin.at(least[:, column], run, numbers)
                np.fmax.at(most[:, column], run, numbers)
        return values, _RowStatistics(sums[0], sums[1], sums[2], least, most)

    def agreement(
        self, suspects: dict[int, _LabelMeaning], absent: Collection[int]
    ) -> dict[int, float]:
        """Score, in digits, how well each row agrees with the statistic that its label names."""
        rows = np.array(list(suspects))
        values, runs = self.split(rows, absent)
        filled, place = np.flatnonzero(np.diff([-1, *rows, self.rows]) > 1), np.arange(len(rows))
        if not len(filled):
            return dict.fromkeys(suspects, 0.0)
        after = filled.searchsorted(place, side="right")
        above, below = (runs[filled.take(at, mode="clip")] for at in (after - 1, after))
        everything, best = runs.pooled(), np.zeros(len(rows))
        for statistic in {name for meaning in suspects.values() for name in meaning.statistics}:
            is_named = np.array([statistic in each.statistics for each in suspects.values()])
            for scope in above, below, everything:
                digits = np.nansum(scope.digits(statistic, values), axis=1)
                best = np.where(is_named, np.maximum(best, digits), best)
            if statistic == "sum" and is_named.sum() > 1:
                together = _score_totals_jointly(values[is_named], everything)
                best = np.where(is_named & (together >= _CERTAIN), np.maximum(best, together), best)
        return dict(zip(suspects, best.tolist(), strict=True))

    def could_summarise(self, row: int) -> bool:
        """Whether a first row is like a mean or a sum of the others, in each of its columns."""
        if row >= len(self.head) - 2:
            return False
        values, rest = self.head[row], _RowStatistics.running(self.head[row + 1 :])[-1:]
        is_odd = (np.abs(values - rest.mean) > rest.sd) & (np.abs(values / rest.total) < 0.75)
        return not is_odd.any()

    def unlabelled(self, absent: Collection[int]) -> list[int]:
        """Find the rows that look like summaries from their numbers alone."""
        first, last = np.arange(len(self.head)), self.rows - np.arange(len(self.tail)) - 1
        found: set[int] = set()
        for rows, values in (first, self.head), (last, self.tail[::-1]):
            is_present = ~np.isin(rows, list(absent))
            rows, values = rows[is_present], values[is_present]
            if len(rows) > 3 and self.marks:
                found.update(rows[_find_subtotals(values)].tolist())
                if self._is_grand_total(rows[:1], values, absent):
                    found.add(int(rows[0]))
                found.update(self._down_to_mean(rows, values, absent))
        return sorted(found)

    def _down_to_mean(self, rows: Integers, end: Floats, absent: Collection[int]) -> list[int]:
        """Find the rows at one end, up to one that holds the mean of all the remaining rows."""
        for depth in range(1, min(_MEAN_ROWS, len(rows) - 3) + 1):
            own, near = end[depth - 1], _RowStatistics.running(end[depth:])[-1:]
            unseen = max(self.rows - len(absent) - len(rows), 0) / self.rows
            slack = _last_digit(own) + 4 * near.sd * np.sqrt(unseen / near.count)
            # This spares most tables a reading of all their rows.
            if (np.abs(own - near.mean) > slack).any() or (~np.isnan(own)).sum() < 2:
                continue
            values, runs = self.split(rows[depth - 1 : depth], {*absent, *rows[: depth - 1]})
            digits = runs.pooled().digits("mean", values)
            # In one column alone, it may be a gap that was filled with the mean.
            if (digits > 0).sum() > 1 and not (digits < 0).any() and np.nansum(digits) > _CERTAIN:
                return rows[:depth].tolist()
        return []

    def _is_grand_total(self, row: Integers, end: Floats, absent: Collection[int]) -> bool:
        """Whether the outermost of the rows at one end is the total of all the others."""
        near = np.abs(np.nansum(end[1:], axis=0))
        if 2 * (np.abs(end[0]) > near / 5).sum() < (~np.isnan(end[0])).sum():
            return False  # which spares most tables a reading of all their rows
        values, runs = self.split(row, absent)
        digits = (everything := runs.pooled()).digits("sum", values)
        if (digits > 0).sum() > 1 and not (digits < 0).any():
            return bool(digits[digits > 0].sum() > 1.5)
        # Under a total there may be several levels of subtotals, each of which adds up to it.
        found = (
            _sum_if_most_agree(everything.digits("sum", values, 1 / k))[0] for k in (1, 2, 3, 4)
        )
        return any(digits >= _CERTAIN + (depth > 0) for depth, digits in enumerate(found))


def _score_totals_jointly(totals: Floats, data: _RowStatistics) -> float:
    """Score total rows jointly: however they are nested, they add up to a multiple of the data.

    Each must cover at least two rows, which distinguishes them from a category that has half the
    rows.
    """
    total = np.nansum(totals, axis=0, keepdims=True).round(8)
    multiples = (k for k in range(1, 8) if k * data.count.max(initial=0) >= 2 * len(totals))
    return max((_sum_if_most_agree(data.digits("sum", total, k))[0] for k in multiples), default=0)


def _find_subtotals(values: Floats) -> list[int]:
    """Find the rows that hold the sums, or all the means, of the rows since the last such row."""
    found: list[int] = []
    start, evidence = 0, -np.log10(len(values))
    while len(rest := values[start:]) > 2:
        above = _RowStatistics.running(rest[:-1])
        sums, means = (above.digits(statistic, rest[1:]) for statistic in ("sum", "mean"))
        # The centre points of an experiment are the means of its factors, but not of its response.
        means[(means < 0).any(axis=1)] = np.nan
        digits = np.maximum(_sum_if_most_agree(sums), _sum_if_most_agree(means) - 1)
        if not len(hits := np.flatnonzero(digits > 1.5)):
            break
        found.append(start := start + int(hits[0]) + 1)
        start, evidence = start + 1, evidence + digits[hits[0]] - np.log10(hits[0] + 1) - 0.5
    # Subtotals go on to the end, or to the end of what is seen.
    is_regular = found and len(values) - start <= 2 * max(np.diff([-1, *found]))
    return found if is_regular and evidence >= _DOUBTFUL + (len(found) == 1) else []


def _sum_if_most_agree(digits: Floats) -> Floats:
    """Sum each row's digits, or give 0 if more of its columns disagree than agree."""
    agree: Booleans = (digits > 0).sum(axis=1) >= (digits < 0).sum(axis=1)
    return np.where(agree, np.nansum(digits, axis=1), 0)


def _detect_mark(cells: pa.ChunkedArray, usual: str) -> str | None:
    """The decimal mark under which most of a column's first cells are numbers, if there is one."""
    if cells.type != pa.string() or (usual == "." and cast_or_none(cells, pa.float64())):
        return "."
    cells = pc.utf8_trim(cells, PADDING)
    counts = {mark: pc.sum(matches(cells, NUMBER_WITH[mark]), min_count=0).as_py() for mark in ".,"}
    best = max(counts, key=lambda mark: (counts[mark], mark == usual))
    return best if 2 * counts[best] > len(cells) - cells.null_count else None
