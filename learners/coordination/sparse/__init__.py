"""The model of sparse rewards in large action spaces, and the search for their sources."""
