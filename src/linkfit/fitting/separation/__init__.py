"""Separation: detect a supremum at infinity, and find the limit of each estimate."""
