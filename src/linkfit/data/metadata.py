"""What a file records about its table besides the values: notation, labels and codes.

Also classifies the value labels of survey files, to tell non-answers such as "Refused" from points
on a scale.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from typing import Any

from linkfit.errors import DataError, counted, listing, read_option
from linkfit.messages import Message

_LISTS = "missing", "text"

_NON_ANSWER = re.compile(
    # Phrases that mean no answer wherever they occur in a label...
    r".*\b(refus\w*|declined? to \w+|(don'?t|do not|does not|doesn'?t|did not|didn'?t) "
    r"(know|remember|recall|answer|apply|respond|wish|want to (say|answer))"
    r"|(can'?t|cannot|can not) (choose|say|decide|remember|recall|tell|rate|judge|answer)"
    r"|(hard|difficult|unable) to (say|tell|rate|judge|answer)|no idea|(prefers?|rather) not"
    r"|not (applicable|asked|answered|ascertained|available|stated|reported|recorded|known"
    r"|specified|provided|given|collected|in universe)|inapplicable"
    r"|(no|non)[- ]?(answer|opinion|reply)|non-?respon\w+|(legitimate|valid) skip"
    r"|weiss nicht|keine (angabe|antwort)|verweigert|trifft nicht zu\W*\(?filter"
    r"|ne sait pas|sans (reponse|objet)|non concerne|no (sabe|contesta|responde|aplica)"
    r"|non (sa|so|risponde)|nao (sabe|responde\w*|se aplica)|weet (het )?niet|geen antwoord)\b.*"
    # ... and words that do so only as the whole label: "missing teeth" is an answer.
    r"|((dk|na|n/a|n\.a|nr|rf|iap|nap|niu|nsp|ns|nc|k\.a|blank|skip|skipped( on web)?|declined"
    r"|(system |user )?missing( data| value)?|unknown|unsure|not sure|undecided|invalid"
    r"|no (response|data|information)|unbekannt|fehlend|inconnu|desconocido)\W*)+"
)
_HESITANT = re.compile(r"\W*(\d+\W*)?(undecided|unsure|not sure)\W*")
_OFF_SCALE = re.compile(r"\b(others?|not relevant|heard|depends|none of (these|them|the above))\b")
_OPEN_END = re.compile(
    r"[<>≤≥]|\d ?\+|\b(or|and|oder|und|ou|et|o|y|e|of|en) (more|older|over|above|higher|greater"
    r"|less|fewer|under|younger|below|lower|later|earlier|up|mehr|alter|weniger|plus|moins|mas"
    r"|menos|piu|mais|meer|ouder)\b|\b((more|less|fewer|greater) than|over|under|at least|up to)\b"
    r"|top.?cod"
)
_ANCHOR = re.compile(
    r"\b(never|always|very|extremely|strongly|completely|totally|not at all|no|none|nothing|best"
    r"|worst|high(est)?|low(est)?|most|least|neutral|neither|middle|(dis)?agree|(dis)?satisfied"
    r"|excellent|poor|good|bad|(un)?likely|m(ax|in)(imum)?|daily|every)\b"
)
_USUAL_FOR_MISSING = re.compile(r"-\d+|9+\d|77+|88+")
_LONGEST_SCALE = 11


@dataclass(frozen=True, kw_only=True)
class Notation:
    """How a file wrote its values. A model keeps this, to read new files in the same way."""

    delimiter: str | None = None
    """None, unless the file is text."""

    encoding: str | None = None
    """The encoding that the user gave, if any."""

    decimal: str | None = None
    date_order: str | None = None
    """``"dmY"`` or ``"mdY"``."""

    missing: tuple[str, ...] = ()
    value_labels: bool = True

    text: tuple[str, ...] = ()
    """The columns that the user asked to keep as text."""

    units: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The percent or currency sign of each column that has one.

    A model fitted to a text file also lists its other numeric columns, with "".
    """

    missing_codes: Mapping[str, list[float]] = field(default_factory=dict, hash=False)
    """For each numeric column, the codes whose value labels mean missing: 99 for "Refused"."""

    @staticmethod
    def of(entries: Mapping[str, Any]) -> "Notation":
        """Build a notation from the dict that `entries` returns."""
        known = {each.name: entries[each.name] for each in fields(Notation) if each.name in entries}
        known.update((name, tuple(entries.get(name, ()))) for name in _LISTS)
        codes = dict(entries.get("missing_codes", {}))
        known["missing_codes"] = {name: list(map(float, codes[name])) for name in codes}
        return Notation(**known)

    def entries(self) -> dict[str, Any]:
        """The fields that are not at their defaults, as JSON would hold them."""
        found = {
            name: value
            for name, value in vars(self).items()
            if value != vars(DEFAULT_NOTATION)[name]
        }
        return found | {name: list(found[name]) for name in _LISTS if name in found}

    def for_columns(self, names: Iterable[str]) -> "Notation":
        """The notation that a model keeps, given its numeric columns. Others are dropped."""
        names, is_text = list(names), self.delimiter is not None
        units = {name: self.units.get(name, "") for name in names if is_text or name in self.units}
        return replace(self.restricted_to(names), units=units)

    def restricted_to(self, names: Collection[str]) -> "Notation":
        """Drop the units and missing codes of all other columns."""
        return replace(
            self,
            units={name: unit for name, unit in self.units.items() if name in names},
            missing_codes={name: own for name, own in self.missing_codes.items() if name in names},
        )


