"""Sample logs, runs and helpers for the plot and report tests."""

import json
import re
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pandas as pd

import influence
import scenarios
from influence.pictures.saving import render_figure
from scenarios.cameras.scene import read_scene

SPECIAL_NAMES = (
    "<img src=x onerror=f()>",
    "</script><b>x",
    r"$\nosuch{$",
    "_a & 'b' {0}",
    "$x^2$",
    "雪",
)


def extract_texts(picture) -> list[str]:
    """Return all text elements of the figure, as rendered to SVG."""
    svg = ElementTree.fromstring(render_figure(picture, ".svg"))
    return ["".join(text.itertext()) for text in svg.iterfind(".//{*}text")]


def make_saw_table(names=("a", "b"), steps=600, lag=0) -> pd.DataFrame:
    """Return a log where agent 2 is rewarded for differing from agent 1's move `lag` steps ago."""
    rng = np.random.default_rng(0)
    moves = rng.integers(2, size=(steps, len(names)))
    rewards = rng.normal(0, 0.1, moves.shape)
    rewards[:, 1] += np.roll(moves[:, 0], lag) != moves[:, 1]
    columns = {"step": np.repeat(range(steps), len(names)), "agent": list(names) * steps}
    return pd.DataFrame(columns | {"move": moves.ravel(), "reward": rewards.ravel()})


@cache
def get_plant_graph() -> influence.InfluenceGraph:
    """Return a graph where first raises middle at lag 1, middle lowers last, and idle is fixed."""
    rng, steps = np.random.default_rng(0), 600
    valves = rng.integers(3, size=(steps, 4)) * [1, 1, 1, 0]
    rewards = rng.normal(0, 0.3, valves.shape)
    rewards[:, 1] += np.roll(valves[:, 0], 1)
    rewards[:, 2] -= 0.5 * valves[:, 1]
    names = ["first", "middle", "last", "idle"]
    columns = {"step": np.repeat(range(steps), len(names)), "agent": names * steps}
    columns |= {"valve": valves.ravel(), "reward": rewards.ravel()}
    return influence.detect(pd.DataFrame(columns))


@cache
def get_camera_run() -> scenarios.Run:
    """Return an SCN 3 run with SPECIAL_NAMES, an expansion (100), a merge (300) and 3 changes."""
    scene = read_scene("scn3").model_dump()
    for camera, name in zip(scene["cameras"], SPECIAL_NAMES, strict=True):
        camera["name"] = name
    scene["name"] = "</title><i>$a$"
    scene["changes"] = [
        {"step": 1000, "kind": "shift", "stream": 1, "x": 3, "y": 1},
        {"step": 1100, "kind": "fail", "camera": SPECIAL_NAMES[5]},
        {"step": 1200, "kind": "join", "camera": "late", "x": 0, "y": -12},
    ]
    model = scenarios.build(scene, learner="independent", epsilon=1, steps=4000, seed=1)
    model.run(100)
    model.expand_state(SPECIAL_NAMES[1], "pan", SPECIAL_NAMES[0])
    model.run(200)
    model.merge_state(SPECIAL_NAMES[1], "pan", SPECIAL_NAMES[0])
    return scenarios.run(model)


@cache
def get_cluster_run() -> scenarios.Run:
    return scenarios.run("web-cluster", groups=(2, 2), pattern="A30 B30", learner="independent")


def read_components(html: str) -> list:
    """Return the data of a page's tables, charts, explorer and replay, in their order."""
    return json.loads(re.search(r'id="page-data">(.*?)</script>', html)[1])


def read_table(html: str, title: str) -> list[dict]:
    """Return the rows of the page's table whose title starts with `title`."""
    tables = (data for data in read_components(html) if "header" in data)
    (table,) = (table for table in tables if table["title"].startswith(title))
    return [dict(zip(table["header"], row, strict=True)) for row in table["rows"]]
