"""The parameters of the paper's experiment, and the additional policies that we compare."""

from typing import Any, NamedTuple

import numpy as np

RUN_COUNT = 30
SCENARIOS = ("XXY", "XYY", "YXY")
BEST_SERVERS = (3, 8, 3)  # in each phase

# The authors score only the first rounds of a phase: as many as their shortest run had left
# after removing the cleaning rounds.
SCORED_ROUNDS = {"XXY": (110, 74, 20), "XYY": (110, 13, 21), "YXY": (20, 85, 21)}

# The authors' EXP3 after training in each context: a softmax of its reward estimates.
_WEIGHTS = np.exp(0.0816 * np.array([[79.479, 62.188, 34.307], [42.940, 95.892, 66.327]]))
AUTHORS_EXPERTS = (_WEIGHTS / _WEIGHTS.sum(axis=1, keepdims=True)).tolist()


class Row(NamedTuple):
    """A row of the tables."""

    policy: str
    hyperparameter: float | None = None

    @property
    def label(self) -> str:
        symbol = {"epsilon-greedy": "ε", "discounted-ucb": "γ", "exp4": "η"}.get(self.policy)
        return f"{self.policy} {symbol}={self.hyperparameter:g}" if symbol else self.policy


PAPER_ROWS = (
    Row("random"),
    *(Row("epsilon-greedy", epsilon) for epsilon in (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)),
    Row("ucb-tuned"),
    *(Row("discounted-ucb", gamma) for gamma in (0.89, 0.92, 0.97, 0.99, 0.995, 0.997)),
    *(Row("exp4", eta) for eta in (0.04, 0.1, 0.2, 0.4, 0.6, 0.8)),
)
ADDITIONAL_ROWS = (Row("recall"), Row("blind-recall"))
FIGURE_ROWS = (Row("random"), Row("ucb-tuned"), Row("discounted-ucb", 0.99), Row("exp4", 0.2))


def get_row_settings(row: Row) -> dict[str, Any]:
    """Return the `web` settings of `row`: the authors' for the paper's rows, else the defaults."""
    if row not in PAPER_ROWS:
        return {"learner": row.policy}
    authors_settings: dict[str, tuple[str, dict[str, Any]]] = {
        "random": ("random", {}),
        "epsilon-greedy": ("epsilon-greedy", {"epsilon": row.hyperparameter}),
        "ucb-tuned": ("authors-ucb-tuned", {}),
        "discounted-ucb": ("authors-discounted-ucb", {"gamma": row.hyperparameter}),
        "exp4": ("exp4", {"eta": row.hyperparameter, "experts": AUTHORS_EXPERTS}),
    }
    learner, options = authors_settings[row.policy]
    return {
        "learner": learner,
        "learner_options": {**options, "ties": "first"},
        "cold_reward": True,
    }
