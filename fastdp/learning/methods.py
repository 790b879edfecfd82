"""The methods. Each takes a model or a live environment, and the options that `training.Options` lists."""

from typing import Any

from fastdp.kernels import learning as kernels
from fastdp.learning.schedules import exponential
from fastdp.learning.training import Options, train

EXPLORATION = exponential(1.0, 0.01)
POLICY_STEP = exponential(0.1, 0.02)


def mc_prediction(
    model: Any, policy: Any, episodes: int | None = None, *, first_visit: bool = True, **options: Any
) -> Any:
    """Estimate a policy's values by averaging the returns after the first visit to each state, or after every one."""
    return train(kernels.MC_PREDICTION, model, Options(episodes, **options), policy=policy, first_visit=first_visit)


def td_prediction(model: Any, policy: Any, episodes: int | None = None, **options: Any) -> Any:
    """Estimate a policy's values by TD(0)."""
    return train(kernels.TD_PREDICTION, model, Options(episodes, **options), policy=policy)


def mc_control(
    model: Any, episodes: int | None = None, *, exploration: Any = EXPLORATION, first_visit: bool = True, **options: Any
) -> Any:
    """Learn Q-values from the returns of an epsilon-greedy policy, where epsilon is `exploration`."""
    return train(
        kernels.MC_CONTROL, model, Options(episodes, **options), exploration=exploration, first_visit=first_visit
    )


def sarsa(model: Any, episodes: int | None = None, *, exploration: Any = EXPLORATION, **options: Any) -> Any:
    """Learn the Q-values of an epsilon-greedy policy, a step at a time."""
    return train(kernels.SARSA, model, Options(episodes, **options), exploration=exploration)


def q_learning(model: Any, episodes: int | None = None, *, exploration: Any = EXPLORATION, **options: Any) -> Any:
    """Learn the optimal Q-values while following an epsilon-greedy policy."""
    return train(kernels.Q_LEARNING, model, Options(episodes, **options), exploration=exploration)


def reinforce(model: Any, episodes: int | None = None, *, policy_step: Any = POLICY_STEP, **options: Any) -> Any:
    """Learn a softmax policy from returns, less a learnt baseline."""
    return train(kernels.REINFORCE, model, Options(episodes, **options), policy_step=policy_step)


def actor_critic(model: Any, episodes: int | None = None, *, policy_step: Any = POLICY_STEP, **options: Any) -> Any:
    """Learn a softmax policy from the errors of a TD(0) critic."""
    return train(kernels.ACTOR_CRITIC, model, Options(episodes, **options), policy_step=policy_step)
