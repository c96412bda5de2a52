from scenarios.runs.snapshot import take_snapshot
from tests.learners.states import assert_equal_values


def assert_same_state(first, second):
    assert_equal_values(*(take_snapshot(model, []) for model in (first, second)))
