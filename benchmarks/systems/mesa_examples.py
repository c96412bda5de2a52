"""Mesa's examples with a fixed population, each with a configuration and a reward.

The examples have neither actions nor rewards, and several settle in a fixed point. Each recorder
therefore applies an action before every step, which "random" or "learning" agents choose.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

import learners
from benchmarks.systems import Pairs, Recording, list_all_pairs
from influence import AgentLog, Component, Log

SETTINGS: dict[str, dict[str, Any]] = {
    "random": {"learner": "random"},
    "learning": {"learner": "independent", "epsilon": 0.3},
}
ACTION_COUNT = 5
MOVES = ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0))

# Maps each agent's action to a row per agent: its components, and then its reward.
type StepFunction = Callable[[dict[Any, int]], Iterable[Sequence[float]]]


def _record_steps(
    members: Iterable[Any],
    run_step: StepFunction,
    agents: str,
    seed: int,
    steps: int,
    names: Sequence[str] = ("x", "y"),
) -> Log:
    """Log the components `names` of the Mesa agents `members`."""
    by_id = {member.unique_id: member for member in members}
    controller = learners.MultiAgentController(
        dict.fromkeys(by_id, ACTION_COUNT), seed=seed, steps=steps, **SETTINGS[agents]
    )
    table = np.empty((steps, len(by_id), len(names) + 1))
    for rows in table:
        actions = controller.select_actions()
        rows[:] = list(run_step({member: actions[key] for key, member in by_id.items()}))
        controller.update(dict(zip(by_id, rows[:, -1].tolist(), strict=True)))
    logs = (
        AgentLog(
            key,
            tuple(map(Component.from_values, names, columns[:-1], strict=True)),
            columns[-1].copy(),
        )
        for key, columns in zip(by_id, table.transpose(1, 2, 0), strict=True)
    )
    return Log(tuple(logs), np.arange(steps))


def _move_learners(actions: dict[Any, int], agents: str) -> None:
    """Move each learner by one cell. Random agents only follow the example's own random walk."""
    for agent, action in actions.items() if agents == "learning" else ():
        cell = agent.cell.connections.get(MOVES[action])
        if cell is not None and not cell.is_full:
            agent.cell = cell


def _list_neighbours(model: Any) -> Pairs:
    return {
        (other.unique_id, agent.unique_id)
        for agent in model.agents
        for other in agent.cell.neighborhood.agents
    }


def _list_opponents(members: Iterable[Any]) -> Pairs:
    """Return the pairs of agents of different classes."""
    pairs = product(members, repeat=2)
    return {
        (one.unique_id, other.unique_id) for one, other in pairs if type(one) is not type(other)
    }


def record_boltzmann(agents: str, seed: int, steps: int) -> Recording:
    """The position, and the change in wealth. Any two agents trade while they share a cell."""
    from mesa.examples.basic.boltzmann_wealth_model.model import BoltzmannScenario, BoltzmannWealth

    model = BoltzmannWealth(BoltzmannScenario(n=10, width=10, height=10, rng=seed))

    def run_step(actions: dict[Any, int]) -> Iterable[Any]:
        _move_learners(actions, agents)
        before = {agent: agent.wealth for agent in actions}
        model.step()
        return ((*agent.cell.coordinate, agent.wealth - wealth) for agent, wealth in before.items())

    log = _record_steps(model.agents, run_step, agents, seed, steps)
    return Recording(log, list_all_pairs(log), set())


def record_schelling(agents: str, seed: int, steps: int) -> Recording:
    """The position, and happiness, which any neighbour changes. Action 0 relocates the agent."""
    from mesa.examples.basic.schelling.model import Schelling, SchellingScenario

    model = Schelling(SchellingScenario(width=7, height=7, density=0.16, rng=seed))

    def run_step(actions: dict[Any, int]) -> Iterable[Any]:
        for agent, action in actions.items():
            agent.happy &= action != 0
        model.step()
        return ((*agent.cell.coordinate, agent.happy) for agent in actions)

    log = _record_steps(model.agents, run_step, agents, seed, steps)
    return Recording(log, list_all_pairs(log), set())


