"""Logs recorded from running models and environments."""
