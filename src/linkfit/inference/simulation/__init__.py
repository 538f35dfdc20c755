"""New responses, drawn from a fit or from a model that is written down."""
