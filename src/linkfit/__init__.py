"""Generalized linear models, from a data file to a model you can trust.

>>> import linkfit as lf
>>> m = lf.glm("low ~ age + smoke", lf.datasets.load("birthwt"), family="binomial")
>>> round(m.aic, 2)
233.28
"""

import lazy_loader

__version__ = "0.2.0"

_import, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    from linkfit.keywords import exported

    value = exported(_import(name), name)
    if callable(value):
        globals().pop(name, None)  # the loader may have kept a function without its wrapper
    return value
