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
from linkfit.present.plot.curves import Cloud, Panel, Series, Showing
from linkfit.present.plot.sheet import MOST_PANELS, Key

_POINTS, _MOST_RUGS = 200, 7
_FITS, _OUTCOMES, _GROUPS = range(3)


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
        count = _POINTS // 3 if options.interval == "prediction" else _POINTS  # those are dear
        x, groups = Axis.across(usage, setting.population, count, wanted), None
        if x.number is not None and wanted is not None:
            if np.ptp(x.places) == 0:
                raise OptionError(f"Give the lowest and the highest value of {x.name!r} to draw.")
            x = x.at(np.linspace(x.places.min(), x.places.max(), count))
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
        x, role, showing = self.x, self._coloured, self._showing()
        levels = () if x.number else wording.values(self.labels, x.name, x.values, exact=True)
        cells = product(*(range(1 if k == role else len(own)) for k, own in enumerate(self._names)))
        panels = []
        for cell in cells:
            series = [self._series(cell, place) for place in range(len(self._colours))]
            clouds = self._clouds(series if role == _GROUPS else None, cell[_GROUPS])
            panels.append(Panel(x, series, clouds, showing, self._title(cell), levels))
        return panels

    @property
    def key(self) -> Key:
        """The legend."""
        titles = "", self.labels.response, self.labels.variable(self.by.name) if self.by else ""
        role, lines = self._coloured, self.x.number is not None
        return Key.of(self._names[role], self._colours, titles[role], lines=lines)

    def sentences(self, panels: Sequence[Panel]) -> list[str]:
        """The caption of these panels and its own, but for where variables are held."""
        fits, options = [setting.fit for setting in self.settings.values()], self.options
        words, showing = [], self.panels[0].showing
        banded = [p for p in panels if any(np.isfinite(s.curve[1]).any() for s in p.series)]
        if shapes := {"Lines" if panel.x.number is None else "Shaded" for panel in banded}:
            shaded = shapes.pop() if len(shapes) == 1 else "Bands and lines"
            new = options.interval == "prediction"
            kinds = (
                wording.intervals(fits, options.level) + ", with prediction intervals paler" * new
            )
            words.append(f"{shaded}: {kinds}.")
        if (points := self._points) is not None:
            adjusted = self.options.scale != "response" or len(self.fit.design.variables) > 1
            if showing.dots:
                kind = "partial residuals" if self.partial and adjusted else "the data"
                kind += ", jittered" * showing.jittered + ", by area for their trials" * bool(
                    np.ptp(points.trials)
                )
                kind += "; triangles are censored" * bool(points.censored.any())
                words.append(f"Points: {kind}.")
            words.append("Ticks: the data of each class." * bool(showing.classes))
            sample = self._slices[0].setting.sample
            words.append(wording.thinned(sample.size, sample.total))
        elif self._lacks_points:
            words.append(wording.no_points(self.fit))
        return [*words, wording.separation(fits)]

    @cached_property
    def _slices(self) -> list[Slice]:
        slices = [
            Slice(each, self.x, self.by, self.options.scale) for each in self.settings.values()
        ]
        binary = [
            each.setting.fit for each in slices if each.setting.fit.family.support == "trials"
        ]
        events = {fit.family.classes(fit.design.response) for fit in binary}
        if len(events) == 1 and self.options.scale == "response":
            # Beside a binomial fit, one of the same two classes shows only the second.
            slices = [
                replace(each, shown=slice(1, 2)) if tuple(each.outcomes) in events else each
                for each in slices
            ]
        several = [each.outcomes if len(each.outcomes) > 1 else [] for each in slices]
        if any(each != several[0] for each in several):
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
        roles = (_FITS, _OUTCOMES) if self.options.panels else (_FITS, _OUTCOMES, _GROUPS)
        return next((role for role in roles if len(self._names[role]) > 1), _FITS)

    @cached_property
    def _colours(self) -> list[Any]:
        ordered = False, self.fit.family.ordered, bool(self.by and self.by.number)
        return style.colours(len(self._names[self._coloured]), ordered=ordered[self._coloured])

    @property
    def _has_class_rugs(self) -> bool:
        curves = self._coloured == _OUTCOMES and self.x.number is not None
        return curves and self.options.scale == "response" and len(self._colours) <= _MOST_RUGS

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

    @property
    def _lacks_points(self) -> bool:
        """Whether the usual points are left off. Any that are asked for by name are refused."""
        usual = self.options.points is True and not (self.options.rug or self.options.residuals)
        return usual and not self.fit.model.data.in_memory

    @cached_property
    def _points(self) -> Points | None:
        options, places = self.options, self.x.places
        wanted = options.points and (self._has_residuals or self._has_class_rugs)
        if self._lacks_points or not (wanted or options.rug or self.partial):
            return None
        points = self._slices[0].points(partial=self.partial)
        points = points.where((points.x >= places[0]) & (points.x <= places[-1]))
        return points if len(points.x) else None

    def _showing(self) -> Showing:
        options, points = self.options, self._points
        if points is None or not options.points:
            return Showing(rug=options.rug)
        if not self._has_residuals:
            return Showing(rug=options.rug, classes=self._colours if self._has_class_rugs else ())
        binary = not self.partial and not (points.y * (1 - points.y)).any()
        return Showing(True, binary, options.residuals, options.rug)

    @cached_property
    def _numbers(self) -> list[tuple[Any, Any, Any]]:
        """Each fit's curves, and any prediction intervals and tangents."""
        options, found = self.options, []
        for own in self._slices:
            curves, new = own.curves("confidence", options.level), None
            if options.interval is None:
                curves = np.concatenate([curves[:1], np.full_like(curves[1:], np.nan)])
            if options.interval == "prediction":
                new = own.curves("prediction", options.level, options.weights)
            tangents = None if options.tangent is None else own.tangents(options.tangent)
            found.append((curves, new, tangents))
        return found

    def _series(self, cell: Sequence[int], place: int) -> Series:
        role = self._coloured
        model, outcome, group = (place if k == role else own for k, own in enumerate(cell))
        parts: list[Any] = [
            each if each is None else each[:, outcome, group] for each in self._numbers[model]
        ]
        return Series(self._names[role][place], self._colours[place], place, *parts)

    def _clouds(self, groups: Sequence[Series] | None, group: int) -> list[Cloud]:
        if (points := self._points) is None:
            return []
        if groups is None:
            return [Cloud(points.where(points.group == group))]
        return [Cloud(points.where(points.group == each.place), each) for each in groups]

    def _title(self, cell: Sequence[int]) -> str:
        (_, outcomes, groups), role = self._names, self._coloured
        words = [outcomes[cell[_OUTCOMES]]] if len(outcomes) > 1 and role != _OUTCOMES else []
        if self.by and role != _GROUPS:
            words.append(f"{self.labels.variable(self.by.name)} = {groups[cell[_GROUPS]]}")
        return ", ".join(words)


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
