"""Dependence measures, as plain functions of two arrays.

Every measure returns a float, or one value per column of a 2-D `x`. With `buckets` (one label per
point), it returns one row per bucket in the order of `numpy.unique(buckets)`, with NaN for a bucket
that has too few points.

>>> from influence import measures
>>> round(measures.kendall([1, 2, 3, 4], [1, 3, 2, 4]), 3)
0.667
"""

from influence.measures.distance import distance_correlation
from influence.measures.information import mutual_information
from influence.measures.knn_information import knn_mutual_information
from influence.measures.linear_correlation import pearson
from influence.measures.maximal_information import mic, mic_e
from influence.measures.rank_correlation import kendall, spearman
from influence.measures.registry import ACCEPT_LABELS, MEASURES, Measure, bucketed, resolve_measure

__all__ = [
    "ACCEPT_LABELS",
    "MEASURES",
    "Measure",
    "bucketed",
    "distance_correlation",
    "kendall",
    "knn_mutual_information",
    "mic",
    "mic_e",
    "mutual_information",
    "pearson",
    "resolve_measure",
    "spearman",
]
