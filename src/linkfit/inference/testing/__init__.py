"""Tests of terms, nested models, contrasts and fit, and information criteria."""
