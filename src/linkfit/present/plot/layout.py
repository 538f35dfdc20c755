"""Arrange fits, groups and classes into the series and panels of an effect plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from linkfit.design import limits
from linkfit.errors import OptionError, check_choice
from linkfit.fitting.fit import Fit
from linkfit.inference.effects.variables import Usage
from linkfit.inference.views.axis import Axis
from linkfit.inference.views.slices import Points, Setting, Slice
from linkfit.present.labels import Labels
from linkfit.present.plot import style, wording
from linkfit.present.plot.curves import Cloud, Marks, Panel, Series, limit_heights
from linkfit.present.plot.sheet import MOST_PANELS, Key, Sheet

_POINTS = 200


@dataclass(frozen=True)
class Options:
    """What to show of a slice. The fields are those of `linkfit.plot.effect`."""

    scale: str = "response"
    interval: str | None = "confidence"
    level: float = 0.95
    weights: object = None
    points: bool | str = True
    rug: bool = False
    panels: bool = False
    residuals: bool = False
    tangent: object = None

    def __post_init__(self) -> None:
        check_choice("interval", self.interval, ["confidence", "prediction", None])
        check_choice("kind of points", self.points, [True, False, "data", "partial"])
        if self.points == "data" and (self.scale != "response" or self.residuals):
            raise OptionError(
                "The data are on the scale of the response, and residuals are measured with the "
                "other variables held. Leave points= out, for partial residuals."
            )
        if self.residuals and not self.points:
            raise OptionError("residuals=True draws every row, which points=False forbids.")


@dataclass(frozen=True)
class Layout:
    """The effect of one variable in one or more fits."""

    settings: Mapping[str, Setting]
    x: Axis
    by: Axis | None
    options: Options
    labels: Labels

    @staticmethod
    def of(
        settings: Mapping[str, Setting],
        variable: object,
        by: object,
        options: Options,
        labels: Labels,
    ) -> "Layout":
        """Each variable takes its values from the first fit that has it."""
        usage, setting, wanted = _find(list(settings.values()), variable, "variable")
        x, groups = Axis.across(usage, setting.population, _POINTS, wanted), None
        if x.number is not None and wanted is not None:
            if np.ptp(x.places) == 0:
                raise OptionError(f"Give the lowest and the highest value of {x.name!r} to draw.")
            x = x.at(np.linspace(x.places.min(), x.places.max(), _POINTS))
        if by is not None:
            usage, setting, wanted = _find(list(settings.values()), by, "by")
            if usage.name == x.name:
                raise OptionError(
                    f"{x.name!r} is along the axis, so by must name another variable."
                )
            groups = Axis.grouping(usage, setting.population, wanted)
            remedy = f"Choose some, as in by={{{usage.name!r}: [...]}}."
            limits.check(len(groups.values), MOST_PANELS, f"{usage.name!r} has {{}} values", remedy)
        return Layout(settings, x, groups, options, labels)

    @property
    def fit(self) -> Fit:
        """The first fit, whose data are drawn."""
        return self._slices[0].setting.fit

    @cached_property
    def panels(self) -> list[Panel]:
        """Colour goes to the fits, else the classes, else the groups; the rest go to panels."""
        first, names, coloured = self._slices[0], self._names, self._coloured
        ordered = (False, self.fit.family.ordered, bool(self.by and self.by.number))[coloured]
        colours = style.colours(len(names[coloured]), ordered=ordered)
        if self.options.panels and coloured == 2:
            coloured, colours = 0, colours[:1] if not ordered else style.colours(1)
        found = [self._numbers(each) for each in self._slices]
        levels = (
            wording.values(self.labels, self.x.name, self.x.values, exact=True)
            if self.x.number is None
            else ()
        )
        marks, panels = self._marks(colours), []
        ranges = [[0] if role == coloured else range(len(own)) for role, own in enumerate(names)]
        for cell in product(*ranges):
            series = []
            for place, name in enumerate(names[coloured]):
                model, outcome, group = (*cell[:coloured], place, *cell[coloured + 1 :])
                curves, new, tangents = found[model]
                tangent = tangents and (
                    tangents[0],
                    tangents[1][outcome, group],
                    tangents[2][outcome, group],
                )
                prediction = None if new is None else new[:, outcome, group]
                series.append(
                    Series(
                        name, colours[place], place, curves[:, outcome, group], prediction, tangent
                    )
                )
            clouds = self._clouds(series if coloured == 2 and first.by else None, cell[2])
            panels.append(Panel(self.x, series, clouds, marks, self._title(cell, coloured), levels))
        return panels

    @property
    def key(self) -> Key:
        """The legend."""
        series, line = self.panels[0].series, self.x.number is not None
        titles = "", self.labels.response, self.labels.variable(self.by.name) if self.by else ""
        handles = [style.swatch(each.colour, each.place, line=line) for each in series]
        return Key(handles, [each.name for each in series], titles[self._coloured])

    def sentences(self, shaded: str) -> list[str]:
        """The caption, but for where variables are held. ``shaded`` is what intervals look like."""
        fits, options = [setting.fit for setting in self.settings.values()], self.options
        words, marks = [], self.panels[0].marks
        if any(np.isfinite(s.curve[1]).any() for panel in self.panels for s in panel.series):
            new = options.interval == "prediction"
            kinds = (
                wording.intervals(fits, options.level) + ", with prediction intervals paler" * new
            )
            words.append(f"{shaded}: {kinds}.")
        if (points := self._points) is not None:
            adjusted = self.options.scale != "response" or len(self.fit.design.variables) > 1
            if marks.dots:
                kind = "partial residuals" if self.partial and adjusted else "the data"
                kind += ", jittered" * marks.jittered + ", by area for their trials" * bool(
                    np.ptp(points.trials)
                )
                kind += "; triangles are censored" * bool(points.censored.any())
                words.append(f"Points: {kind}.")
            words.append("Ticks: the data of each class." * bool(marks.classes))
            sample = self._slices[0].setting.sample
            words.append(wording.thinned(sample.size, sample.total))
        return [*words, wording.separation(fits)]

    @cached_property
    def _slices(self) -> list[Slice]:
        slices = [
            Slice(each, self.x, self.by, self.options.scale) for each in self.settings.values()
        ]
        if any(each.outcomes != slices[0].outcomes for each in slices):
            raise OptionError("These models predict different classes, so plot each by itself.")
        return slices

    @cached_property
    def _names(self) -> tuple[list[str], list[str], list[str]]:
        """Of the fits, the outcomes and the groups."""
        response, by = self.fit.design.response.label, self.by
        outcomes = [self.labels.level(response, name) for name in self._slices[0].outcomes]
        groups = (
            wording.values(self.labels, by.name, by.values, exact=by.number is None) if by else [""]
        )
        return list(self.settings), outcomes, groups

    @property
    def _coloured(self) -> int:
        return next((role for role, names in enumerate(self._names) if len(names) > 1), 0)

    @property
    def partial(self) -> bool:
        """With an offset, the responses of rows are not comparable as they are."""
        options, offset = self.options, any(p.has_offset for p in self.fit.design.parts.values())
        offset &= self.fit.family.support != "trials"
        usual = (
            options.points is True and self._has_residuals and (options.scale == "link" or offset)
        )
        return usual or options.residuals or options.points == "partial"

    @property
    def _has_residuals(self) -> bool:
        return self.fit.family.support != "classes" and self.options.scale in ("response", "link")

    @cached_property
    def _points(self) -> Points | None:
        options = self.options
        classes = self._coloured == 1 and options.scale == "response" and self.x.number is not None
        if not (
            options.rug or self.partial or (options.points and (self._has_residuals or classes))
        ):
            return None
        points = self._slices[0].points(partial=self.partial)
        if self.x.number is not None:
            points = points.where((points.x >= self.x.places[0]) & (points.x <= self.x.places[-1]))
        return points if len(points.x) else None

    def _marks(self, colours: Sequence[Any]) -> Marks:
        options, points, support = self.options, self._points, self.fit.family.support
        if points is None or not options.points:
            return Marks(rug=options.rug)
        if not self._has_residuals:
            by_class = (
                self._coloured == 1 and options.scale == "response" and self.x.number is not None
            )
            return Marks(
                rug=options.rug, classes=colours if by_class and support == "classes" else ()
            )
        binary = not self.partial and not (points.y * (1 - points.y)).any()
        return Marks(True, binary, options.residuals, options.rug)

    def _numbers(self, own: Slice) -> tuple[Any, Any, Any]:
        options = self.options
        curves = own.curves("confidence", options.level)
        if options.interval is None:
            curves[1:] = np.nan
        new = options.interval == "prediction"
        return (
            curves,
            own.curves("prediction", options.level, options.weights) if new else None,
            None if options.tangent is None else own.tangents(options.tangent),
        )

    def _clouds(self, groups: Sequence[Series] | None, group: int) -> list[Cloud]:
        if (points := self._points) is None:
            return []
        if groups is None:
            return [Cloud(points.where(points.group == group))]
        return [Cloud(points.where(points.group == each.place), each) for each in groups]

    def _title(self, cell: Sequence[int], coloured: int) -> str:
        _, outcomes, groups = self._names
        words = [outcomes[cell[1]]] if len(outcomes) > 1 and coloured != 1 else []
        if self.by and coloured != 2:
            words.append(f"{self.labels.variable(self.by.name)} = {groups[cell[2]]}")
        return ", ".join(words)


def paint(sheet: Sheet, panels: Sequence[Panel], layout: Layout) -> None:
    """Draw panels on one vertical scale."""
    labels, scale = layout.labels, layout.options.scale
    for axes, panel in zip(sheet.axes, panels, strict=True):
        panel.draw(axes, room=56 if len(panels) == 1 else 28)
        style.name(axes, labels.variable(panel.x.name), heading=panel.title)
    classes = any(
        each.fit.family.support in ("trials", "classes") for each in layout.settings.values()
    )
    fit = next(
        s.fit
        for s in layout.settings.values()
        if not classes or s.fit.family.support in ("trials", "classes")
    )
    sheet.share_y(wording.predicted(replace(labels, fit=fit), scale))
    probability = (classes and scale == "response") or "zero" in scale
    limit_heights(sheet.axes, panels, probability=probability and not layout.partial)


def _find(
    settings: Sequence[Setting], variable: object, option: str
) -> tuple[Usage, Setting, object]:
    """The one variable that an option names, the first fit to have it, and the values wanted."""
    pairs = list(variable.items()) if isinstance(variable, Mapping) else [(variable, None)]
    if len(pairs) != 1 or not isinstance(pairs[0][0], str):
        raise OptionError(f"{option} takes one column's name, or a dict from it to its values.")
    ((name, wanted),) = pairs
    setting = next((each for each in settings if name in each.fit.design.variables), settings[0])
    return Usage.of(setting.fit.design, name), setting, wanted
