"""ROC curves, calibration plots, and plots of data by class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes

from linkfit import formatting, limits
from linkfit.arrays import Floats, Integers
from linkfit.data.columns import FACTOR_KINDS, Kind, sort_levels
from linkfit.data.quantiles import POOLED_NOTE
from linkfit.data.table import TableChunk
from linkfit.errors import DataError, LimitError, NotApplicableError, OptionError, check_choice
from linkfit.formula.expressions import DataColumn
from linkfit.formula.values import as_numbers, code_map
from linkfit.inference.effects.population import Population, WeightedChunk
from linkfit.inference.metrics.calibration import SATURATED_NOTE, Calibration
from linkfit.inference.metrics.calibration import calibration as compute_calibration
from linkfit.inference.metrics.roc import Roc, RocComparison
from linkfit.inference.metrics.roc import roc as compute_roc
from linkfit.inference.prediction.view import MEANINGS
from linkfit.io.sources import open_data
from linkfit.present.labels import Labels, check_labels
from linkfit.present.plot import figure, style
from linkfit.present.plot.diagnostics_data import density, normal_ellipse
from linkfit.present.plot.figure import FigureOrAxes, Fits, Legend, PanelGrid, Target, add_legend
from linkfit.present.plot.sampling import PlotSample

T = TypeVar("T", Roc, Calibration)

_SQUARE_SIZE = 4.0, 4.1

_STEPS = 2_000  # the resolution of a drawn ROC curve; finer steps would not be visible

MOST_GROUPS = 12

_MOST_PAIRED = 6


def roc(
    fit: Fits | Roc | RocComparison,
    *,
    cuts: float | Sequence[float] | None = None,
    newdata: object = None,
    outcome: object = None,
    interval: bool | None = None,
    level: float = 0.95,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot the ROC curve of each fit or, with several classes, of each class against the rest.

    Parameters
    ----------
    fit
        One or more fits, or the result of `linkfit.roc`, which has the same options.
    cuts
        The probabilities to mark as cut points. By default, the best by Youden's index is marked,
        and on a single curve 0.25, 0.5 and 0.75 too.
    interval
        Whether to give DeLong's interval for each area. By default only new rows have one, since
        on the rows used for fitting even a model of noise has an area above 0.5.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke + ht", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.plot.roc(m, cuts=[0.3, 0.5]).axes[0].get_ylabel()
    'Sensitivity'
    """
    check_choice("interval", interval, [None, True, False])
    fit = figure.with_names(fit, names)
    options: dict[str, Any] = {"newdata": newdata, "level": level}
    given = next(iter(fit.curves.values())) if isinstance(fit, RocComparison) else fit
    results, test = _compute_results(given, Roc, compute_roc, labels, outcome, **options), ""
    if isinstance(fit, RocComparison):
        results = dict(fit.curves)
        test = f"DeLong's test of equal areas: {formatting.p_phrase(fit.p_value)}."
    single, best = len(results) == 1, cuts is None
    marked = np.atleast_1d([0.25, 0.5, 0.75] * single if cuts is None else cuts)
    if marked.dtype.kind not in "fi" or not ((marked >= 0) & (marked <= 1)).all():
        raise OptionError(f"cuts must be probabilities, such as [0.3, 0.5], not {cuts!r}.")
    grid = PanelGrid.open(ax, size=_SQUARE_SIZE)
    axes, colours, entries = grid.axes[0], style.colours(len(results)), []
    for index, (name, result) in enumerate(results.items()):
        x, y = _thin_curve(result)
        style.draw_line(axes, x, y, colours[index], index)
        if single:
            style.draw_band(axes, x, 0, y, alpha=0.07, gid="area")
        _draw_cut_points(axes, result, marked, colours[index], best=best)
        entries.append(
            f"{name}: " * (not single)
            + _format_auc(result, result.is_new if interval is None else interval)
        )
    _set_square_axes(axes, 1.0)
    style.label_axes(axes, f"1 {formatting.MINUS} specificity", "Sensitivity")
    _place_legend(axes, Legend.of(entries, colours, lines=True), "lower right")
    filled = "; the filled one is best by Youden's index" * best
    intervals = any(name.endswith(")") for name in entries)
    return grid.close(
        _describe_event(results),
        f"Points: probability thresholds{filled}." * (best or len(marked) > 0),
        f"In brackets: DeLong's {formatting.level(result.level)} interval." * intervals,
        test,
        POOLED_NOTE * any(each.pooling for each in results.values()),
    )


