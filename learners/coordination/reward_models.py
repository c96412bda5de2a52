"""A model of each target's reward and, where there are observations, of its future rewards."""

from typing import Any

import numpy as np

from influence.compiled import kernel
from learners.coordination.changes import find_change
from learners.coordination.experience import Experience
from learners.coordination.gaussian.additive_fit import TargetRows, standardize_rows
from learners.coordination.gaussian.model import BERNOULLI, GAUSSIAN, POISSON, GaussianModel
from learners.coordination.gaussian.pooling import ObservationKeys, TablePool
from learners.coordination.policy import Model
from learners.coordination.sparse.model import SparseModel
from learners.coordination.sparse.random_steps import MAX_TABLE_CELLS, RandomSteps
from learners.coordination.sparse.refinement import Evaluation, combine_improvements
from learners.coordination.variables import OBSERVATION_SLOT, Flags, Floats, Integers, Layout

MIN_SPARSE_ACTIONS = 17
MAX_SPARSE_EVENT_RATE = 0.5
TRACE_DECAY = 0.6
MAX_OTHER_COLUMNS = 64

TARGET_STATE = np.dtype(
    [
        ("first_row", "i8"),  # earlier rows precede a change
        ("representative", "i8"),  # the first target with the same rewards, whose model it shares
        ("has_negative", "?"),
        ("has_fraction", "?"),
        ("exceeds_one", "?"),
        ("is_sparse", "?"),
    ]
)


@kernel(_nrt=False)
def compute_returns(
    values: Floats, rewards: Floats, factors: Floats, decay: float, returns: Floats
) -> None:
    """Write the discounted λ-return that follows each row (Peng and Williams, 1996)."""
    returns[-1] = np.nan
    for row in range(len(values) - 2, -1, -1):
        observed = returns[row + 1] + (0.0 if np.isnan(rewards[row + 1]) else rewards[row + 1])
        correction = 0.0 if np.isnan(observed) else decay * (observed - values[row + 1])
        returns[row] = factors[row] * (values[row + 1] + correction)


def find_large_spaces(layout: Layout) -> Flags:
    """Return which agents may get a SparseModel."""
    sizes = layout.action_counts
    return (
        (sizes >= MIN_SPARSE_ACTIONS)
        & (sizes**2 <= MAX_TABLE_CELLS)
        & (not layout.has_observations)
    )


