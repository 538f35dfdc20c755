"""Everything that follows a fit. Each tool is written once, for every model."""
