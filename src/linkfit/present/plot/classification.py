"""ROC curves, calibration plots, and plots of data by class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes

from linkfit import formatting, limits
from linkfit.arrays import Floats, Integers
from linkfit.data.columns import FACTOR_KINDS, Kind, in_order
from linkfit.data.quantiles import POOLED
from linkfit.data.table import Table
from linkfit.errors import DataError, LimitError, NotApplicableError, OptionError, check_choice
from linkfit.formula.expressions import Raw
from linkfit.formula.values import as_numbers, code_map
from linkfit.inference.effects.population import Piece, Population
from linkfit.inference.metrics import roc as metrics
from linkfit.inference.metrics.roc import SATURATED, Calibration, Roc
from linkfit.io.sources import open_data
from linkfit.present.labels import Labels, checked_labels
from linkfit.present.plot import figure, style
from linkfit.present.plot import style as marks
from linkfit.present.plot.diagnostics_data import density, ellipse
from linkfit.present.plot.effects_data import Sample
from linkfit.present.plot.figure import Drawn, Fits, Key, Sheet, Target, legend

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
    results = _results(fit, Roc, metrics.roc, labels, outcome, newdata=newdata, level=level)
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
    style.name(axes, f"1 {formatting.MINUS} specificity", "Sensitivity")
    _legend(axes, Key.of(names, colours, lines=True), "lower right")
    filled = "; filled, the best by Youden's index" * best
    intervals = any(name.endswith(")") for name in names)
    return sheet.close(
        _subject(results),
        f"Points: cut points of the probability{filled}." * (best or len(marked) > 0),
        f"In brackets: DeLong's {formatting.level(result.level)} interval." * intervals,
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
    results = _results(fit, Calibration, metrics.calibration, labels, outcome, **options)
    sheet = Sheet.open(ax, size=_SQUARE)
    axes, colours, names, top = sheet.axes[0], style.colours(len(results)), [], 0.0
    for place, (name, result) in enumerate(results.items()):
        columns = ["predicted", "observed", "conf_low", "conf_high"]
        x, y, low, high = found = result.table[columns].to_numpy(float).T
        marks.ranges(axes, x, low, high, colours[place], lw=1.2, alpha=0.7)
        marks.estimates(axes, x, y, colours[place], place, linestyle="-", linewidth=0.9)
        scores = f"Brier score {formatting.estimate(result.brier, 3)}"
        slope = f", slope {formatting.estimate(result.slope)}" * result.is_new
        names.append(f"{name}: {scores}" if len(results) > 1 else scores + slope)
        top = max(top, np.nanmax(found))
    _unit_square(axes, 1.0 if top > 0.6 else 1.15 * top or 1.0)
    style.name(axes, "Predicted probability", "Observed share")
    _legend(axes, Key.of(names, colours, lines=False), "upper left")
    intervals = f"Lines: Wilson's {formatting.level(result.level)} intervals." * bool(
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
    fits, results = figure.named(given), {}  # type: ignore[arg-type]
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
        marks.note(axes, figure.short(cut, 2 if best else 3), (x, y), (6, -7), colour)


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


MOST_GROUPS = 12


@dataclass(frozen=True)
class Grouped:
    """The rows of a table that have a group."""

    population: Population
    columns: Mapping[str, Kind]
    by: Raw | None
    levels: tuple[str, ...]

    @staticmethod
    def of(data: object, columns: str | Sequence[str] | None, by: str | None) -> "Grouped":
        """These columns; by default, all the numeric ones."""
        source = open_data(data)
        source.require_memory("A plot of the data", "Plot a sample of them, as a table in memory.")
        first = source.first()
        if columns is None:
            columns = [name for name in first.names if first[name].kind == "number" and name != by]
        kinds = {
            name: first[name].kind for name in ([columns] if isinstance(columns, str) else columns)
        }
        if not kinds:
            raise OptionError("There is no column of numbers to plot.")
        for name, kind in kinds.items():
            if kind in FACTOR_KINDS:
                raise DataError(f"{name!r} holds no numbers. To group by it, use by={name!r}.")

        def piece(table: Table) -> Piece:
            whole = Piece(table, np.ones(table.rows))
            return whole if by is None else whole.where(~table[by].missing())

        population = Population(source.map(piece))
        if population.total == 0:
            raise DataError("There are no rows to plot.")
        if by is None:
            return Grouped(population, kinds, None, ("",))
        raw = Raw(by, first[by].kind)
        if (cells := population.cells([raw], MOST_GROUPS)) is None:
            raise LimitError(
                f"{by!r} has more than {MOST_GROUPS} values, which no colours can tell apart. "
                "Merge some, or cut it into bands."
            )
        present = [str(level) for (level,) in cells]
        own = first[by].factor.levels if raw.kind in ("categorical", "ordered") else ()
        order = dict.fromkeys([*(level for level in own if level in present), *in_order(present)])
        return Grouped(population, kinds, raw, tuple(order))

    @property
    def labels(self) -> Mapping[str, str]:
        """What the data calls its columns in words."""
        return self.population.pieces.metadata.labels

    def drawn(self) -> tuple[Sample, Integers, Floats]:
        """A sample of the rows, each one's group, and a row of values for each column."""

        def columns(table: Table) -> Floats:
            return np.array(
                [self._groups(table), *(as_numbers(table[name]) for name in self.columns)]
            )

        sample = Sample.of(self.population)
        found = sample.gather(columns)
        return sample, found[0].astype(np.intp), np.where(np.isfinite(found[1:]), found[1:], np.nan)

    def quartiles(self, name: str) -> Floats:
        """A row for each group, over all its values of one column."""

        def columns(piece: Piece) -> Floats:
            values = as_numbers(piece.table[name])
            return np.array([self._groups(piece.table), values])[:, np.isfinite(values)]

        groups, values = np.hstack(list(self.population.pieces.each(columns)))
        members = (values[groups == place] for place in range(len(self.levels)))
        return np.array(
            [np.quantile(v, [0.25, 0.5, 0.75]) if len(v) else [np.nan] * 3 for v in members]
        )

    def _groups(self, table: Table) -> Integers:
        if self.by is None:
            return np.zeros(table.rows, dtype=np.intp)
        factor = table[self.by.label].factor
        return code_map(factor.levels, self.levels).take(factor.codes)


