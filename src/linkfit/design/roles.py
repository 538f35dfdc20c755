"""Bind each variable of a model in its role: response, term, smooth, offset or extra."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from linkfit.design.binding import Binder
from linkfit.design.census import Census
from linkfit.design.expression import Expression, Fixed, Raw, width_of
from linkfit.design.frame import Inputs
from linkfit.design.learner import Learner
from linkfit.design.outline import can_stand_in, likely_outline, stand_in
from linkfit.design.passes import Waiting, meanwhile, together
from linkfit.design.smooth_learning import SmoothCall, is_smooth, read_smooths
from linkfit.design.syntax import Call, Formula, Name, Node
from linkfit.design.terms import Expansion


def with_frequency(learner: Learner, node: Node, typed: str) -> Learner:
    """The learner in which each row counts so many times, if that is a count."""
    frequency = Binder(learner, typed).numeric(node, "frequency=")
    inputs = Inputs({node.text: frequency}, extras={"frequency": node.text})
    with meanwhile:
        Census.take(learner.data.map(partial(Inputs.frame, inputs)), node.text)
    return replace(learner, frequency=frequency)


class Roles:
    """The expressions of one model, each under the text that spells it, which is its key."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.expressions: dict[str, Expression] = {}
        self.smooths: dict[str, SmoothCall] = {}
        self.is_outline = False
        """Whether some of the expressions only stand in for those that are not yet learned."""

    def bind_extras(self, nodes: Mapping[str, Node], typed: Mapping[str, str]) -> dict[str, str]:
        """The key of each extra. The frequency comes first, since all else is learned with it."""
        roles = {}
        if node := nodes.get("frequency"):
            self.learner = with_frequency(self.learner, node, typed["frequency"])
            assert self.learner.frequency
            self.expressions[node.text], roles["frequency"] = self.learner.frequency, node.text
        for role, node in nodes.items():
            if role not in roles:
                expression = Binder(self.learner, typed[role]).numeric(node, f"{role}=")
                self.expressions[node.text], roles[role] = expression, node.text
        return roles

    def bind_terms(
        self, formula: Formula, expansion: Expansion
    ) -> tuple[list[str], tuple[str, ...]]:
        """The keys of a formula's predictors, and of its offsets."""
        binder = Binder(self.learner, formula.typed)
        for node in expansion.removed:
            if isinstance(node, Name):
                binder.check_exists(node)
            elif not is_smooth(node):
                with meanwhile:
                    binder.bind(node)
        tasks: list[Callable[[], object]] = [
            partial(self.bind_variable, node, binder, "a term")
            for node in expansion.variables
            if not is_smooth(node)
        ]
        keys = [node.text for node in expansion.variables]
        if len(tasks) < len(keys):
            tasks.append(lambda: keys.extend(self.bind_smooths(expansion, binder)))
        tasks += [partial(self.bind_offset, offset, binder) for offset in expansion.offsets]
        together(tasks)
        return keys, tuple([offset.arguments[0][1].text for offset in expansion.offsets])

    def bind_smooths(self, expansion: Expansion, binder: Binder) -> list[str]:
        """The keys of their multipliers. Until it has knots, a smooth stands for its variable."""
        multipliers = []
        for call in read_smooths(expansion, binder):
            self.smooths[call.text], self.expressions[call.text] = call, call.x
            if call.by:
                self.bind_variable(call.by, binder, "by=")
                if width_of(self.expressions[call.by.text]) > 1:
                    raise binder.mistake("by= must be one column.", call.by)
                multipliers.append(call.by.text)
        return multipliers

    def bind_offset(self, offset: Call, binder: Binder) -> None:
        """Bind what stands inside ``offset()``."""
        if len(offset.arguments) != 1:
            raise binder.mistake("offset() takes one expression.", offset)
        node = offset.arguments[0][1]
        self.expressions[node.text] = binder.numeric(node, "An offset")

    def bind_variable(self, node: Node, binder: Binder, role: str) -> None:
        """Bind the response or a predictor, or else its outline."""
        try:
            expression = self.expressions.get(node.text) or binder.bind(node)
        except Waiting:
            if (likely := likely_outline(node)) is None:
                raise
            keeps, inner = likely[0], binder.bind(likely[1])
            if not can_stand_in(keeps, inner):
                raise  # the call is refused, once the pass has found the words
            self.expressions[node.text], self.is_outline = stand_in(node.text, keeps, inner), True
            return
        if isinstance(expression, Fixed):
            message = f"{node.text} is the same in every row: it cannot be {role}."
            raise binder.mistake(message, node)
        if node.text not in self.expressions and expression.kind == "text":
            with meanwhile:
                self.learner.sample(expression).levels(as_factor=not _is_raw_text(expression))
        self.expressions[node.text] = expression


def _is_raw_text(expression: Expression) -> bool:
    """Whether this is the data's own text. What ifelse(g == 'a', '1', '0') makes is meant so."""
    if expression.kind != "text" or isinstance(expression, Fixed):
        return False
    return isinstance(expression, Raw) or any(map(_is_raw_text, expression.operands))
