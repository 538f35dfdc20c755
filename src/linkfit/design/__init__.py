"""From formulas and rows to model matrices."""
