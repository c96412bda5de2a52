"""Any measure against twins: notional agents that behave like the real one.

At each step a twin samples the source's forecast, or its logged probabilities. The rank of the real
value among the twins' values gives the p-value (a conditional randomisation test). All other stages
are those of the calibrated test.
"""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from functools import partial

from influence import measures
from influence.detectors.calibrated.detection import detect_with_tester
from influence.detectors.options import get_measure_name
from influence.detectors.search import Search
from influence.detectors.twin.outcome import CANONICAL, OutcomeTester
from influence.detectors.twin.statistic import is_tabulated
from influence.detectors.twin.twin_tester import TwinTester
from influence.errors import InputError
from influence.graph import InfluenceGraph
from influence.log import Log
from influence.parallel import use_single_thread
from influence.validation import require_integer

__all__ = ["detect"]

MIN_PARALLEL_STEPS = 2000  # on shorter logs, threads mostly wait for the GIL


def detect(
    log: Log,
    search: Search,
    *,
    measure: str | Callable[..., float] | None = None,
    twins: int = 199,
    outcome: Collection[str] = (),
) -> InfluenceGraph:
    """Compare a measure of the real source with the same measure of its twins.

    Args:
        log: The agents' configurations and rewards.
        search: The lags and pairs to test, the false-discovery rate and the seed.
        measure: A measure's name, or a function of two arrays. The default is mutual information,
            or distance correlation with an `outcome`, which also allows "canonical_correlation".
        twins: The maximum number of twins per test.
        outcome: The state columns that replace the reward as the target.

    Returns:
        The edges, and the pairs that the log cannot decide.

    Raises:
        InputError: If `measure`, `twins` or `outcome` is invalid.
    """
    outcome = (outcome,) if isinstance(outcome, str) else tuple(outcome)
    if measure is None:
        measure = "distance_correlation" if outcome else "mutual_information"
    if measure == CANONICAL and not outcome:
        raise InputError(f"{CANONICAL} is for vectors. Name their state columns in `outcome`.")
    function = measure if measure == CANONICAL else measures.resolve_measure(measure)
    sampling = {"twins": require_integer("twins", twins, 99, 10**6), "seed": search.seed}
    settings = {"detector": "twin", "measure": get_measure_name(measure), **sampling}
    make_tester: Callable[..., TwinTester] = TwinTester
    if outcome:
        make_tester, settings["outcome"] = partial(OutcomeTester, outcome=outcome), list(outcome)
    is_serial = len(log) < MIN_PARALLEL_STEPS and is_tabulated(function)
    with use_single_thread() if is_serial else nullcontext():
        return detect_with_tester(
            log, search, partial(make_tester, measure=function, **sampling), settings
        )
