"""The controller's step-by-step interface, for systems that are written in Python."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from influence.errors import InputError
from influence.log import Name
from influence.output import archives
from influence.output.directories import create_output_directory
from learners.action_spaces import ActionCodec, ActionSpace, SavedActionSpace
from learners.base import State
from learners.controller.factory import SystemHooks
from learners.controller.runtime import ControllerRuntime
from learners.controller.settings import Settings
from learners.controller.stepping.stepper import NO_AGENTS, Stepper
from learners.serialization import Encoder, decode_value
from learners.strict_settings import read_settings

DEFAULT_STEPS = 10_000
FORMAT_VERSION = 1


class MultiAgentController(ControllerRuntime):
    """Runs a learner for each agent of any system, and detects who influences whom.

    Call `select_actions` and `update` in turn.

    Args:
        action_spaces: Each agent's action space by name: a count, a list of levels (floats are
            ordered, anything else is a label), a dict of those by component, a `Space`, or a
            Gymnasium space. None declares a target that receives rewards but does not act.
        known_edges: For `learner="apriori"`: Edges, or tuples (source, target) or
            (source, component, target).
        history_limit: The number of recent steps to keep. By default, all are kept.
        hooks: What a built-in scenario adds, such as positions.
        **settings: `learner`, `seed`, `steps`, `detector`, `window` and the other settings that
            `influence list` shows for all scenarios. Exploration is scheduled over `steps`
            (default: 10,000), and the controller keeps working after them.

    Raises:
        InputError: A name, an action space or a setting is invalid.
    """

    def __init__(
        self,
        action_spaces: Mapping[Name, ActionSpace],
        *,
        known_edges: Iterable[Any] = (),
        history_limit: int | None = None,
        hooks: SystemHooks | None = None,
        **settings: Any,
    ) -> None:
        hooks = hooks or SystemHooks()
        if not isinstance(action_spaces, Mapping) or not action_spaces:
            raise InputError(
                f"action_spaces is {action_spaces!r:.80}. Give a dict such as {{'a': 2, 'b': 3}}."
            )
        codecs = [ActionCodec(name, space) for name, space in action_spaces.items()]
        if not any(codec.space.axes for codec in codecs):
            raise InputError("action_spaces has no agent that acts. Give at least one space.")
        super().__init__(
            {codec.agent_name: codec.space for codec in codecs},
            hooks.settings or read_settings(Settings, settings, steps=DEFAULT_STEPS),
            hooks,
            known_edges,
            history_limit,
        )
        self._stepper = Stepper(self, codecs)

    def select_actions(
        self,
        observations: Mapping[Name, Any] | None = None,
        action_masks: Mapping[Name, Any] | None = None,
    ) -> dict[Name, Any]:
        """Choose the actions of the next step.

        Args:
            observations: Each agent's observation: a hashable value, or an array, list or dict,
                which is compared by its contents. If given, exactly the active agents that it
                names act. Otherwise all active agents act whose episode has not ended.
            action_masks: For some agents, a 0 or 1 per action, or such a mask per component.

        Returns:
            Each acting agent's action, in the form of its action space.

        Raises:
            InputError: An agent is unknown, a mask allows no action, an agent has more than
                `max_states` observations, or the previous step awaits its `update`. The
                controller is then unchanged.
        """
        return self._stepper.select_actions(observations, action_masks)

    def update(
        self,
        rewards: Mapping[Name, float] | float,
        *,
        next_observations: Mapping[Name, Any] | None = None,
        terminated: Collection[Name] | bool = NO_AGENTS,
        truncated: Collection[Name] | bool = NO_AGENTS,
    ) -> None:
        """Learn from the step's rewards. This blocks while a round of detection runs.

        Args:
            rewards: The rewards by name, or one number for the team. The first step may add
                targets that do not act; an agent without a reward then learns from their sum.
            next_observations: The observations after the step. Only truncation uses them.
            terminated: The agents whose episode reached its end, as names, as a dict of flags,
                or as True for all. Their last update has no future value.
            truncated: The agents whose episode was cut off, in the same forms. Their last update
                takes its future value from `next_observations`.

        Raises:
            InputError: A reward is missing or not finite, an agent is unknown, or no step awaits
                its rewards. The controller is then unchanged.
        """
        self._stepper.update_learners(rewards, next_observations, terminated, truncated)

    def get_greedy_actions(
        self,
        observations: Mapping[Name, Any] | None = None,
        action_masks: Mapping[Name, Any] | None = None,
    ) -> dict[Name, Any]:
        """Look up the learned policies' actions, without exploring, learning or logging.

        Args:
            observations: As in `select_actions`.
            action_masks: As in `select_actions`.

        Returns:
            Each agent's action. An agent without a policy for its observation repeats its last
            action, or takes the first that its mask allows.

        Raises:
            InputError: An agent is unknown, or a mask allows no action.
        """
        return self._stepper.get_greedy_actions(observations, action_masks)

    def add_agents(self, action_spaces: Mapping[Name, ActionSpace]) -> None:
        """Add agents that were not known at the start. They take part from the next step on.

        Args:
            action_spaces: Their action spaces by name, as for the constructor.

        Raises:
            InputError: A name is taken, or a space is invalid.
        """
        for name in action_spaces.keys() & self.pool.indices.keys():
            raise InputError(f"Agent {name!r} exists. Call set_active({name!r}, True) instead.")
        if action_spaces:
            self._stepper.add_agents([ActionCodec(*item) for item in action_spaces.items()])

    def set_active(self, name: Name, active: bool) -> None:
        if self._stepper.awaits_update:
            self.pool.get_index(name)
            self._stepper.deferred_presence[name] = bool(active)
        else:
            super().set_active(name, active)
            self._stepper.schedules.record_presence(name, active)

    def get_state(self) -> State:
        spaces = {codec.agent_name: codec.to_saved_space() for codec in self._stepper.codecs}
        stepper_state = self._stepper.get_state()
        return super().get_state() | {"action_spaces": spaces, "stepper": stepper_state}

    def set_state(self, state: State) -> None:
        saved = {name: SavedActionSpace(*space) for name, space in state["action_spaces"].items()}
        current = [(codec.agent_name, codec.to_saved_space()) for codec in self._stepper.codecs]
        if [*saved.items()][: len(current)] != current or state["learner"] != self.settings.learner:
            raise InputError(
                f"The state belongs to a {state['learner']} controller with the agents "
                f"{[*saved]!r:.200}. Create this one with the same learner and action spaces."
            )
        self.add_agents(dict([*saved.items()][len(current) :]))
        super().set_state(state)
        self._stepper.set_state(state.get("stepper", {}))

    def save(self, directory: str | Path) -> Path:
        """Write the controller to a new directory, at any time, even between the halves of a step.

        Args:
            directory: A directory that does not exist or is empty.

        Returns:
            The directory.

        Raises:
            InputError: The directory is in use, or the controller holds objects of your own.
        """
        with create_output_directory(Path(directory)) as temporary_directory:
            fields = self.write_state(temporary_directory)
            if fields["unsaved"]:
                raise InputError(
                    f"This controller holds {fields['unsaved'][0]}, and code is not saved. Use "
                    "built-in learners and plain values, or store the controller with pickle."
                )
            archives.write_manifest(temporary_directory, FORMAT_VERSION, fields)
        return Path(directory)

    @classmethod
    def load(cls, directory: str | Path) -> Self:
        """Open a saved controller, which continues with identical results. No code is imported.

        Args:
            directory: A directory that `save` or `influence run FILE.py:FUNCTION --out` created.

        Returns:
            The controller.

        Raises:
            InputError: A file is missing or damaged, or the directory holds a scenario's run.
        """
        manifest = archives.read_manifest(Path(directory), FORMAT_VERSION)
        if "controller" not in manifest:
            raise InputError(f"{directory} holds a scenario's run. Open it with scenarios.load().")
        if manifest["unsaved"]:
            raise InputError(
                f"{directory} used {manifest['unsaved'][0]}, which is saved only as text. Read the "
                "run with scenarios.load(); it cannot be continued."
            )
        return cls.read_state(Path(directory), manifest)

    def write_state(self, directory: Path) -> dict[str, Any]:
        """Write the arrays into `directory`, and return the fields for its manifest."""
        encoder = Encoder()
        values = {
            "known_edges": self.known_edges,
            "history_limit": self.history.limit,
            "settings": self.settings.model_dump(exclude_unset=True),
            "state": self.get_state(),
        }
        fields = {key: encoder.encode_value(value) for key, value in values.items()}
        archives.write_arrays(encoder.arrays, directory)
        learners = [f"the learner of {name}" for name in self.pool.replaced_names]
        return {"controller": fields, "unsaved": sorted({*encoder.substitutes, *learners})[:10]}

    @classmethod
    def read_state(cls, directory: Path, manifest: dict[str, Any]) -> Self:
        """Return the controller that `write_state` wrote."""
        arrays = archives.read_arrays(directory)
        values = {key: decode_value(value, arrays) for key, value in manifest["controller"].items()}
        saved_spaces = values["state"]["action_spaces"]
        controller = cls(
            {name: SavedActionSpace(*space) for name, space in saved_spaces.items()},
            known_edges=values["known_edges"],
            history_limit=values["history_limit"],
            **values["settings"] | ({"measure": None} if manifest["unsaved"] else {}),
        )
        controller.set_state(values["state"])
        return controller

    def __repr__(self) -> str:
        counts = f"{len(self.pool.learners)} agents, {self.step_count:,} steps"
        return f"<MultiAgentController: {self.settings.learner}, {counts}>"
