"""The schema of a scene file. Lengths are in metres, angles in degrees; x is east, y is north."""

import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from influence.errors import InputError, make_unknown_error
from learners.strict_settings import Fraction, StrictModel, validate_model

BUILT_IN = Path(__file__).parent / "scenes"
MAX_CAMERAS = 10_000
MAX_CONFIGURATIONS = 4096
MAX_CELLS = 5_000_000

Positive = Annotated[float, Field(gt=0, le=1e6)]
Metres = Annotated[float, Field(ge=-1e7, le=1e7)]
Pan = Annotated[float, Field(ge=0, le=360)]
Tilt = Annotated[float, Field(ge=0, le=90)]


class Optics(StrictModel):
    """`sensor` has the unit of zoom, the focal length. `north` is the pan that faces north."""

    height: Positive = 10
    sensor: tuple[Positive, Positive] = (12, 9)
    range: Positive = 20
    north: Pan = 30


class Grid(StrictModel):
    """The levels of discrete cameras. A tilt of 0 points straight down."""

    pan: tuple[Pan, ...] = tuple(range(0, 360, 30))
    tilt: tuple[Tilt, ...] = (0, 35, 70)
    zoom: tuple[Positive, ...] = (12, 18)

    @field_validator("*")
    @classmethod
    def _validate_levels(cls, levels: tuple[float, ...]) -> tuple[float, ...]:
        if not levels or sorted(set(levels)) != list(levels):
            raise ValueError("give one or more distinct levels, in ascending order.")
        return levels

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        size = len(self.pan) * len(self.tilt) * len(self.zoom)
        if size > MAX_CONFIGURATIONS:
            raise ValueError(f"{size:,} configurations. Give at most {MAX_CONFIGURATIONS:,}.")
        return self


