"""Forest plots of coefficients and of marginal effects."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from math import isnan
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from linkfit import formatting, limits
from linkfit.errors import NotApplicableError, OptionError, check_choice, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.statistics import Coefficient
from linkfit.formatting import capitalise
from linkfit.inference.by_group import GroupFits
from linkfit.inference.coefficients import exponentiate_table
from linkfit.inference.effects import marginal
from linkfit.inference.effects.average import rename_reserved
from linkfit.inference.effects.variables import parse_variables
from linkfit.inference.prediction.view import view_with_variables
from linkfit.inference.univariable import Univariable
from linkfit.present.exposure import Exposure
from linkfit.present.labels import Labels, basis_kind, main_heading, ratio_name, term_cautions
from linkfit.present.mixed import CONDITIONAL_RATIOS
from linkfit.present.plot import figure, style
from linkfit.present.plot.caterpillar import MOST_NAMED, draw_by_rank, spaced_ranks
from linkfit.present.plot.figure import FigureOrAxes, Fits, Legend, PanelGrid, Target
from linkfit.present.units import Measure

MOST_LINES = 150
_WHERE = {"mean": "at the means", "balanced": "averaged over a balanced grid"}

_ENDS = ("estimate", "conf_low", "conf_high")


def coefficients(
    fit: Fits | Univariable | Sequence[Fit | Univariable] | Mapping[str, Fit | Univariable],
    *more: Fit | Univariable,
    terms: str | Sequence[str] | None = None,
    exponentiate: bool | None = None,
    intercept: bool = False,
    level: float = 0.95,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot the coefficients of one or more fits, with the intervals that ``tidy`` gives.

    A result of `linkfit.univariable` is one series, as a fit is. The fits of ``by=`` have a line
    for each group under each coefficient; or with over 60 lines, a panel of ranked groups for each.

    Parameters
    ----------
    terms
        The variables, terms or coefficients to show. The coefficients of a spline or polynomial
        are left out unless they are named, or are all that there is. Smooths are never shown.
    exponentiate
        Whether to show ratios, on a log scale. By default they are shown if they have a meaning.
    intercept
        Whether to show intercepts and thresholds.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke + factor(race)", lf.datasets.load("birthwt"), "binomial")
    >>> lf.plot.coefficients(m).axes[0].get_xlabel()
    'Odds ratio'
    """
    check_choice("exponentiate", exponentiate, [None, True, False])
    if isinstance(fit, GroupFits) and not (more or names):
        fit_labels = Labels.of(fit.typical, labels)
        return _group_forest(fit, fit_labels, terms, exponentiate, intercept, level, ax)
    series = _name_series(figure.with_names([fit, *more] if more else fit, names))
    fits = {name: _whole_model(each) for name, each in series.items()}
    shown = {name: list(_select_series(each, terms, intercept)) for name, each in series.items()}
    _check_terms(list(fits.values()), terms)
    plain = {
        name: [each for each in items if not _is_basis(fits[name], each[1])]
        for name, items in shown.items()
    }
    hides_bases = terms is None and plain != shown and any(plain.values())
    shown = plain if hides_bases else shown
    if not any(shown.values()):
        raise NotApplicableError(
            "There are no coefficients to show besides intercepts and smooths. "
            "Use intercept=True, or lf.plot.effects."
        )
    ratios = dict.fromkeys(
        ratio_name(fits[name], item.predictor)
        for name, items in shown.items()
        for _, item in items
        if item.predictor.part
    )
    if exponentiate is None:
        exponentiate = None not in ratios
    entries, parts_of = [], {}
    for name, each in fits.items():
        fit_labels, table = Labels.of(each, labels), series[name].tidy(False, level)
        table = exponentiate_table(table) if exponentiate else table
        for index, item in shown[name]:
            heading = fit_labels.group(item.predictor) or main_heading(each, fits.values())
            if item.predictor.is_secondary:
                parts_of[ratio_name(each, item.predictor)] = f" ({heading.lower()})"
            ends = table[["estimate", "conf_low", "conf_high"]].iloc[index]
            entries.append(_ForestEntry(name, heading, _coefficient_label(fit_labels, item), *ends))
    axis = "Coefficient"
    if exponentiate:
        main = {ratio_name(each, each.family.predictors[0]) for each in fits.values()}
        parts = (f"{r}{parts_of.get(r, '') * (r not in main)}" for r in ratios)
        axis = "exp(coefficient)" if None in ratios else capitalise(" or ".join(parts) or "odds")
    smooths = "Smooths are not shown." * any(each.model.has_smooths for each in fits.values())
    cautions = dict.fromkeys(
        text
        for name, each in fits.items()
        for text in term_cautions(each, [item.term_in(each.design) for _, item in shown[name]])
    )
    cautions["Splines and polynomials are not shown." * hides_bases] = None
    if exponentiate and any(each.random for each in fits.values()):
        cautions[CONDITIONAL_RATIOS] = None
    caption = _interval_caption(entries, list(fits.values()), level), *cautions, smooths
    return _draw_forest(entries, axis, "", caption, ax, ratio=exponentiate)


