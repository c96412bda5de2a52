"""Train on a Mesa model, by setting its agents' attributes."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from operator import attrgetter
from typing import Any

from influence.errors import InputError, make_unknown_error
from influence.log import Name
from influence.validation import require_integer
from learners.action_spaces import ActionSpace
from learners.adapters.totals import RewardDecoder
from learners.controller import MultiAgentController
from learners.controller.stepping.inputs import read_reward

type Getter = str | Callable[[Any], Any]

MAX_IGNORED_ASSIGNMENTS = 1000  # per agent and step; more indicate a loop that awaits the change


@contextmanager
def _hold_attributes(attributes: Mapping[Any, Collection[str]]) -> Iterator[None]:
    """Ignore assignments to the listed attributes of each agent."""
    held = {id(agent): names for agent, names in attributes.items()}
    ignored_counts: Counter[int] = Counter()

    def wrap_setter(set_attribute: Callable[..., None]) -> Callable[..., None]:
        def set_unless_held(agent: Any, name: str, value: Any) -> None:
            if name not in held.get(id(agent), ()):
                set_attribute(agent, name, value)
                return
            ignored_counts[id(agent)] += 1
            if ignored_counts[id(agent)] > MAX_IGNORED_ASSIGNMENTS:
                raise InputError(
                    f"The model keeps assigning to {name!r} of agent {agent.unique_id}, which the "
                    "learner holds during a step. Give hold=False to let the model change it."
                )

        return set_unless_held

    originals: dict[Any, Any] = {cls: vars(cls).get("__setattr__") for cls in map(type, attributes)}
    for cls, setter in [(cls, cls.__setattr__) for cls in originals]:
        cls.__setattr__ = wrap_setter(setter)
    try:
        yield
    finally:
        for cls, original in originals.items():
            del cls.__setattr__
            if original:
                cls.__setattr__ = original


class MesaTrainer:
    """Connects a controller to a model. Agents are named by `unique_id`, and may come and go."""

    def __init__(
        self,
        model: Any,
        *,
        config: Mapping[str, ActionSpace] | None = None,
        reward: Getter = "reward",
        observe: Getter | None = None,
        cumulative: bool | None = None,
        hold: bool = True,
        **settings: Any,
    ) -> None:
        if isinstance(model, type) or not hasattr(model, "agents") or not hasattr(model, "running"):
            raise InputError(f"model is {model!r:.60}. Give an instance of a mesa.Model.")
        if not isinstance(config, Mapping) or not config:
            raise InputError(
                f"config is {config!r:.60}. Give each attribute with its levels, as in "
                "config={'move': ['C', 'D']}, or --set 'config.move=[\"C\", \"D\"]'."
            )
        self._model, self._config, self._reward, self._hold = model, config, reward, hold
        for name in (*config, reward, observe):
            if isinstance(name, str) and not any(hasattr(agent, name) for agent in model.agents):
                attributes = {key for agent in model.agents for key in vars(agent) if key[0] != "_"}
                raise make_unknown_error("agent attribute", name, sorted(attributes))
        self._observe = attrgetter(observe) if isinstance(observe, str) else observe
        self._get_reward = attrgetter(reward) if isinstance(reward, str) else reward
        self._decoder = RewardDecoder(reward, cumulative)
        self._agents = self._find_agents()
        spaces = {name: self._get_space(agent) for name, agent in self._agents.items()}
        self.controller = MultiAgentController(spaces, **settings)
        self._last_values = self._read_initial_values(self._agents)

    def _get_space(self, agent: Any) -> ActionSpace:
        return {
            name: levels for name, levels in self._config.items() if hasattr(agent, name)
        } or None

    def _find_agents(self) -> dict[Name, Any]:
        """Return the agents that have a configured attribute or a reward."""
        return {
            agent.unique_id: agent
            for agent in self._model.agents
            if self._get_space(agent) or self._has_reward(agent)
        }

    def _has_reward(self, agent: Any) -> bool:
        try:
            return self._get_reward(agent) is not None or isinstance(self._reward, str)
        except AttributeError:
            return False

    def _read_values(self) -> dict[Name, Any]:
        return {
            name: self._get_reward(agent)
            for name, agent in self._agents.items()
            if (callable(self._reward) and self._get_space(agent)) or self._has_reward(agent)
        }

    def _read_initial_values(self, names: Collection[Name]) -> dict[Name, float]:
        """Return the totals that agents start with. Before its first step, one may have none."""
        values = {}
        for name in names:
            with suppress(AttributeError, LookupError, TypeError, ValueError):
                values[name] = read_reward("", self._get_reward(self._agents[name]))
        return values

    def _synchronize_agents(self) -> None:
        controller, previous, self._agents = self.controller, self._agents, self._find_agents()
        for name in [name for name in previous if name not in self._agents]:
            controller.set_active(name, False)
        joined = [name for name in self._agents if name not in previous]
        new_names = [name for name in joined if name not in controller.pool.indices]
        controller.add_agents({name: self._get_space(self._agents[name]) for name in new_names})
        for name in joined:
            controller.set_active(name, True)
        self._last_values = self._last_values | self._read_initial_values(joined)

    def run_step(self) -> bool:
        """Take one step, and return whether the model is still running."""
        controller, agents, observations = self.controller, self._agents, None
        if self._observe:
            acting_names = (name for name in agents if name in controller.pool.learners)
            observations = {name: self._observe(agents[name]) for name in acting_names}
        actions = controller.select_actions(observations)
        for name, action in actions.items():
            for attribute, value in action.items():
                setattr(agents[name], attribute, value)
        held = {agents[name]: action for name, action in actions.items()}
        with _hold_attributes(held) if self._hold else nullcontext():
            self._model.step()
        values = self._read_values().items()
        after = {name: read_reward(f"agent {name!r}", value) for name, value in values}
        rewards = self._decoder.decode_rewards(self._last_values, after)
        self._last_values = after
        self._correct_logged_rewards()
        removed_names = actions.keys() - {agent.unique_id for agent in self._model.agents}
        controller.update(rewards, terminated=removed_names)
        self._synchronize_agents()
        if not self._model.running or controller.step_count == controller.settings.steps:
            self._decoder.require_unambiguous()
        return bool(self._model.running)

    def _correct_logged_rewards(self) -> None:
        """Replace the totals that were logged before they were recognised."""
        corrections, self._decoder.corrections = self._decoder.corrections, []
        if corrections:
            logged = self.controller.history.get_entries()["reward"]
            for row, rewards in zip(logged[::-1], corrections[::-1], strict=False):
                row[[self.controller.pool.indices[name] for name in rewards]] = [*rewards.values()]


def train_mesa_model(
    model: Any,
    *,
    steps: int,
    config: Mapping[str, ActionSpace],
    reward: Getter,
    observe: Getter | None = None,
    cumulative: bool | None = None,
    hold: bool = True,
    **settings: Any,
) -> MultiAgentController:
    """Let learners set attributes of a Mesa model's agents before each `model.step()`.

    Args:
        model: A `mesa.Model`. Its agents are named by their `unique_id`, and may come and go.
        steps: The number of steps. Training ends earlier if the model stops running.
        config: The attributes to set, each with its levels. An agent gets those that it has.
        reward: The attribute to read after each step, or a function of the agent.
        observe: An attribute, or a function of the agent, whose value its learner sees.
        cumulative: Whether `reward` is a running total. By default, its values decide.
        hold: Whether the model's own assignments to the `config` attributes are ignored during
            the step, so that the learners replace the agents' own decisions.
        **settings: The keywords of `MultiAgentController`, such as `learner` and `seed`.

    Returns:
        The trained controller, with its `graph` and `log`.

    Raises:
        InputError: No agent has one of the attributes, a reward is not a finite number, or a
            setting is invalid.
    """
    options: dict[str, Any] = {
        "observe": observe,
        "cumulative": cumulative,
        "hold": hold,
    } | settings
    steps = require_integer("steps", steps, 1)
    trainer = MesaTrainer(model, config=config, reward=reward, steps=steps, **options)
    for _ in range(steps):
        if not trainer.run_step():
            break
    return trainer.controller