class RewardModels:
    """Every agent is a target. `future_models` explain the discounted value of the next step."""

    def __init__(self, experience: Experience, observations: ObservationKeys) -> None:
        self._pool = TablePool(observations)
        self.experience, self.targets = experience, np.zeros(0, TARGET_STATE)
        self.models: list[Model] = []
        self.future_models: list[GaussianModel] = []

    def add_targets(self, count: int) -> None:
        """Add targets without data."""
        targets = np.zeros(count, TARGET_STATE)
        targets["representative"] = len(self.targets) + np.arange(count)
        self.targets = np.concatenate([self.targets, targets])
        self.models += [GaussianModel() for _ in range(count)]
        self.future_models += [GaussianModel(is_future=True) for _ in range(count)]

    def add_rows(self, start: int, rewards: Floats) -> None:
        """Take note of the experience's rows from `start` on, whose steps had these `rewards`."""
        self.targets["has_negative"] |= (rewards < 0).any(axis=0)
        self.targets["has_fraction"] |= (rewards > np.floor(rewards)).any(axis=0)
        self.targets["exceeds_one"] |= (rewards > 1).any(axis=0)
        for model in self.models:
            if isinstance(model, SparseModel):
                model.add_rows(self.experience, start)

    def get_weights(self, is_present: Flags) -> Floats:
        """Return the number of present targets that each model stands for."""
        return np.bincount(self.targets["representative"], is_present, len(is_present))

    def _get_rows(self, target: int, is_future: bool = False) -> TargetRows:
        experience, first_row = self.experience, int(self.targets["first_row"][target])
        means = experience["future_values" if is_future else "means"][target, first_row:]
        squares = np.zeros(len(means)) if is_future else experience["squares"][target, first_row:]
        weights = experience["step_counts"][first_row:]
        if is_future:
            # Early steps show what follows under an outdated policy.
            weights = np.arange(1, len(weights) + 1) * (2 / max(1, len(weights)))
        statistics = standardize_rows(weights, means, squares)
        return TargetRows(experience.arrays["columns"], first_row, *statistics)

    def _group_targets(self) -> dict[int, list[int]]:
        groups: dict[int, list[int]] = {}
        for target, representative in enumerate(self.targets["representative"].tolist()):
            groups.setdefault(representative, []).append(target)
        return groups

    def sample_sparse_models(self, layout: Layout, rng: np.random.Generator) -> None:
        """Decide which rewards are sparse, and sample and fit their models."""
        is_eligible = find_large_spaces(layout) & ~self.targets["has_negative"]
        if not (is_eligible | self.targets["is_sparse"]).any():
            return
        random_steps = RandomSteps(layout, self.experience)
        links: dict[int, dict[int, bool]] = {}  # per target: whether each source shares its reward
        for target, (state, model) in enumerate(zip(self.targets, self.models, strict=True)):
            events = random_steps.events[target, random_steps.find_rows(target, state["first_row"])]
            is_sparse = state["is_sparse"] or events.sum() < MAX_SPARSE_EVENT_RATE * len(events)
            state["is_sparse"] = is_sparse and is_eligible[target]
            if state["is_sparse"] != isinstance(model, SparseModel):
                model = self.models[target] = (
                    SparseModel(target) if state["is_sparse"] else GaussianModel()
                )
            if isinstance(model, SparseModel):
                links[target] = random_steps.sample_sources(
                    target, state["first_row"], model.sources, rng
                )
        for target, source in [(t, s) for t in links for s in links[t] if links[t][s]]:
            if source in links:  # being rewarded together is symmetric
                links[source][target] = True
        for target, model in enumerate(self.models):
            if isinstance(model, SparseModel):
                sources = np.array(sorted(links[target]), np.int64)
                is_shared = np.array([links[target][source] for source in sources], bool)
                first_row = self.targets["first_row"][target]
                model.fit_rows(layout, self.experience, first_row, sources, is_shared)

    def merge_equal_targets(self) -> None:
        """Let targets whose rewards were always equal, such as a team's, share a model."""
        firsts: dict[Any, int] = {}
        for target, (state, means) in enumerate(
            zip(self.targets, self.experience["means"], strict=True)
        ):
            key = target if state["is_sparse"] else np.nan_to_num(means, nan=np.inf).tobytes()
            state["representative"] = firsts.setdefault(key, target)

    def fit_gaussian_models(
        self, layout: Layout, rng: np.random.Generator | None, is_future: bool = False
    ) -> None:
        """Update the tables and, if `rng` is given, sample the scopes."""
        has_future = "continuations" in self.experience.arrays
        models, priors = self.future_models if is_future else self.models, None
        if has_future:
            representatives = self.targets["representative"].tolist()
            priors = self._pool.find_priors(layout, [models[index] for index in representatives])
        for target, owners in self._group_targets().items():
            if isinstance(model := models[target], GaussianModel):
                _, _, has_negative, has_fraction, exceeds_one, _ = self.targets.item(target)
                likelihood = POISSON if exceeds_one else BERNOULLI
                if has_negative or has_fraction or has_future:
                    likelihood = GAUSSIAN
                scopes = [scope for owner in owners if (scope := layout.current_variables[owner])]
                model.fit_rows(
                    layout, self._get_rows(target, is_future), likelihood, scopes, rng, priors
                )

    def back_up_values(self, layout: Layout, greedy_columns: Any, discount: float) -> None:
        """Set each row's future value from the next row's value under the greedy actions."""
        experience = self.experience
        for target in self._group_targets():
            rewards, model = experience["means"][target], self.models[target]
            if (has_reward := ~np.isnan(rewards)).any() and isinstance(model, GaussianModel):
                values = model.predict_rows(layout, greedy_columns) * has_reward
                values += self.future_models[target].predict_rows(layout, greedy_columns)
                factors = discount * experience["continuations"][target]
                compute_returns(
                    values, rewards, factors, TRACE_DECAY, experience["future_values"][target]
                )

    def refine_actions(
        self, layout: Layout, joint_actions: Integers, is_present: Flags
    ) -> Integers:
        """Improve the first of `joint_actions` by parts of the others, without observations."""
        columns = np.repeat(joint_actions.T + 1, layout.width, axis=0).astype(np.uint32, order="C")
        evaluations, weights = [], self.get_weights(is_present)
        for target in np.flatnonzero(weights).tolist():
            model, first_row = self.models[target], self.targets["first_row"][target]
            if isinstance(model, SparseModel):
                evaluation = model.evaluate_actions(
                    layout, self.experience, first_row, joint_actions
                )
            else:
                agents = np.unique(
                    layout.entries["column"][model.list_variables(layout)] // layout.width
                )
                values = weights[target] * model.predict_rows(layout, columns)
                evaluation = Evaluation(values, agents, np.ones((len(values), len(agents)), bool))
            evaluations.append(evaluation)
        return combine_improvements(joint_actions, evaluations)

    def forget_changed_targets(self, layout: Layout, rng: np.random.Generator) -> Flags:
        """Drop the rows before each change, and return which targets it affects."""
        has_changed = np.zeros(len(self.targets), bool)
        first_rows = self.targets["first_row"].copy()
        all_columns = np.unique(layout.entries["column"][layout.candidates])
        if len(all_columns) > MAX_OTHER_COLUMNS:
            all_columns = rng.choice(all_columns, MAX_OTHER_COLUMNS, replace=False)
        for target, owners in self._group_targets().items():
            model, rows = self.models[target], self._get_rows(target)
            if not rows.scale:
                continue
            key_columns = layout.entries["column"][model.list_variables(layout)]
            if split := find_change(rows, key_columns, all_columns):
                # What changed one sparse reward may offer its sources better actions elsewhere.
                affected = [*owners, *(model.sources if isinstance(model, SparseModel) else ())]
                first_rows[affected] = np.maximum(first_rows[affected], rows.first_row + split)
                has_changed[affected] = True
        self.targets["first_row"] = first_rows
        return has_changed

    def list_links(self, layout: Layout) -> set[tuple[int, int, int]]:
        """Return each (source, component, target) whose action a model of another agent uses."""
        links = set()
        for target, representative in enumerate(self.targets["representative"].tolist()):
            for model in (self.models[representative], self.future_models[representative]):
                variables = (layout.variables[index] for index in model.list_variables(layout))
                links |= {
                    (v.agent, v.component, target)
                    for v in variables
                    if v.slot != OBSERVATION_SLOT and v.agent != target
                }
        return links

    def get_state(self) -> list[list[Any]]:
        """Return the state of each model."""
        return [model.get_state() for model in (*self.models, *self.future_models)]

    def set_state(self, targets: Any, model_states: list[list[Any]]) -> None:
        """Restore `targets` and a result of `get_state`."""
        self.targets = targets.astype(TARGET_STATE)
        flags = enumerate(self.targets["is_sparse"])
        self.models = [
            SparseModel(target) if is_sparse else GaussianModel() for target, is_sparse in flags
        ]
        self.future_models = [GaussianModel(is_future=True) for _ in self.models]
        for model, state in zip((*self.models, *self.future_models), model_states, strict=True):
            model.set_state(state)