def record_boids(agents: str, seed: int, steps: int) -> Recording:
    """The position, and the number of boids in sight. The action and noise change the heading."""
    from mesa.examples.basic.boid_flockers.model import BoidFlockers, BoidsScenario

    model = BoidFlockers(BoidsScenario(population_size=6, width=60, height=60, speed=3, rng=seed))

    def run_step(actions: dict[Any, int]) -> Iterable[Any]:
        for agent, action in actions.items():
            agent.direction += model.rng.normal(0.5 * np.array(MOVES[action]), 0.6)
        model.step()
        return ((*agent.position, len(agent.neighbors)) for agent in actions)

    log = _record_steps(model.agents, run_step, agents, seed, steps)
    return Recording(log, list_all_pairs(log), set())


def _record_contagion(
    model: Any, active: Any, inactive: Any, agents: str, seed: int, steps: int
) -> Log:
    """Actions 0 and 1 make an agent `active`. Its reward is to be `active` after the step."""

    def run_step(actions: dict[Any, int]) -> Iterable[Any]:
        for agent, action in actions.items():
            agent.state = active if action < 2 else inactive
        model.step()
        return ((action < 2, agent.state == active) for agent, action in actions.items())

    return _record_steps(model.agents, run_step, agents, seed, steps, ["active"])


def record_virus(agents: str, seed: int, steps: int) -> Recording:
    """An infection can pass through several agents in one step, so other pairs are unscored."""
    from mesa.examples.basic.virus_on_network.agents import State
    from mesa.examples.basic.virus_on_network.model import VirusOnNetwork

    model = VirusOnNetwork(rng=seed)
    log = _record_contagion(model, State.INFECTED, State.SUSCEPTIBLE, agents, seed, steps)
    return Recording(log, _list_neighbours(model), list_all_pairs(log))


def record_life(agents: str, seed: int, steps: int) -> Recording:
    from mesa.examples.basic.conways_game_of_life.model import ConwaysGameOfLife

    model = ConwaysGameOfLife(4, 4, rng=seed)
    log = _record_contagion(model, 1, 0, agents, seed, steps)
    return Recording(log, _list_neighbours(model), set())


def record_dilemma(agents: str, seed: int, steps: int) -> Recording:
    """The prisoner's dilemma on a torus. The action is the agent's move."""
    from mesa.examples.advanced.pd_grid.model import PdGrid

    model = PdGrid(4, 4, activation_order="Sequential", rng=seed)
    log = learners.train_mesa_model(
        model,
        steps=steps,
        config={"move": ["C", "D"]},
        reward="score",
        cumulative=True,
        seed=seed,
        **SETTINGS[agents],
    ).log
    return Recording(log, _list_neighbours(model), set())


def record_wolf_sheep(agents: str, seed: int, steps: int) -> Recording:
    """The position, and the change in energy. A sheep that is eaten loses 10 and is relocated."""
    from mesa.examples.advanced.wolf_sheep.agents import Animal
    from mesa.examples.advanced.wolf_sheep.model import WolfSheep, WolfSheepScenario

    sizes = {"width": 9, "height": 9, "initial_sheep": 4, "initial_wolves": 2}
    model = WolfSheep(WolfSheepScenario(**sizes, sheep_reproduce=0, wolf_reproduce=0, rng=seed))
    model.datacollector.collect = lambda _: None  # it counts the grass patches in each step
    animals = [agent for agent in model.agents if isinstance(agent, Animal)]
    for animal in animals:
        animal.remove = partial(setattr, animal, "energy", 0)

    def run_step(actions: dict[Any, int]) -> Iterable[Any]:
        _move_learners(actions, agents)
        for animal in animals:
            if animal.energy == 0:
                animal.cell = model.grid.all_cells.select_random_cell()
            animal.energy = 10
        model.step()
        return ((*animal.cell.coordinate, animal.energy - 10) for animal in animals)

    log = _record_steps(animals, run_step, agents, seed, steps)
    # Two wolves or two sheep compete only through the prey or the grass.
    return Recording(log, _list_opponents(animals), list_all_pairs(log))


