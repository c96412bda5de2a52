"""Encodings of the agents and of the time structure of a log."""