DEFAULT_NOTATION = Notation()


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """A table's labels and codes, and what the reader did to it. Each field is a key of attrs."""

    labels: Mapping[str, str] = field(default_factory=dict)
    """The variable label of each column that has one."""

    codes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The code of each value label, for the columns whose labels became levels."""

    non_answers: Mapping[str, list[str]] = field(default_factory=dict)
    """The labels, such as "Refused", of the codes that were made missing among numbers."""

    spellings: Mapping[str, list[str]] = field(default_factory=dict)
    """For each column, two spellings that were read as one number, such as 1.1 and 1.10."""

    skipped: list[str] = field(default_factory=list)
    """The titles, notes, units and totals that were left out."""

    skipped_rows: int = 0
    """How many of the skipped lines were inside the table, not above or below it."""

    not_unicode: str = ""
    """If the encoding had to be assumed, an example of the decoded text."""

    notation: Notation | None = None
    """None, unless the table was read from a file."""

    @staticmethod
    def of(attrs: Mapping[Any, Any]) -> "Metadata":
        """Read the metadata in a frame's attrs, ignoring whatever else the user keeps there."""
        if not attrs:
            return NO_METADATA
        defaults = vars(NO_METADATA)
        found = {
            n: attrs[n] for n in defaults.keys() & attrs if type(attrs[n]) is type(defaults[n])
        }
        if isinstance(entries := attrs.get("notation"), dict):
            found["notation"] = Notation.of(entries)
        return Metadata(**found)

    def check_spellings(self, name: str, to_merge: str) -> None:
        """Refuse to use numbers as levels or ids if two spellings were read as one number."""
        if pair := self.spellings.get(name):
            raise DataError(
                f"{name!r} holds {listing(map(repr, pair))}, which were read as one number. If "
                f"they are different codes, use {read_option('text', name)}. If they are the "
                f"same, {to_merge}."
            )

    def notes(self, columns: Iterable[str], labels: Iterable[str]) -> Iterator[str]:
        """Yield notes on what the reader assumed or left out, for a result that uses ``columns``.

        Notes are saved with a model, so any example comes from ``labels``, which it already holds.
        """
        if self.not_unicode:
            example = next((label for label in labels if not label.isascii()), None)
            shown = f", which gives {example!r}. If that is" if example else ". If its letters are"
            yield Message.of(
                f"The file is not Unicode, so it was read as Windows Western (cp1252){shown} "
                f"wrong, name its encoding, as with {read_option('encoding', 'cp1250')}."
            )
        if self.skipped_rows:
            yield (
                f"{counted(self.skipped_rows, 'row')} of totals, summaries or headings in the file "
                f"{'was' if self.skipped_rows == 1 else 'were'} left out."
            )
        for name in columns:
            if words := self.non_answers.get(name):
                labelled = listing(map(repr, words), conjunction="or")
                yield f"In {name!r}, a code labelled {labelled} was taken as missing."


NO_METADATA = Metadata()


def is_non_answer(label: str) -> bool:
    """Whether a label plainly says that there is no answer.

    >>> [is_non_answer(label) for label in ("-9. Refused", "DK/NA", "Never", "Missing teeth")]
    [True, True, False, False]
    """
    return _NON_ANSWER.fullmatch(re.sub(r"^[\W\d]+", "", _normalise(label))) is not None


