"""The default strategy: cheap means for as long as they are seen to work, and then stronger ones.

It counts its work in entries and never reads the clock, so that a run repeats. docs/performance.md
tells the story in full.
"""

import math
from collections.abc import Iterator

import numpy as np

from fastdp.kernels.jit import NONE, Array
from fastdp.operators.base import CALL_WORK, Backups, Operator, Vector
from fastdp.operators.ordering import ReorderedOperator, has_goal, in_flow_order, in_value_order, is_scattered
from fastdp.operators.stored import StoredOperator
from fastdp.solvers.linear import Evaluator, rate_of_fall
from fastdp.solvers.policy_iteration import modified_policy_iteration
from fastdp.solvers.run import Run, Step

LOOSE, TIGHT = 0.1, 0.01  # a policy is evaluated until its residual falls to the first share; or the second, if cheap
SHORT_SIGHTED = 0.8  # below this discount, plain backups may beat evaluating policies
WARM = 0.1  # a start is warm if its residual is below this share of a step's reward
SINGLY = 24  # first backups of a small model, where each iterate is kept
FEW_STATES = 500  # up to here, an order saves less time than its kernels take to compile
SHALLOW_WORK = 1_000_000  # in a model this small, sweeps in place may do the whole job
BRISK = 0.9  # and go on while each leaves at most this share of the change
RELAXATIONS = 3  # sweeps in place that choose each policy, once the states are in order
LATE = 5  # policies solved for, after which each gets one more of those sweeps, and one backwards
FAILURES = 4  # of BiCGSTAB, on an operator that has nothing to help it, after which only sweeps are used
STUCK = 10  # policies solved for without a new lowest residual, after which evaluations gain a digit
RESORT = 12  # policies solved for before a crawling run tries a new order; and again each time that doubles


def auto(operator: Operator, values: Vector | None, run: Run) -> Iterator[Step]:
    return _Strategy(operator, values, run).steps()


