"""A fit in sentences, with its equation and a worked prediction."""
