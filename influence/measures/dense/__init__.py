"""The seven measures on many small, dense contingency tables, as the twin detector counts them.

The levels of both variables are 0, 1, 2 and so on, and may be empty. A value equals that of
`bucketed` on the table's points, with the measure's default options. Array operations replace most
kernels here, so that a first detection does not wait for the general measures to compile.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from influence import measures
from influence.measures.dense import closed_form, grid_search, neighbours

DENSE_MEASURES: dict[measures.Measure, Callable[[NDArray[np.int32]], NDArray[np.float64]]] = {
    measures.pearson: closed_form.compute_pearson,
    measures.kendall: closed_form.compute_kendall,
    measures.spearman: closed_form.compute_spearman,
    measures.distance_correlation: closed_form.compute_distance_correlation,
    measures.mutual_information: closed_form.compute_mutual_information,
    measures.knn_mutual_information: neighbours.compute_knn_information,
    measures.mic: grid_search.compute_mic,
}
"""Per measure, a function from counts of shape (tables, levels, levels) to a value per table."""
