"""Diagnostic plots: residuals, influence and rootograms."""

from collections.abc import Mapping, Sequence

from linkfit.errors import NotApplicableError, check_choice, check_whole
from linkfit.fitting.fit import Fit
from linkfit.fitting.statistics import is_binary
from linkfit.present.plot import style, wording
from linkfit.present.plot.check_panels import Checks, Panel
from linkfit.present.plot.sheet import Drawn, Sheet, Target
from linkfit.present.plot.wording import Fits

_PANELS = "residuals", "qq", "spread", "binned", "rootogram", "influence"


def diagnostics(
    fit: Fit,
    panels: str | Sequence[str] | None = None,
    *,
    points: bool = True,
    columns: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """The diagnostic panels that suit a fit.

    Parameters
    ----------
    panels
        Any of ``"residuals"``, ``"qq"``, ``"spread"``, ``"binned"``, ``"rootogram"`` and
        ``"influence"``, in place of the usual ones.
    points
        With False, only summaries are drawn, and no row is named.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("art ~ ment + kid5", lf.datasets.load("bioChemists"), "poisson")
    >>> [panel.get_title("left") for panel in lf.plot.diagnostics(m).axes]
    ['Residuals', 'Normal Q-Q', 'Rootogram', 'Influence']
    """
    checks, found, refusal = Checks(fit, labels, points=points), [], None
    for name in [panels] if isinstance(panels, str) else panels or usual_panels(fit):
        check_choice("panel", name, _PANELS)
        try:
            found.append(getattr(checks, name)())
        except NotApplicableError as error:
            if panels:
                raise
            refusal = refusal or error
    if refusal and not found:
        raise refusal
    return _drawn(found, ax, columns)


def residuals(
    fit: Fit,
    against: str | None = None,
    *,
    points: bool = True,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """Residuals against the fitted values, or any numeric column of the data.

    They are standardized residuals for linear and quasi models, and otherwise quantile residuals,
    which are standard normal under the model even for counts.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("Ozone ~ Temp", lf.datasets.load("airquality"))
    >>> lf.plot.residuals(m, "Wind").axes[0].get_ylabel()
    'Standardized residual'
    """
    return _drawn([Checks(fit, labels, points=points, against=against).residuals()], ax)


def qq(
    fit: Fit, *, points: bool = True, labels: Mapping[str, str] | None = None, ax: Target = None
) -> Drawn:
    """The ranked `residuals` against normal quantiles, with each rank's 95% range.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("Ozone ~ Temp", lf.datasets.load("airquality"), "gamma", link="log")
    >>> lf.plot.qq(m).axes[0].get_ylabel()
    'Quantile residual'
    """
    return _drawn([Checks(fit, labels, points=points).qq()], ax)


def binned_residuals(
    fit: Fit,
    against: str | None = None,
    *,
    bins: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """Mean residuals in bins of the fitted values or of a column: the check for binary responses.

    Parameters
    ----------
    bins
        By default, the square root of the number of observations, and at most 40.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ lwt + smoke", lf.datasets.load("birthwt"), "binomial")
    >>> lf.plot.binned_residuals(m, "age").axes[0].get_xlabel()
    'age'
    """
    check_whole("bins", bins, least=1, most=1_000, optional=True)
    return _drawn([Checks(fit, labels, against=against).binned(bins)], ax)


def influence(
    fit: Fit, *, points: bool = True, labels: Mapping[str, str] | None = None, ax: Target = None
) -> Drawn:
    """Residuals against leverage, sized by Cook's distance; without points, its histogram.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.lm("Ozone ~ Temp + Wind", lf.datasets.load("airquality"))
    >>> lf.plot.influence(m).axes[0].get_xlabel()
    'Leverage'
    """
    return _drawn([Checks(fit, labels, points=points).influence()], ax)


def rootogram(
    fit: Fits,
    *more: Fit,
    up_to: int | None = None,
    columns: int | None = None,
    labels: Mapping[str, str] | None = None,
    ax: Target = None,
) -> Drawn:
    """A hanging rootogram of each fit: the counts that it expects too seldom or too often.

    Parameters
    ----------
    up_to
        Counts above this share the last bar. By default, that leaves it 0.5% of them at most.

    Examples
    --------
    >>> import linkfit as lf
    >>> d = lf.datasets.load("bioChemists")
    >>> fits = [lf.glm("art ~ ment", d, family) for family in ("poisson", "negative_binomial")]
    >>> [panel.get_title("left") for panel in lf.plot.rootogram(fits).axes]
    ['Poisson', 'negative binomial']
    """
    fits = wording.named([fit, *more] if more else fit)  # type: ignore[list-item]
    found = [
        Checks(each, labels).rootogram(up_to)._replace(title=name) for name, each in fits.items()
    ]
    return _drawn(found, ax, columns, shared=True)


def usual_panels(fit: Fit) -> Sequence[str]:
    """Those that suit the response. Where the rows are not in memory, those made from sums."""
    support = fit.family.support
    if not fit.model.data.in_memory:
        return ("binned", "rootogram") if support == "counts" else ("binned",)
    if support == "classes" or (support == "trials" and is_binary(fit.model)):
        return "binned", "influence"
    return "residuals", "qq", "rootogram" if support == "counts" else "spread", "influence"


def _drawn(
    panels: Sequence[Panel], target: Target, columns: int | None = None, *, shared: bool = False
) -> Drawn:
    sheet = Sheet.open(
        target, len(panels), columns=columns, size=(3.3, 2.8) if len(panels) > 1 else None
    )
    for axes, panel in zip(sheet.axes, panels, strict=True):
        panel.draw(axes)
        if len(panels) > 1:
            style.title(axes, panel.title)
    if shared:
        sheet.share_y(sheet.axes[0].get_ylabel())
    return sheet.close(*dict.fromkeys(each for panel in panels for each in panel.sentences))
