"""Tables in memory: columns, chunks of rows, and summaries that merge across chunks."""
