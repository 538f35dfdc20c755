"""The formula language: its parser, its terms, and the functions that it may call."""
