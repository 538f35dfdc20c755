"""A fit as one self-contained web page."""
