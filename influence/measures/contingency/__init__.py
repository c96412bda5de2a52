"""Sparse contingency tables: their construction, and the algorithms that run on them."""
