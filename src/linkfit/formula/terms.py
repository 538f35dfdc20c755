"""Expand a formula into its terms, as R's ``terms`` does, and edit one, as R's ``update`` does."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import or_
from typing import TypeAlias

from linkfit import limits
from linkfit.data.columns import cached_attribute
from linkfit.errors import FormulaError, listing
from linkfit.formula.parser import (
    BARS,
    COMPARISONS,
    Chain,
    Dot,
    Formula,
    FunctionCall,
    Literal,
    Name,
    Node,
    Parentheses,
    Prefix,
    formula_error,
    names_in,
    parse_formula,
    quote_name,
    strip_parentheses,
    walk,
)

_TermSet: TypeAlias = dict[int, None]
"""An ordered set of terms. A term is a set of variables, held as one bit for each."""

_TERM_OPERATORS = ("+", "-", "*", "/", ":", "%in%")


@dataclass(frozen=True, eq=False)
class Expansion:
    """The terms of a formula's right side, with ``*``, ``/``, ``^`` and ``.`` expanded."""

    intercept: bool
    """Whether it has a column. Absorbed effects always stand in for one."""

    terms: tuple[tuple[Node, ...], ...]
    """The variables of each term: main effects first, then interactions by their order."""

    offsets: tuple[FunctionCall, ...]
    removed: tuple[Node, ...]
    """Variables that the formula mentions but no term contains, as in ``. - id``."""

    text: str
    """The expanded right side, as a formula."""

    random: tuple["RandomExpansion", ...] = ()

    absorbed: tuple[tuple[Node, ...], ...] = ()
    """The variables that each set of absorbed effects crosses."""

    @cached_attribute
    def variables(self) -> tuple[Node, ...]:
        """The distinct variables of the terms, in order of first use."""
        return tuple({node.text: node for term in self.terms for node in term}.values())

    @cached_attribute
    def columns(self) -> tuple[str, ...]:
        """The data columns that the terms, offsets, and random and absorbed effects read."""
        nodes = self.variables + self.offsets + tuple(each.node for each in self.random)
        nodes += sum(self.absorbed, ())
        return tuple(dict.fromkeys(name.name for node in nodes for name in names_in(node)))


@dataclass(frozen=True, eq=False)
class RandomExpansion:
    """A random-effect term, such as ``(1 + x | school/class)``, with both its sides expanded."""

    node: Chain
    effects: Expansion
    groupings: tuple[tuple[Node, ...], ...]
    """The variables of each grouping: ``school/class`` gives ``school`` and ``school:class``."""

    @property
    def correlated(self) -> bool:
        """Whether the bar is single."""
        return self.node.symbols == ("|",)


@lru_cache(maxsize=128)
def expand(formula: Formula, others: tuple[str, ...] = ()) -> Expansion:
    """Expand a formula's right side, with ``.`` standing for the columns in ``others``.

    >>> from linkfit.formula.parser import parse_formula
    >>> expand(parse_formula("y ~ a*b + x - 1")).text
    '0 + a + b + x + a:b'
    """
    expander = _TermExpander(formula, others)
    terms = expander.expand(formula.right)
    nodes = list(expander.nodes.values())
    products = [tuple(nodes[bit] for bit in _bits(term)) for term in terms]
    products.sort(key=len)
    response = formula.left and strip_parentheses(formula.left).text
    for product in products:
        for node in product:
            if node.text == response:
                raise expander.error_at(
                    f"{node.text} is the response, so it cannot be a term.", node
                )
            if _is_offset(node) and len(product) > 1:
                raise expander.error_at(
                    "An offset cannot be in an interaction. Add it with +.", node
                )
            if _is_bar(node) and len(product) > 1:
                raise expander.error_at(
                    "A random effect cannot be in an interaction. Add it with +, and put any "
                    "slope inside it, as in (1 + x | group).",
                    node,
                )
    bars = [node for node, *_ in products if isinstance(node, Chain) and _is_bar(node)]
    offsets = [node for node, *_ in products if isinstance(node, FunctionCall) and _is_offset(node)]
    products = [
        product for product in products if not (_is_offset(product[0]) or _is_bar(product[0]))
    ]
    labels = [":".join(map(_as_term, product)) for product in products]
    labels += [offset.text for offset in offsets] + [_as_term(bar) for bar in bars]
    used, absorbed = reduce(or_, terms, 0), absorbed_sets(formula)
    return Expansion(
        expander.intercept and not absorbed,
        tuple(products),
        tuple(offsets),
        tuple(node for bit, node in enumerate(nodes) if not (used >> bit & 1 or _is_bar(node))),
        " + ".join(labels if expander.intercept or absorbed else ["0", *labels]) or "1",
        tuple(_expand_bar(formula, bar) for bar in bars),
        absorbed,
    )


