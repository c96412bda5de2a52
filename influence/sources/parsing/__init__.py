"""Parse files and cell text into typed columns."""
