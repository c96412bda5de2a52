"""Learners, and the controller that runs them on any multi-agent system."""

from learners.adapters.mesa import train_mesa_model
from learners.adapters.pettingzoo import train_parallel_env
from learners.base import Learner, TableLearner
from learners.controller import MultiAgentController
from learners.q_learning import QLearner
from learners.space import Axis, Space
from learners.tiles import TileLearner

__all__ = [
    "Axis",
    "Learner",
    "MultiAgentController",
    "QLearner",
    "Space",
    "TableLearner",
    "TileLearner",
    "train_mesa_model",
    "train_parallel_env",
]
