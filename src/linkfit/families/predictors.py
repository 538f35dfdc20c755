"""How a family describes its linear predictors, and what it advises when it does not suit."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from linkfit.arrays import Floats
from linkfit.families.links import Identity, Link
from linkfit.formatting import capitalise
from linkfit.messages import mention


@dataclass(frozen=True)
class Predictor:
    """One linear predictor of a family, and the words with which results describe it.

    Examples
    --------
    >>> from linkfit.families import LINKS, Predictor
    >>> Predictor("precision", part="precision", ratio="ratio", link=LINKS["log"]).heading
    'Precision part'
    """

    name: str
    """The prefix of its coefficients, as in ``zero~age``; empty for the main predictor."""

    part: str | None = "mean"
    """The formula that gives its columns: ``"mean"`` for the main one, or a key of ``formulas=``.

    With None the predictor is a constant, kept out of ``coef``.
    """

    ratio: str | None = None
    """What an exponentiated coefficient is, such as "odds ratio"."""

    link: Link = field(default_factory=Identity)
    """The link from its natural scale. Predictors of the main formula use the family's link."""

    limits: Mapping[int, str] = field(default_factory=dict)
    """What it means when the predictor is -inf (key -1) or inf (key 1) in every row."""

    nuisance: bool = False
    """Whether, once estimated, it is taken as known: in profiles, sub-models and the df."""

    spread: bool = False
    """Whether it sets the variance at a given mean, as a shape or a dispersion does."""

    threshold: str | None = None
    """The name of the threshold that its intercept stands for, in an ordinal model."""

    heading: str = ""
    """The heading of its coefficients. For a further formula, the default is "Name part"."""

    quantity: str = ""
    """What sentences say that it changes, such as "odds".

    If there is a `ratio`, the predictor is the logarithm of this quantity. The default follows
    from the link and, for a further formula, the name.
    """

    exact_quantity: str = ""
    """What the equation calls it, if `quantity` is only proportional to it."""

    of: str = "{response}"
    """Completes "the odds of ...". ``{response}`` becomes the label of the response."""

    among: str = ""
    """The rows that the quantity refers to, if not all: "among those that ..."."""

    footnote: str = ""
    """A sentence for the foot of a table, on what it models."""

    rows_note: str = ""
    """A sentence on which rows inform it, if `Family.relevance` leaves some out."""

    parameter: str = ""
    """Its name in ``priors`` when its formula is only an intercept; by default, `name`."""

    def __post_init__(self) -> None:
        if not self.is_secondary:
            return
        words = self.name.replace("_", " ")
        if self.ratio:
            quantity = f"{words} odds" if self.link.name == "logit" else words
        else:
            quantity = f"{self.link.name} {words}" if self.has_own_scale else f"{words} predictor"
        heading = f"{capitalise(words)} part"
        defaults = {"heading": heading, "quantity": quantity, "parameter": self.name}
        for name, default in defaults.items():
            object.__setattr__(self, name, getattr(self, name) or default)

    @property
    def is_constant(self) -> bool:
        """Whether it is reported as a constant of the family, as theta is, and not in ``coef``."""
        return self.part is None and not self.threshold

    @property
    def is_secondary(self) -> bool:
        """Whether it has a formula other than the main one."""
        return self.part not in (None, "mean")

    @property
    def has_own_scale(self) -> bool:
        """Whether it has a further formula, and a link to a quantity that can be predicted."""
        return self.is_secondary and self.link != Identity()


@dataclass(frozen=True, kw_only=True, repr=False)
class Remedies:
    """What messages suggest when a family does not suit the data or the method.

    The texts hold encoded mentions of options, so the repr, which the manual shows, omits them.
    """

    overdispersion: str = f"robust standard errors, with {mention('vcov', 'HC0')}"
    """Completes "Try ..."."""

    overdispersion_in_groups: str = "a random effect for each row, as in (1 | row)"
    """The same for a mixed model."""

    excess_zeros: str = f"{mention('family', 'hurdle_poisson')}"
    """Completes "Try ..."."""

    no_zeros: str = f"{mention('family', 'truncated_poisson')}"
    """Completes "If a zero is impossible, use ..."."""

    poor_fit: str = "another family, or look for outliers and missing terms"
    """Completes "Try ..."."""

    right_skew: str = ""
    """Completes "Try ...". Without it, a longer upper tail than the family's is not looked for."""

    left_skew: str = ""
    """The same for a longer lower tail."""

    no_likelihood: str = "a family that has one"
    """Completes "Use ..."."""

    no_penalty: str = (
        "To shrink its coefficients, give them priors in "
        f"{mention('bayes', python='lf.bayes_glm')}."
    )
    """A sentence, for a family that cannot take an elastic-net penalty."""


def shared(predictor: Floats) -> Floats:
    """A predictor's values; or only the first, which is quicker, if all rows have the same."""
    return predictor[:1] if (predictor == predictor[:1]).all() else predictor
