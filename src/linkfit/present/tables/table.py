"""The table that users hold: it prints, shows in a notebook, and saves."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from linkfit.display import Markup, Text, encoding_of
from linkfit.errors import OptionError, listing
from linkfit.files import write_whole
from linkfit.present.tables.layout import Layout
from linkfit.present.tables.writers import latex, markdown, sheets, text, web


def _word(table: Layout) -> bytes:
    from linkfit.present.tables.writers import word

    return word.write_word(table)


_WRITERS: dict[str, Callable[[Layout], str | bytes]] = {
    ".html": web.write_html_page,
    ".tex": latex.write_latex,
    ".md": markdown.write_markdown,
    ".docx": _word,
    ".csv": sheets.write_csv,
    ".xlsx": sheets.write_excel,
    ".txt": lambda table: text.write_text(table) + "\n",
}
FORMATS = tuple(_WRITERS)


@dataclass(frozen=True, repr=False)
class Table:
    """A table for a paper, as `table` returns it."""

    layout: Layout

    def __repr__(self) -> str:
        return text.write_text(self.layout, encoding_of(sys.stdout))

    def _repr_html_(self) -> str:
        return web.write_html(self.layout)

    def html(self) -> str:
        """The table as a piece of HTML, with its own style, to go in any page."""
        return Markup(web.write_html(self.layout))

    def latex(self) -> str:
        """The table as LaTeX. Its first line names the packages that it needs."""
        return Text(latex.write_latex(self.layout))

    def markdown(self) -> str:
        """The table as Markdown."""
        return Markup(markdown.write_markdown(self.layout))

    def render(self, suffix: str) -> bytes:
        """What `save` writes to a file whose name ends so, such as ``".docx"``."""
        content = _WRITERS[format_of(f"table.{suffix.removeprefix('.')}")](self.layout)
        return content.encode() if isinstance(content, str) else content

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the table, whole or not at all, in the format that the file's name ends with.

        The formats are ``.html``, ``.tex``, ``.md``, ``.docx``, ``.csv``, ``.xlsx`` and ``.txt``.
        """
        return write_whole(path, self.render(format_of(path)))


def format_of(path: str | os.PathLike[str]) -> str:
    """The suffix of a file that a table can be saved to. Any other is refused."""
    name = Path(path)
    if (suffix := name.suffix.lower()) not in FORMATS:
        raise OptionError(
            f"A table cannot be saved as {name.name!r}. End the name with "
            f"{listing(FORMATS, conjunction='or')}."
        )
    return suffix
