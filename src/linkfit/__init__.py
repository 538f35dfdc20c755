"""Generalized linear models, from a data file to a model you can trust.

>>> import linkfit as lf
>>> m = lf.glm("low ~ age + smoke", lf.datasets.load("birthwt"), family="binomial")
>>> round(m.aic, 2)
233.28
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
