"""Tables in: readers for files, columns in memory, and chunks of rows."""