def absorbed_sets(formula: Formula, old: Formula | None = None) -> tuple[tuple[Node, ...], ...]:
    """The variables of each set after the bar. In an update, ``.`` is the sets of ``old``.

    >>> sets = absorbed_sets(parse_formula("y ~ x | firm + region^year"))
    >>> [[node.text for node in crossed] for crossed in sets]
    [['firm'], ['region', 'year']]
    """

    def crossed(node: Node) -> list[Node]:
        node = strip_parentheses(node)
        if isinstance(node, Chain) and node.symbols[0] in ("^", ":"):
            return [each for operand in node.operands for each in crossed(operand)]
        if not isinstance(node, Name | FunctionCall) or _is_offset(node):
            raise formula_error(
                "After the bar come columns of groups, joined by + and crossed by ^, as in "
                f"y ~ x | firm + region^year. {node.text} is not one: terms, offsets and random "
                "effects go before the bar.",
                formula.typed,
                node.start,
            )
        if formula.left and node.text == strip_parentheses(formula.left).text:
            message = f"{node.text} is the response, so it cannot be absorbed."
            raise formula_error(message, formula.typed, node.start)
        return [node]

    side = formula.absorbed and strip_parentheses(formula.absorbed)
    if side is None or (isinstance(side, Literal) and side.text == "0"):
        return ()
    signed: Iterable[tuple[str, Node]] = [("+", side)]
    if isinstance(side, Chain) and side.symbols[0] in ("+", "-"):
        signed = zip(("+", *side.symbols), side.operands, strict=True)
    sets: dict[frozenset[str], tuple[Node, ...]] = {}
    for sign, node in signed:
        is_old = old is not None and isinstance(node, Dot)
        for nodes in absorbed_sets(old) if old and is_old else [crossed(node)]:
            distinct = {each.text: each for each in nodes}
            if sign == "+":
                sets.setdefault(frozenset(distinct), tuple(distinct.values()))
            elif not sets.pop(frozenset(distinct), None):
                message = f"There is no set {node.text} to remove."
                raise formula_error(message, formula.typed, node.start)
    return tuple(sets.values())


def check_parentheses(formula: Formula) -> None:
    """Refuse ``y ~ x + 1 | g``, which would absorb the effects that were meant to be random.

    A 1 is needed only where there are no terms: in ``y ~ 1 | g``, to which offsets may be added.
    """
    if not (isinstance(formula.right, Chain) and formula.right.symbols[0] in ("+", "-")):
        return
    first, *others = formula.right.operands
    if formula.absorbed is None or formula.absorbed.text == "0" or all(map(_is_offset, others)):
        return
    for sign, node in zip(("+", *formula.right.symbols), (first, *others), strict=True):
        if sign == "+" and isinstance(node, Literal) and node.value == 1:
            raise formula_error(
                "With this 1, the bar looks like a random effect that lacks its parentheses. For "
                "random effects, write y ~ x + (1 | g) or y ~ x + (1 + x | g). To absorb a fixed "
                "effect for each group, leave out the 1: y ~ x | g.",
                formula.typed,
                node.start,
            )


