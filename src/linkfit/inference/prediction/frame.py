"""The table of predictions for a few rows, which shows those rows when it is printed."""

from typing import Any, ClassVar

import pandas as pd

from linkfit.display import ConsoleFrame, with_html_note, with_note

MOST_SHOWN = 1_000
"""With more rows than this, the predictions are scores, and are shown alone."""


class PredictionFrame(pd.DataFrame):
    """A DataFrame of predictions that shows their inputs beside them, but has no such columns.

    Apart from `round`, anything derived from it is a plain frame, as its rows may have moved.
    """

    _metadata: ClassVar[list[str]] = ["_inputs", "_estimates"]
    _inputs: pd.DataFrame | None = None
    _estimates: "pd.Series[float] | None" = None

    @staticmethod
    def of(table: pd.DataFrame, inputs: pd.DataFrame | None) -> "PredictionFrame":
        """Wrap a table, given the inputs of each of its rows."""
        frame = PredictionFrame(table)
        frame.attrs, frame._inputs = table.attrs, inputs
        frame._estimates = table["estimate"].copy() if "estimate" in table else None
        return frame

    def with_inputs(self) -> pd.DataFrame:
        """The inputs and then the predictions; or these alone, if they were changed in place."""
        shown = self.copy()
        if (inputs := self._current_inputs) is not None:
            for place, (name, values) in enumerate(inputs.items(), "outcome" in self):
                shown.insert(place, str(name), values.array, allow_duplicates=True)
        return shown

    def round(self, *args: Any, **options: Any) -> Any:
        """Round the predictions, and the inputs that are shown with them."""
        inputs = self._current_inputs
        rounded = None if inputs is None else inputs.round(*args, **options)
        return PredictionFrame.of(super().round(*args, **options), rounded)

    def __repr__(self) -> str:
        with pd.option_context("display.max_columns", None):
            return with_note(repr(ConsoleFrame(self.with_inputs())), self)

    def _repr_html_(self) -> Any:
        return with_html_note(self.with_inputs()._repr_html_(), self)  # type: ignore[operator]

    @property
    def _current_inputs(self) -> pd.DataFrame | None:
        if self._estimates is None or "estimate" not in self:
            return None
        return self._inputs if self._estimates.equals(self["estimate"]) else None
