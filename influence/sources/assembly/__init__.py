"""Convert typed columns to a Log, and a Log to a table."""
