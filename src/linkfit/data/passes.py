"""Let independent summaries share a pass over rows that are costly to read.

Code that learns is written as if each summary were there for the asking. Under `in_few_passes`,
asking for one that is not yet known puts it on the agenda and raises `Waiting`. Whoever has other
things to ask for catches that and goes on. One pass then answers the whole agenda, and the code is
run again from the start, until it has nothing left to wait for.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import add
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from linkfit.data.source import Source
from linkfit.errors import LimitError

Chunk = TypeVar("Chunk", covariant=True)
T = TypeVar("T")
R = TypeVar("R")


class Waiting(Exception):
    """A summary will be known after the next pass."""


meanwhile = suppress(Waiting)
"""Around a check that nothing depends on. It is made once its summary is known."""


@dataclass(frozen=True)
class View(Generic[Chunk]):
    """A `Source` whose passes are shared.

    It must know a summary when that is asked for again. So each function that it is given is one of
    a module or a class, or a ``partial`` of one with hashable positional arguments.
    """

    agenda: "_Agenda"
    steps: tuple[Callable[[Any], Any], ...]

    def map(self, function: Callable[[Chunk], T]) -> "View[T]":
        """The view of ``function(chunk)``."""
        return View(self.agenda, (*self.steps, self.agenda.known(function)))

    def each(self, function: Callable[[Chunk], T]) -> Iterator[T]:
        """``function(chunk)`` for every chunk, in a pass of its own."""
        return at_once(self).each(function)

    def sum(self, function: Callable[[Chunk], T]) -> T:
        """`Source.sum`, once it is known."""
        return self.reduce(function, add)

    def reduce(self, function: Any, merge: Any, finish: Any = None) -> Any:
        """`Source.reduce`, once it is known."""
        agenda, steps = self.agenda, self.map(function).steps
        return agenda.ask(_Question(steps, agenda.known(merge), finish and agenda.known(finish)))


Chunks: TypeAlias = Source[T] | View[T]


def in_few_passes(work: Callable[[Chunks[T]], R], data: Source[T]) -> R:
    """``work(data)``, which must have no side effects, since it may be run several times.

    >>> def total_and_count(chunks):
    ...     return together(partial(chunks.sum, each) for each in (sum, len))
    >>> in_few_passes(total_and_count, Source.of([[1, 2], [4]]))
    [7, 3]
    """
    if data.in_memory:
        return work(data)
    agenda = _Agenda(data)
    while True:
        with meanwhile:
            result = work(View(agenda, ()))
            if not agenda.questions:
                return result
        agenda.answer()


def together(tasks: Iterable[Callable[[], Any]]) -> list[Any]:
    """The results of tasks that do not depend on each other, and so need not wait in turn."""
    results, waiting = [], False
    for task in tasks:
        try:
            results.append(task())
        except Waiting:
            waiting = True
    if waiting:
        raise Waiting
    return results


def at_once(chunks: Chunks[T]) -> Source[T]:
    """The same chunks with passes of their own, for finding the words of an error."""
    if not isinstance(chunks, View):
        return chunks
    source = chunks.agenda.data
    for step in chunks.steps:
        source = source.map(step)
    return source


class _Question(NamedTuple):
    steps: tuple[Callable[[Any], Any], ...]
    """From a chunk of the data to its summary."""

    merge: Callable[[Any, Any], Any]
    finish: Callable[[Any], Any] | None


class _PastLimit(LimitError):
    """A question met a limit, which ends the pass. The arguments are its place and its error."""


@dataclass
class _Agenda:
    data: Source[Any]
    questions: dict[_Question, None] = field(default_factory=dict)
    answers: dict[_Question, Any] = field(default_factory=dict)
    functions: dict[Hashable, Any] = field(default_factory=dict)

    def known(self, function: Any) -> Any:
        """The first of the functions that do what this one does."""
        if not isinstance(function, partial):
            assert "<" not in function.__qualname__, f"{function} is made anew each time"
            return function
        assert not function.keywords
        parts = [self.known(each) if callable(each) else each for each in function.args]
        return self.functions.setdefault((self.known(function.func), *parts), function)

    def ask(self, question: _Question) -> Any:
        if question not in self.answers:
            self.questions[question] = None
            raise Waiting
        if isinstance(answer := self.answers[question], LimitError):
            raise answer
        return answer

    def answer(self) -> None:
        """Make one pass. If a limit ends it, that is the answer of the question that met it."""
        asked, self.questions = tuple(self.questions), {}
        assert asked
        summarise, merge = partial(_summarise, asked), partial(_merge, asked)
        try:
            answers = self.data.reduce(summarise, merge, finish=partial(_finish, asked))
        except _PastLimit as past:
            place, error = past.args
            self.answers[asked[place]] = error
        else:
            self.answers.update(zip(asked, answers, strict=True))


def _summarise(questions: Sequence[_Question], chunk: Any) -> list[Any]:
    """Steps that several questions begin with are taken once."""
    made: dict[tuple[Any, ...], Any] = {(): chunk}
    for place, (steps, _, _) in enumerate(questions):
        for taken, step in enumerate(steps):
            if steps[: taken + 1] not in made:
                made[steps[: taken + 1]] = _within_limits(place, step, made[steps[:taken]])
    return [made[question.steps] for question in questions]


def _merge(questions: Sequence[_Question], left: list[Any], right: list[Any]) -> list[Any]:
    return [
        _within_limits(place, question.merge, left[place], right[place])
        for place, question in enumerate(questions)
    ]


def _finish(questions: Sequence[_Question], summaries: list[Any]) -> list[Any]:
    pairs = zip(questions, summaries, strict=True)
    return [each.finish(summary) if each.finish else summary for each, summary in pairs]


def _within_limits(place: int, function: Callable[..., T], *arguments: Any) -> T:
    try:
        return function(*arguments)
    except LimitError as error:
        raise _PastLimit(place, error) from None
