"""A camera scene in plain Mesa, in which every camera and target is a Python agent.

It is the baseline of the speed benchmark, and the tests' reference for the geometry.
"""

import itertools
import math
from collections import Counter

import mesa

from scenarios.cameras.scene import Scene

HEADINGS = {"south": (0, 1), "north": (0, -1), "west": (1, 0), "east": (-1, 0)}


def intersects_pillar(start, end, pillar) -> bool:
    """Return whether a segment intersects a square, by the separating axis test."""
    half = pillar.side / 2
    for axis, centre in enumerate((pillar.x, pillar.y)):
        low, high = sorted((start[axis], end[axis]))
        if high < centre - half or low > centre + half:
            return False
    dx, dy = end[0] - start[0], end[1] - start[1]
    distance = dx * (pillar.y - start[1]) - dy * (pillar.x - start[0])
    return abs(distance) <= half * (abs(dx) + abs(dy))


def is_visible(scene: Scene, mount, pan, tilt, zoom, x, y) -> bool:
    optics = scene.optics
    dx, dy = x - mount.x, y - mount.y
    if dx * dx + dy * dy > optics.range**2:
        return False
    heading, tilt = math.radians(pan - optics.north), math.radians(tilt)
    forward = dx * math.sin(heading) + dy * math.cos(heading)
    sideways = dx * math.cos(heading) - dy * math.sin(heading)
    depth = forward * math.sin(tilt) + optics.height * math.cos(tilt)
    vertical = forward * math.cos(tilt) - optics.height * math.sin(tilt)
    width, height = optics.sensor
    if abs(sideways) > width / 2 * depth / zoom or abs(vertical) > height / 2 * depth / zoom:
        return False
    return not any(
        intersects_pillar((mount.x, mount.y), (x, y), pillar) for pillar in scene.pillars
    )


class Target(mesa.Agent):
    def __init__(self, model, stream, lane, cell):
        super().__init__(model)
        east, north = HEADINGS[stream.enters]
        start = stream.span[0] if east + north > 0 else stream.span[1]
        along = start + (east + north) * stream.speed * (cell + 0.5)
        self.x, self.y = (along, lane) if east else (lane, along)
        self.velocity = east * stream.speed, north * stream.speed
        self.remaining_cells = stream.cell_count - cell

    def step(self):
        self.x += self.velocity[0]
        self.y += self.velocity[1]
        self.remaining_cells -= 1
        if not self.remaining_cells:
            self.remove()


class Camera(mesa.Agent):
    def __init__(self, model, mount):
        super().__init__(model)
        self.mount = mount
        self.values = [0.0] * len(model.grid)

    def step(self):
        actions = range(len(self.values))
        if self.random.random() >= self.model.epsilon:
            best = max(self.values)
            actions = [action for action in actions if self.values[action] == best]
        self.action = self.random.choice(actions)

    def observe_targets(self, targets):
        scene, (pan, tilt, zoom) = self.model.scene, self.model.grid[self.action]
        self.seen = [t for t in targets if is_visible(scene, self.mount, pan, tilt, zoom, t.x, t.y)]

    def update_values(self, viewers):
        reward = sum(viewers[target] > 1 for target in self.seen)
        self.values[self.action] += 0.1 * (reward - self.values[self.action])


class PlainCameras(mesa.Model):
    def __init__(self, scene: Scene, rng=0, epsilon=0.5):
        super().__init__(rng=rng)
        self.scene, self.epsilon = scene, epsilon
        self.grid = list(itertools.product(scene.grid.pan, scene.grid.tilt, scene.grid.zoom))
        self.cameras = [Camera(self, mount) for mount in scene.cameras]
        for stream in scene.streams:
            for cell in range(stream.cell_count):
                self.spawn_targets(stream, cell)

    def spawn_targets(self, stream, cell):
        for lane in stream.lanes:
            if self.random.random() < stream.rate:
                Target(self, stream, lane, cell)

    def step(self):
        self.agents.do("step")
        for stream in self.scene.streams:
            self.spawn_targets(stream, 0)
        targets = list(self.agents_by_type[Target])
        for camera in self.cameras:
            camera.observe_targets(targets)
        viewers = Counter(target for camera in self.cameras for target in camera.seen)
        for camera in self.cameras:
            camera.update_values(viewers)
