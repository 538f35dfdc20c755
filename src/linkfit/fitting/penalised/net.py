"""The penalty as users state it, and the models that can take one."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from math import inf
from numbers import Integral, Real

from linkfit.errors import OptionError, check_choice
from linkfit.families import Family
from linkfit.fitting.folds import Splitting

MOST_ALPHAS = 1000


@dataclass(frozen=True)
class ElasticNet:
    """A ridge, lasso or elastic-net penalty, for ``lf.glm(..., penalty=)``.

    The fit minimises ``deviance / (2 n) + alpha * (l1_ratio * sum(abs(b)) + (1 - l1_ratio) *
    sum(b ** 2) / 2)``, where ``n`` is the total weight of the rows, and ``b`` are the slopes of
    the columns once each has a standard deviation of 1. Coefficients come back on the data's
    scale.

    Parameters
    ----------
    alpha
        The strength of the penalty, or ``"cv"`` to choose it by cross-validation. 0 gives the
        ordinary fit.
    l1_ratio
        1 for the lasso, which sets some slopes to 0; 0 for ridge regression; or a mixture.
    standardize
        With False, the slopes are penalised in the columns' own units.
    alphas
        For ``"cv"``, the strengths to try, or how many of them.
    rule
        ``"one_se"`` takes the largest alpha whose cross-validated deviance is within one standard
        error of the least, and ``"min"`` the alpha with the least.
    folds, groups, seed
        How the rows are split, as for `cross_validate`.

    Examples
    --------
    >>> import linkfit as lf
    >>> births, lasso = lf.datasets.load("birthwt"), lf.ElasticNet(alpha=0.06)
    >>> lf.glm("low ~ age + lwt + smoke", births, "binomial", penalty=lasso).coef.round(3).tolist()
    [-0.48, 0.0, -0.003, 0.132]
    """

    alpha: float | str = "cv"
    l1_ratio: float = 1.0
    _: KW_ONLY
    standardize: bool = True
    alphas: int | Sequence[float] = 100
    rule: str = "one_se"
    folds: int | str = 10
    groups: str | Sequence[str] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not (self.is_tuned or _is_within(self.alpha, 0, inf)):
            raise OptionError(f"alpha must be a number of 0 or more, or 'cv', not {self.alpha!r}.")
        if not (_is_within(self.l1_ratio, 0, inf) and self.l1_ratio <= 1):
            raise OptionError(
                f"l1_ratio must lie from 0, for ridge, to 1, for the lasso, not {self.l1_ratio!r}."
            )
        check_choice("standardize", self.standardize, [True, False])
        check_choice("rule", self.rule, ["one_se", "min"])
        object.__setattr__(self, "alphas", checked_alphas(self.alphas))
        if isinstance(self.groups, list):
            object.__setattr__(self, "groups", tuple(self.groups))
        given = self.splitting, self.alphas, self.rule
        if not self.is_tuned and given != (Splitting(), ElasticNet.alphas, ElasticNet.rule):
            raise OptionError(
                "alphas, rule, folds, groups and seed say how alpha is chosen, and it is given as "
                f"{self.alpha!r}. Leave them out, or use alpha='cv'."
            )

    @property
    def is_tuned(self) -> bool:
        """Whether alpha is to be chosen by cross-validation."""
        return isinstance(self.alpha, str) and self.alpha == "cv"

    @property
    def splitting(self) -> Splitting:
        """How the rows are split for cross-validation."""
        return Splitting(self.folds, self.groups, self.seed)

    @property
    def name(self) -> str:
        """``"lasso"``, ``"ridge"`` or ``"elastic net"``."""
        return {1.0: "lasso", 0.0: "ridge"}.get(self.l1_ratio, "elastic net")


def checked_alphas(alphas: object) -> int | tuple[float, ...]:
    """A number of strengths, or the strengths themselves from the largest down."""
    if isinstance(alphas, Integral) and 2 <= int(alphas) <= MOST_ALPHAS:
        return int(alphas)
    given = list(alphas) if isinstance(alphas, Iterable) else []
    if 0 < len(given) <= MOST_ALPHAS and all(_is_within(a, 0, inf) and a > 0 for a in given):
        return tuple(sorted(set(map(float, given)), reverse=True))
    raise OptionError(
        f"alphas must be a whole number from 2 to {MOST_ALPHAS:,}, or a list of at most that many "
        f"positive numbers, not {alphas!r:.80}."
    )


def check_penalty(penalty: object, family: Family, method: str, **errors: object) -> None:
    """Refuse a family, a method or a choice of standard errors that does not suit a penalty."""
    if not isinstance(penalty, ElasticNet):
        raise OptionError(
            "penalty= takes lf.ElasticNet(alpha=, l1_ratio=), such as lf.ElasticNet(alpha='cv') "
            f"for the lasso, not {penalty!r:.80}."
        )
    if family.support == "classes" or len(family.predictors) > 1 or family.needs_prior:
        instead = (
            "Give theta, as lf.families.NegativeBinomial(theta=2), or use the quasipoisson family."
            if family.name == "negative_binomial"
            else "To shrink its coefficients, give them priors in lf.bayes_glm."
        )
        raise OptionError(
            "A penalty is for exponential families, which have one linear predictor and nothing "
            f"else to estimate; the {family.name} family has more. {instead}"
        )
    if method != "ml":
        raise OptionError(
            f"penalty= does not go with method={method!r}. A penalty keeps the estimates finite "
            "by itself, so leave method out."
        )
    if given := [name for name, value in errors.items() if value is not None]:
        remedies = {
            "cluster": " To keep clusters whole in cross-validation, use lf.ElasticNet(groups=).",
            "survey": " Give sampling weights as weights=, and units as lf.ElasticNet(groups=).",
        }
        raise OptionError(
            f"A penalised fit has no standard errors, so it takes no {given[0]}=."
            + remedies.get(given[0], "")
        )


def _is_within(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) < high
