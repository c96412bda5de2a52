"""Saved format 1: its manifest keys, array keys, record field names and enumerations.

The saved names are fixed, and no other module contains them. Each table maps a current name to
its saved name, so a rename in the code changes only the table's keys.
"""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from learners.bandits import state as bandit_state
from learners.bandits.state import BANDIT_STATE
from learners.controller.arrays import HISTORY_ENTRY
from learners.controller.history import ProbabilitySource
from learners.q_learning import Q_STATE
from scenarios.cameras.kernels import LANE_WORD
from scenarios.core.evaluation import CURVE_COLUMNS
from scenarios.core.model import ScenarioModel
from scenarios.runs.snapshot import Snapshot
from scenarios.web.simulation.servers import SERVER
from scenarios.web.simulation.world import BACK_END, NODE

type Arrays = dict[str, NDArray[Any]]

VERSION = 1


class Manifest(TypedDict):
    """A scenario's fields in manifest.json. `state` holds the values that are not arrays."""

    scenario: Any
    settings: dict[str, Any]
    summary: dict[str, Any]
    graph: dict[str, Any]
    state: dict[str, Any]


_WORLD_PREFIX, _INPUT_PREFIX, _STRATEGY_PREFIX = "world.", "input.", "strategy."

_AGENT_KEYS = {"configuration": "configurations", "reward": "rewards", "present": "present"}
_HISTORY_KEYS = {
    "snapshots": "journal.laws",
    "snapshot_steps": "journal.page_starts",
    "initial_configurations": "first_configurations",
}
_CONTROLLER_KEYS = {
    "events": "events",
    "observed_components": "watched",
    "miss_counts": "misses",
    "round_count": "rounds",
    "detected_pairs": "found",
}
_PROBABILITY_SOURCES = {
    ProbabilitySource.EPSILON_GREEDY: "epsilon",
    ProbabilitySource.PLANNED: "planned",
    ProbabilitySource.SNAPSHOTS: "pages",
    ProbabilitySource.UNKNOWN: "unknown",
}

_CAMERA_KEYS = {"words": "words"}
_WEB_KEYS = {
    "nodes": "nodes",
    "back_ends": "back_ends",
    "servers": "servers",
    "queues": "lines",
    "response_times": "response_times",
}

# Fields that are not listed are saved under their current names.
_RECORD_FIELDS: dict[np.dtype[Any], dict[str, str]] = {
    HISTORY_ENTRY: {"greedy_action": "greedy"},
    Q_STATE: {
        "rng_state": "stream",
        "choice_count": "clock",
        "planned_action": "plan",
        "best_planned_action": "best_plan",
        "state_index": "state",
        "greedy_action": "greedy",
    },
    LANE_WORD: {
        "seen_earlier": "known",
        "rng_state": "stream",
    },
    NODE: {
        "needs_action": "will_play",
        "has_reward": "played",
        "next_server": "turn",
    },
    BACK_END: {"latency_coefficient": "steepness"},
    SERVER: {
        "rng_state": "stream",
        "cold_cache_factor": "chill",
        "time": "clock",
        "virtual_time": "virtual",
        "service_head": "first",
        "service_count": "serving",
        "queue_head": "front",
        "queue_length": "waiting",
        "departure_count": "left",
        "response_time_sum": "response",
        "finish_tags": "tags",
        "arrival_times": "arrived",
    },
}

# Four fields share the saved field "size". Each rule uses at most one, and leaves the others 0.
_BANDIT_FIELDS = {
    "rule": "rule",
    "arm_count": "arms",
    "reward_low": "low",
    "reward_high": "high",
    "epsilon": "epsilon",
    "breaks_ties_by_index": "first_of_ties",
    "pulls_per_arm": "size",
    "window_length": "size",
    "expert_count": "size",
    "context_count": "size",
    "signal_size": "signals",
    "bonus_scale": "bonus",
    "discount": "discount",
    "eta": "eta",
    "expert_eta": "expert_eta",
    "noise": "noise",
    "threshold": "threshold",
    "tolerance": "tolerance",
    "memory_length": "memory",
    "rng_state": "stream",
    "last_state": "state",
    "last_arm": "arm",
    "has_pending_action": "awaits_reward",
    "has_probabilities": "knows_odds",
    "update_count": "updates",
    "signal": "signal",
    "features": "features",
    "context": "context",
    "choice_context": "chosen_in",
    "steps_in_context": "stay",
    "new_context_evidence": "novelty",
    "group_count": "families",
    "context_groups": "family",
    "play_counts": "plays",
    "reward_variances": "variance",
    "context_evidence": "evidence",
    "signal_means": "centre",
    "observation_counts": "sightings",
}
_SAVED_BANDIT = np.dtype(
    list({saved: BANDIT_STATE[name] for name, saved in _BANDIT_FIELDS.items()}.items())
)
_SIZE_FIELDS = {
    bandit_state.RULE_EXPLORE_THEN_COMMIT: "pulls_per_arm",
    bandit_state.RULE_SLIDING_WINDOW_UCB: "window_length",
    bandit_state.RULE_EXP3: "expert_count",
    bandit_state.RULE_EXP4: "expert_count",
    bandit_state.RULE_RECALL: "context_count",
}

