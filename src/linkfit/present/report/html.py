"""The report's HTML and its embedded pictures. Only `page` and `gallery` take unescaped markup."""

import io
import re
import warnings
from base64 import b64encode
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any

import numpy as np

from linkfit.display import escape_html
from linkfit.errors import DataError, LimitError, NotApplicableError

_P_VALUE = re.compile(r"\bp (=|&lt;|&gt;) \.\d+")

# The policy has the browser itself refuse any script, and any request to anywhere.
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
{style}</style>
</head>
<body>
<header>
<h1>{title}</h1>
<nav aria-label="Contents">{contents}</nav>
</header>
<main>
{sections}
</main>
<footer>{footer}</footer>
</body>
</html>
"""


HALF_WIDTH_SIZE = 4.1, 3.5
"""The size in inches of a picture that shares its row, or fills a phone."""

_MOST_MARKS = 400
"""More points than this are rasterised, which makes a smaller file."""

_PIXELS_AN_INCH = 100


def page(title: str, sections: Mapping[str, Iterable[str]], footer: str) -> str:
    """The whole page, from the markup under each heading. An empty section is left out."""
    contents, bodies = [], []
    for heading, pieces in sections.items():
        if body := "\n".join(filter(None, pieces)):
            anchor = heading.lower().replace(" ", "-")
            contents.append(f'<a href="#{anchor}">{heading}</a>')
            bodies.append(f'<section id="{anchor}">\n<h2>{heading}</h2>\n{body}\n</section>')
    return _PAGE.format(
        title=escape_html(title),
        style=(files(__package__) / "style.css").read_text(encoding="utf-8"),
        contents=" ".join(contents),
        sections="\n".join(bodies),
        footer=escape_html(footer),
    )


def subheading(text: str) -> str:
    """A heading within a section."""
    return f"<h3>{escape_html(text)}</h3>"


def paragraph(text: str, kind: str = "") -> str:
    """A paragraph. Its kind is a class in the style sheet."""
    body = _P_VALUE.sub(r'<span class="whole">\g<0></span>', escape_html(text))
    return f'<p class="{kind}">{body}</p>' if kind else f"<p>{body}</p>"


def definition_list(texts: Iterable[tuple[str, str]], kind: str = "facts") -> str:
    """A definition list of names and values; nothing, if there are none."""
    pairs = (
        f"<div><dt>{escape_html(name)}</dt><dd>{escape_html(text)}</dd></div>"
        for name, text in texts
    )
    body = "\n".join(pairs)
    return body and f'<dl class="{kind}">\n{body}\n</dl>'


def equation_lines(texts: Iterable[str]) -> str:
    """Lines of arithmetic, which wrap with a hanging indent."""
    return f'<div class="working">{"".join(map(paragraph, texts))}</div>'


def code(text: str) -> str:
    """Source code."""
    body = "\n".join(map(escape_html, text.split("\n")))
    return f"<pre><code>{body}</code></pre>"


def _embed_image(svg: bytes, width: int, height: int, text: str) -> str:
    """An embedded SVG image, under its caption. One too wide to share a row takes all of it."""
    kind = "plot wide" if width > round(_PIXELS_AN_INCH * HALF_WIDTH_SIZE[0]) else "plot"
    size = f'width="{width}" height="{height}"'
    source = f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
    image = f'<img alt="{escape_html(text)}" {size} src="{source}">'
    return f'<figure class="{kind}"><figcaption>{escape_html(text)}</figcaption>{image}</figure>'


def gallery(pieces: Iterable[str]) -> str:
    """Pictures that sit side by side where there is room."""
    body = "\n".join(filter(None, pieces))
    return body and f'<div class="gallery">\n{body}\n</div>'


def render_plot(
    name: str,
    *arguments: Any,
    caption: str,
    size: tuple[float, float] | None = HALF_WIDTH_SIZE,
    **options: Any,
) -> str:
    """Draw one of `linkfit.plot`'s plots as markup.

    With no ``size``, the plot chooses its own. A plot that exceeds a limit gives a note instead,
    and one that does not apply gives nothing.
    """
    import matplotlib as mpl
    from matplotlib.figure import Figure

    from linkfit.present import plot

    figure, buffer = Figure(figsize=size), io.BytesIO()
    # Words stay text, for the browser to set in any font that has their letters.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "linkfit", "svg.image_inline": True}
    with warnings.catch_warnings(), mpl.rc_context(settings):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        try:
            getattr(plot, name)(*arguments, ax=figure, **options)
        except LimitError as error:
            return paragraph(f"{caption}: not drawn. {error}", "aside")
        except (DataError, NotApplicableError):
            return ""
        for axes in figure.axes:
            for marks in axes.collections:
                marks.set_rasterized(np.shape(marks.get_offsets())[0] > _MOST_MARKS)
            for line in axes.lines:
                line.set_rasterized(np.size(line.get_xdata()) > 2 * _MOST_MARKS)
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(buffer, format="svg", dpi=170, metadata=no_metadata)
    width, height = (round(_PIXELS_AN_INCH * inches) for inches in figure.get_size_inches())
    return _embed_image(buffer.getvalue(), width, height, caption)
