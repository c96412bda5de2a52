import pytest

from influence import Edge, InfluenceGraph, InputError, Undecided
from learners import Axis, QLearner, Space
from learners.controller.expansion import StateSpaces

NAMES = ("a", "b", "c")


@pytest.fixture
def spaces():
    space = Space((Axis("x", (0, 1, 2)), Axis("y", (0, 1, 2, 3, 4))))
    return StateSpaces({name: QLearner(2) for name in NAMES}, dict.fromkeys(NAMES, space), 20)


def make_graph(*edges, undecided=()):
    return InfluenceGraph(NAMES, tuple(Edge(*edge) for edge in edges), undecided)


def is_always_informative(source, target):
    return True


def test_each_round_adds_best_candidate_that_fits(spaces):
    graph = make_graph(("b", "y", "a"), ("c", "y", "a"), ("b", "x", "a"))
    assert spaces.apply_graph(graph, is_always_informative) == [("expand", "b", "y", "a")]
    assert spaces.apply_graph(graph, is_always_informative) == [
        ("expand", "b", "x", "a")
    ]  # 5 x 5 states is too many
    assert spaces.apply_graph(graph, is_always_informative) == []


def test_choosing_order_stays_acyclic(spaces):
    spaces.apply_graph(
        make_graph(("b", "x", "a"), ("c", "x", "b"), ("a", "x", "c")), is_always_informative
    )
    assert spaces.sort_agents(list(NAMES)) == ["c", "b", "a"]
    with pytest.raises(InputError, match="wait for each other"):
        spaces.expand_state("a", "x", "c")


def test_two_consecutive_informative_misses_cause_merge(spaces):
    spaces.expand_state("b", "x", "a")
    untestable = make_graph(undecided=(Undecided("b", None, "untestable", "frozen"),))
    for _ in range(5):
        assert spaces.apply_graph(make_graph(), lambda *pair: False) == []
        assert spaces.apply_graph(untestable, is_always_informative) == []
    for graph in (make_graph(), make_graph(("b", "x", "a")), make_graph()):
        assert spaces.apply_graph(graph, is_always_informative) == []
    assert spaces.apply_graph(make_graph(), is_always_informative) == [("merge", "b", "x", "a")]
    assert len(spaces.learners["a"].table) == 1
