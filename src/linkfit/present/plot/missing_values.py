"""Plots of missing values: their patterns, and the chains and values of their imputation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from linkfit.arrays import Floats
from linkfit.data.columns import Numbers
from linkfit.errors import NotApplicableError, OptionError, check_choice, counted, type_name
from linkfit.inference.missing import pattern
from linkfit.inference.missing.impute import Imputations
from linkfit.inference.missing.pattern import MOST_PATTERNS, MissingValues
from linkfit.inference.missing.plan import in_level_order
from linkfit.present.labels import check_labels
from linkfit.present.plot import style
from linkfit.present.plot.figure import FigureOrAxes, Legend, PanelGrid, Target

_MOST_COLUMNS, _MOST_IMPUTED, _MOST_TABLES = 30, 6, 50


def missing(
    data: object, *, labels: Mapping[str, str] | None = None, ax: Target = None
) -> FigureOrAxes:
    """Plot which columns are missing together, with the number of rows in each pattern.

    It takes a table, a fit, or the result of `linkfit.missing`.

    Examples
    --------
    >>> import linkfit as lf
    >>> figure = lf.plot.missing({"a": [1, None, None, 4], "b": [1, 2, None, 4]})
    >>> [label.get_text() for label in figure.axes[0].get_yticklabels()]
    ['a (50%)', 'b (25%)']
    """
    found = data if isinstance(data, MissingValues) else pattern.missing(data)
    if found.complete == found.rows:
        raise NotApplicableError("No value is missing, so there is no pattern to plot.")
    shown, words = found.patterns.iloc[:MOST_PATTERNS, :_MOST_COLUMNS], check_labels(labels)
    grid = PanelGrid.open(ax, size=(2.6 + 0.42 * len(shown), 0.7 + 0.3 * len(shown.columns)))
    axes, lacks = grid.axes[0], shown.to_numpy(bool)
    marks = []
    for cells, colour, gid in (~lacks, "#D5D8DC", "observed"), (lacks, style.RED, "missing"):
        marks += axes.plot(*np.nonzero(cells), "s", ms=12, color=colour, gid=gid)
    shares = found.table["share"][: len(shown.columns)]
    names = [
        f"{words.get(name, name)} ({share:.0%})"
        if share >= 0.005
        else f"{words.get(name, name)} (<1%)"
        for name, share in zip(shown.columns, shares, strict=True)
    ]
    axes.set_yticks(range(len(names)), [style.escape_text(name, 36) for name in names])
    axes.set_xticks(range(len(shown)), [f"{count:,}" for count in shown.index])
    axes.set(xlim=(-0.6, len(shown) - 0.4), ylim=(len(names) - 0.4, -0.6))
    axes.tick_params(length=0)
    axes.tick_params("x", rotation=90 * (shown.index.max() >= 100_000))
    axes.grid(False)
    style.label_axes(axes, "Rows with this pattern")
    patterns, columns = np.subtract(found.patterns.shape, shown.shape)
    return grid.close(
        f"{found.complete:,} of {counted(found.rows, 'row')} are complete.",
        f"Not shown: {counted(patterns, 'rarer pattern')}." * bool(patterns),
        f"Not shown: {counted(columns, 'column')} with fewer gaps." * bool(columns),
        legend=Legend(marks, ["Observed", "Missing"]),
    )


def imputations(
    tables: Imputations,
    columns: str | Sequence[str] | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot each imputed column's chains, and its imputed values against the observed ones.

    The chains should mix, with no trend at their end. The two distributions may differ if values
    are not missing completely at random, but the imputed one should be plausible. By default,
    ``columns`` are the six with the most missing values.

    Examples
    --------
    >>> import linkfit as lf
    >>> births = lf.datasets.load("birthwt")
    >>> births["lwt"] = births.lwt.mask(births.index % 5 == 0)
    >>> len(lf.plot.imputations(lf.impute(births, m=3, seed=1)).axes)
    3
    """
    if not isinstance(tables, Imputations):
        raise OptionError(f"This plot needs the result of lf.impute, not {type_name(tables)}.")
    imputed = tables.table.sort_values("missing", ascending=False, kind="stable")["column"].tolist()
    chosen = [columns] if isinstance(columns, str) else list(columns or imputed[:_MOST_IMPUTED])
    for name in chosen:
        check_choice("imputed column", name, imputed)
    grid = PanelGrid.open(ax, 3 * len(chosen), columns=3, size=(2.6, 1.9))
    words, has_levels = {**tables.data.attrs.get("labels", {}), **check_labels(labels)}, False
    for row, name in enumerate(chosen):
        own, word = tables.chains[tables.chains["column"] == name], words.get(name, name)
        *traces, values = grid.axes[3 * row : 3 * row + 3]
        for axes, moment, title in zip(traces, ("mean", "sd"), ("Mean", "SD"), strict=True):
            lines = own.pivot(index="iteration", columns="imputation", values=moment)
            lines = lines.iloc[:, :_MOST_TABLES]
            axes.plot(lines, color=style.RED, alpha=0.5, lw=0.7, gid="chain")
            axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
            style.label_axes(axes, "Iteration", heading=f"{title} of imputed {word}", width=30)
        column = tables.columns[name]
        drawn = [donors[name] for donors in tables.donors[:_MOST_TABLES]]
        places = [np.setdiff1d(np.arange(column.rows), column.missing), *drawn]
        has_levels |= not isinstance(column.pool, Numbers)
        if isinstance(column.pool, Numbers) and column.family.is_linear:
            _draw_cumulative(values, [column.pool.values[each] for each in places])
            style.set_date_ticks(values.xaxis, column.pool.kind)
            style.label_axes(values, word, "Share at or below", width=30)
        else:
            factor = in_level_order(column.pool.factor).factor
            levels = factor.levels
            _draw_shares(values, [factor.take(each).counts / len(each) for each in places])
            values.set_xticks(range(len(levels)), [style.escape_text(each, 10) for each in levels])
            values.tick_params("x", rotation=90 * (sum(map(len, levels)) > 30))
            style.label_axes(values, word, "Share", width=30)
    rest = len(imputed) - len(chosen) if columns is None else 0
    keys = [Line2D([], [], color=style.BLUE, lw=2), Line2D([], [], color=style.RED, lw=0.9)]
    return grid.close(
        "Each thin line is one completed table.",
        "A factor's mean and SD are those of its levels' positions." * has_levels,
        f"Not shown: {counted(rest, 'column')} with fewer gaps; see columns=." * bool(rest),
        legend=Legend(keys, ["Observed", "Imputed"]),
    )


def _line_style(place: int) -> dict[str, Any]:
    """The observed values come first, and are drawn over the imputed."""
    if place == 0:
        return {"color": style.BLUE, "lw": 2, "zorder": 3, "gid": "observed"}
    return {"color": style.RED, "lw": 0.7, "alpha": 0.5, "gid": "imputed"}


def _draw_cumulative(axes: Axes, samples: Sequence[Floats]) -> None:
    for place, values in enumerate(samples):
        shares = np.linspace(0, 1, min(len(values), 500) + 1)
        ends = np.quantile(values, (shares - 1e-9).clip(0), method="inverted_cdf")
        axes.plot(ends, shares, drawstyle="steps-post", **_line_style(place))


def _draw_shares(axes: Axes, shares: Sequence[Floats]) -> None:
    for place, own in enumerate(shares):
        half = 0.35 if place == 0 else 0.25
        x = np.add.outer(np.arange(len(own)), [-half, half, np.nan]).ravel()
        axes.plot(x, own.repeat(3), **_line_style(place))
    axes.set_ylim(bottom=0)
