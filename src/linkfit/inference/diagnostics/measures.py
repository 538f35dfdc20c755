"""How much each row matters to the fit."""

from typing import Any

from linkfit.arrays import Floats
from linkfit.data.table import Table
from linkfit.fitting.fit import Fit, Placed
from linkfit.inference.common.arguments import check_fits
from linkfit.inference.diagnostics.deletion import Deletion
from linkfit.inference.diagnostics.quadratic import Quadratic
from linkfit.inference.rowwise.rows import Out, RowWise, opened

_MEASURES = {
    "hat": "hat",
    "cooks_d": "cooks_distance",
    "dffits": "dffits",
    "cov_ratio": "covariance_ratio",
    "standardized": "standardized",
    "studentized": "studentized",
}
"""Each column of `influence`, and what a `Deletion` calls it."""


def influence(fit: Fit, *, out: Out = None) -> Any:
    """Leverage and influence for each row used, as R's ``influence.measures``.

    Nothing is refitted: each measure takes one Newton step from the estimates, which is exact
    for a linear model. Under ``frequency`` the measures are those of one copy of the row. They
    are NaN for a row that the fit cannot do without, such as the only one of its level.

    Parameters
    ----------
    out
        A Parquet file to write instead, with a row for every row of the data, as for `predictions`.

    Returns
    -------
    DataFrame
        ``hat`` (the leverage), ``cooks_d``, ``dffits``, ``cov_ratio``, and the ``standardized``
        and ``studentized`` residuals, with the data's index. It is lazy if the rows are on Dask.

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
    data, quadratic = opened(fit, None, out), Quadratic.of(fit)

    def measures(placed: Placed, _: Table) -> list[Floats]:
        deletion = Deletion.of(quadratic, placed)
        return [getattr(deletion, name) for name in _MEASURES.values()]

    return RowWise(fit, list(_MEASURES), measures).over(data, out)


def dfbetas(fit: Fit, *, out: Out = None) -> Any:
    """How far each row raises each coefficient, in standard errors, as R's ``dfbetas``.

    The table has a row for each row used and a column for each coefficient, so it is as large
    as the model matrix. The column of an aliased or infinite coefficient is NaN. ``out`` is as
    for `influence`.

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
    data, quadratic = opened(fit, None, out), Quadratic.of(fit)

    def shifts(placed: Placed, _: Table) -> Floats:
        return Deletion.of(quadratic, placed).dfbetas()

    return RowWise(fit, fit.coefficients.names, shifts).over(data, out)