# A rule's saved number is its index here.
_RULES = (
    bandit_state.RULE_RANDOM,
    bandit_state.RULE_EPSILON_GREEDY,
    bandit_state.RULE_EXPLORE_THEN_COMMIT,
    bandit_state.RULE_UCB1,
    bandit_state.RULE_UCB_TUNED,
    bandit_state.RULE_DISCOUNTED_UCB,
    bandit_state.RULE_SLIDING_WINDOW_UCB,
    bandit_state.RULE_AUTHORS_UCB_TUNED,
    bandit_state.RULE_AUTHORS_DISCOUNTED_UCB,
    bandit_state.RULE_EXP3,
    bandit_state.RULE_EXP4,
    bandit_state.RULE_LINUCB,
    bandit_state.RULE_THOMPSON,
    bandit_state.RULE_GAUSSIAN_THOMPSON,
    bandit_state.RULE_RECALL,
)


def encode_snapshot(snapshot: Snapshot) -> tuple[Arrays, dict[str, Any]]:
    """Return the contents of state.npz, and the manifest's `state`."""
    state, history = snapshot.controller_state, snapshot.controller_state["history"]
    no_points = np.zeros((0, *state["points"].shape))
    arrays = {
        **{key: state["agent_states"][field] for field, key in _AGENT_KEYS.items()},
        **{key: history[name] for name, key in _HISTORY_KEYS.items()},
        "points": state["points"],
        "journal.entries": _view_with_saved_fields(history["entries"]),
        "journal.points": history["optional_tables"].get("points", no_points),
        **encode_world(snapshot.world_arrays),
        **{_INPUT_PREFIX + name: array for name, array in snapshot.inputs.items()},
        **{_STRATEGY_PREFIX + name: array for name, array in state["strategy"].items()},
    }
    for index, name in enumerate(state["names"]):
        if "table" in (learner := state["learners"].get(name, {})):
            arrays[f"table.{index}"] = learner["table"]
            arrays[f"mind.{index}"] = encode_learner_state(learner["learner_state"])
    curve = np.array(snapshot.curve).reshape(-1, len(CURVE_COLUMNS))
    values = {
        "clock": len(history["entries"]),
        **{key: state[name] for name, key in _CONTROLLER_KEYS.items()},
        "detection_steps": state["detection_steps"],
        "curve": dict(zip(CURVE_COLUMNS, curve.T.tolist(), strict=True)),
        "stand_ins": snapshot.unrestored_components,
        "broken_off": snapshot.interrupted_mid_step,
        "odds": {name: _PROBABILITY_SOURCES[s] for name, s in state["probability_sources"].items()},
    }
    return arrays, values | ({"rng_states": snapshot.rng_states} if snapshot.rng_states else {})


