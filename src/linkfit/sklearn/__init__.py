"""linkfit's models as scikit-learn estimators. They need the ``sklearn`` extra."""

from linkfit.errors import import_optional

import_optional("sklearn.base", "linkfit.sklearn")

from linkfit.sklearn.estimators import GLMClassifier, GLMRegressor  # noqa: E402

__all__ = ["GLMClassifier", "GLMRegressor"]
