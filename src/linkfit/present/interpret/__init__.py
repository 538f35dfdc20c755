"""A fit in sentences, with its equation and a worked prediction."""

from linkfit.present.interpret.interpretation import interpret

__all__ = ["interpret"]
