"""One marker stands for all components of a pair."""

import pytest

from influence.estimates import EdgeEffect, LevelEffect
from influence.pictures.links import combine_directions


def build_effect(value, kind="mean"):
    return EdgeEffect((LevelEffect(0, 0, 0, 0), LevelEffect(1, value, value - 1, value + 1)), kind)


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        ([build_effect(-2), build_effect(2)], "mixed"),
        ([build_effect(0, "spread"), build_effect(2)], "positive"),
        ([build_effect(0, "unclear"), build_effect(0, "spread")], "spread"),
        ([build_effect(2), build_effect(0, "conditional")], "conditional"),
        ([None], ""),
    ],
)
def test_marker_contradicts_no_component(effects, expected):
    assert combine_directions(effects) == expected
