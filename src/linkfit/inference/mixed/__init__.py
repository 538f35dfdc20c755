"""What is particular to mixed models: variance components, their intervals, and tests."""