def _expand_bar(formula: Formula, bar: Chain) -> RandomExpansion:
    """Expand the two sides of a random-effect term, each as a formula of its own."""

    def refusal(message: str, node: Node) -> FormulaError:
        return formula_error(message, formula.typed, node.start)

    inner = [node for side in bar.operands for node in walk(side, in_calls=False)]
    for node in (*bar.operands[2:], *inner):
        if len(bar.operands) > 2 or _is_bar(node):
            raise refusal("A random effect has one bar. For nested groups, write (1 | a/b).", node)
        if isinstance(node, Dot) or _is_offset(node):
            raise refusal(f"{node.text} cannot be part of a random effect.", node)
    effects, groups = (expand(Formula(formula.typed, formula.left, x)) for x in bar.operands)
    if not (effects.intercept or effects.terms):
        raise refusal("This random effect is empty. For an intercept, write (1 | group).", bar)
    if not groups.terms:
        raise refusal("The bar must be followed by the column of groups.", bar.operands[1])
    return RandomExpansion(bar, effects, groups.terms)


def update_formula(old: str, change: str) -> str:
    """Edit a formula as R's ``update`` does: a ``.`` stands for that side of the old formula.

    Absorbed effects stay, unless the change has a bar of its own. ``| 0`` removes them all.

    >>> update_formula("y ~ x | firm", ". ~ . + z | . + year")
    'y ~ x + z | firm + year'
    >>> update_formula("y ~ x * g", ". ~ . - x:g + z")
    'y ~ x + g + z'
    >>> update_formula("y ~ x", "log(.) ~ .")
    'log(y) ~ x'
    """
    before, after = parse_formula(old), parse_formula(change)
    if has_dot(before):
        raise FormulaError(f"Replace the '.' in {old!r} by its columns before updating it.")
    check_parentheses(after)
    left = before.left.text if before.left else ""
    if after.left is not None and not isinstance(after.left, Dot):
        needs_group = isinstance(before.left, Chain | Prefix) and isinstance(after.left, Chain)
        left = _replace_dots(after, after.left, f"({left})" if needs_group else left)
    right = _replace_dots(after, after.right, f"({before.right.text})")
    sets = absorbed_sets(after, before) if after.absorbed else absorbed_sets(before)
    bar = " + ".join("^".join(node.text for node in crossed) for crossed in sets)
    formula = parse_formula(f"{left} ~ {right}{bar and ' | '}{bar}".strip())
    return formula.with_right(expand(formula).text)


@lru_cache(maxsize=128)
def has_dot(formula: Formula) -> bool:
    """Whether the right side contains a ``.``."""
    return any(isinstance(node, Dot) for node in walk(formula.right))


def has_random_effects(typed: str) -> bool:
    """Whether a formula has a term such as ``(1 | group)``."""
    formula = parse_formula(typed)
    return "|" in typed and any(map(_is_bar, walk(formula.right, in_calls=False)))


def random_variables(typed: str) -> set[str]:
    """The columns that a formula's random effects name, as groups or as slopes."""
    bars = filter(_is_bar, walk(parse_formula(typed).right, in_calls=False))
    return {each.name for bar in bars for each in names_in(bar)}


def has_absorbed_effects(typed: str) -> bool:
    """Whether a formula has sets of effects after a bar, as ``y ~ x | firm`` has."""
    return "|" in typed and bool(absorbed_sets(parse_formula(typed)))


