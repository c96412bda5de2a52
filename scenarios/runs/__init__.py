"""The results of a run, and saving and loading them."""
