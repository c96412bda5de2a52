"""The environments of mpe2, lbforaging, rware and COGNAC."""

import importlib
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

import influence
import learners
from benchmarks.systems import Pairs, Recording, list_all_pairs

MPE_NAMES = (
    *("simple_adversary_v3", "simple_crypto_v3", "simple_formation_v2", "simple_line_v2"),
    *("simple_push_v3", "simple_reference_v3", "simple_speaker_listener_v4", "simple_spread_v4"),
    *("simple_tag_v4", "simple_world_comm_v3", "collect_treasure_v1", "simple_v3"),
)
REPLAY_COUNT = 40
MIN_CHANGED_REPLAYS = 4
RING_SIZE = 6
STEP_FACTORS = {"lbforaging": 4, "rware": 3, "sysadmin": 3}  # rare rewards need longer logs


def record_environment(
    env: Any, agents: str, seed: int, steps: int, *, tabular: bool, **options: Any
) -> influence.Log:
    """Run "random" agents, "observed" ones (random, with logged observations) or learners."""
    np.random.seed(seed)  # noqa: NPY002  # COGNAC draws from the global generator
    if agents == "learning":
        encode = None if tabular else lambda _: None  # a table needs observations that recur
        settings = {"learner": "independent", "epsilon": 0.3, "seed": seed}
        return learners.train_parallel_env(
            env, steps=steps, encode_observation=encode, **settings
        ).log
    state = ["observation"] if agents == "observed" else []
    return influence.read_log(env, steps=steps, seed=seed, state=state, **options)


def record_mpe(name: str, agents: str, seed: int, steps: int, *, continuous: bool) -> Recording:
    log = record_environment(_make_mpe(name, continuous), agents, seed, steps, tabular=False)
    counts = count_changed_replays(name, continuous)
    true = {pair for pair, count in counts.items() if count >= MIN_CHANGED_REPLAYS}
    return Recording(log, true, set(counts))


def _make_mpe(name: str, continuous: bool) -> Any:
    return importlib.import_module(f"mpe2.{name}").parallel_env(continuous_actions=continuous)


@cache
def count_changed_replays(name: str, continuous: bool) -> Counter[Any]:
    """Count per pair the episodes in which redrawing the source's actions changes the reward."""
    env, counts = _make_mpe(name, continuous), Counter[Any]()
    agents = env.possible_agents
    for index, agent in enumerate(agents):
        env.action_space(agent).seed(index)

    def draw_actions(agent: str) -> list[Any]:
        return [env.action_space(agent).sample() for _ in range(env.unwrapped.max_cycles)]

    def replay_episode(seed: int, plans: dict[str, list[Any]]) -> Any:
        env.reset(seed=seed)
        steps = (
            dict(zip(plans, actions, strict=True)) for actions in zip(*plans.values(), strict=True)
        )
        return np.array([[*map(env.step(actions)[1].get, agents)] for actions in steps])

    for seed in range(REPLAY_COUNT):
        plans = {agent: draw_actions(agent) for agent in agents}
        rewards = replay_episode(seed, plans)
        for source in agents:
            changes = np.abs(replay_episode(seed, plans | {source: draw_actions(source)}) - rewards)
            counts.update(
                (source, target)
                for target, change in zip(agents, changes.max(axis=0), strict=True)
                if change > 1e-9 and target != source
            )
    return counts


def record_gymnasium(package: str, name: str, agents: str, seed: int, steps: int) -> Recording:
    """All pairs are true: foragers must load together, and warehouse robots block each other."""
    import gymnasium

    importlib.import_module(package)
    env = gymnasium.make(name, disable_env_checker=True)
    log = record_environment(env, agents, seed, STEP_FACTORS[package] * steps, tabular=False)
    return Recording(log, list_all_pairs(log), set())


def record_cognac(name: str, agents: str, seed: int, steps: int) -> Recording:
    """The direct influences, read from the source, are true; those along longer paths unscored."""
    from gymnasium.spaces import Box

    env, true = _make_cognac(name)
    options: dict[str, Any] = {}
    if name == "sysadmin":  # machines that reboot in half of the steps finish no job
        options, steps = {"policies": lambda *_: 0, "explore": 0.2}, STEP_FACTORS[name] * steps
    if name == "flow":  # the environment's observations exceed the space that it declares
        env.observation_space = lambda _: Box(0, np.inf, (2, env.n_commodities))
    log = record_environment(env, agents, seed, steps, tabular=name != "flow", **options)
    return Recording(log, list_all_pairs(log) if true is None else true, list_all_pairs(log))


def _make_cognac(name: str) -> tuple[Any, Pairs | None]:
    from cognac.env.BinaryConsensus.env import BinaryConsensusNetworkEnvironment
    from cognac.env.FirefightingGraph import env as firefighting
    from cognac.env.MultiCommodityFlow.env import MultiCommodityFlowEnvironment
    from cognac.env.SysAdmin.env import SysAdminNetworkEnvironment

    ring = np.roll(np.eye(RING_SIZE), 1, axis=1)
    successors: Pairs = {(agent, (agent + 1) % RING_SIZE) for agent in range(RING_SIZE)}
    match name:
        case "sysadmin":  # a faulty machine infects its successor
            return SysAdminNetworkEnvironment(0.8 * ring.T), successors
        case "consensus":  # each reward compares a vote with the majority of all
            return BinaryConsensusNetworkEnvironment(0.8 * ring), None
        case "flow":  # a node pays for what its predecessors send to it
            env = MultiCommodityFlowEnvironment(ring + 0.5 * ring @ ring)
            return env, set(env.network.edges)
        case "firefighting_row":  # neighbours share a house
            neighbours: Pairs = {(agent, agent + 1) for agent in range(RING_SIZE - 1)}
            env = firefighting.RowFireFightingGraphEnvironment(RING_SIZE)
            return env, neighbours | {(target, source) for source, target in neighbours}
        case _:  # all four share the central house
            return firefighting.GridFireFightingGraphEnvironment(2, 2), None


ENVIRONMENTS: dict[str, Callable[[str, int, int], Recording]] = {
    **{
        name.rpartition("_")[0] + suffix: partial(record_mpe, name, continuous=bool(suffix))
        for name in MPE_NAMES
        for suffix in ("", "_continuous")
    },
    "lbforaging": partial(record_gymnasium, "lbforaging", "Foraging-5x5-2p-1f-coop-v3"),
    "rware": partial(record_gymnasium, "rware", "rware-tiny-2ag-v2"),
    **{
        f"cognac_{name}": partial(record_cognac, name)
        for name in ("sysadmin", "consensus", "flow", "firefighting_row", "firefighting_grid")
    },
}
