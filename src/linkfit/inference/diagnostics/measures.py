"""How much each row matters to the fit."""

from collections.abc import Callable

import pandas as pd

from linkfit.fitting.fit import Fit
from linkfit.inference.arguments import check_fits
from linkfit.inference.diagnostics.deletion import Deletion
from linkfit.inference.diagnostics.quadratic import Quadratic
from linkfit.inference.rows import Columns, by_row


def influence(fit: Fit) -> pd.DataFrame:
    """Leverage and influence for each row used, as R's ``influence.measures``.

    Nothing is refitted: each measure takes one Newton step from the estimates, which is exact
    for a linear model. Under ``frequency`` the measures are those of one copy of the row. They
    are NaN for a row that the fit cannot do without, such as the only one of its level.

    Returns
    -------
    DataFrame
        ``hat`` (the leverage), ``cooks_d``, ``dffits``, ``cov_ratio``, and the ``standardized``
        and ``studentized`` residuals, with the data's index.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ age + lwt", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.influence(m).nlargest(2, "cooks_d").round(3)
           hat  cooks_d  dffits  cov_ratio  standardized  studentized
    132  0.028    0.073   0.324      0.987         2.089        2.111
    146  0.035    0.064   0.335      1.001         1.941        1.955
    """
    check_fits("lf.influence", [fit])

    def measures(deletion: Deletion) -> Columns:
        return {
            "hat": deletion.hat,
            "cooks_d": deletion.cooks_distance,
            "dffits": deletion.dffits,
            "cov_ratio": deletion.covariance_ratio,
            "standardized": deletion.standardized,
            "studentized": deletion.studentized,
        }

    return by_deletion(fit, measures)


def dfbetas(fit: Fit) -> pd.DataFrame:
    """How far each row raises each coefficient, in standard errors, as R's ``dfbetas``.

    The table has a row for each row used and a column for each coefficient, so it is as large
    as the model matrix. The column of an aliased or infinite coefficient is NaN.

    Examples
    --------
    >>> import linkfit as lf
    >>> m = lf.glm("low ~ age + lwt", lf.datasets.load("birthwt"), family="binomial")
    >>> lf.dfbetas(m).nlargest(2, "lwt").round(3)
         Intercept    age    lwt
    146     -0.168 -0.082  0.315
    170     -0.158 -0.031  0.255
    """
    check_fits("lf.dfbetas", [fit])
    names = fit.coefficients.names
    return by_deletion(fit, lambda deletion: dict(zip(names, deletion.dfbetas(), strict=True)))


def by_deletion(fit: Fit, compute: Callable[[Deletion], Columns]) -> pd.DataFrame:
    """Columns with a value for each row used, from what leaving it out would do."""
    quadratic = Quadratic.of(fit)
    return by_row(fit, None, lambda placed: compute(Deletion.of(quadratic, placed)))
