"""The record that holds a bandit's parameters, its random generator state and its last choice."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BanditState = Any  # one BANDIT_STATE record, whose fields the kernels read as attributes
Floats = NDArray[np.float64]

MAX_SIGNALS = 64
MAX_CONTEXTS = 16

# The kernels dispatch on these values of `rule`, so that one compiled loop serves mixed bandits.
RULE_RANDOM = 0
RULE_EPSILON_GREEDY = 1
RULE_EXPLORE_THEN_COMMIT = 2
RULE_UCB1 = 3
RULE_UCB_TUNED = 4
RULE_DISCOUNTED_UCB = 5
RULE_SLIDING_WINDOW_UCB = 6
RULE_AUTHORS_UCB_TUNED = 7
RULE_AUTHORS_DISCOUNTED_UCB = 8
RULE_EXP3 = 9
RULE_EXP4 = 10
RULE_LINUCB = 11
RULE_THOMPSON = 12
RULE_GAUSSIAN_THOMPSON = 13
RULE_RECALL = 14

BANDIT_STATE = np.dtype(
    [
        # Parameters:
        ("rule", "i8"),
        ("arm_count", "i8"),
        ("reward_low", "f8"),
        ("reward_high", "f8"),
        ("epsilon", "f8"),
        ("breaks_ties_by_index", "i8"),
        ("pulls_per_arm", "i8"),  # explore-then-commit
        ("window_length", "i8"),  # sliding-window UCB
        ("expert_count", "i8"),  # EXP4, and EXP3 with one expert per arm
        ("context_count", "i8"),  # Recall
        ("signal_size", "i8"),
        ("bonus_scale", "f8"),
        ("discount", "f8"),
        ("eta", "f8"),  # 0 selects a learning rate that decreases with time
        ("expert_eta", "f8"),
        ("noise", "f8"),
        ("threshold", "f8"),
        ("tolerance", "f8"),
        ("memory_length", "f8"),
        # Updated by every rule:
        ("rng_state", "u8"),
        ("last_state", "i8"),
        ("last_arm", "i8"),
        ("has_pending_action", "i8"),
        ("has_probabilities", "i8"),  # whether row `last_state` starts with the probabilities
        ("update_count", "i8"),
        # Side information:
        ("signal", "f8", (MAX_SIGNALS,)),
        ("features", "f8", (MAX_SIGNALS + 1,)),  # 1, then the signal at the last choice
        # Recall's contexts:
        ("context", "i8"),
        ("choice_context", "i8"),  # the context of the last choice
        ("steps_in_context", "f8"),  # change tests since the last context switch
        ("new_context_evidence", "f8"),  # the CUSUM statistic for an unknown context
        ("group_count", "i8"),
        ("context_groups", "i8", (MAX_CONTEXTS,)),
        ("play_counts", "f8", (MAX_CONTEXTS,)),
        ("reward_variances", "f8", (MAX_CONTEXTS,)),  # around the mean of the played arm
        ("context_evidence", "f8", (MAX_CONTEXTS,)),  # CUSUM statistics against `context`
        ("signal_means", "f8", (MAX_CONTEXTS,)),
        ("observation_counts", "f8", (MAX_CONTEXTS,)),
    ]
)