def non_answer_codes(labels: Mapping[float, str]) -> set[float]:
    """Find the codes that mean no answer. "Undecided" at a scale's exact midpoint is an answer.

    >>> non_answer_codes({1: "Agree", 3: "Undecided", 5: "Disagree", 9: "Refused"})
    {9}
    """
    found = {code for code, label in labels.items() if is_non_answer(label)}
    grades = [code for code in labels if code not in found]
    middle = (min(grades) + max(grades)) / 2 if grades else None
    return {c for c in found if c != middle or not _HESITANT.fullmatch(_normalise(labels[c]))}


def doubtful_codes(labels: Mapping[float, str], bare: Collection[float]) -> set[float]:
    """Find the labelled codes that may not belong to the scale, though no label says so.

    ``bare`` are the values that occur with no label. Non-answers must have been taken out.

    >>> doubtful_codes({1: "Never", 5: "Always", 6: "Ei tiedä"}, [2, 3, 4])
    {6}
    >>> doubtful_codes({89: "89 or older"}, [20, 35]), doubtful_codes({1: "a", 2: "b", 9: "c"}, [])
    (set(), {9})
    """
    unexplained = {code for code, label in labels.items() if not _states_amount(code, label)}
    if len(labels) > len(bare):
        codes = sorted({*labels, *bare})
        apart = _find_outlying_codes(codes)
        last = max({*codes} - apart, default=codes[-1])
        return unexplained & (
            apart | {last} if _OFF_SCALE.search(_normalise(labels.get(last, ""))) else apart
        )
    return unexplained - _find_anchors(labels, sorted(bare))


def _normalise(label: str) -> str:
    """Normalise a label's case, accents, apostrophes and spaces for matching."""
    parts = unicodedata.normalize("NFKD", label.casefold().replace("\u2019", "'").replace("`", "'"))
    return " ".join("".join(part for part in parts if not unicodedata.combining(part)).split())


def _states_amount(code: float, label: str) -> bool:
    """Whether a label is a top code, or the code's own number: "89 or older", "5 days"."""
    label = _normalise(label)
    stated = [float(each) for each in re.findall(r"\d+(?:\.\d+)?", label.replace(",", ""))]
    if _OPEN_END.search(label):
        # 996 may stand for "over 200 kg", and is then no weight.
        is_near = (abs(code - each) <= max(abs(each) / 4, 1) for each in stated)
        return any(is_near) if stated else not _is_usual_for_missing(code)
    is_bare = re.fullmatch(r"\W?[\d.,]+( ?[^\W\d]+|\W)?", label) is not None
    return is_bare and code in stated and not _is_usual_for_missing(code)


def _is_usual_for_missing(code: float) -> bool:
    """Whether a code is conventional for a missing value: negative, or like 77, 88 or 98."""
    return _USUAL_FOR_MISSING.fullmatch(f"{code:.0f}") is not None


def _find_anchors(labels: Mapping[float, str], bare: list[float]) -> set[float]:
    """Find the labelled codes that are anchors on the scale of the unlabelled (``bare``) values."""
    low, high = bare[0], bare[-1]
    step = max([1, *(b - a for a, b in pairwise(bare))])
    near = {code for code in labels if low - step <= code <= high + step}
    first = max((code for code in labels if code < low), default=low)
    last = min((code for code in labels if code > high), default=high)
    points = {code for code in labels if first <= code <= last}
    worded = {code for code in points if _ANCHOR.search(_normalise(labels[code]))}
    if first not in (0, 1, -last) or not (last - first < _LONGEST_SCALE or last == 100):
        return {code for code in worded & (near | {0}) if not _is_usual_for_missing(code)}
    # On a rating scale, even words that are not known are anchors if both ends have some.
    return worded | ((near | {first}) & points if {first, last} <= points else points & {first})


def _find_outlying_codes(codes: list[float]) -> set[float]:
    """Find the codes outside a run of consecutive integers that look like missing: -1, 8, 99."""
    run = [code for code in codes if code >= 0]
    gap = next((at for at, (a, b) in enumerate(pairwise(run), 1) if b - a != 1), len(run))
    beyond = run[gap:] if gap > 1 else []
    high = {c for c in beyond if c in (7, 8, 9) or _is_usual_for_missing(c)}
    mirrored = {-code for code in run if code not in high}
    negative = {code for code in codes if code < 0}
    return high | (negative - mirrored if mirrored <= {0, *negative} else negative)