class _Strategy:
    def __init__(self, model: Operator, start: Vector | None, run: Run) -> None:
        self.model, self.run, self.evaluator = model, run, Evaluator(run)
        values = run.start(model, start)
        self.last = Step.of_backups(model, model.backup_zeros() if start is None else model.backup(values))
        change, size = self.last.check.extents.reshape(2, 2).max(axis=1)
        self.cold = not run.recentred and change > WARM * (1 - model.discount) * size
        self.solves = 0  # policies solved for
        self.fall = LOOSE if self.cold and model.discount >= SHORT_SIGHTED else TIGHT
        self.behind = 0  # steps in a row in which sweeps gained less than plain backups are sure to
        self.earlier, self.lowest, self.highest = math.inf, math.inf, 0.0  # residuals: the one before last, and records
        self.solves_at_lowest, self.rescued = 0, False

    def steps(self) -> Iterator[Step]:
        yield self.last
        # On a small model, many backups cost less than one of anything else.
        cheap = 3 * CALL_WORK // self.model.work if 2 * self.model.work < CALL_WORK else 0
        for _ in range(min(cheap, SINGLY) if self.run.most_iterations == 1 else min(cheap, 1)):
            self.last = self._back_up(min(cheap, self.run.most_iterations))
            yield self.last
        while self.evaluator.failures < FAILURES or isinstance(self.model, StoredOperator):
            residual = self.residual
            if self.behind >= 2 or residual * self.model.discount**2 <= self.run.enough:
                self.last = self._back_up(self.run.batch(self.model.work))
            elif isinstance(self.last.operator, ReorderedOperator):
                self.last = self._solve_in_order(self._reordered() or self.last.operator, self.last.check.values)
            else:
                self.last = self._sweep_or_solve()
            self._take_stock(residual)
            yield self.last
        yield from modified_policy_iteration(self.model, self.last.values, self.run)

    @property
    def residual(self) -> float:
        return self.last.operator.residual(self.last.check.extents[-1])

    def _take_stock(self, earlier: float) -> None:
        self.earlier, self.highest = earlier, max(self.highest, self.residual)
        if self.residual < 0.9 * self.lowest:
            self.lowest, self.solves_at_lowest = self.residual, self.solves
        elif self.solves >= self.solves_at_lowest + STUCK:  # rough evaluations can cycle, and exact ones cannot
            self.solves_at_lowest, self.fall = self.solves, self.fall / 10

    def _goals(self) -> tuple[float, float]:
        """The loose and tight residuals for a policy. The faster they fall, the likelier it is to be the last."""
        residual, final, fall = self.residual, self.run.enough / 2, self.fall
        if residual < self.earlier < math.inf:
            fall = min(fall, (residual / self.earlier) ** 2)
        loose = final if self.model.one_action or fall * residual <= 200 * final else fall * residual
        return loose, min(loose, max(TIGHT * residual, final)) if self.cold else final

    def _back_up(self, sweeps: int) -> Step:
        operator = self.last.operator
        return Step.of_backups(operator, operator.iterate(self.last.check.values, sweeps, self.run.enough))

    def _sweep_or_solve(self) -> Step:
        """Evaluate the greedy policy in part: by sweeps while they are quick, or else by solving."""
        model, evaluator, (values, choice, _), policy = self.model, self.evaluator, self.last.check, None
        loose, tight = self._goals()
        if not evaluator.too_slow(self.residual, loose):
            policy, sweeps = model.restrict(choice), evaluator.sweeps
            values, done = evaluator.sweep(policy, values, self.residual, loose)
            if done:
                step = Step.checked(model, self.last.values, values, "sweeps")
                work = 1 + (evaluator.sweeps - sweeps + 2) * policy.work / model.work  # in backups
                behind = model.residual(step.check.extents[-1]) > self.residual * model.discount**work
                self.behind = self.behind + 1 if behind and model.discount < SHORT_SIGHTED else 0
                return step
        if reordered := self._reordered():
            del policy
            return self._solve_in_order(reordered, values)
        values, self.solves = evaluator.solve(policy or model.restrict(choice), values, loose, tight), self.solves + 1
        return Step.checked(model, self.last.values, values, evaluator.method)

    def _reordered(self) -> ReorderedOperator | None:
        """Put the states in order, when value has far to travel or their numbers are no guide to it."""
        model, last = self.model, self.last
        if not (isinstance(model, StoredOperator) and model.can_spell_out):
            return None
        if self.solves == 0 and last.operator is model and model.n_states > FEW_STATES:
            wanted = is_scattered(model) or (not model.one_action and has_goal(model, last.check))
            return in_flow_order(model, warm=not self.cold) if wanted else None
        if self.solves % RESORT == 0 and (self.solves // RESORT).bit_count() == 1 and self.residual > self.highest / 10:
            if self.rescued:
                return in_value_order(model, last.operator.array(last.check.values))
            return in_flow_order(model, warm=False)
        return None

    def _solve_in_order(self, operator: ReorderedOperator, values: Array) -> Step:
        """Choose a policy by sweeps in place, which carry news along the order, and solve for it."""
        previous, afresh = self.last.values, False
        if operator is not self.last.operator:
            previous, values = (operator.vector(self.last.operator.array(vector)) for vector in (previous, values))
            self.last = self.last._replace(operator=operator)  # lets an earlier copy go
            afresh = self.cold if self.solves == 0 else not self.rescued
        if afresh:
            # Taking the states ahead to be like the one in hand carries value all the way in one sweep.
            self.rescued, in_turn = self.solves > 0, np.arange(operator.n_states, dtype=np.uint32)
            start, choice, _ = operator.relax(np.zeros_like(values), 1, 0.0, in_turn, operator.stretch(int(NONE)))
            if operator.work <= SHALLOW_WORK and (finished := self._finish_in_place(operator, start)) is not None:
                return Step.checked(operator, previous, finished, "ordered sweeps")
            if self.solves == 0:
                start, choice, _ = self._choose(operator, start)
        else:
            start, choice, _ = self._choose(operator, values)
        solved = self.evaluator.solve(operator.restrict(choice), start, *self._goals())
        if afresh and self.solves:  # a second opinion for a run that crawls: keep the better of both in each state
            solved = np.maximum(solved, values)
        self.solves += 1
        return Step.checked(operator, previous, solved, f"ordered {self.evaluator.method}")

    def _finish_in_place(self, operator: ReorderedOperator, values: Array) -> Array | None:
        """Return the values that Gauss-Seidel comes to, if it stays brisk."""
        stretch, changes = operator.stretch(), []
        while not self.run.out_of_time:
            values, _, extents = operator.relax(values, 4, self.run.enough, stretch=stretch)
            changes += extents[:, :2].max(axis=1).tolist()
            if changes[-1] <= self.run.enough:
                return values
            if rate_of_fall(changes[-12:][0], changes[-1], len(changes[-12:]) - 1) > BRISK:
                break
        return None

    def _choose(self, operator: ReorderedOperator, values: Array) -> Backups:
        if operator.one_action or (self.solves == 0 and not self.cold):
            return operator.backup(values)  # a warm start's own policy is likely the best, and sweeps would disturb it
        # The longer the policy keeps changing, the more likely a front is creeping, perhaps against the order.
        extra = min(max(self.solves - LATE, 0), 3 * RELAXATIONS)
        if extra:
            values = operator.relax(values, 1, 0.0, np.arange(operator.n_states, dtype=np.uint32)[::-1]).values
        return operator.relax(values, RELAXATIONS + extra, self.run.enough)
