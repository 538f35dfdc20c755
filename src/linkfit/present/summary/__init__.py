"""The printed summaries of fits. Each kind of fit changes some parts of that in `base`."""
