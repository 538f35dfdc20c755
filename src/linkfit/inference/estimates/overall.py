"""The F test of a linear model against its intercept alone."""

from scipy import special

from linkfit.fitting.fit import Fit


def overall_f(fit: Fit) -> tuple[float, int, float] | None:
    """The statistic, its numerator df and its p-value; None where it would not be F."""
    full, null = fit.statistics, fit.statistics.null
    df = round(null.df_resid - full.df_resid)
    if not (fit.is_linear and fit.rests_on_likelihood and df > 0) or full.exact:
        return None
    statistic = max(null.deviance - full.deviance, 0) / df / full.dispersion
    return statistic, df, float(special.fdtrc(df, full.df_resid, statistic))
