"""Learning from experience, in a model or a live Gymnasium environment."""

from fastdp.learning.environment import to_gymnasium
from fastdp.learning.methods import actor_critic, mc_control, mc_prediction, q_learning, reinforce, sarsa, td_prediction
from fastdp.learning.schedules import exponential, linear
from fastdp.learning.training import Learned

__all__ = [
    "Learned",
    "actor_critic",
    "exponential",
    "linear",
    "mc_control",
    "mc_prediction",
    "q_learning",
    "reinforce",
    "sarsa",
    "td_prediction",
    "to_gymnasium",
]
