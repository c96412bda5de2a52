"""A small system for the tests of the controller."""

import numpy as np

from learners import MultiAgentController

SPACES = {"a": 2, "b": 3, "c": 2}


def compute_rewards(actions):
    """Agent a is rewarded for matching b, and the others depend on their own action alone."""
    return {"a": float(actions["a"] == actions["b"]), "b": 0.5, "c": float(actions["c"])}


def run_steps(controller, step_count):
    for _ in range(step_count):
        controller.update(compute_rewards(controller.select_actions()))
    return controller


def run_episodic_steps(controller, steps):
    """Use observations, masks, skipped steps and both kinds of episode end."""
    for step in steps:
        observations = {"a": step % 5, "b": np.array([step % 3, 1.5])}
        observations |= {"c": ("x", step % 2)} if step % 4 else {}
        actions = controller.select_actions(observations, {"b": [step % 2, 1, 1]})
        controller.update(
            compute_rewards({"c": 0} | actions),
            next_observations={"a": (step + 1) % 7},
            terminated=step % 10 == 4,
            truncated=step % 10 == 9,
        )
    return controller


def make_controller(learner, **settings):
    known_edges = [("b", "a")] if learner == "apriori" else ()
    return MultiAgentController(SPACES, learner=learner, known_edges=known_edges, **settings)
