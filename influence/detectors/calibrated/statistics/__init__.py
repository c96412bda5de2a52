"""Regressions, scores and effect sizes, independent of the order of the stages."""
