"""The formula language, and the recipe it gives from raw columns to a model matrix."""