def record_sugarscape(agents: str, seed: int, steps: int) -> Recording:
    """The position, and the change in welfare from harvest and trade, given new endowments."""
    from mesa.examples.advanced.sugarscape_g1mt.model import SugarscapeG1mt

    model = SugarscapeG1mt(initial_population=5, vision_min=2, vision_max=3, rng=seed)

    def run_step(actions: dict[Any, int]) -> Iterable[Any]:
        for agent, action in actions.items():
            agent.sugar, agent.spice = model.rng.integers(25, 51, 2).tolist()
            # Action 0 relocates a trader within the 12 by 12 cells around the map's centre.
            if action == 0 or not all(19 <= value < 31 for value in agent.cell.coordinate):
                agent.cell = model.grid[tuple(model.rng.integers(19, 31, 2).tolist())]
        before = [agent.calculate_welfare(agent.sugar, agent.spice) for agent in actions]
        model.step()
        return (
            (*agent.cell.coordinate, agent.calculate_welfare(agent.sugar, agent.spice) - welfare)
            for agent, welfare in zip(actions, before, strict=True)
        )

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a mean of no prices
        log = _record_steps(model.agents, run_step, agents, seed, steps)
    return Recording(log, list_all_pairs(log), set())


def record_alliances(agents: str, seed: int, steps: int) -> Recording:
    """The power and the position, and the utility of the best alliance that a partner accepts."""
    from mesa.examples.advanced.alliance_formation.model import MultiLevelAllianceModel

    model = MultiLevelAllianceModel(n=5, rng=seed)

    def compute_utility(agent: Any) -> float:
        partners = (other for other in model.agents if other is not agent)
        alliances = (model.calculate_shapley_value((agent, other)) for other in partners)
        return max((alliance[0] for alliance in alliances if alliance), default=0.0)

    def run_step(actions: dict[Any, int]) -> Iterable[Any]:
        # The example has no dynamics, so each step draws new values; the action shifts a position.
        for agent, action in actions.items():
            agent.power, agent.position = model.rng.normal([0.5, 0.4 + 0.05 * action], 0.1)
        return ((agent.power, agent.position, compute_utility(agent)) for agent in actions)

    log = _record_steps(model.agents, run_step, agents, seed, steps, ["power", "position"])
    return Recording(log, list_all_pairs(log), set())


def record_civil_violence(agents: str, seed: int, steps: int) -> Recording:
    """The position. A citizen's reward is to be active, and a cop's to see an arrested citizen."""
    from mesa.examples.advanced.epstein_civil_violence.agents import Citizen, CitizenState
    from mesa.examples.advanced.epstein_civil_violence.model import (
        EpsteinCivilViolence,
        EpsteinScenario,
    )

    settings = {"citizen_vision": 2, "cop_vision": 2, "max_jail_term": 2, "rng": seed}
    scenario = EpsteinScenario(citizen_density=0.05, cop_density=0.03, **settings)
    model = EpsteinCivilViolence(10, 10, scenario)
    citizens = list(model.agents_by_type[Citizen])

    def get_reward(agent: Any) -> bool:
        if agent in citizens:
            return agent.state == CitizenState.ACTIVE
        states = (other.state for other in agent.neighborhood.agents if other in citizens)
        return CitizenState.ARRESTED in states

    def run_step(actions: dict[Any, int]) -> Iterable[Any]:
        _move_learners(actions, agents)
        for citizen in citizens:
            citizen.grievance = 0.5 * model.rng.random()
        model.step()
        return ((*agent.cell.coordinate, get_reward(agent)) for agent in actions)

    log = _record_steps(model.agents, run_step, agents, seed, steps)
    # Two cops or two citizens affect each other only by changing the ratio of cops in sight.
    return Recording(log, _list_opponents(model.agents), list_all_pairs(log))


MESA_EXAMPLES: dict[str, Callable[[str, int, int], Recording]] = {
    f"mesa_{record.__name__.removeprefix('record_')}": record
    for record in (
        *(record_boltzmann, record_schelling, record_boids, record_virus, record_life),
        *(record_dilemma, record_wolf_sheep, record_sugarscape, record_alliances),
        record_civil_violence,
    )
}