_MOST_PAIRED = 6


def strip(
    data: object,
    variables: str | Sequence[str] | None = None,
    by: str | None = None,
    *,
    points: bool = True,
    columns: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """The values of numeric columns in each group, with their median and quartiles.

    Examples
    --------
    >>> import linkfit as lf
    >>> len(lf.plot.strip(lf.datasets.load("iris"), by="species").axes)
    4
    """
    grouped = Grouped.of(data, variables, by)
    words, key = _words(grouped, labels, lines=False)
    sample, groups, values = grouped.drawn()
    count, colours = len(values), style.colours(len(grouped.levels))
    sheet = Sheet.open(ax, count, columns=columns)
    for axes, (name, kind), column in zip(sheet.axes, grouped.columns.items(), values, strict=True):
        for code, (lower, median, upper) in enumerate(grouped.quartiles(name)):
            if points:
                own = column[groups == code]
                marks.dots(
                    axes, code + marks.jitter(len(own), 0.2), own, len(groups), colours[code]
                )
            across = [code - 0.28, code + 0.28]
            marks.band(axes, across, lower, upper, colours[code])
            marks.line(axes, across, [median, median], colours[code], solid_capstyle="butt")
        style.levels_on(axes, key.names, 56 if count == 1 else 33 if sheet.columns < 3 else 26)
        style.scale_for(axes.yaxis, kind)
        style.name(axes, key.title, words[name])
    return sheet.close(
        "Lines: medians. Boxes: quartiles.", figure.thinned(sample.size, sample.total) * points
    )


def pairs(
    data: object,
    variables: Sequence[str] | None = None,
    by: str | None = None,
    *,
    points: bool = True,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """Each pair of up to six numeric columns, and the density of each, coloured by group.

    Examples
    --------
    >>> import linkfit as lf
    >>> iris = lf.datasets.load("iris")
    >>> figure = lf.plot.pairs(iris, ["sepal_length", "petal_length"], "species")
    >>> [panel.get_xlabel() for panel in figure.axes[2:]]
    ['sepal_length', 'petal_length']
    """
    grouped = Grouped.of(data, variables, by)
    names, (words, key) = list(grouped.columns), _words(grouped, labels, lines=not points)
    limits.check(len(names), _MOST_PAIRED, "There are {} columns to pair", "Name those to show.")
    sample, groups, values = grouped.drawn()
    count, colours = len(names), style.colours(len(grouped.levels))
    side = max(1.6, 4.4 / count)
    sheet = Sheet.open(ax, count**2, columns=count, size=(side, side))
    for place, axes in enumerate(sheet.axes):
        row, column = divmod(place, count)
        if column > row:
            axes.set_axis_off()
            continue
        known = ~np.isnan(values[column] + values[row])
        for code, colour in enumerate(colours):
            x, y = values[[column, row]][:, known & (groups == code)]
            _pair(axes, x, None if row == column else y, colour, code, len(groups) * points)
        style.scale_for(axes.xaxis, grouped.columns[names[column]])
        style.scale_for(axes.yaxis, grouped.columns[names[row]])
        style.name(
            axes,
            words[names[column]] * (row == count - 1),
            words[names[row]] * (column == 0 < row),
            width=20,
        )
        axes.tick_params(labelbottom=row == count - 1, labelleft=column == 0)
        axes.grid(False)
        if row == column:
            axes.set(yticks=[], ylim=(0, None))
            axes.spines["left"].set_visible(False)
    _align(sheet.axes, count)
    if len(colours) > 1:
        legend(sheet.axes[count - 1], key, loc="upper right")
    return sheet.close(
        "Curves: densities.",
        "Ellipses: where 95% of a normal distribution would lie." * (not points),
        figure.thinned(sample.size, sample.total),
    )


def _pair(axes: Axes, x: Floats, y: Floats | None, colour: Any, code: int, points: int) -> None:
    """One group's density or, among so many points, its own; or with none, its ellipse."""
    if y is None:
        places, heights = density(x)
        marks.band(axes, places, 0, heights, colour)
        marks.line(axes, places, heights, colour, code, linewidth=1.3)
    elif points:
        marks.dots(axes, x, y, 3 * points, colour, marker=style.marker(code), alpha=0.6)
    elif len(x) > 2:
        x, y = ellipse(x, y, 0.95)
        marks.line(axes, x, y, colour, code, linewidth=1.3)


def _words(
    grouped: Grouped, labels: Mapping[str, str] | None, *, lines: bool
) -> tuple[dict[str, str], Key]:
    """The label of each column, and the legend of the groups."""
    given = {**grouped.labels, **checked_labels(labels)}
    by = grouped.by.label if grouped.by else ""
    names = [given.get(f"{by}[{level}]", level) for level in grouped.levels]
    key = Key.of(names, style.colours(len(names)), given.get(by, by), lines=lines)
    return {name: given.get(name, name) for name in grouped.columns}, key


def _align(axes: Sequence[Axes], count: int) -> None:
    """Give each variable the same limits wherever it appears."""
    for place in range(count):
        below = [axes[row * count + place] for row in range(place, count)]
        beside = axes[place * count : place * count + place]
        ends = [each.get_xlim() for each in below] + [each.get_ylim() for each in beside]
        for each in below:
            each.set_xlim(np.min(ends), np.max(ends))
        for each in beside:
            each.set_ylim(np.min(ends), np.max(ends))
