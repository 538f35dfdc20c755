"""Labels for the names and levels that stand in the cells of a tool's DataFrame."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from linkfit.data.columns import as_text
from linkfit.present.labels import by_column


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
