"""The families of features. Each is a function that screens one target and yields its proposals."""

from collections.abc import Callable, Iterable

from influence.detectors.calibrated.search.families.delays import (
    screen_delayed_matches,
    screen_delays,
)
from influence.detectors.calibrated.search.families.interactions import screen_interactions
from influence.detectors.calibrated.search.families.mediators import screen_mediators
from influence.detectors.calibrated.search.families.meetings import screen_meetings
from influence.detectors.calibrated.search.families.moderators import screen_moderators
from influence.detectors.calibrated.search.families.persistence import screen_persistence
from influence.detectors.calibrated.search.families.transforms import screen_transforms
from influence.detectors.calibrated.search.feature import Feature
from influence.detectors.calibrated.search.screen import TargetScreen

type Family = Callable[[TargetScreen], Iterable[Feature]]

SINGLE_SOURCE_FAMILIES: tuple[Family, ...] = (
    screen_transforms,
    screen_moderators,
    screen_persistence,
    screen_mediators,
    screen_meetings,
    screen_delays,
    screen_delayed_matches,
)
FAMILIES = (*SINGLE_SOURCE_FAMILIES, screen_interactions)