def decode_snapshot(arrays: Arrays, values: dict[str, Any], model: ScenarioModel) -> Snapshot:
    """Invert `encode_snapshot`. The newly built `model` supplies names, dtypes and defaults."""
    state = model.controller.get_state()
    state |= {name: values[key] for name, key in _CONTROLLER_KEYS.items()}
    state["detection_steps"] = values.get("detection_steps", [])  # absent from older runs
    state["agent_states"] |= {field: arrays[key] for field, key in _AGENT_KEYS.items()}
    state["history"] |= {name: arrays[key] for name, key in _HISTORY_KEYS.items()}
    state["history"]["entries"] = _decode_records(arrays["journal.entries"], HISTORY_ENTRY)
    if len(arrays["journal.points"]):
        state["history"]["optional_tables"] = {"points": arrays["journal.points"]}
    if model.space.continuous:  # it has no snapshots, whatever width was saved for them
        state["history"]["snapshots"] = model.controller.history.snapshots
    state["points"], state["has_started"] = arrays["points"], values["clock"] > 0
    state["strategy"] = _select_prefix(_STRATEGY_PREFIX, arrays)
    sources = {saved: source for source, saved in _PROBABILITY_SOURCES.items()}
    state["probability_sources"] = {name: sources[saved] for name, saved in values["odds"].items()}
    state["learners"] = {
        name: {
            "table": arrays[f"table.{index}"],
            "learner_state": decode_learner_state(
                arrays[f"mind.{index}"], state["learners"][name]["learner_state"].dtype
            ),
        }
        for index, name in enumerate(state["names"])
        if f"table.{index}" in arrays
    }
    world_arrays = model.world_arrays()
    return Snapshot(
        state,
        {
            name: _decode_records(arrays[key], array.dtype)
            for (name, array), key in zip(
                world_arrays.items(), encode_world(world_arrays), strict=True
            )
        },
        decode_inputs(arrays),
        [*zip(*(values["curve"][name] for name in CURVE_COLUMNS), strict=True)],
        values.get("rng_states"),
        values["stand_ins"],
        values.get("broken_off", False),
    )


def encode_learner_state(learner_state: NDArray[np.void]) -> NDArray[np.void]:
    """Return a learner's record with the saved field names."""
    if learner_state.dtype != BANDIT_STATE:
        return _view_with_saved_fields(learner_state)
    rule = learner_state["rule"].item()
    saved = np.zeros(1, _SAVED_BANDIT)
    for name, saved_name in _get_bandit_fields(rule).items():
        saved[saved_name] = learner_state[name]
    saved["rule"] = _RULES.index(rule)
    return saved


def decode_learner_state(saved: NDArray[np.void], dtype: np.dtype[Any]) -> NDArray[np.void]:
    """Invert `encode_learner_state`, for a learner whose record has this `dtype`."""
    if dtype != BANDIT_STATE:
        return _decode_records(saved, dtype)
    learner_state, rule = np.zeros(1, dtype), _RULES[saved["rule"].item()]
    for name, saved_name in _get_bandit_fields(rule).items():
        learner_state[name] = saved[saved_name]
    learner_state["rule"] = rule
    return learner_state


def encode_world(world_arrays: Arrays) -> Arrays:
    """Return views of `world_arrays` that have the saved keys and field names."""
    is_web = _WEB_KEYS.keys() <= world_arrays.keys()
    saved_keys = _WEB_KEYS if is_web else _CAMERA_KEYS
    return {
        _WORLD_PREFIX + saved_keys.get(key, key): _view_with_saved_fields(array)
        for key, array in world_arrays.items()
    }


def decode_inputs(arrays: Arrays) -> Arrays:
    """Return the settings that were read from a user's files, by name."""
    return _select_prefix(_INPUT_PREFIX, arrays)


def _select_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}


def _get_bandit_fields(rule: int) -> dict[str, str]:
    """Return `_BANDIT_FIELDS` without the size fields that `rule` does not use."""
    return {
        name: saved_name
        for name, saved_name in _BANDIT_FIELDS.items()
        if saved_name != "size" or name == _SIZE_FIELDS.get(rule)
    }


def _view_with_saved_fields(array: NDArray[Any]) -> NDArray[Any]:
    """Rename the fields of a built-in record array. Any other array is saved as it is."""
    if array.dtype not in _RECORD_FIELDS:
        return array
    saved_names = _RECORD_FIELDS[array.dtype]
    fields: Any = array.dtype.fields
    layout: Any = {
        "names": [saved_names.get(name, name) for name in fields],
        "formats": [field[0] for field in fields.values()],
        "offsets": [field[1] for field in fields.values()],
        "itemsize": array.itemsize,
    }
    return array.view(np.dtype(layout))


def _decode_records(saved: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Copy by field name. A field that was added later is 0, and a removed one is skipped."""
    if dtype not in _RECORD_FIELDS:
        return saved
    records = np.zeros(saved.shape, dtype)
    view = _view_with_saved_fields(records)
    for field in set(saved.dtype.names or ()) & set(view.dtype.names or ()):
        view[field] = saved[field]
    return records
