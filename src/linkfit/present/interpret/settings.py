"""Words for a variable at one of its values: "Levamisole", "district 2", "those with asthma"."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from linkfit.errors import listing
from linkfit.formula.expressions import DataColumn, Transform
from linkfit.present.labels import NEVER_ABSENT, Labels, strip_factor_calls

_PRESENCE = ({"0": False, "1": True}, {"false": False, "true": True})
_PRESENCE_IN_WORDS = ({"no": False, "yes": True}, {"absent": False, "present": True})

_WORD = re.compile(r"[^\W\d_]{3}|[^\W\d_]\w* \w|[\u2e80-\U0010ffff]")
"""The start of a level's name that can be read without its variable's."""

_SUBJECT = re.compile(r"[A-Z].*(?<!s)")
"""A label that can be the subject of "is", as a plural cannot."""

_OPPOSITES = {">": "≤", ">=": "<", "<": "≥", "<=": ">", "==": "≠", "!=": "equal to"}
_SIGNS = {">=": "≥", "<=": "≤", "==": "equal to", "!=": "≠"}


class Setting(NamedTuple):
    """A variable at one value, in each form that a sentence needs."""

    name: str
    """As a subject: ``Male``, ``district 2``, ``the presence of ui``."""

    group: str
    """The rows that have it: ``the Male group``, ``those with ui``."""

    within: str
    """Restricts a statement to those rows: ``in the Male group``, ``when age is 20``."""

    at: str
    """Follows a figure: ``for Male``, ``with ui``."""

    clause: str
    """Such as ``sex is Male``, to be joined with others."""

    needs_variable: bool = False
    """Whether `name` leaves out the variable, which the paragraph must then name."""

    is_implied: bool = False
    """Whether it goes without saying as a reference, as an absence does beside a presence."""

    @staticmethod
    def of_number(variable: str, value: str) -> "Setting":
        """A numeric variable at a value."""
        clause = f"{variable} is {value}"
        name = f"{variable} of {value}"
        return Setting(name, f"those with {name}", f"when {clause}", f"when {clause}", clause)

    @staticmethod
    def of_condition(condition: str) -> "Setting":
        """A condition such as ``age > 30``."""
        at = f"with {condition}"
        clause = condition.replace(" equal to ", " is ")
        return Setting(f"having {condition}", f"those {at}", f"among those {at}", at, clause)

    @staticmethod
    def of_level(variable: str, level: str, *, alone: bool) -> "Setting":
        """A factor at a level, whose name may be able to stand ``alone``."""
        name = level if alone else f"{variable} {level}"
        group = f"the {name}" + " group" * (not name.lower().endswith("group"))
        return Setting(name, group, f"in {group}", f"for {name}", f"{variable} is {level}", alone)

    @staticmethod
    def of_presence(variable: str, *, present: bool, labelled: bool) -> "Setting":
        """A variable that is either present or absent."""
        at = f"{'with' if present else 'without'} {variable}"
        name = f"the {'presence' if present else 'absence'} of {variable}"
        return Setting(
            variable if present and labelled and _SUBJECT.fullmatch(variable) else name,
            f"those {at}",
            f"among those {at}",
            at,
            f"{variable} is {'present' if present else 'absent'}",
            is_implied=True,
        )


def within(settings: Sequence[Setting]) -> str:
    """A phrase that restricts a statement to the rows with all of these settings."""
    if len(settings) == 1:
        return settings[0].within
    return f"where {listing(each.clause for each in settings)}" if settings else ""


@dataclass(frozen=True)
class LevelNames:
    """Chooses how to name the levels of a fit's variables."""

    labels: Labels

    coded: dict[str, None] = field(default_factory=dict)
    """The labels of the 0/1 variables that have been worded as absent and present."""

    def variable(self, key: str) -> str:
        """Label a column or a predictor. One that is cut into bands has its variable's label."""
        expression = self.labels.fit.design.inputs.expressions.get(key)
        if isinstance(expression, Transform) and expression.function == "cut":
            return self.labels.given.get(key) or self.labels.variable(expression.operands[0].label)
        return self.labels.variable(key)

    def settings(self, key: str, levels: Sequence[str]) -> dict[str, Setting]:
        """Word each level of a column, or of a predictor such as ``cut(age, 3)``."""
        variable, texts = self.variable(key), self._texts(key, levels)
        expression = self.labels.fit.design.inputs.expressions.get(key)
        presence = self.presence(key, levels)
        if presence and isinstance(expression, Transform) and self._is_condition(expression):
            if words := _both_ways(variable, expression.settings.get("symbols", ())):
                return {level: Setting.of_condition(words[presence[level]]) for level in levels}
            variable = f"the condition {variable[2:-1] if variable.startswith('I(') else variable}"
        if presence:
            if "1" in levels and f"{strip_factor_calls(key)}[1]" not in self.labels.given:
                self.coded[variable] = None
            labelled = variable in self.labels.given.values()
            return {
                level: Setting.of_presence(variable, present=present, labelled=labelled)
                for level, present in presence.items()
            }
        alone = all(
            (_WORD.match(text) or text.startswith(variable)) and self._uses[text] < 2
            for text in texts.values()
        )
        return {level: Setting.of_level(variable, texts[level], alone=alone) for level in levels}

    def presence(self, key: str, levels: Sequence[str]) -> dict[str, bool]:
        """Which level is the variable's presence; empty unless they are 0 and 1, no and yes..."""
        texts = {level: text.lower() for level, text in self._texts(key, levels).items()}
        is_kind = NEVER_ABSENT.fullmatch(self.labels.variable(key))
        for meanings in (*(() if is_kind else _PRESENCE), *_PRESENCE_IN_WORDS):
            if sorted(texts.values()) == sorted(meanings):
                return {level: meanings[text] for level, text in texts.items()}
        return {}

    def _texts(self, key: str, levels: Sequence[str]) -> Mapping[str, str]:
        return {level: self.labels.level(key, level) for level in levels}

    def _is_condition(self, expression: Transform) -> bool:
        return expression.kind == "boolean" and expression.label not in self.labels.given

    @cached_property
    def _uses(self) -> Counter[str]:
        """How many of the model's variables have a level of each name."""
        design = self.labels.fit.design
        levels = {name: variable.levels for name, variable in design.variables.items()}
        if isinstance(design.inputs.expressions.get(design.response.label), DataColumn):
            levels[design.response.label] = design.response.levels
        return Counter(
            text
            for key, each in levels.items()
            for text in set(self._texts(key, each or ()).values())
        )


def _both_ways(condition: str, symbols: Sequence[str]) -> dict[bool, str]:
    """Write a simple comparison and its opposite; nothing, for any other condition.

    >>> _both_ways("age >= 30", [">="])
    {True: 'age ≥ 30', False: 'age < 30'}
    """
    if len(symbols) == 1 and symbols[0] in _OPPOSITES:
        sides = condition.split(f" {symbols[0]} ")
        if len(sides) == 2 and not condition.startswith("I("):
            signs = {True: _SIGNS.get(symbols[0], symbols[0]), False: _OPPOSITES[symbols[0]]}
            return {holds: f" {sign} ".join(sides) for holds, sign in signs.items()}
    return {}
