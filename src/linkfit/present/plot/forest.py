"""Estimates with their intervals, one to a line."""

from collections.abc import Sequence
from itertools import compress
from math import isnan
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from linkfit.design import limits
from linkfit.present import numbers
from linkfit.present.plot import marks, style
from linkfit.present.plot.sheet import Drawn, Key, Sheet, Target

MOST_LINES = 150


class Entry(NamedTuple):
    """One estimate. Those with the same heading and label share a line."""

    series: str
    heading: str
    label: str
    estimate: float
    low: float
    high: float


def forest(
    entries: Sequence[Entry],
    axis: str,
    title: str,
    caption: Sequence[str],
    target: Target,
    *,
    ratio: bool,
) -> Drawn:
    """Draw the entries. ``axis`` names their scale, and ``title`` their series."""
    series = list(dict.fromkeys(entry.series for entry in entries))
    lines: list[tuple[str, str | None]] = []
    for heading in dict.fromkeys(entry.heading for entry in entries):
        lines += [(heading, None)] if heading else []
        lines += dict.fromkeys(
            (heading, entry.label) for entry in entries if entry.heading == heading
        )
    limits.check(
        len(lines), MOST_LINES, "The plot would have {} lines", "Name the variables to show."
    )
    names = [style.plain(heading if label is None else label, 36) for heading, label in lines]
    pitch = max(0.1 + 0.17 * len(series), 0.15 * max(name.count("\n") + 1 for name in names))
    width = 4.9 + 0.065 * min(max(map(len, names)), 36)
    sheet = Sheet.open(
        target, size=(width, 0.55 + 0.3 * (len(series) > 1) + pitch * max(len(lines), 3))
    )
    axes, colours = sheet.axes[0], style.colours(len(series))

    ends = _scale(axes, entries, ratio=ratio)
    step = 0.8 / len(series)
    for entry in entries:
        place = series.index(entry.series)
        y = lines.index((entry.heading, entry.label)) + step * (place - (len(series) - 1) / 2)
        _mark(axes, entry, y, ends, colours[place], place, ratio=ratio)
    axes.set_yticks(range(len(lines)), names, fontsize=style.TEXT - 0.5)
    for place, (tick, (_, label)) in enumerate(zip(axes.get_yticklabels(), lines, strict=True)):
        if label is None:
            tick.set_fontweight("bold")
        else:
            axes.axhspan(place - 0.45, place + 0.45, color=style.GREY, alpha=0.08, linewidth=0)
    axes.set_ylim(len(lines) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(False)
    marks.guide(axes, x=float(ratio))
    style.name(axes, axis, width=50)
    return sheet.close(*caption, key=Key.of(series, colours, title, lines=False), above=True)


def _scale(axes: Axes, entries: Sequence[Entry], *, ratio: bool) -> tuple[float, float]:
    """Set the axis to hold no effect and every finite number, and give its ends."""
    values = np.array([entry[3:] for entry in entries], dtype=float).ravel()
    values = values[np.isfinite(values)]
    if ratio:
        values = np.log(values[values > 0]).clip(-30, 30)
    values = np.append(values, 0.0)
    margin = 0.06 * np.ptp(values) or 1.0
    ends = np.array([values.min() - margin, values.max() + margin])
    if ratio:
        decades, ends = np.ptp(ends) / np.log(10), np.exp(ends)
        axes.set_xscale("log")
        if decades < 0.9:
            axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
        elif decades < 2.9:
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5), numticks=9))
        else:
            axes.xaxis.set_major_locator(ticker.LogLocator(numticks=6))
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.xaxis.set_major_formatter(_ratio_tick)
    else:
        axes.locator_params(axis="x", nbins=4)
    axes.set_xlim(*ends)
    return ends[0], ends[1]


def _mark(
    axes: Axes,
    entry: Entry,
    y: float,
    ends: tuple[float, float],
    colour: Any,
    place: int,
    *,
    ratio: bool,
) -> None:
    """An estimate, its interval and its numbers. What runs off the axis ends in an arrow."""
    estimate, low, high = entry[3:]
    marks.line(axes, np.clip([low, high], *ends), [y, y], colour, solid_capstyle="butt", gid="band")
    beyond = np.fmin(low, estimate) < ends[0], np.fmax(high, estimate) > ends[1]
    for end, arrow in compress(zip(ends, "<>", strict=True), beyond):
        marks.estimates(axes, end, y, colour, marker=arrow, clip_on=False, gid="arrow")
    if ends[0] <= estimate <= ends[1]:
        marks.estimates(axes, estimate, y, colour, place)
    written = numbers.with_interval(estimate, low, high, ratio=ratio)
    text = written.estimate + f" ({written.interval})" * (not (isnan(low) and isnan(high)))
    text = "not estimable" if isnan(estimate) else text
    beside = axes.annotate(text, (1, y), (9, 0), axes.get_yaxis_transform(), "offset points")
    beside.set(va="center", fontsize=style.SMALL + 0.5, gid="numbers")


def _ratio_tick(value: float, _: object) -> str:
    if value <= 0 or 1e-4 < value < 1e4:  # ticks are also placed beyond the axis
        return f"{value:,.10g}"
    return f"10{numbers.raised(round(np.log10(value)))}"
