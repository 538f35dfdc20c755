"""Likelihoods that peak at infinity: the proof of that, and where each estimate then goes."""
