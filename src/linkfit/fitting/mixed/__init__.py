"""Mixed models: the marginal likelihood of a model with random effects, and its maximum."""
