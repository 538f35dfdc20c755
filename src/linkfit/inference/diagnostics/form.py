"""Whether the predictors have the right form: straight on the link scale, and parallel."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from linkfit.arrays import Floats
from linkfit.design.blocks import Blocks, Numeric
from linkfit.design.part import Term
from linkfit.design.smooth_learning import KNOTS
from linkfit.display import p_clause
from linkfit.engine.batch import Batch
from linkfit.engine.matrix import Matrix
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.diagnostics.finding import LEVEL, Finding
from linkfit.inference.diagnostics.quadratic import Quadratic, is_exact
from linkfit.inference.diagnostics.score import Extension

_LEAST_GAIN = 0.001  # the share of the deviance that a better form must remove


class _Curve(NamedTuple):
    """A square that could be added to a predictor: of a numeric term, or of the predictor."""

    predictor: int
    part: str
    term: Term | None


def non_linearity(quadratic: Quadratic) -> Finding:
    """Try the square of each numeric term, and of each linear predictor (Pregibon's link test)."""
    fit = quadratic.fit
    curves = list(_curves(fit))
    skipped = Finding("skipped", "The model leaves no room for a curve.")
    if not curves or is_exact(fit):
        return skipped
    extension = Extension.of(quadratic, _Squares.of(fit, curves).matrices)
    falls = extension.singly
    if np.isnan(falls).all() or not (test := extension.test([best := int(np.nanargmax(falls))])):
        return skipped
    p_value = min(test.p_value * np.count_nonzero(falls >= 0), 1.0)  # Bonferroni
    if p_value >= LEVEL or test.gain < _LEAST_GAIN:
        message = f"{_verdict(p_value, 'a curve on the link scale')} ({p_clause(p_value)})."
        return Finding("ok", message, test.gain, p_value)
    prefix, term = fit.family.predictors[curves[best].predictor].name, curves[best].term
    if term is None:
        subject = f"The linear predictor{f' of {prefix!r}' if prefix else ''} bends"
        remedy = "another link, an interaction, or a transformed predictor"
    else:
        subject = f"The effect of {f'{prefix}~' if prefix else ''}{term.label} is curved"
        smooth = f" s({term.label})," * _takes_smooth(fit, curves[best])
        remedy = f"poly({term.label}, 2),{smooth} or a transformation"
    message = (
        f"{subject} on the link scale: its square would remove about {test.gain:.1%} of the "
        f"deviance ({p_clause(p_value)}). Try {remedy}."
    )
    return Finding("problem", message, test.gain, p_value)


def proportional_odds(quadratic: Quadratic) -> Finding | None:
    """Let every threshold after the first have slopes of its own. None unless they are ordered."""
    fit = quadratic.fit
    later = range(1, len(fit.family.predictors))
    if not (fit.family.ordered and later and fit.design.parts["mean"].terms):
        return None
    extension = Extension.of(quadratic, lambda batch: dict.fromkeys(later, batch.matrices[0]))
    if not (test := extension.test(list(range(len(extension.score))))):
        return Finding("skipped", "The data cannot give each threshold slopes of its own.")
    evidence = f"score test on {test.df} degrees of freedom, {p_clause(test.p_value)}"
    if test.p_value >= LEVEL or test.gain < _LEAST_GAIN:
        message = f"{_verdict(test.p_value, 'slopes that differ by threshold')} ({evidence})."
        return Finding("ok", message, test.gain, test.p_value)
    message = (
        f"The slopes differ from one threshold to another ({evidence}), so a single set "
        "misdescribes them. Try another link, or family='multinomial'."
    )
    return Finding("problem", message, test.gain, test.p_value)


def _takes_smooth(fit: Fit, curve: _Curve) -> bool:
    """Whether s() would fit as it stands, which needs a different value for each of its knots."""

    def lowest(*values: Floats) -> Floats:
        return np.unique(np.concatenate(values))[:KNOTS]

    def of_chunk(placed: Placed) -> Floats:
        (values,) = _values(fit, [curve], placed.batch)
        return lowest(values[placed.batch.outcome.copies > 0])

    return fit.method != "firth" and len(fit.fitted_rows().reduce(of_chunk, lowest)) == KNOTS


def _verdict(p_value: float, departure: str) -> str:
    if p_value >= LEVEL:
        return f"There is no clear sign of {departure}"
    return f"The rows are many enough to show {departure}, but the gain in fit would be negligible"


def _curves(fit: Fit) -> Iterator[_Curve]:
    for index, predictor in enumerate(fit.family.predictors):
        if predictor.part is None:
            continue
        part = fit.design.parts[predictor.part]
        main = [term for term in part.terms if len(term.factors) == 1]
        uses = Counter(term.variables for term in main)  # x + I(x^2) has its curve already
        straight = [
            term
            for term in main
            if len(term.columns) == uses[term.variables] == 1 and term.label not in part.factors
        ]
        yield from (_Curve(index, predictor.part, term) for term in straight)
        if len(part.terms) > (len(straight) == 1):
            yield _Curve(index, predictor.part, None)


class _Squares(NamedTuple):
    """The columns of some curves. They are centred first, or a timestamp's would be lost."""

    fit: Fit
    curves: list[_Curve]
    centres: Floats

    @staticmethod
    def of(fit: Fit, curves: list[_Curve]) -> "_Squares":
        def totals(placed: Placed) -> Floats:
            copies = placed.batch.outcome.copies
            return np.array([copies @ values for values in _values(fit, curves, placed.batch)])

        return _Squares(fit, curves, fit.fitted_rows().sum(totals) / fit.statistics.nobs)

    def matrices(self, batch: Batch) -> Mapping[int, Matrix]:
        columns: dict[int, list[Numeric]] = {}
        every = zip(self.curves, _values(self.fit, self.curves, batch), self.centres, strict=True)
        for curve, values, centre in every:
            own = columns.setdefault(curve.predictor, [])
            own.append(Numeric(len(own), (values - centre) ** 2))
        kind = type(batch.matrices[0])
        return {k: kind(Blocks(len(batch), len(own), tuple(own))) for k, own in columns.items()}


def _values(fit: Fit, curves: list[_Curve], batch: Batch) -> Iterator[Floats]:
    predictors = batch.times(fit.parameters)
    raw = {
        (name, block.column): block.values
        for name, blocks in batch.rows.parts.items()
        for block in blocks.numeric
    }
    for index, part, term in curves:
        yield predictors[index] if term is None else raw[part, term.columns.start]
