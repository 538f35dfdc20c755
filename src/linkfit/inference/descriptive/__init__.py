"""A look at the data before any model."""

from linkfit.inference.descriptive.cross_table import crosstab
from linkfit.inference.descriptive.distribution import check_distribution
from linkfit.inference.descriptive.table_one import describe

__all__ = ["check_distribution", "crosstab", "describe"]
