"""linkfit's models as scikit-learn estimators. They need the ``sklearn`` extra."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        "linkfit.sklearn needs scikit-learn, which is not installed. Install linkfit's sklearn "
        "extra: pip install 'linkfit[sklearn]'.",
        name="sklearn",
    )

from linkfit.sklearn.classifier import GLMClassifier
from linkfit.sklearn.regressor import GLMRegressor

__all__ = ["GLMClassifier", "GLMRegressor"]
