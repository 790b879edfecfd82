"""Time Q-learning on Taxi beside a plain Python loop over Gymnasium, and the gambler with a goal of 10,000."""

import random

import gymnasium
import numpy as np
from building import timed

import fastdp


def python_q_learning(env, episodes):
    q, steps = np.zeros((env.observation_space.n, env.action_space.n)), 0
    for _ in range(episodes):
        (state, _), over = env.reset(), False
        while not over:
            action = env.action_space.sample() if random.random() < 0.1 else int(q[state].argmax())
            successor, reward, ended, cut, _ = env.step(action)
            q[state, action] += 0.1 * (reward + 0.99 * q[successor].max() * (not ended) - q[state, action])
            state, over, steps = successor, ended or cut, steps + 1
    return steps


if __name__ == "__main__":
    env = gymnasium.make("Taxi-v4")
    mdp = fastdp.MDP.from_gymnasium(env, discount=0.99)
    seconds, learnt = timed(lambda: fastdp.learning.q_learning(mdp, seed=0), 3)
    plain_seconds, steps = timed(lambda: python_q_learning(env, 1000))
    rate, plain = learnt.steps / seconds, steps / plain_seconds
    print(f"Q-learning: {rate:,.0f} steps a second, {rate / plain:.0f} times Python's {plain:,.0f}")
    fastdp.solve(fastdp.problems.gambler(1000))
    seconds, gambler = timed(lambda: fastdp.problems.gambler(10_000))
    print(f"gambler: {seconds:.1f} s to build, {timed(lambda: fastdp.solve(gambler))[0]:.1f} s to solve")
