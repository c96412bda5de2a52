"""Cameras in a scene, as a Mesa model."""

import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.errors import InputError
from influence.graph import Edge
from learners.controller.arrays import ControllerArrays
from learners.controller.tile_kernels import build_tile_arrays, can_use_tile_kernels
from scenarios.cameras import kernels
from scenarios.cameras.layout import Layout
from scenarios.cameras.rules import Rules
from scenarios.cameras.scene import Grid, Ranges, Scene, read_scene
from scenarios.cameras.settings import CameraSettings, read_camera_settings
from scenarios.core.agent import ScenarioAgent
from scenarios.core.model import ScenarioModel
from scenarios.core.world import Optimum
from scenarios.space import Axis, Space

# The grid that approximates continuous configurations in the true graph and the optimum.
LATTICE_SHAPE = (37, 6, 2)


def build_camera_space(grid: Grid, ranges: Ranges, settings: CameraSettings) -> Space:
    relative, continuous = settings.actions == "relative", settings.configurations == "continuous"
    if relative and continuous:
        raise InputError("actions=relative needs configurations=grid. Set actions=absolute.")
    axes = []
    for name in ("pan", "tilt", "zoom"):
        levels = tuple(
            int(level) if level == int(level) else level for level in getattr(grid, name)
        )
        kind: Any = "circular" if name == "pan" else "ordered"
        axes.append(Axis(name, levels, kind, getattr(ranges, name)))
    return Space(tuple(axes), relative, continuous)


class Camera(ScenarioAgent):
    """A camera agent, whose components are `pan`, `tilt` and `zoom`."""