def marginal_effects(
    fit: Fits,
    variables: str | Sequence[str] | Mapping[str, Any] | None = None,
    at: object = "average",
    by: str | None = None,
    *,
    comparison: str = "difference",
    scale: str = "response",
    level: float = 0.95,
    weighted: bool | None = None,
    random: str | None = None,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> FigureOrAxes:
    """Plot the effects that `linkfit.marginal_effects` gives, for one or more fits.

    With an exposure offset, average effects are divided by the mean exposure, to give rates.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ smoke + factor(race)", lf.datasets.load("birthwt"), "binomial")
    >>> lf.plot.marginal_effects(m).axes[0].get_xlabel()
    'Change in probability of low'
    """
    if not isinstance(by, str | None):
        raise OptionError("by takes the name of one column, whose groups are each given a colour.")
    fits, entries = figure.name_fits(figure.with_names(fit, names)), []
    is_average = scale == "response" and isinstance(at, str) and at == "average"
    is_ratio = comparison == "ratio"
    as_rates = is_average and not is_ratio and weighted is None
    exposures = _shared_exposures(fits, variables) if as_rates else {}
    notes: dict[str, None] = {}
    for name, each in fits.items():
        fit_labels = Labels.of(each, labels)
        table = marginal.marginal_effects(
            each,
            variables,
            at,
            by,
            comparison=comparison,
            scale=scale,
            level=level,
            weighted=weighted,
            random=random,
        )
        notes[table.attrs.get("note", "")] = None
        if exposure := exposures.get(name):
            means = exposure.means(by)  # the groups vary fastest
            table = table.assign(
                **{key: table[key] / np.resize(means, len(table)) for key in _ENDS}
            )
        for row in table.to_dict("records"):
            series = [name] if len(fits) > 1 else []
            if by is not None:
                series.append(
                    fit_labels.level(by, str(row[next(iter(rename_reserved({by: None})))]))
                )
            heading = fit_labels.level(each.design.response.label, row.get("outcome", ""))
            ends = row["estimate"], row["conf_low"], row["conf_high"]
            label = _contrast_label(
                fit_labels, row["term"], row["contrast"], " / " if is_ratio else " - "
            )
            entries.append(_ForestEntry(", ".join(series), heading, label, *ends))
    subject = figure.prediction_label(fit_labels, scale)
    subject = subject if subject == fit_labels.response else subject[0].lower() + subject[1:]
    subject += f" {exposure.per(fit_labels)}" if exposure else ""
    where = _WHERE.get(at if isinstance(at, str) else "", "averaged over the rows")
    caption = (
        f"Effects are {where}.",
        *notes,
        _interval_caption(entries, list(fits.values()), level),
    )
    title = "" if by is None else fit_labels.variable(by)
    axis = f"{'Ratio of average' if is_ratio else 'Change in'} {subject}"
    return _draw_forest(entries, axis, title, caption, ax, ratio=is_ratio)


def _shared_exposures(fits: Mapping[str, Fit], variables: object) -> dict[str, Exposure]:
    """Each fit's exposure, if all have the same one and it is not among the ``variables``."""
    found = {name: each for name, fit in fits.items() if (each := Exposure.of(fit))}
    if len(found) < len(fits) or len({(each.keys, each.unit) for each in found.values()}) > 1:
        return {}
    first = next(iter(found.values()))
    named = () if variables is None else parse_variables(first.fit.design, variables)
    return {} if set(first.columns) & set(named) else found


class _ForestEntry(NamedTuple):
    """One estimate with its interval. Those with the same heading and label share a line."""

    series: str
    heading: str
    label: str
    estimate: float
    low: float
    high: float


def _draw_forest(
    entries: Sequence[_ForestEntry],
    axis: str,
    title: str,
    caption: Sequence[str],
    target: Target,
    *,
    ratio: bool,
) -> FigureOrAxes:
    """Draw a forest plot. ``axis`` labels the x axis, and ``title`` is the legend's."""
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
    names = [style.escape_text(heading if label is None else label, 36) for heading, label in lines]
    most_lines = max(name.count("\n") + 1 for name in names)
    line_height = 0.1 + max(0.17 * len(series), 0.14 * most_lines)
    width = 4.9 + 0.065 * min(max(map(len, names)), 36)
    grid = PanelGrid.open(
        target, size=(width, 0.55 + 0.3 * (len(series) > 1) + line_height * max(len(lines), 3))
    )
    axes, colours = grid.axes[0], style.colours(len(series))

    ends = set_x_axis(axes, [entry[3:] for entry in entries], ratio=ratio)
    step = 0.8 / len(series)
    for entry in entries:
        index = series.index(entry.series)
        y = lines.index((entry.heading, entry.label)) + step * (index - (len(series) - 1) / 2)
        _draw_entry(axes, entry, y, ends, colours[index], index, ratio=ratio)
    axes.set_yticks(range(len(lines)), names, fontsize=style.TEXT - 0.5)
    for index, (tick, (_, label)) in enumerate(zip(axes.get_yticklabels(), lines, strict=True)):
        if label is None:
            tick.set_fontweight("bold")
        else:
            axes.axhspan(index - 0.45, index + 0.45, color=style.GREY, alpha=0.08, linewidth=0)
    axes.set_ylim(len(lines) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(False)
    style.draw_reference_line(axes, x=float(ratio))
    style.label_axes(axes, axis, width=50)
    return grid.close(*caption, legend=Legend.of(series, colours, title, lines=False), above=True)


def _group_forest(
    fits: GroupFits,
    labels: Labels,
    terms: str | Sequence[str] | None,
    exponentiate: bool | None,
    intercept: bool,
    level: float,
    target: Target,
) -> FigureOrAxes:
    """Plot each coefficient in every group: by name if they are few, and otherwise by rank."""
    fit = fits.typical
    _check_terms([fit], terms)
    chosen = list(_select_coefficients(fit, terms, intercept)) or list(enumerate(fit.coefficients))
    ratios = dict.fromkeys(ratio_name(fit, item.predictor) for _, item in chosen)
    ratio = None not in ratios if exponentiate is None else exponentiate
    axis = capitalise(" or ".join(each or "exp(coefficient)" for each in ratios))
    axis = axis if ratio else "Coefficient"
    ends = fits.tidy(ratio, level)[list(_ENDS)].to_numpy().reshape(len(fits), -1, 3)
    headings = {
        ": ".join(filter(None, [labels.group(item.predictor), _coefficient_label(labels, item)])): i
        for i, item in chosen
    }
    caption = f"Lines: {formatting.level(level)} Wald intervals, not adjusted for their number."
    if len(fits) * len(headings) <= MOST_NAMED:
        entries = [
            _ForestEntry("", heading, group, *own[index])
            for heading, index in headings.items()
            for group, own in zip(fits.name_groups(labels.level), ends, strict=True)
        ]
        return _draw_forest(entries, axis, "", [caption], target, ratio=ratio)
    grid = PanelGrid.open(target, len(headings), size=(4.4 if len(headings) == 1 else 2.6, 3.4))
    for axes, (heading, index) in zip(grid.axes, headings.items(), strict=True):
        style.label_axes(axes, axis, width=28)
        _draw_ranks(axes, ends[:, index], ratio=ratio)
        style.set_title(axes, heading, 26)
    by = listing(labels.variable(str(name)) for name in fits.groups.names)
    return grid.close(f"Each point is one group of {by}, unless it has no estimate.", caption)


def _draw_ranks(axes: Axes, estimates: Any, *, ratio: bool) -> None:
    """Draw rows of estimates and limits in order. Those beyond the axis are drawn at its ends."""
    known = estimates[~np.isnan(estimates[:, 0])]
    ranks = spaced_ranks(len(known))
    shown = known[np.argsort(known[:, 0], kind="stable")[ranks]]
    ends = set_x_axis(axes, shown, ratio=ratio)
    draw_by_rank(axes, ranks, *shown.clip(*ends).T, clip_on=False)
    style.draw_reference_line(axes, x=float(ratio))


def set_x_axis(axes: Axes, estimates: Any, *, ratio: bool) -> tuple[float, float]:
    """Set the x axis from rows of estimates and limits, and return its ends.

    It includes the null value, every finite estimate, and every interval but a few far wider ones.
    """
    table = np.array(estimates, dtype=float).reshape(-1, 3)
    with np.errstate(all="ignore"):
        table = np.log(table) if ratio else table
    table[~np.isfinite(table)] = np.nan
    table = table.clip(-30, 30) if ratio else table
    centres, widths = np.append(table[:, 0], 0.0), table[:, 2] - table[:, 1]
    least, most = np.nanmin(centres), np.nanmax(centres)
    widths = widths[~np.isnan(widths)]
    reach = max(most - least, 2 * np.median(widths)) if len(widths) else np.inf
    values = np.append(table[~np.isnan(table)], 0.0).clip(least - reach, most + reach)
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


def _draw_entry(
    axes: Axes,
    entry: _ForestEntry,
    y: float,
    ends: tuple[float, float],
    colour: Any,
    index: int,
    *,
    ratio: bool,
) -> None:
    """Draw an estimate, its interval and their text. An arrow marks what runs off the axis."""
    estimate, low, high = entry[3:]
    style.draw_line(
        axes, np.clip([low, high], *ends), [y, y], colour, solid_capstyle="butt", gid="band"
    )
    beyond = np.fmin(low, estimate) < ends[0], np.fmax(high, estimate) > ends[1]
    for end, arrow in compress(zip(ends, "<>", strict=True), beyond):
        style.draw_estimates(axes, end, y, colour, marker=arrow, clip_on=False, gid="arrow")
    if ends[0] <= estimate <= ends[1]:
        style.draw_estimates(axes, estimate, y, colour, index)
    written = formatting.with_interval(estimate, low, high, ratio=ratio)
    text = written.estimate + f" ({written.interval})" * (not (isnan(low) and isnan(high)))
    text = "not estimable" if isnan(estimate) else text
    beside = axes.annotate(text, (1, y), (9, 0), axes.get_yaxis_transform(), "offset points")
    beside.set(va="center", fontsize=style.SMALL + 0.5, gid="numbers")


def _ratio_tick(value: float, _: object) -> str:
    if value <= 0 or 1e-4 < value < 1e4:  # ticks are also placed beyond the axis
        return f"{value:,.10g}"
    return f"10{formatting.superscript(round(np.log10(value)))}"


def _selecting_names(fit: Fit, item: Coefficient) -> set[str]:
    """The names in ``terms=`` that select a coefficient: its own, its term's and its variables'."""
    if (term := item.term_in(fit.design)) is None:
        return {item.name, item.column.name}
    return {item.name, item.column.name, term.label, *term.variables}


def _check_terms(fits: Sequence[Fit], terms: str | Sequence[str] | None) -> None:
    known = {
        name for fit in fits for item in fit.coefficients for name in _selecting_names(fit, item)
    }
    for name in [terms] if isinstance(terms, str) else terms or ():
        check_choice("term", name, sorted(known))


def _whole_model(result: Any) -> Any:
    return result.adjusted if isinstance(result, Univariable) else result


def _name_series(given: Any) -> dict[str, Any]:
    """Name fits as `figure.name_fits` does, and univariable fits as unadjusted."""
    if isinstance(given, Mapping):
        names = figure.name_fits({name: _whole_model(each) for name, each in given.items()})
        return dict(zip(names, given.values(), strict=True))
    listed = list(given) if isinstance(given, list | tuple) and given else [given]
    models = list(dict.fromkeys(figure.name_fits(list(map(_whole_model, listed))).values()))
    if not any(isinstance(each, Univariable) for each in listed):
        return figure.name_fits(listed)
    own = {
        model: f"{name}, " * (len(models) > 1) for name, model in figure.name_fits(models).items()
    }
    kinds = ("unadjusted" if isinstance(each, Univariable) else "adjusted" for each in listed)
    return {
        own[_whole_model(each)] + (kind if len(models) > 1 else capitalise(kind)): each
        for each, kind in zip(listed, kinds, strict=True)
    }


def _select_series(
    result: Fit | Univariable, terms: str | Sequence[str] | None, intercept: bool
) -> Iterator[tuple[int, Coefficient]]:
    """The coefficients to plot, each with its row in the result's ``tidy``."""
    chosen = _select_coefficients(_whole_model(result), terms, intercept)
    if isinstance(result, Fit):
        return chosen
    rows = {name: row for row, name in enumerate(result.coef.index)}
    return ((rows[item.name], item) for _, item in chosen if item.name in rows)


def _select_coefficients(
    fit: Fit, terms: str | Sequence[str] | None, intercept: bool
) -> Iterator[tuple[int, Coefficient]]:
    """The coefficients to plot, each with its index in the fit."""
    wanted = {terms} if isinstance(terms, str) else set(terms or ())
    for index, item in enumerate(fit.coefficients):
        if (term := item.term_in(fit.design)) is None:
            if intercept or wanted & _selecting_names(fit, item):
                yield index, item
        elif not term.smooth and (not wanted or wanted & _selecting_names(fit, item)):
            yield index, item


def _is_basis(fit: Fit, item: Coefficient) -> bool:
    """Whether a coefficient is one of a spline's or a polynomial's, and so means nothing alone."""
    term = item.term_in(fit.design)
    return term is not None and any(basis_kind(fit, name) for name in term.factors)


def _coefficient_label(labels: Labels, item: Coefficient) -> str:
    """Label a coefficient, naming the reference level if it is compared with one."""
    text, pieces = labels.coefficient(item), labels.pieces(item)
    if len(pieces) != 1 or item.predictor.part is None or item.column.term is None:
        return text
    part, name = labels.fit.design.parts[item.predictor.part], pieces[0].predictor
    reference = part.predictors[name].reference
    if reference is None or labels.own(item) or name in part.terms[item.column.term].indicators:
        return text
    return f"{text} vs. {labels.level(name, reference)}"


def _contrast_label(labels: Labels, name: str, contrast: str, sign: str) -> str:
    """Label a marginal effect: per unit, or one level against another."""
    variable = view_with_variables(labels.fit, [name]).design.variables[name]
    if sign not in contrast:
        dated = variable.kind in ("date", "instant")
        label = labels.variable(name)
        measure = Measure(label, "day") if dated else Measure.of(label)
        return f"{measure.name}, per {measure.singular}"
    reference = variable.reference or contrast.rpartition(sign)[2]
    if not contrast.endswith(sign + reference):
        reference = contrast.rpartition(sign)[2]
    level = contrast.removesuffix(sign + reference)
    return (
        f"{labels.variable(name)}: {labels.level(name, level)} vs. {labels.level(name, reference)}"
    )


def _interval_caption(entries: Sequence[_ForestEntry], fits: Sequence[Fit], level: float) -> str:
    if all(isnan(entry.low) and isnan(entry.high) for entry in entries):
        return "These estimates have no intervals."
    return f"Lines: {figure.describe_intervals(fits, level)}."
