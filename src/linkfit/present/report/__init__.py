"""A fit as one self-contained web page."""

from linkfit.present.report.assembly import report

__all__ = ["report"]
