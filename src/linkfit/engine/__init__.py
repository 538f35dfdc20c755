"""The numerical core: model matrices, the objective, and Newton's method."""
