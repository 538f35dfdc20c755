"""The printed summary of a fit with absorbed effects."""

from collections.abc import Iterator
from dataclasses import dataclass

from linkfit.errors import counted, listing
from linkfit.fitting.absorbed.effects import AbsorbedEffects
from linkfit.inference.metrics.r2 import r2
from linkfit.present.summary.base import Summary


@dataclass(frozen=True, repr=False)
class AbsorbedSummary(Summary):
    """The summary of the slopes, with the levels that were absorbed and the within R-squared."""

    @property
    def _effects(self) -> AbsorbedEffects:
        assert self.fit.absorbed
        return self.fit.absorbed

    def _heading(self) -> Iterator[str]:
        yield from super()._heading()
        sets = zip(self._effects.used, self.fit.design.absorbed, strict=True)
        sizes = (f"{counted(used, 'level')} of {each.name}" for used, each in sets)
        yield f"Absorbed: {listing(sizes)}."

    def _rows_dropped(self) -> Iterator[str]:
        if perfect := self._effects.dropped:
            yield f"{perfect:,} dropped as fitted perfectly"
        yield from super()._rows_dropped()

    def _r_squared(self) -> Iterator[tuple[str, str]]:
        yield from super()._r_squared()
        yield "Within R-squared", f"{r2(self.fit, 'within'):.4f}"