class CameraModel(ScenarioModel):
    """A Mesa model of cameras in a scene.

    Args:
        scene: "scn1", "scn2", "scn3", the path or the contents of a scene file, or a `Scene`.
        agents: A custom agent class for some cameras, by name.
        **options: Fields of `CameraSettings`. They override the scene's settings.

    Raises:
        InputError: The scene or a setting is invalid.
    """

    picture_kind = "cameras"
    settings: CameraSettings

    def __init__(
        self,
        scene: str | Path | Scene | dict[str, Any] = "scn3",
        *,
        agents: Mapping[str, type[ScenarioAgent]] | None = None,
        **options: Any,
    ) -> None:
        self._source_scene = scene = read_scene(scene)
        settings = read_camera_settings(scene.settings, options)
        if settings.changes:
            scene = read_scene(dict(scene) | {"changes": scene.changes + settings.changes})
        self.scene = scene
        self._change_steps = sorted({change.step for change in scene.changes})
        self._applied_change_count = 0
        space = build_camera_space(scene.grid, scene.ranges, settings)
        super().__init__(scene.name, settings, scene.names, space, Camera, agents)
        for agent in self.all_agents[len(scene.cameras) :]:
            super().set_presence(agent, False)
        self._rebuild_layout(is_initial=True)

    def set_presence(self, agent: ScenarioAgent, present: bool) -> None:
        super().set_presence(agent, present)
        self._rebuild_layout()

    def _rebuild_layout(self, is_initial: bool = False) -> None:
        self.layout = layout = Layout(self._get_active_scene(), list(self.named))
        space, goal = self.space, kernels.GOALS.index(self.settings.goal)
        if is_initial:
            self.words = self._sample_initial_targets()
        levels: list[Any] = [np.array(axis.levels, float) for axis in space.axes]
        if space.continuous:
            levels = [
                np.linspace(*axis.bounds, level_count)
                for axis, level_count in zip(space.axes, LATTICE_SHAPE, strict=True)
            ]
        self.rules = Rules(layout, goal, np.stack(np.meshgrid(*levels, indexing="ij"), axis=-1))
        grid = self.rules.candidates.reshape(-1, 3)
        self.masks = layout.compute_masks(grid[:1] if space.continuous else grid)
        slots = np.zeros(len(layout.slot_word), kernels.SLOT)
        slots["word"] = layout.slot_word
        by_word = np.argsort(layout.slot_word, kind="stable")
        for word_slots in np.split(by_word, np.flatnonzero(np.diff(layout.slot_word[by_word])) + 1):
            slots["next_on_word"][word_slots] = np.roll(word_slots, 1)
        self._simulation = goal, self.words, slots, layout.slot_bounds, self.masks

    def _get_active_scene(self) -> Scene:
        scene, present = self.scene.get_state_at(self.step_index), self.seats["present"]
        active_mounts = tuple(
            mount for mount in scene.cameras if present[self.named[mount.name].index]
        )
        return scene.model_copy(update={"cameras": active_mounts})

    def _sample_initial_targets(self) -> NDArray[np.void]:
        layout, rng = self.layout, np.random.default_rng(self.settings.make_seed("targets"))
        first_cells = layout.bit == 0
        words = np.zeros(first_cells.sum(), kernels.LANE_WORD)
        words["targets"] = layout.pack_flags(rng.random(len(layout.rate)) < layout.rate)
        words["rng_state"] = rng.integers(2**64, size=len(words), dtype=np.uint64)
        words["rate"] = layout.rate[first_cells]
        words["is_entry"] = layout.index_in_lane[first_cells] == 0
        return words

    def _get_geometry(self) -> tuple[NDArray[Any], ...]:
        layout, scratch = self.layout, np.empty_like(self.points)
        return (
            layout.sight_lines,
            layout.sight_line_bounds,
            layout.optics,
            self.space.bounds,
            scratch,
        )

    def advance_world(self) -> None:
        if self.space.continuous:
            kernels.update_continuous_masks(self._get_geometry(), self.points, self.masks)
        kernels.advance_cameras(self._simulation, self.seats)

    def can_compile(self) -> bool:
        if self.space.continuous:
            return can_use_tile_kernels(self.controller.pool)
        return self.controller.get_kernel_family() == "q_learning"

    def run_compiled(self, arrays: ControllerArrays, start: int, stop: int) -> None:
        if self.space.continuous:
            geometry, tiles = self._get_geometry(), build_tile_arrays(self.controller.pool)
            kernels.run_continuous_steps(self._simulation, geometry, arrays, tiles, start, stop)
        else:
            kernels.run_camera_steps(self._simulation, arrays, start, stop)

    def get_target_positions(self) -> NDArray[np.float64]:
        """Return the (x, y) of every target in the scene."""
        layout = self.layout
        return layout.cell_positions[
            self.words["targets"][layout.word] >> layout.bit & np.uint64(1) > 0
        ]

    def expected_reward(self) -> float:
        if self.space.continuous:
            kernels.update_continuous_masks(self._get_geometry(), self.points, self.masks)
        return self.rules.compute_expected_total(self.masks, self.seats["configuration"])

    def optimum(self) -> Optimum:
        bound, value, _ = self.rules.maximum
        if self.space.continuous:
            return Optimum(value, "best on a lattice")
        if not math.isclose(bound, value):
            return Optimum(bound, "upper bound")
        # For novelty, moving cameras can find more targets than any fixed configuration.
        return Optimum(value, "best fixed views" if self.settings.goal == "novelty" else "exact")

    def true_edges(self) -> list[Edge]:
        return self.rules.true_edges(list(self.named), self.space.names)

    def reward_range(self) -> tuple[float, float]:
        return 0.0, float(max(1, self._max_visible_cells))

    @cached_property
    def _max_visible_cells(self) -> int:
        """The maximum number of cells in one camera's range, before or after any change."""
        steps = (0, *self._change_steps)
        layouts = (Layout(self.scene.get_state_at(step), self.scene.names) for step in steps)
        return max(np.diff(layout.sight_line_bounds).max() for layout in layouts)

    def positions(self) -> NDArray[np.float64]:
        mounts = {
            mount.name: (mount.x, mount.y)
            for mount in self.scene.get_state_at(self.step_index).cameras
        }
        absent_position = (1e9, 1e9)
        return np.array([mounts.get(name, absent_position) for name in self.named], float)

    def change_steps(self) -> list[int]:
        return self._change_steps

    def arrival(self, index: int) -> int:
        if index < len(self.scene.cameras):
            return 0
        name = self.scene.names[index]
        return min(change.step for change in self.scene.changes if change.camera == name)

    def change_world(self) -> None:
        due_changes = [
            change
            for change in self.scene.sorted_changes[self._applied_change_count :]
            if change.step <= self.step_index
        ]
        self._applied_change_count += len(due_changes)
        for change in due_changes:
            if change.kind in ("join", "fail"):
                super().set_presence(self.named[str(change.camera)], change.kind == "join")
            elif change.kind == "move":
                self.controller.strategy.notify_change()
        if due_changes:
            self._rebuild_layout()

    def world_arrays(self) -> dict[str, NDArray[Any]]:
        return {"words": self.words}

    def source(self) -> dict[str, Any]:
        return self._source_scene.model_dump(mode="json")