class _TermExpander:
    """Applies the formula operators (Wilkinson-Rogers notation) to sets of terms.

    Variables are numbered as they first appear, which fixes their order in an interaction.
    """

    def __init__(self, formula: Formula, others: Sequence[str]) -> None:
        self.formula, self.others = formula, others
        self.nodes: dict[str, Node] = {}
        self.bit: dict[str, int] = {}
        self.intercept, self.adding, self.work = True, True, 0

    def error_at(self, message: str, node: Node) -> FormulaError:
        return formula_error(message, self.formula.typed, node.start)

    def expand(self, node: Node) -> _TermSet:
        """The terms that a node expands to. A 0 or 1 sets `intercept` instead."""
        match node:
            case Name() | FunctionCall():
                return {self.variable(node): None}
            case Parentheses() if _is_bar(node.inner):
                return {self.variable(node.inner): None}
            case Parentheses():
                return self.expand(node.inner)
            case Dot():
                names = (Name(quote_name(name), node.start, name) for name in self.others)
                return self.collect(map(self.variable, names), len(self.others))
            case Literal(value=float(value)) if value in (0, 1):
                self.intercept = self.adding == (value == 1)
                return {}
            case Literal():
                raise self.error_at(_not_a_term(node), node)
            case Prefix(symbol="+"):
                return self.expand(node.operand)
            case Prefix(symbol="-"):
                return self.remove({}, node.operand)
            case Chain(symbols=("^",)):
                return self.power(node)
            case Chain() if all(symbol in _TERM_OPERATORS for symbol in node.symbols):
                return self.chain(node)
        self.check_condition(node)
        return {self.variable(node): None}

    def variable(self, node: Node) -> int:
        """The bit that stands for a variable, assigned on first use."""
        if node.text not in self.bit:
            limits.check(len(self.bit) + 1, limits.TERMS, "The formula has {} variables")
            self.bit[node.text], self.nodes[node.text] = 1 << len(self.bit), node
        return self.bit[node.text]

    def check_condition(self, node: Node) -> None:
        """Refuse a condition outside ``I()`` that would absorb the terms around it."""
        operands = node.operands if isinstance(node, Chain) else ()
        for operand in (node.operand,) if isinstance(node, Prefix) else operands:
            if _is_condition(operand):
                self.check_condition(operand)
            elif isinstance(operand, Chain) and operand.symbols[0] in _TERM_OPERATORS:
                raise self.error_at(
                    f"All of {node.text} would be read as one condition. Put each condition "
                    "inside I(), as in z + I(x > 2).",
                    node,
                )

    def collect(self, terms: Iterable[int], work: int) -> _TermSet:
        """Gather the distinct terms, within the limits on their number and on the work done."""
        self.count_work(work)
        found: _TermSet = {}
        for term in terms:
            found[term] = None
            if len(found) > limits.TERMS:
                break
        return self.check_size(found)

    def count_work(self, work: int) -> None:
        self.work += work
        limits.check(self.work, limits.PRODUCTS, "Expanding the formula takes {} products")

    def check_size(self, terms: _TermSet) -> _TermSet:
        remedy = "Use fewer variables, or interactions of a lower order."
        limits.check(len(terms), limits.TERMS, "The formula has {} terms", remedy)
        return terms

    def cross(self, left: _TermSet, right: _TermSet) -> _TermSet:
        """The interaction of every left term with every right term."""
        return self.collect((a | b for a in left for b in right), len(left) * len(right))

    def chain(self, node: Chain) -> _TermSet:
        terms = self.expand(node.operands[0])
        for symbol, operand in zip(node.symbols, node.operands[1:], strict=True):
            if symbol == "-":
                terms = self.remove(terms, operand)
                continue
            right = self.expand(operand)
            if symbol != "+":
                self.check_product(node, terms, right)
            if symbol == ":":
                terms = self.cross(terms, right)
            elif symbol == "%in%":
                terms = self.cross(terms, {reduce(or_, right): None})
            elif symbol == "/":
                terms |= self.cross({reduce(or_, terms): None}, right)
            else:
                terms |= right if symbol == "+" else right | self.cross(terms, right)
            self.check_size(terms)
        return terms

    def check_product(self, node: Chain, left: _TermSet, right: _TermSet) -> None:
        if not left or not right or (len(left) == 1 and left == right):
            raise self.error_at(
                f"{node.text} is not an interaction of different variables. For arithmetic, "
                f"write I({_as_arithmetic(node)}).",
                node,
            )

    def remove(self, terms: _TermSet, node: Node) -> _TermSet:
        """Remove a node's terms. Removing a variable that is in no term is an error."""
        self.adding = not self.adding
        removed = self.expand(node)
        self.adding = not self.adding
        variable = reduce(or_, removed, 0)
        if variable.bit_count() == 1 and variable not in terms and not self.left_out_of_dot(node):
            self.count_work(len(terms))
            if not variable & (present := reduce(or_, terms, 0)):
                raise self.error_at(self.nothing_to_remove(node, present), node)
        for term in removed:
            terms.pop(term, None)
        return terms

    def nothing_to_remove(self, node: Node, present: int) -> str:
        """The message for that error. It suggests terms of the same column, as log(x) for x."""
        columns = {name.name for name in names_in(node)}
        related = [
            _as_term(each)
            for text, each in self.nodes.items()
            if self.bit[text] & present and any(name.name in columns for name in names_in(each))
        ]
        hint = f" Did you mean {listing(related, conjunction='or')}?" if related else ""
        return (
            f"There is no term {node.text} to remove.{hint} If you meant to remove nothing, "
            f"delete '- {node.text}'. For arithmetic, put the whole difference inside I()."
        )

    def left_out_of_dot(self, node: Node) -> bool:
        """Whether ``.`` already omits this column, as it does the weights. Removing it is fine."""
        return isinstance(node, Name) and has_dot(self.formula) and node.name not in self.others

    def power(self, node: Chain) -> _TermSet:
        """Expand ``(a + b + c)^n`` into all interactions up to order n."""
        base, exponent = node.operands[0], strip_parentheses(node.operands[1])
        terms = first = self.expand(base)
        if len(first) < 2 and not isinstance(base, Dot):
            raise self.error_at(
                f"Outside I(), ^ crosses terms, so {node.text} would mean just {base.text}. "
                f"For a power, write I({node.text}).",
                node,
            )
        order = exponent.value if isinstance(exponent, Literal) else None
        if not isinstance(order, float) or order < 1 or not order.is_integer():
            raise self.error_at(
                "The order of interactions must be a whole number, as in (a + b + c)^2. For a "
                f"power, write I({node.text}).",
                exponent,
            )
        for _ in range(min(int(order), len(first)) - 1):
            terms = self.cross(first, terms)
        return terms


