import contextlib
import copy
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scenarios
from influence import InputError

SCENE = {
    "optics": {"height": 10, "sensor": [12, 9], "range": 20},
    "grid": {"pan": [0, 180], "tilt": [0, 35], "zoom": [12]},
    "cameras": [{"name": "a", "x": 0, "y": 0}, {"name": "b", "x": 3, "y": 0}],
    "pillars": [{"x": 9, "y": 9, "side": 2}],
    "streams": [{"enters": "south", "lanes": [1], "rate": 0.5, "span": [-9, 9], "speed": 1}],
    "changes": [{"step": 3, "kind": "move", "camera": "a", "x": 1, "y": 1}],
    "settings": {"steps": 6},
}


def mutate_scene(path, value):
    scene = inner = copy.deepcopy(SCENE)
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    return scene


def list_paths(node, path=()):
    children = node.items() if isinstance(node, dict) else enumerate(node)
    for key, child in children:
        yield (*path, key)
        if isinstance(child, dict | list):
            yield from list_paths(child, (*path, key))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("streams", 0, "rat"), 1, "streams[1].rat is not a known key. Did you mean 'rate'?"),
        (("streams", 0, "rate"), 1.5, "streams[1].rate is 1.5. Input should be less than or equal"),
        (("streams", 0, "span"), [9, -9], "streams[1]: span must rise"),
        (("streams", 0, "span"), [-1e7, 1e7], "the limit is 5,000,000"),
        (("grid", "tilt"), [0, 120], "grid.tilt[2] is 120"),
        (("streams", 0, "pillars"), [], "Move it above the first table."),
        (("cameras", 1, "name"), "a", "two cameras are called 'a'"),
        (("cameras", 1, "x"), float("nan"), "cameras[2].x is nan"),
        (("pillars", 0), {"x": 0, "y": 0, "side": 2}, "'a' stands inside pillars[1]"),
        (("changes", 0, "camera"), "z", "Unknown camera 'z'"),
        (("settings", "gool"), "coverage", "Did you mean 'goal'?"),
    ],
)
def test_invalid_scene_error_names_the_field(path, value, message):
    with pytest.raises(InputError, match=re.escape(message)):
        scenarios.build(mutate_scene(path, value))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("scn4", {}, "Unknown scenario 'scn4'"),
        ("missing.toml", {}, "missing.toml cannot be read"),
        ("scn1", {"learner": "dynamik"}, "Did you mean 'dynamic'"),
        ("scn1", {"detector": "papr"}, "Did you mean 'paper'"),
        ("scn1", {"measure": "persons"}, "pearson"),
        ("scn1", {"detector": "paper", "detector_options": {"factr": 2}}, "Did you mean 'factor'"),
        ("scn1", {"learner_options": {"gamma": 2}}, "learner_options is for bandits"),
        ("scn1", {"steps": 0}, "steps is 0"),
        ("scn1", {"learners": {"cam9": "static"}}, "Unknown agent 'cam9'"),
        ("scn1", {"learner": "ucb1", "configurations": "continuous"}, "needs discrete choices"),
        ("box", {"goal": "coverage"}, "goal is not a known key"),
        ("scn3", {"steps": 10**12}, "GB of memory"),
        ("city", {"cameras": 10**7}, "GB of memory"),
    ],
)
def test_invalid_setting_is_rejected_before_first_step(name, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        scenarios.build(name, **options)


UNUSUAL_VALUES = st.recursive(
    st.sampled_from([0, -1, 1e-9, 1e6, 1e300, 10**30, "", "a", "join", True, float("inf")]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("xy", max_size=1), inner),
    max_leaves=3,
)


@settings(max_examples=300)
@given(
    st.sampled_from([path for path in list_paths(SCENE) if path[0] != "settings"]), UNUSUAL_VALUES
)
def test_mutated_scene_runs_or_raises_input_error(path, value):
    with contextlib.suppress(InputError):
        assert scenarios.run(mutate_scene(path, value), learner="independent").summary["steps"] == 6


@given(st.binary(max_size=40))
def test_arbitrary_bytes_are_rejected_as_scene_file(tmp_path_factory, contents):
    path = tmp_path_factory.mktemp("scene") / "scene.toml"
    path.write_bytes(contents)
    with pytest.raises(InputError, match=r"scene\.toml"):
        scenarios.build(path)


def test_invalid_item_is_not_also_reported_as_short_list():
    with pytest.raises(InputError, match=r"streams\[1\]\.rate is missing\. Add it\.$"):
        scenarios.build(
            mutate_scene(("streams", 0), {"enters": "south", "lanes": [1], "span": [0, 9]})
        )


def test_negative_step_count_is_rejected():
    with pytest.raises(InputError, match="steps is -5"):
        scenarios.run("box", steps=10).resume(-5)
