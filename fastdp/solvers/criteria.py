"""`reach_probability` and `solve_average`, which ignore the model's discount."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastdp.errors import ModelError, NotConvergedError
from fastdp.kernels.jit import Array
from fastdp.model.dynamics import Dynamics
from fastdp.model.inputs import thread_count
from fastdp.model.labels import Outline
from fastdp.model.listing import as_mdp, as_model
from fastdp.model.policies import actions_of, read_any_policy, read_policy
from fastdp.model.targets import hits_and_misses, read_states
from fastdp.operators.free import FreeOperator
from fastdp.operators.graph import Graph
from fastdp.solvers.places import Place
from fastdp.solvers.solution import Plan, Scoring, Solution
from fastdp.solvers.task import checked, make_run, report
from fastdp.solvers.undiscounted.average import best_average, bias_of
from fastdp.solvers.undiscounted.free import free_average, free_bias
from fastdp.solvers.undiscounted.reach import highest_chance, lowest_chance


def reach_probability(
    mdp: Any,
    target: Any,
    minimize: bool = False,
    avoid: Any = None,
    *,
    tol: float | None = None,
    rtol: float | None = None,
    max_iterations: int | None = None,
    seconds: float | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Solution:
    """Find the highest chance of ever reaching `target` without first meeting `avoid`, or with `minimize` the lowest.

    Each is a mask, a collection of states, or a function of the state. Chances of exactly 0 and 1 are exact, and
    others are also right to a relative 1e-6, down to 1e-250. The tolerances and caps are those of `solve`.
    """
    mdp, run, threads = (
        as_mdp(mdp),
        make_run(tol, rtol, max_iterations, seconds, False, progress),
        thread_count(threads),
    )
    target = read_states(mdp, target, "target")
    avoid = read_states(mdp, () if avoid is None else avoid, "avoid") & ~target
    hits, misses = hits_and_misses(mdp, target)
    question = (lowest_chance if minimize else highest_chance)(Graph(mdp.storage, threads), target, avoid, hits, misses)
    answer, sign = question.answer(run, threads, None, None), -1.0 if minimize else 1.0
    answer = answer._replace(
        values=sign * np.clip(sign * answer.values, 0, 1), error=min(answer.error, 1.0), loss=min(answer.loss, 1.0)
    )
    solution = report(mdp, answer, run, Scoring(sign * hits, 1.0, sign), Place())
    return checked(replace(solution, method=f"auto ({solution.method})"), run)


@dataclass(frozen=True, eq=False, repr=False)
class AverageSolution(Plan):
    """The best long-run reward per step. With `minimize=True` all are costs."""

    mdp: Any
    gain: Array  # float64 (states,)
    policy: Array  # int64 (states,); -1 where there is nothing to choose from
    error_bound: float  # max |gain - true gain| is at most this, rounding included
    policy_loss: float  # following `policy` earns at most this less per step, from any state
    iterations: int

    @cached_property
    def bias(self) -> Array:
        """The policy's expected total of reward minus gain, from each state. It is computed when first read."""
        if self.policy_loss == math.inf:
            raise ModelError("the gain is not that of .policy, which the bias is for; give one action in each state")
        if isinstance(self.mdp, Outline):
            raise ModelError("a matrix-free model is not saved; read .bias of solve_average(model, policy=this)")
        mdp, run = self.mdp, make_run(None, progress=False)
        if isinstance(mdp, Dynamics):
            return (
                mdp.sign * free_bias(FreeOperator(mdp.replace(discount=1), None, self.policy.astype(np.uint32)), run)
                + 0.0
            )
        return mdp.sign * bias_of(read_policy(as_mdp(mdp), self.policy).chain(mdp.storage, None), run, None) + 0.0

    def value(self, state: Any) -> float:
        """Return the state's gain."""
        return float(self.gain[self.mdp.index(state)])

    def _numbers(self) -> dict[str, Array]:
        return {"gain": self.gain}

    def __repr__(self) -> str:
        least, most = self.gain.min(), self.gain.max()
        gain = f"{least:.6g}" if most - least <= 2 * self.error_bound else f"{least:.6g} to {most:.6g}"
        return f"AverageSolution({self.mdp.n_states:,} states, gain={gain}, error_bound={self.error_bound:.1e})"


def solve_average(
    mdp: Any,
    tol: float | None = None,
    *,
    policy: Any = None,
    rtol: float | None = None,
    max_iterations: int | None = None,
    seconds: float | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> AverageSolution:
    """Find the best average reward per step from each state, in periodic and multichain models too.

    With a `policy`, in any form that `evaluate` takes, find the average reward of following that. An episode that
    ends has gain 0. The tolerances, which are for the gain, and the caps are those of `solve`.
    """
    mdp, run = as_model(mdp), make_run(tol, rtol, max_iterations, seconds, False, progress)
    followed = None if policy is None else read_any_policy(mdp, policy)
    with run.bar:
        if isinstance(mdp, Dynamics):
            operator = FreeOperator(mdp.replace(discount=1), thread_count(threads), followed and followed.rule)
            gain, choice, error, loss = free_average(operator, run)[0]
        else:
            storage = followed.chain(mdp.storage, None) if followed else mdp.storage
            gain, choice, error, loss = best_average(storage, run, thread_count(threads))
    if followed:
        choice, loss = followed.pairs, 0.0 if followed.weights is None else math.inf
    solution = AverageSolution(mdp, mdp.sign * gain + 0.0, actions_of(mdp, choice), error, loss, run.iterations)
    size = max(float(np.abs(gain).max()) - error, 0.0)
    if not error <= (run.goal.aim(size) if run.capped else run.goal.limit(size)):
        run.fail(error)
        if isinstance(mdp, Dynamics) and not run.capped:
            run.failure = (
                f"the gain varies by up to {2 * error:.3g} between states, and that needs the stored graph; pass "
                "model.to_mdp()"
            )
        raise NotConvergedError(f"{run.failure}; the error's .solution is the answer so far", solution)
    return solution
