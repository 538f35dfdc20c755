"""What is noted of a table's rows as they are read, to find those that are not observations.

Only the two ends and the rows labelled as summaries are held, so a stream is judged as a file is.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linkfit.arrays import Integers
from linkfit.data.read.text import PADDING, bytes_within, end_bytes, matches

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


@dataclass(frozen=True)
class Meaning:
    """What a label says. The rows whose labels say the same are judged together."""

    statistics: tuple[str, ...]
    is_short: bool = False
    is_alone: bool = True
    """Whether the word is the whole label, as it is not in "Total knee replacement"."""

    @staticmethod
    def of(label: str) -> "Meaning":
        word = re.sub(r"\s*(\(.+\))?[:*†]*$", "", label.lower()) or label.lower()
        for statistic, pattern in _SHORT_WORDS.items():
            if re.fullmatch(pattern, word):
                return Meaning((statistic,), is_short=True)
        named = [
            name for name, each in _WORDS.items() if re.search(f"(?<!\\w)({each})(?!\\w)", word)
        ]
        if not named and (subtotal := re.fullmatch(_OF_A_GROUP, word)):
            return Meaning((subtotal[1],), is_alone=False)
        return Meaning(tuple(named or ["sum", "mean"]), is_alone=bool(re.fullmatch(_ALONE, word)))


class Outline:
    """A table's two ends, and the rows that are labelled as summaries or repeat its header."""

    def __init__(self, names: Sequence[str] | None) -> None:
        self.names, self.rows = names or (), 0
        self.head = self.tail = pa.table({})
        self._labelled: dict[tuple[int, str], list[Integers]] = defaultdict(list)
        self._levels: set[tuple[int, str]] = set()
        self._headers: list[int] = []
        self._is_name_a_value = False

    def add(self, cells: pa.Table) -> None:
        """Take note of the next rows."""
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
            is_total = (meaning := Meaning.of(label)).is_alone and "sum" in meaning.statistics
            if is_total or 1 not in np.diff(rows):
                found |= dict.fromkeys(rows.tolist(), label)
        return found

    def text(self, row: int) -> str:
        """The cells of a row at either end."""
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
    """Each label that names a statistic, with its rows."""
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
    """The cells that start or end as no number does. Bytes tell that far faster than a pattern."""
    if bytes_within(cells, "+", "9"):
        return np.empty(0, np.intp)
    first, last = end_bytes(cells)
    return np.flatnonzero(~(_IN_NUMERALS[first] & _IN_NUMERALS[last]))
