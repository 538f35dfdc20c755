"""New observations: how much each weighs, and where it will fall."""
