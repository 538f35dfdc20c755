"""What tables of several fits call each of them."""

from collections.abc import Sequence

from linkfit.fitting.fit import Fit


def model_names(fits: Sequence[Fit]) -> list[str]:
    """Each fit's right sides, with its family and link if those set it apart."""
    families, links = {fit.family.name for fit in fits}, {fit.family.link for fit in fits}

    def name(fit: Fit) -> str:
        sides = [part.formula.partition("~")[2].strip() for part in fit.design.parts.values()]
        kind = [fit.family.name] * (len(families) > 1) + [fit.family.link.name] * (len(links) > 1)
        if len({repr(each.family) for each in fits if _same_names(each, fit)}) > 1:
            kind = [repr(fit.family)]
        return " | ".join(sides) + (f" ({', '.join(kind)})" if kind else "")

    return [name(fit) for fit in fits]


def _same_names(one: Fit, other: Fit) -> bool:
    """Even so, the families may differ in a setting, such as Tweedie's power."""
    return (one.family.name, one.family.link) == (other.family.name, other.family.link)