def calibration(
    fit: Fits | Calibration,
    *,
    bins: int = 10,
    newdata: object = None,
    outcome: object = None,
    level: float = 0.95,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot the observed share of events against their predicted probability, in bins.

    It takes one or more fits, or the result of `linkfit.calibration`, which has the same options.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke + ht", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.plot.calibration(m, bins=5).axes[0].get_xlabel()
    'Predicted probability'
    """
    fit = figure.with_names(fit, names)
    options = {"newdata": newdata, "level": level, "bins": bins}
    results = _compute_results(fit, Calibration, compute_calibration, labels, outcome, **options)
    grid = PanelGrid.open(ax, size=_SQUARE_SIZE)
    axes, colours, entries, top = grid.axes[0], style.colours(len(results)), [], 0.0
    for index, (name, result) in enumerate(results.items()):
        columns = ["predicted", "observed", "conf_low", "conf_high"]
        x, y, low, high = values = result.table[columns].to_numpy(float).T
        style.draw_intervals(axes, x, low, high, colours[index], lw=1.2, alpha=0.7)
        style.draw_estimates(axes, x, y, colours[index], index, linestyle="-", linewidth=0.9)
        scores = f"Brier score {formatting.estimate(result.brier, 3)}"
        slope = f", slope {formatting.estimate(result.slope)}" * result.is_new
        entries.append(f"{name}: {scores}" if len(results) > 1 else scores + slope)
        top = max(top, np.nanmax(values))
    _set_square_axes(axes, 1.0 if top > 0.6 else 1.15 * top or 1.0)
    style.label_axes(axes, "Predicted probability", "Observed share")
    _place_legend(axes, Legend.of(entries, colours, lines=False), "upper left")
    intervals = f"Lines: Wilson's {formatting.level(result.level)} intervals." * bool(
        np.isfinite(low).any()
    )
    guidance = "A calibrated model follows the diagonal."
    if all(each.saturated for each in results.values()):
        guidance = SATURATED_NOTE
    elif not result.is_new:
        guidance = (
            "On the rows used for fitting, even a poor model tends to follow the "
            "diagonal, so only a departure from it is informative."
        )
    return grid.close(_describe_event(results), intervals, guidance)


def strip(
    data: object,
    variables: str | Sequence[str] | None = None,
    by: str | None = None,
    *,
    points: bool = True,
    columns: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot the values of numeric columns in each group, with their median and quartiles.

    Examples
    --------
    >>> import linkfit as lf
    >>> len(lf.plot.strip(lf.datasets.load("iris"), by="species").axes)
    4
    """
    grouped = _GroupedData.of(data, variables, by)
    column_labels, legend = _labels_and_legend(grouped, labels, lines=False)
    sample, groups, values = grouped.draw_sample()
    count, colours = len(values), style.colours(len(grouped.levels))
    grid = PanelGrid.open(ax, count, columns=columns)
    for axes, (name, kind), column in zip(grid.axes, grouped.columns.items(), values, strict=True):
        for code, (lower, median, upper) in enumerate(grouped.quartiles(name)):
            if points:
                in_group = column[groups == code]
                style.draw_points(
                    axes,
                    code + style.jitter(len(in_group), 0.2),
                    in_group,
                    len(groups),
                    colours[code],
                )
            across = [code - 0.28, code + 0.28]
            style.draw_band(axes, across, lower, upper, colours[code])
            style.draw_line(axes, across, [median, median], colours[code], solid_capstyle="butt")
        style.set_level_ticks(axes, legend.names)
        style.set_date_ticks(axes.yaxis, kind)
        style.label_axes(axes, legend.title, column_labels[name])
    return grid.close(
        "Lines: medians. Boxes: quartiles.",
        figure.sampling_note(sample.size, sample.total) * points,
    )


def pairs(
    data: object,
    variables: Sequence[str] | None = None,
    by: str | None = None,
    *,
    points: bool = True,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot each pair of up to six numeric columns, and the density of each, coloured by group.

    Examples
    --------
    >>> import linkfit as lf
    >>> iris = lf.datasets.load("iris")
    >>> figure = lf.plot.pairs(iris, ["sepal_length", "petal_length"], "species")
    >>> [panel.get_xlabel() for panel in figure.axes[2:]]
    ['sepal_length', 'petal_length']
    """
    grouped = _GroupedData.of(data, variables, by)
    names, (column_labels, legend) = (
        list(grouped.columns),
        _labels_and_legend(grouped, labels, lines=not points),
    )
    limits.check(len(names), _MOST_PAIRED, "There are {} columns to pair", "Name those to show.")
    sample, groups, values = grouped.draw_sample()
    count, colours = len(names), style.colours(len(grouped.levels))
    side = max(1.6, 4.4 / count)
    grid = PanelGrid.open(ax, count**2, columns=count, size=(side, side))
    for index, axes in enumerate(grid.axes):
        row, column = divmod(index, count)
        if column > row:
            axes.set_axis_off()
            continue
        known = ~np.isnan(values[column] + values[row])
        for code, colour in enumerate(colours):
            x, y = values[[column, row]][:, known & (groups == code)]
            _draw_pair(axes, x, None if row == column else y, colour, code, len(groups) * points)
        style.set_date_ticks(axes.xaxis, grouped.columns[names[column]])
        style.set_date_ticks(axes.yaxis, grouped.columns[names[row]])
        style.label_axes(
            axes,
            column_labels[names[column]] * (row == count - 1),
            column_labels[names[row]] * (column == 0 < row),
            width=20,
        )
        axes.tick_params(labelbottom=row == count - 1, labelleft=column == 0)
        axes.grid(False)
        if row == column:
            axes.set(yticks=[], ylim=(0, None))
            axes.spines["left"].set_visible(False)
    _share_limits(grid.axes, count)
    if len(colours) > 1:
        add_legend(grid.axes[count - 1], legend, loc="upper right")
    return grid.close(
        "Curves: densities.",
        "Ellipses: where 95% of a normal distribution would lie." * (not points),
        figure.sampling_note(sample.size, sample.total),
    )


@dataclass(frozen=True)
class _GroupedData:
    """Numeric columns of a table, in the rows whose grouping variable is not missing."""

    population: Population
    columns: Mapping[str, Kind]
    by: DataColumn | None
    levels: tuple[str, ...]

    @staticmethod
    def of(data: object, columns: str | Sequence[str] | None, by: str | None) -> "_GroupedData":
        """Open the data and check its ``columns``; by default, all the numeric ones."""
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
                raise DataError(f"{name!r} is not numeric. To group by it, use by={name!r}.")

        def piece(table: TableChunk) -> WeightedChunk:
            whole = WeightedChunk(table, np.ones(table.rows))
            return whole if by is None else whole.where(~table[by].missing())

        population = Population(source.map(piece))
        if population.total == 0:
            raise DataError("There are no rows to plot.")
        if by is None:
            return _GroupedData(population, kinds, None, ("",))
        raw = DataColumn(by, first[by].kind)
        if (cells := population.cells([raw], MOST_GROUPS)) is None:
            raise LimitError(
                f"{by!r} has more than {MOST_GROUPS} values, too many to distinguish by colour. "
                "Merge some, or cut it into bands."
            )
        present = [str(level) for (level,) in cells]
        declared = first[by].factor.levels if raw.kind in ("categorical", "ordered") else ()
        order = dict.fromkeys(
            [*(level for level in declared if level in present), *sort_levels(present)]
        )
        return _GroupedData(population, kinds, raw, tuple(order))

    @property
    def labels(self) -> Mapping[str, str]:
        """The variable labels of the data file."""
        return self.population.pieces.metadata.labels

    def draw_sample(self) -> tuple[PlotSample, Integers, Floats]:
        """Sample the rows. Return the sample, each row's group, and the values by column."""

        def columns(table: TableChunk) -> Floats:
            return np.array(
                [self._groups(table), *(as_numbers(table[name]) for name in self.columns)]
            )

        sample = PlotSample.of(self.population)
        gathered = sample.gather(columns)
        return (
            sample,
            gathered[0].astype(np.intp),
            np.where(np.isfinite(gathered[1:]), gathered[1:], np.nan),
        )

    def quartiles(self, name: str) -> Floats:
        """The three quartiles of a column in each group, from all rows rather than the sample."""

        def columns(piece: WeightedChunk) -> Floats:
            values = as_numbers(piece.table[name])
            return np.array([self._groups(piece.table), values])[:, np.isfinite(values)]

        groups, values = np.hstack(list(self.population.pieces.each(columns)))
        members = (values[groups == place] for place in range(len(self.levels)))
        return np.array(
            [np.quantile(v, [0.25, 0.5, 0.75]) if len(v) else [np.nan] * 3 for v in members]
        )

    def _groups(self, table: TableChunk) -> Integers:
        if self.by is None:
            return np.zeros(table.rows, dtype=np.intp)
        factor = table[self.by.label].factor
        return code_map(factor.levels, self.levels).take(factor.codes)


def _compute_results(
    given: Fits | T,
    kind: type[T],
    tool: Callable[..., T],
    labels: Mapping[str, str] | None,
    outcome: object,
    **options: Any,
) -> dict[str, T]:
    """Run ``tool`` for each fit and class, and name the results. A given result is kept."""
    if isinstance(given, kind):
        if options["newdata"] is not None or outcome is not None:
            raise OptionError(
                "This result is already computed. To use newdata= or outcome=, pass the fit "
                "instead."
            )
        return {"": given}
    fits, results = figure.name_fits(given), {}  # type: ignore[arg-type]
    for name, fit in fits.items():
        fit_labels, classes = Labels.of(fit, labels), fit.family.classes(fit.design.response) or ()
        if outcome is not None or len(classes) <= 2:
            result, response = tool(fit, outcome=outcome, **options), fit.design.response.label
            if result.subject.startswith(response):
                result = replace(
                    result, subject=fit_labels.response + result.subject[len(response) :]
                )
            results[name] = result
            continue
        for each in classes:
            label = f"{name}, " * (len(fits) > 1) + fit_labels.level(
                fit.design.response.label, each
            )
            results[label] = tool(fit, outcome=each, **options)
    return results


def _describe_event(results: Mapping[str, Roc] | Mapping[str, Calibration]) -> str:
    """Sentences for the caption: the event being predicted, and how any random effects enter."""
    subjects = {result.subject for result in results.values()}
    event = (
        f"For {subjects.pop()}."
        if len(subjects) == 1
        else "Each class is compared with all the others."
    )
    rows = " ".join(result.rows for result in results.values())
    return " ".join([event, *(meaning for meaning in MEANINGS.values() if meaning in rows)])


def _thin_curve(result: Roc) -> tuple[Floats, Floats]:
    """The ROC curve's x and y, without points that are too close together to see."""
    _, sensitivity, specificity = result.curve.to_numpy().T
    progress = np.rint((specificity - sensitivity) * _STEPS / 2)
    changes = np.diff(progress, prepend=np.inf, append=np.inf) != 0
    kept = changes[1:] | changes[:-1]
    return 1 - specificity[kept], sensitivity[kept]


def _format_auc(result: Roc, interval: bool) -> str:
    area = f"AUC {result.auc:.3f}"
    try:
        low, high = result.auc_ci
    except NotApplicableError:
        return area
    return area + f" ({low:.3f} to {high:.3f})" * (interval and low < high)


def _draw_cut_points(axes: Axes, result: Roc, cuts: Floats, colour: Any, *, best: bool) -> None:
    """Mark cut points on the curve. Default ones are omitted where they would crowd the best."""
    candidates = [(cut, result.at(cut), "white") for cut in cuts]
    if best and np.isfinite(result.best["threshold"]):
        candidates.insert(0, (result.best["threshold"], result.best, colour))
    taken: list[tuple[float, float]] = []
    for cut, point, face in candidates:
        x, y = 1 - point["specificity"], point["sensitivity"]
        if best and (x + y in (0, 2) or any(np.hypot(x - a, y - b) < 0.06 for a, b in taken)):
            continue
        taken.append((x, y))
        style.draw_estimates(
            axes, x, y, colour, mfc=face, mec=colour, mew=1.1, ms=6, gid="cut", clip_on=False
        )
        style.annotate(axes, formatting.short(cut, 2 if best else 3), (x, y), (6, -7), colour)


def _place_legend(axes: Axes, legend: Legend, corner: str) -> None:
    """Put the legend in an empty corner or, if it is large, above the plot."""
    if max(map(len, legend.names)) <= 40 and len(legend.names) <= 5:
        add_legend(axes, legend, loc=corner)
    else:
        add_legend(axes, legend, 48, loc="lower left", bbox_to_anchor=(0, 1.01))


def _set_square_axes(axes: Axes, top: float) -> None:
    """Run both axes from 0 to ``top``, and draw the diagonal."""
    axes.set(xlim=(-0.02 * top, 1.02 * top), ylim=(-0.02 * top, 1.02 * top))
    axes.grid(axis="x", color=style.GREY, alpha=0.18, linewidth=0.6)
    style.draw_diagonal(axes)


def _draw_pair(
    axes: Axes, x: Floats, y: Floats | None, colour: Any, code: int, points: int
) -> None:
    """Draw one group in one panel: its density if ``y`` is None, else its points.

    ``points`` is the number in the whole panel. If it is 0, a 95% normal ellipse is drawn instead.
    """
    if y is None:
        places, heights = density(x)
        style.draw_band(axes, places, 0, heights, colour)
        style.draw_line(axes, places, heights, colour, code, linewidth=1.3)
    elif points:
        style.draw_points(axes, x, y, 3 * points, colour, marker=style.marker(code), alpha=0.6)
    elif len(x) > 2:
        x, y = normal_ellipse(x, y, 0.95)
        style.draw_line(axes, x, y, colour, code, linewidth=1.3)


def _labels_and_legend(
    grouped: _GroupedData, labels: Mapping[str, str] | None, *, lines: bool
) -> tuple[dict[str, str], Legend]:
    """The label of each column, and the legend of the groups."""
    given = {**grouped.labels, **check_labels(labels)}
    by = grouped.by.label if grouped.by else ""
    names = [given.get(f"{by}[{level}]", level) for level in grouped.levels]
    legend = Legend.of(names, style.colours(len(names)), given.get(by, by), lines=lines)
    return {name: given.get(name, name) for name in grouped.columns}, legend


def _share_limits(axes: Sequence[Axes], count: int) -> None:
    """Give each variable the same limits wherever it appears."""
    for index in range(count):
        below = [axes[row * count + index] for row in range(index, count)]
        beside = axes[index * count : index * count + index]
        ends = [each.get_xlim() for each in below] + [each.get_ylim() for each in beside]
        for each in below:
            each.set_xlim(np.min(ends), np.max(ends))
        for each in beside:
            each.set_ylim(np.min(ends), np.max(ends))
