"""Batch independent summaries into shared passes over rows that are costly to read.

Calling code asks for each summary as if it were computed on the spot. Under
`run_with_shared_passes`, one that is not yet known is queued, and `PassNeeded` is raised. A caller
with others to request catches that and continues. One pass then computes the queue, and the code is
run again from the start, until it needs nothing more.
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


class PassNeeded(Exception):
    """Raised when a summary has been queued, and will be known after the next pass."""


deferrable = suppress(PassNeeded)
"""Context manager for a check that nothing depends on: it is put off until its summary is known."""


@dataclass(frozen=True)
class DeferredSource(Generic[Chunk]):
    """A stand-in for a `Source` that queues its summaries for a shared pass.

    It must recognise a summary that is requested again. So every function given to it must be
    defined in a module or class, or be a ``partial`` of one with hashable positional arguments.
    """

    queue: "_RequestQueue"
    steps: tuple[Callable[[Any], Any], ...]

    def map(self, function: Callable[[Chunk], T]) -> "DeferredSource[T]":
        """Like `Source.map`."""
        return DeferredSource(self.queue, (*self.steps, self.queue.intern(function)))

    def each(self, function: Callable[[Chunk], T]) -> Iterator[T]:
        """Like `Source.each`. It takes a pass of its own."""
        return unshared_source(self).each(function)

    def sum(self, function: Callable[[Chunk], T]) -> T:
        """Like `Source.sum`, but raise `PassNeeded` until the result is known."""
        return self.reduce(function, add)

    def reduce(self, function: Any, merge: Any, finish: Any = None) -> Any:
        """Like `Source.reduce`, but raise `PassNeeded` until the result is known."""
        queue, steps = self.queue, self.map(function).steps
        return queue.ask(_Request(steps, queue.intern(merge), finish and queue.intern(finish)))


Chunks: TypeAlias = Source[T] | DeferredSource[T]


def run_with_shared_passes(work: Callable[[Chunks[T]], R], data: Source[T]) -> R:
    """Run ``work(data)`` with shared passes. It may be rerun, so it must have no side effects.

    >>> def total_and_count(chunks):
    ...     return run_together(partial(chunks.sum, each) for each in (sum, len))
    >>> run_with_shared_passes(total_and_count, Source.of([[1, 2], [4]]))
    [7, 3]
    """
    if data.in_memory:
        return work(data)
    queue = _RequestQueue(data)
    while True:
        with deferrable:
            result = work(DeferredSource(queue, ()))
            if not queue.pending:
                return result
        queue.run_pass()


def run_together(tasks: Iterable[Callable[[], Any]]) -> list[Any]:
    """Run independent tasks, so that all their summaries are queued for the same pass."""
    results, waiting = [], False
    for task in tasks:
        try:
            results.append(task())
        except PassNeeded:
            waiting = True
    if waiting:
        raise PassNeeded
    return results


def unshared_source(chunks: Chunks[T]) -> Source[T]:
    """Return a plain `Source` of the same chunks, for code that builds an error message."""
    if not isinstance(chunks, DeferredSource):
        return chunks
    source = chunks.queue.data
    for step in chunks.steps:
        source = source.map(step)
    return source


class _Request(NamedTuple):
    """A requested summary: the arguments of one `Source.reduce`."""

    steps: tuple[Callable[[Any], Any], ...]
    """The functions that turn a chunk into its summary, in order."""

    merge: Callable[[Any, Any], Any]
    finish: Callable[[Any], Any] | None


class _RequestLimitError(LimitError):
    """A request hit a limit, ending the pass. The arguments are its position and its error."""


@dataclass
class _RequestQueue:
    """The summaries that are waiting for the next pass, and the results of earlier passes."""

    data: Source[Any]
    pending: dict[_Request, None] = field(default_factory=dict)
    results: dict[_Request, Any] = field(default_factory=dict)
    functions: dict[Hashable, Any] = field(default_factory=dict)

    def intern(self, function: Any) -> Any:
        """Return the first equivalent function that was seen, so that requests compare equal."""
        if not isinstance(function, partial):
            assert "<" not in function.__qualname__, f"{function} is made anew each time"
            return function
        assert not function.keywords
        parts = [self.intern(each) if callable(each) else each for each in function.args]
        return self.functions.setdefault((self.intern(function.func), *parts), function)

    def ask(self, question: _Request) -> Any:
        """Return a request's result if it is known. Otherwise queue it and raise `PassNeeded`."""
        if question not in self.results:
            self.pending[question] = None
            raise PassNeeded
        if isinstance(answer := self.results[question], LimitError):
            raise answer
        return answer

    def run_pass(self) -> None:
        """Make one pass. If a request hits a limit, store that error as its result."""
        asked, self.pending = tuple(self.pending), {}
        assert asked
        summarise, merge = partial(_summarise, asked), partial(_merge, asked)
        try:
            answers = self.data.reduce(summarise, merge, finish=partial(_finish, asked))
        except _RequestLimitError as past:
            place, error = past.args
            self.results[asked[place]] = error
        else:
            self.results.update(zip(asked, answers, strict=True))


def _summarise(pending: Sequence[_Request], chunk: Any) -> list[Any]:
    """Compute every request on one chunk. Leading steps that they share are run once."""
    made: dict[tuple[Any, ...], Any] = {(): chunk}
    for place, (steps, _, _) in enumerate(pending):
        for taken, step in enumerate(steps):
            if steps[: taken + 1] not in made:
                made[steps[: taken + 1]] = _call_tagging_limits(place, step, made[steps[:taken]])
    return [made[question.steps] for question in pending]


def _merge(pending: Sequence[_Request], left: list[Any], right: list[Any]) -> list[Any]:
    return [
        _call_tagging_limits(place, question.merge, left[place], right[place])
        for place, question in enumerate(pending)
    ]


def _finish(pending: Sequence[_Request], summaries: list[Any]) -> list[Any]:
    pairs = zip(pending, summaries, strict=True)
    return [each.finish(summary) if each.finish else summary for each, summary in pairs]


def _call_tagging_limits(place: int, function: Callable[..., T], *arguments: Any) -> T:
    """Call a function, and tag any `LimitError` with the position of its request."""
    try:
        return function(*arguments)
    except LimitError as error:
        raise _RequestLimitError(place, error) from None
