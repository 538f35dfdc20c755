"""Plot estimated marginal means, with their letters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from linkfit import limits
from linkfit.data.convert import to_column
from linkfit.display import text_width
from linkfit.errors import OptionError
from linkfit.fitting.fit import Fit, check_fits
from linkfit.formula.values import as_numbers
from linkfit.inference.effects import means
from linkfit.inference.effects.average import parse_by
from linkfit.inference.effects.variables import parse_variables
from linkfit.present.exposure import Exposure
from linkfit.present.labels import Labels
from linkfit.present.plot import figure, forest, style
from linkfit.present.plot.figure import FigureOrAxes, PanelGrid, Target
from linkfit.present.tables.means import describe_means


def marginal_means(
    fit: Fit,
    variables: str | Sequence[str] | Mapping[str, Any],
    by: str | Sequence[str] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    letters: bool = False,
    adjust: str = "tukey",
    level: float = 0.95,
    weighted: bool | None = None,
    random: str | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot what `linkfit.marginal_means` gives, with a panel for each outcome and group of ``by``.

    Many levels, or long names, run down the side. With an exposure offset the means are rates,
    unless ``at`` holds the exposure.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("breaks ~ wool + tension", lf.datasets.load("warpbreaks"), "quasipoisson")
    >>> figure = lf.plot.marginal_means(m, "tension", letters=True)
    >>> [text.get_text() for text in figure.axes[0].texts]
    ['b', 'a', 'a']
    """
    options: dict[str, Any] = {"letters": letters, "adjust": adjust, "weighted": weighted}
    options["random"] = random
    exposure = _rate_exposure(fit, variables, by, at) if scale == "response" else None
    if exposure:
        at = {**(at or {}), **{name: as_numbers(each) for name, each in exposure.held.items()}}
    table = means.marginal_means(fit, variables, by, at=at, scale=scale, level=level, **options)
    if not (compared := list(parse_variables(fit.design, variables))):
        raise OptionError("Name at least one variable whose means to plot.")
    words, groups = Labels.of(fit, labels), parse_by(by)
    leading = table.iloc[:, : list(table).index("estimate")]
    outcome = [fit.design.response.label] * ("outcome" in table)
    texts = {
        name: figure.format_values(words, name, to_column(values, name), exact=name in outcome)
        for name, (_, values) in zip([*outcome, *compared, *groups], leading.items(), strict=True)
    }
    ticks = np.array(
        [", ".join(row) for row in zip(*map(texts.__getitem__, compared), strict=True)]
    )
    titles = np.array(
        [
            ", ".join(f"{words.variable(name)}: {texts[name][row]}" for name in outcome + groups)
            for row in range(len(table))
        ]
    )
    panels = list(dict.fromkeys(titles))
    names = list(ticks[titles == panels[0]])
    remedy = "Choose some levels, as in {'site': ['a', 'b']}."
    limits.check(len(names), forest.MOST_LINES, "The plot would have {} lines", remedy)

    room = 56 if len(panels) == 1 else 30
    longest = max(text_width(word) for name in names for word in name.split() or [""])
    upright = (max(longest, 3) + 1) * len(names) <= room and max(map(len, names)) <= 24
    size = None
    if not upright:
        names = [style.escape_text(name, 34) for name in names]
        line = 0.08 + 0.14 * max(name.count("\n") + 1 for name in names)
        margin = 0.07 * max(len(part) for name in names for part in name.splitlines() or [""])
        across = min(len(panels), 2 if len(panels) == 4 else 3)
        size = (4.2 if across == 1 else 2.6) + margin / across, 0.8 + line * max(len(names), 4)
    grid = PanelGrid.open(ax, len(panels), size=size)
    subject, factor = (
        figure.prediction_label(words, scale),
        ", ".join(map(words.variable, compared)),
    )
    if exposure:
        subject += f" {exposure.per(words)}"
        for name in exposure.columns:
            del table.attrs["held_at"][name]
    for place, (axes, title) in enumerate(zip(grid.axes, panels, strict=True)):
        _draw_means(axes, table[titles == title], _limits(table, upright=upright), upright=upright)
        if upright:
            style.set_level_ticks(axes, names)
            style.label_axes(axes, factor, heading=title, width=room)
        else:
            is_first = place % grid.columns == 0
            _list_levels(axes, names if is_first else [""] * len(names))
            style.label_axes(axes, subject, factor * is_first, title, width=room)
    if upright:
        grid.share_y(subject)
    intervals = f", with {figure.describe_intervals([fit], level)}" * fit.can("standard errors")
    notes = *describe_means(table, words.given), table.attrs.get("note", "")
    return grid.close(
        f"Estimated marginal means{intervals}.", *notes, figure.separation_note([fit])
    )


def _rate_exposure(fit: Fit, variables: object, by: Any, at: object) -> Exposure | None:
    """The fit's exposure, unless the user has set it or asked for means at its values."""
    check_fits("This plot", [fit])
    if not (exposure := Exposure.of(fit)) or not isinstance(at, Mapping | None):
        return None
    chosen = {*parse_variables(fit.design, variables), *parse_by(by), *(at or ())}
    return exposure if chosen.isdisjoint(exposure.columns) else None


def _limits(table: pd.DataFrame, *, upright: bool) -> tuple[float, float]:
    """The limits of the axis that all the panels share, with room for the letters."""
    ends = table[["estimate", "conf_low", "conf_high"]].to_numpy()
    values = ends[np.isfinite(ends)] if np.isfinite(ends).any() else np.zeros(1)
    span = np.ptp(values) or 1.0
    letters = max(map(len, table["letters"])) if "letters" in table else 0
    room = 0.08 * bool(letters) if upright else 0.04 * letters
    return values.min() - 0.06 * span, values.max() + (0.06 + room) * span


def _draw_means(
    axes: Axes, rows: pd.DataFrame, ends: tuple[float, float], *, upright: bool
) -> None:
    """Draw each mean with its interval, and its letters beyond that."""

    def xy(position: Any, value: Any) -> tuple[Any, Any]:
        return (position, value) if upright else (value, position)

    style.draw_estimates(axes, *xy(np.arange(len(rows)), rows["estimate"].to_numpy()))
    for place, row in enumerate(rows.to_dict("records")):
        interval = np.clip([row["conf_low"], row["conf_high"]], *ends)
        style.draw_line(axes, *xy([place, place], interval), gid="band")
        if not np.isfinite(row["estimate"]):
            words = "not estimable" if np.isnan(row["estimate"]) else "infinite"
            text = axes.text(*xy(place, sum(ends) / 2), words, ha="center", va="center")
            text.set(fontsize=style.SMALL, color=style.MUTED, rotation=90 * upright, gid="note")
        elif row.get("letters"):
            at = xy(place, np.fmax(interval[1], row["estimate"]))
            text = axes.annotate(row["letters"], at, xy(0, 4), textcoords="offset points")
            text.set(fontsize=style.TEXT, gid="letters", in_layout=False)
            text.set(ha="center" if upright else "left", va="bottom" if upright else "center")
    (axes.set_ylim if upright else axes.set_xlim)(*ends)


def _list_levels(axes: Axes, names: Sequence[str]) -> None:
    """Name the levels down the side, the first at the top."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
