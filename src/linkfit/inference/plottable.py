"""The ``plot`` method of results."""

from typing import Any


class Plottable:
    """A mixin that gives a result its ``plot`` method."""

    def plot(self, **options: Any) -> Any:
        """Draw the result. It takes ``ax=``, and the options of its function in `linkfit.plot`."""
        # The only import from a higher layer, and named as such in the layers contract. It runs
        # on a user's call alone, so nothing in this layer depends on it.
        from linkfit.present.plot.dispatch import draw

        return draw(self, **options)
