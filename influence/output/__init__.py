"""Text, tables and files that present a graph, and atomic writes."""
