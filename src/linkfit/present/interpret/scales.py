"""What each linear predictor measures, and what the response is, in words."""

from dataclasses import dataclass
from math import e, log

import numpy as np

from linkfit.design.expression import Applied, Expression, Raw
from linkfit.families.base import Predictor
from linkfit.inference.estimates.risks import estimates_risks, ratio_of
from linkfit.present.interpret.voice import Voice
from linkfit.present.labels import ratio_name

_BASES = {"log": e, "log2": 2.0, "log10": 10.0}
_LINKS = {
    "logit": "logit",
    "cloglog": "complementary log-log",
    "sqrt": "square root",
    "inverse": "reciprocal",
    "inverse_squared": "squared reciprocal",
}


@dataclass(frozen=True)
class Scale:
    """Something that is modelled, such as the odds of an event."""

    noun: str
    """Such as ``odds``."""

    subject: str
    """Such as ``low``."""

    ratio: str | None = None
    """What a ratio of two of these is called. With None, they are compared by difference."""

    size: float = 1.0
    """What a coefficient is multiplied by, before it is quoted or exponentiated."""

    unit: str = ""
    among: str = ""
    """The rows that it holds for, if not all."""

    falling: str | None = None
    """What falls as this rises, under a link that runs backwards."""

    def __str__(self) -> str:
        return f"the {self.noun} of {self.subject}"

    @property
    def either_way(self) -> str:
        """Such as ``both lower and higher odds``."""
        return f"both {self._article}lower and {self.higher}"

    @property
    def higher(self) -> str:
        """Such as ``a higher mean``."""
        return f"{self._article}higher {self.noun}"

    @property
    def _article(self) -> str:
        return "" if self.noun.endswith("odds") else "a "


def logarithm(expression: Expression) -> tuple[Expression, float] | None:
    """What an expression is the logarithm of, and to which base; None for any other."""
    if not isinstance(expression, Applied) or expression.function not in _BASES:
        return None
    return expression.operands[0], expression.settings.get("base") or _BASES[expression.function]


def response_scale(voice: Voice) -> Scale:
    """What the model predicts: a probability, an expected count or a mean."""
    family, response = voice.fit.family, voice.labels.response
    if family.support in ("trials", "classes") or estimates_risks(voice.fit):
        subject = response if family.support == "classes" else _event(voice)
        return Scale("probability", subject, size=100, unit=" percentage points")
    counts = family.support == "counts" or family.predictors[0].ratio == "rate ratio"
    return Scale("expected count" if counts else "mean", response)


def predictor_scale(voice: Voice, predictor: Predictor) -> Scale:
    """What a change in one linear predictor is a change in."""
    fit, family, response = voice.fit, voice.fit.family, voice.labels.response
    ratio, link, mean = ratio_name(fit, predictor), family.link, response_scale(voice)
    if "zero" in fit.design.parts:
        return _part_scale(voice, predictor)
    if family.ordered:
        if ratio:
            return Scale("odds", f"a higher rather than a lower class of {response}", ratio)
        return Scale(f"latent {_LINKS.get(link.name, link.name)} score", response)
    if family.support == "classes":
        key = fit.design.response.label
        first = voice.labels.level(key, (family.classes(fit.design.response) or ("",))[0])
        return Scale("odds", f"{voice.setting(key, predictor.name)} rather than {first}", ratio)
    if "guess" in fit.constants:
        return Scale("log-odds", mean.subject, among=" among responses that are not guesses")
    if ratio:
        nouns = {"odds ratio": "odds", "risk ratio": "risk", "rate ratio": _count_or_rate(voice)}
        return Scale(nouns.get(ratio_of(fit, predictor) or "", "mean"), mean.subject, ratio)
    if link.name == "identity":
        return mean
    noun = _LINKS.get(link.name, link.name)
    with np.errstate(all="ignore"):
        backwards = link.slope(link.link(np.array([0.5])))[0] < 0
    return Scale(noun, str(mean), falling=str(mean) if backwards else None)


def sentence_scale(voice: Voice, predictor: Predictor) -> Scale:
    """The same; but a linear model of a logarithm speaks of the response before it was logged."""
    logged = logarithm(_response(voice)) if voice.fit.is_linear else None
    if logged is None or logged[1] < 1:
        return predictor_scale(voice, predictor)
    subject = voice.labels.variable(logged[0].label)
    return Scale("geometric mean", subject, "ratio of geometric means", log(logged[1]))


def is_hurdle(voice: Voice) -> bool:
    """Whether the zero part is of every zero, not only the structural ones."""
    return voice.fit.family.name.startswith("hurdle")


def _part_scale(voice: Voice, predictor: Predictor) -> Scale:
    response, ratio = voice.labels.response, ratio_name(voice.fit, predictor)
    if predictor.part == "zero":
        zero = f"{response} = 0" if is_hurdle(voice) else f"a structural zero in {response}"
        return Scale("odds", zero, ratio)
    if is_hurdle(voice):  # not the mean of the positive counts, which is not log-linear
        return Scale("underlying (untruncated) rate", response, ratio)
    among = " among those that are not structural zeros"
    return Scale(_count_or_rate(voice), response, ratio, among=among)


def _count_or_rate(voice: Voice) -> str:
    return "rate" if voice.fit.design.parts["mean"].has_offset else "expected count"


def _response(voice: Voice) -> Expression:
    inputs = voice.fit.design.inputs
    return inputs.expressions[inputs.response or ""]


def _event(voice: Voice) -> str:
    """What a model of a binary response gives the probability of."""
    response, expression = voice.fit.design.response, _response(voice)
    if response.width == 2:
        first = expression.operands[0] if isinstance(expression, Applied) else None
        return voice.labels.variable(first.label) if isinstance(first, Raw) else "success"
    if response.levels and expression.kind != "boolean":
        return voice.setting(response.label, response.levels[1])
    return voice.labels.response