def _is_offset(node: Node) -> bool:
    return isinstance(node, FunctionCall) and node.function in ("offset", "stats::offset")


def _is_bar(node: Node) -> bool:
    return isinstance(node, Chain) and node.symbols[0] in BARS


def _is_condition(node: Node) -> bool:
    if isinstance(node, Chain):
        return node.symbols[0] in COMPARISONS
    return isinstance(node, Prefix) and node.symbol == "!"


def _as_term(node: Node) -> str:
    return f"({node.text})" if isinstance(node, Chain | Prefix) else node.text


def _as_arithmetic(node: Chain) -> str:
    if node.symbols[0] in (":", "%in%"):
        return " * ".join(operand.text for operand in node.operands)
    return node.text


def _bits(term: int) -> Iterator[int]:
    while term:
        lowest = term & -term
        yield lowest.bit_length() - 1
        term ^= lowest


def _not_a_term(node: Literal) -> str:
    if isinstance(node.value, str):
        return f"Quoted text is not a term. For a column, write {quote_name(node.value)}."
    return (
        f"{node.text} is not a term: only 0 and 1 are, for the intercept. Arithmetic goes "
        "inside I(), as in I(x + 2) or I(x/10)."
    )


def _replace_dots(formula: Formula, side: Node, replacement: str) -> str:
    """One side of a formula as it was typed, with each dot replaced."""
    end = len(formula.typed)
    if side is formula.left:
        end = formula.typed.rindex("~", 0, formula.right.start)
    elif formula.absorbed:
        end = formula.typed.rindex("|", 0, formula.absorbed.start)
    dots = [node.start for node in walk(side) if isinstance(node, Dot)]
    limits.check(len(dots) * len(replacement), limits.CHARACTERS, "The formula has {} characters")
    starts = [side.start, *(dot + 1 for dot in dots)]
    pieces = (formula.typed[low:high] for low, high in zip(starts, [*dots, end], strict=True))
    return replacement.join(pieces).strip()