class Ranges(StrictModel):
    """The bounds of continuous cameras."""

    pan: tuple[Pan, Pan] = (0, 360)
    tilt: tuple[Tilt, Tilt] = (20, 70)
    zoom: tuple[Positive, Positive] = (12, 18)

    @field_validator("*")
    @classmethod
    def _validate_bounds(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        if bounds[0] >= bounds[1]:
            raise ValueError("give a lower bound, then a higher one.")
        return bounds


class Mount(StrictModel):
    name: str = Field(min_length=1)
    x: Metres
    y: Metres


class Pillar(StrictModel):
    """A square centred on (x, y) that occludes the cells behind it."""

    x: Metres
    y: Metres
    side: Positive


class Stream(StrictModel):
    """Straight lanes, each of which receives a new target with probability `rate` per step.

    `lanes` are x values for a stream from the south or north, and otherwise y values. `span` is
    their interval on the other axis, along which targets advance by `speed` per step.
    """

    enters: Literal["south", "north", "west", "east"]
    lanes: tuple[Metres, ...] = Field(min_length=1)
    rate: Fraction
    span: tuple[Metres, Metres] = (-30, 30)
    speed: float = Field(1, ge=1e-3, le=1e6)

    @property
    def cell_count(self) -> int:
        return round((self.span[1] - self.span[0]) / self.speed)

    @model_validator(mode="after")
    def _validate_span(self) -> Self:
        if self.cell_count < 1:
            raise ValueError("span must rise, by at least one step at this speed.")
        return self


class Change(StrictModel):
    """A change of the scene, applied before `step`.

    A camera moves to (x, y), joins at (x, y) or fails, or a stream (numbered from 1) shifts by (x,
    y).
    """

    step: int = Field(ge=1)
    kind: Literal["move", "join", "fail", "shift"]
    camera: str | None = None
    stream: int | None = Field(None, ge=1)
    x: Metres | None = None
    y: Metres | None = None

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        required = {"fail": ["camera"], "shift": ["stream", "x", "y"]}.get(self.kind)
        required = required or ["camera", "x", "y"]
        provided = [key for key in ("camera", "stream", "x", "y") if getattr(self, key) is not None]
        if provided != required:
            raise ValueError(f"a {self.kind} takes exactly: step, kind, {', '.join(required)}.")
        return self


class Scene(StrictModel):
    """The validated contents of a scene file.

    Attributes:
        name: The name of the scenario.
        optics: The parameters that all cameras share.
        grid: The levels of discrete configurations.
        ranges: The bounds of continuous configurations.
        cameras: The names and positions of the cameras that are present at step 0.
        pillars: The obstacles.
        streams: The streams of targets.
        changes: The scheduled changes.
        settings: Default values for `CameraSettings`.
    """

    name: str = "scene"
    optics: Optics = Optics()
    grid: Grid = Grid()
    ranges: Ranges = Ranges()
    cameras: tuple[Mount, ...] = Field(min_length=2, max_length=MAX_CAMERAS)
    pillars: tuple[Pillar, ...] = ()
    streams: tuple[Stream, ...] = Field(min_length=1)
    changes: tuple[Change, ...] = ()
    settings: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_scene(self) -> Self:
        for name, count in Counter(mount.name for mount in self.cameras).items():
            if count > 1:
                raise ValueError(f"two cameras are called {name!r}. Give each its own name.")
        cell_count = sum(stream.cell_count * len(stream.lanes) for stream in self.streams)
        if cell_count > MAX_CELLS:
            raise ValueError(
                f"streams have {cell_count:,} cells for targets, and the limit is {MAX_CELLS:,}. "
                "Shorten their span or raise their speed."
            )
        named_positions = [(mount.name, mount.x, mount.y) for mount in self.cameras]
        named_positions += [
            (change.camera, change.x or 0, change.y or 0)
            for change in self.changes
            if change.camera and change.kind != "fail"
        ]
        positions = np.array([position for _, *position in named_positions])
        for number, pillar in enumerate(self.pillars, 1):
            inside = np.abs(positions - (pillar.x, pillar.y)).max(axis=1) <= pillar.side / 2
            if inside.any():
                name = named_positions[inside.argmax()][0]
                raise ValueError(f"camera {name!r} stands inside pillars[{number}]. Move one.")
        active_names = {mount.name for mount in self.cameras}
        for change in self.sorted_changes:
            if change.stream and change.stream > len(self.streams):
                raise ValueError(f"changes: give a stream from 1 to {len(self.streams)}.")
            if change.kind in ("move", "fail") and change.camera not in active_names:
                error = make_unknown_error("camera", change.camera, sorted(active_names))
                raise ValueError(f"changes, at step {change.step}: {error}")
            if change.kind == "join" and change.camera in active_names:
                raise ValueError(
                    f"changes, at step {change.step}: {change.camera!r} joins while it is there. "
                    "Give it another name, or use kind 'move'."
                )
            if change.kind in ("join", "fail"):
                active_names ^= {str(change.camera)}
        return self

    @property
    def sorted_changes(self) -> list[Change]:
        return sorted(self.changes, key=lambda change: change.step)

    @property
    def names(self) -> list[str]:
        """The names of all cameras, including those that join later."""
        joining = [str(change.camera) for change in self.sorted_changes if change.kind == "join"]
        return list(dict.fromkeys([mount.name for mount in self.cameras] + joining))

    def get_state_at(self, step: int) -> Scene:
        """Return the scene with all changes up to and including `step` applied."""
        mounts, streams = {mount.name: mount for mount in self.cameras}, list(self.streams)
        for change in self.sorted_changes:
            x, y, camera = change.x or 0, change.y or 0, str(change.camera)
            if change.step > step:
                break
            if change.stream:
                stream = streams[change.stream - 1]
                across, along = (x, y) if stream.enters in ("south", "north") else (y, x)
                lanes = tuple(lane + across for lane in stream.lanes)
                span = (stream.span[0] + along, stream.span[1] + along)
                streams[change.stream - 1] = stream.model_copy(
                    update={"lanes": lanes, "span": span}
                )
            elif change.kind == "fail":
                del mounts[camera]
            else:
                mounts[camera] = Mount(name=camera, x=x, y=y)
        updated_fields = {
            "cameras": tuple(mounts.values()),
            "streams": tuple(streams),
            "changes": (),
        }
        return self.model_copy(update=updated_fields)


def read_scene(source: str | Path | Scene | dict[str, Any]) -> Scene:
    """Load and validate a scene.

    Args:
        source: The name of a built-in scene, the path or the contents of a TOML file, or a `Scene`.

    Returns:
        The validated scene.

    Raises:
        InputError: The file cannot be read, or its contents are invalid.
    """
    if isinstance(source, Scene):
        return source
    if isinstance(source, dict):
        return validate_model(Scene, source, "Scene")
    if not isinstance(source, str | Path):
        raise InputError(f"The scenario is {source!r:.60}. Give a name or a scene file.")
    built_in = {path.stem: path for path in BUILT_IN.glob("*.toml")}
    path = built_in.get(source, Path(source)) if isinstance(source, str) else source
    try:
        contents = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a scene (TOML in UTF-8): {error}") from None
    return validate_model(Scene, {"name": path.stem} | contents, str(path))
