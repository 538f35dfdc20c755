"""Plots as pictures that the page carries within itself."""

import io
import warnings
from typing import Any

import numpy as np

from linkfit.errors import DataError, LimitError, NotApplicableError
from linkfit.present.report import markup

HALF = 4.1, 3.5
"""The size in inches of a picture that shares its row, or fills a phone."""

_MOST_MARKS = 400
"""More points than this are lighter as pixels than as shapes."""

_PIXELS_AN_INCH = 100


def picture(
    name: str, *arguments: Any, words: str, size: tuple[float, float] | None = HALF, **options: Any
) -> str:
    """One of `linkfit.plot`'s plots as markup, or why it is past a limit; if meaningless, none."""
    import matplotlib as mpl
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    from linkfit.present import plot

    figure, buffer = Figure(figsize=size), io.BytesIO()
    # Words stay text, for the browser to set in any font that has their letters.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "linkfit", "svg.image_inline": True}
    with warnings.catch_warnings(), mpl.rc_context(settings):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        try:
            getattr(plot, name)(*arguments, ax=figure, **options)
        except LimitError as error:
            return markup.paragraph(f"{words}: not drawn. {error}", "aside")
        except (DataError, NotApplicableError):
            return ""
        for axes in figure.axes:
            ticks = axes.xaxis.get_major_locator()
            if isinstance(ticks, MaxNLocator) and np.abs(axes.get_xlim()).max() >= 10_000:
                ticks.set_params(nbins=4, min_n_ticks=2)  # or long numbers run together
            for text in axes.findobj(lambda artist: artist.get_gid() == "numbers"):
                text.remove()  # a forest's, which the table beside it has already
            for marks in axes.collections:
                marks.set_rasterized(np.shape(marks.get_offsets())[0] > _MOST_MARKS)
            for line in axes.lines:
                line.set_rasterized(np.size(line.get_xdata()) > 2 * _MOST_MARKS)
        unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(buffer, format="svg", dpi=170, metadata=unsigned)
    width, height = (round(_PIXELS_AN_INCH * inches) for inches in figure.get_size_inches())
    return markup.image(buffer.getvalue(), width, height, words)
