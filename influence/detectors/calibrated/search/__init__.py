"""The feature search: effects that the pairwise test of the reward cannot see.

Each of the `families` screens its features with matrix products. `confirmation` retests the best
ones with the adjustments of the pairwise test, and `stage` runs both. docs/stateful-systems.md
describes the method.
"""
