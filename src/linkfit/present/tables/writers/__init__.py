"""One writer for each format. Each takes a `Layout`, and keeps users' text as text."""
