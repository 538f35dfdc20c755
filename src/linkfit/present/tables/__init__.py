"""Tables for papers: of models side by side, and of any other result."""

from linkfit.present.tables.choose import table

__all__ = ["table"]
