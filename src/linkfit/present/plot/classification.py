"""ROC curves and calibration plots."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes

from linkfit.arrays import Floats
from linkfit.errors import NotApplicableError, OptionError, check_choice
from linkfit.inference import predictive
from linkfit.inference.common.bands import POOLED
from linkfit.inference.predictive.discrimination import Roc
from linkfit.inference.predictive.reliability import SATURATED, Calibration
from linkfit.present import numbers
from linkfit.present.labels import Labels
from linkfit.present.plot import marks, style, wording
from linkfit.present.plot.sheet import Drawn, Key, Sheet, Target, legend
from linkfit.present.plot.wording import Fits

T = TypeVar("T", Roc, Calibration)

_SQUARE = 4.0, 4.1
_STEPS = 2_000  # finer steps of a curve than this are finer than print


def roc(
    fit: Fits | Roc,
    *,
    cuts: float | Sequence[float] | None = None,
    newdata: object = None,
    outcome: object = None,
    interval: bool | None = None,
    level: float = 0.95,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """The ROC curve of each fit or, with several classes, of each class against the rest.

    Parameters
    ----------
    fit
        One or more fits, or the result of `linkfit.roc`, whose options these are.
    cuts
        The probabilities to mark as cut points. By default, the best by Youden's index is marked,
        and on a single curve 0.25, 0.5 and 0.75 too.
    interval
        Whether to give DeLong's interval for each area. By default only new rows have one, since
        on its own rows even a fit of noise has an area above 0.5.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke + ht", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.plot.roc(m, cuts=[0.3, 0.5]).axes[0].get_ylabel()
    'Sensitivity'
    """
    check_choice("interval", interval, [None, True, False])
    results = _results(fit, Roc, predictive.roc, labels, outcome, newdata=newdata, level=level)
    single, best = len(results) == 1, cuts is None
    marked = np.atleast_1d([0.25, 0.5, 0.75] * single if cuts is None else cuts)
    if marked.dtype.kind not in "fi" or not ((marked >= 0) & (marked <= 1)).all():
        raise OptionError(f"cuts must be probabilities, such as [0.3, 0.5], not {cuts!r}.")
    sheet = Sheet.open(ax, size=_SQUARE)
    axes, colours, names = sheet.axes[0], style.colours(len(results)), []
    for place, (name, result) in enumerate(results.items()):
        x, y = _outline(result)
        marks.line(axes, x, y, colours[place], place)
        if single:
            marks.band(axes, x, 0, y, alpha=0.07, gid="area")
        _cut_points(axes, result, marked, colours[place], best=best)
        names.append(
            f"{name}: " * (not single)
            + _area(result, result.is_new if interval is None else interval)
        )
    _unit_square(axes, 1.0)
    style.name(axes, f"1 {numbers.MINUS} specificity", "Sensitivity")
    _legend(axes, Key.of(names, colours, lines=True), "lower right")
    filled = "; filled, the best by Youden's index" * best
    intervals = any(name.endswith(")") for name in names)
    return sheet.close(
        _subject(results),
        f"Points: cut points of the probability{filled}." * (best or len(marked) > 0),
        f"In brackets: DeLong's {numbers.level(result.level)} interval." * intervals,
        POOLED * any(each.pooling for each in results.values()),
    )


def calibration(
    fit: Fits | Calibration,
    *,
    bins: int = 10,
    newdata: object = None,
    outcome: object = None,
    level: float = 0.95,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """The share of events against their predicted probability, in bins.

    It takes one or more fits, or the result of `linkfit.calibration`, whose options these are.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke + ht", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.plot.calibration(m, bins=5).axes[0].get_xlabel()
    'Predicted probability'
    """
    options = {"newdata": newdata, "level": level, "bins": bins}
    results = _results(fit, Calibration, predictive.calibration, labels, outcome, **options)
    sheet = Sheet.open(ax, size=_SQUARE)
    axes, colours, names, top = sheet.axes[0], style.colours(len(results)), [], 0.0
    for place, (name, result) in enumerate(results.items()):
        columns = ["predicted", "observed", "conf_low", "conf_high"]
        x, y, low, high = found = result.table[columns].to_numpy(float).T
        marks.ranges(axes, x, low, high, colours[place], lw=1.2, alpha=0.7)
        marks.estimates(axes, x, y, colours[place], place, linestyle="-", linewidth=0.9)
        scores = f"Brier score {numbers.estimate(result.brier, 3)}"
        slope = f", slope {numbers.estimate(result.slope)}" * result.is_new
        names.append(f"{name}: {scores}" if len(results) > 1 else scores + slope)
        top = max(top, np.nanmax(found))
    _unit_square(axes, 1.0 if top > 0.6 else 1.15 * top or 1.0)
    style.name(axes, "Predicted probability", "Observed share")
    _legend(axes, Key.of(names, colours, lines=False), "upper left")
    intervals = f"Lines: Wilson's {numbers.level(result.level)} intervals." * bool(
        np.isfinite(low).any()
    )
    reading = "A calibrated model follows the diagonal."
    if all(each.saturated for each in results.values()):
        reading = SATURATED
    elif not result.is_new:
        reading = "On its own rows, a fit is drawn to the diagonal: only a departure is evidence."
    return sheet.close(_subject(results), intervals, reading)


def _results(
    given: Fits | T,
    kind: type[T],
    tool: Callable[..., T],
    labels: Mapping[str, str] | None,
    outcome: object,
    **options: Any,
) -> dict[str, T]:
    """A result for each fit and class, by name."""
    if isinstance(given, kind):
        if options["newdata"] is not None or outcome is not None:
            raise OptionError(
                "This result is already worked out. Give newdata= or outcome= with a fit."
            )
        return {"": given}
    fits, results = wording.named(given), {}  # type: ignore[arg-type]
    for name, fit in fits.items():
        words, classes = Labels.of(fit, labels), fit.family.classes(fit.design.response) or ()
        if outcome is not None or len(classes) <= 2:
            found, response = tool(fit, outcome=outcome, **options), fit.design.response.label
            if found.subject.startswith(response):
                found = replace(found, subject=words.response + found.subject[len(response) :])
            results[name] = found
            continue
        for each in classes:
            label = f"{name}, " * (len(fits) > 1) + words.level(fit.design.response.label, each)
            results[label] = tool(fit, outcome=each, **options)
    return results


def _subject(results: Mapping[str, Roc] | Mapping[str, Calibration]) -> str:
    subjects = {result.subject for result in results.values()}
    return f"For {subjects.pop()}." if len(subjects) == 1 else "Each event is set against the rest."


def _outline(result: Roc) -> tuple[Floats, Floats]:
    """The curve, less the points that lie within a step of their neighbours."""
    _, sensitivity, specificity = result.curve.to_numpy().T
    progress = np.rint((specificity - sensitivity) * _STEPS / 2)
    changes = np.diff(progress, prepend=np.inf, append=np.inf) != 0
    kept = changes[1:] | changes[:-1]
    return 1 - specificity[kept], sensitivity[kept]


def _area(result: Roc, interval: bool) -> str:
    area = f"AUC {result.auc:.3f}"
    try:
        low, high = result.auc_ci
    except NotApplicableError:
        return area
    return area + f" ({low:.3f} to {high:.3f})" * (interval and low < high)


def _cut_points(axes: Axes, result: Roc, cuts: Floats, colour: Any, *, best: bool) -> None:
    """Each cut at its point of the curve. The usual ones give way to the best."""
    found = [(cut, result.at(cut), "white") for cut in cuts]
    if best and np.isfinite(result.best["threshold"]):
        found.insert(0, (result.best["threshold"], result.best, colour))
    taken: list[tuple[float, float]] = []
    for cut, point, face in found:
        x, y = 1 - point["specificity"], point["sensitivity"]
        if best and (x + y in (0, 2) or any(np.hypot(x - a, y - b) < 0.06 for a, b in taken)):
            continue
        taken.append((x, y))
        marks.estimates(
            axes, x, y, colour, mfc=face, mec=colour, mew=1.1, ms=6, gid="cut", clip_on=False
        )
        marks.note(axes, wording.short(cut, 2 if best else 3), (x, y), (6, -7), colour)


def _legend(axes: Axes, key: Key, corner: str) -> None:
    """In the corner that the curves leave empty, unless it would reach across them."""
    if max(map(len, key.names)) <= 40 and len(key.names) <= 5:
        legend(axes, key, loc=corner)
    else:
        legend(axes, key, 48, loc="lower left", bbox_to_anchor=(0, 1.01))


def _unit_square(axes: Axes, top: float) -> None:
    axes.set(xlim=(-0.02 * top, 1.02 * top), ylim=(-0.02 * top, 1.02 * top))
    axes.grid(axis="x", color=style.GREY, alpha=0.18, linewidth=0.6)
    marks.diagonal(axes)
