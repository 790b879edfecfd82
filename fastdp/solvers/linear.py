"""Bring values closer to a policy's own: by plain sweeps while they are quick, and then by BiCGSTAB."""

import math

from fastdp.kernels.accurate import TINY
from fastdp.operators.base import CALL_WORK, Operator, Preconditioner, Vector
from fastdp.solvers.run import BATCH_WORK, Run

FIRST_GUESS = 40  # sweeps that a solve is taken to cost, until one has been made
FACTOR_BUDGET = 500  # sweeps' worth of work that a first factorisation may take
CYCLE, LONGEST_CYCLE = 30, 2000  # BiCGSTAB iterations between two looks at the true residual
PATIENCE = 4  # products after which a loose answer will do
FINEST = 1e-10  # the fall in BiCGSTAB's own residual that can be believed
SMALL_CHAIN = 400
MOST_EFFORT = 1_000_000  # past 2, the effort doubles while it times the states is below this: 200 MB of factors


def rate_of_fall(earlier: float, later: float, sweeps: int) -> float:
    return (later / earlier) ** (1 / sweeps) if 0 <= later < earlier else 1.0


def sweeps_to(policy: Operator, residual: float, goal: float, rate: float, most: float) -> int:
    """How many sweeps to make before the next look, if the residual keeps falling at `rate`."""
    needed = (
        (math.log(goal) - math.log(residual)) / math.log(rate)
        if 0 < goal < residual < math.inf and 0 < rate < 1
        else most
    )
    return max(1, math.ceil(min(needed, most, 5 * BATCH_WORK / policy.work)))


class Evaluator:
    """Learns, from one policy to the next, what sweeping and solving each cost.

    A residual of `loose` will do, and one of `tight` is worth having if it comes cheap.
    """

    def __init__(self, run: Run, n_states: float = math.inf, most_effort: float = math.inf) -> None:
        """Given the number of states, it eliminates a small chain in full, whatever that costs."""
        self.run, self._most_effort = run, most_effort
        self.method = "sweeps"  # what the last call came to
        self.sweeps = 0  # so far
        self.failures = 0  # cycles of BiCGSTAB that fell short with no factors to help
        self._rate, self._solve_cost = 0.5, float(FIRST_GUESS)
        self._effort, self._budget, self._cycle = 1, float(FACTOR_BUDGET), CYCLE
        if n_states <= SMALL_CHAIN:
            self._effort, self._budget = 64, 1e9

    def refine(self, policy: Operator, values: Vector, residual: float, goal: float) -> Vector:
        """Bring values from about `residual` down to `goal`, by the cheaper means."""
        if not self.too_slow(residual, goal):
            values, done = self.sweep(policy, values, residual, goal)
            if done:
                return values
        return self.solve(policy, values, goal, goal)

    def sweep(self, policy: Operator, values: Vector, residual: float, loose: float) -> tuple[Vector, bool]:
        """Sweep until done, or until the residual's rate of fall shows that solving would be quicker."""
        self.method, first = "sweeps", self.sweeps
        while self.sweeps - first < 3 * self._solve_cost:
            burst = sweeps_to(
                policy, residual, loose, self._rate, most=max(4, self.sweeps - first, CALL_WORK // policy.work)
            )
            values, _, extents = policy.advance(values, burst)
            earlier, residual, self.sweeps = residual, policy.residual(extents[-1]), self.sweeps + burst
            self._rate = min(rate_of_fall(earlier, residual, burst), policy.discount)
            if not residual > loose or self.run.out_of_time:
                return values, True
            self.run.offer(policy, values)
            if self.too_slow(residual, loose):
                break
        return values, False

    def too_slow(self, residual: float, loose: float) -> bool:
        return residual * self._rate**self._solve_cost > loose

    def solve(self, policy: Operator, values: Vector, loose: float, tight: float) -> Vector:
        """Eliminate where that is exact. Else run BiCGSTAB in cycles, keeping only what lowers the true residual."""
        factors = policy.preconditioner(self._effort, self._budget)
        self._solve_cost, self.method = 10 + (factors.work if factors else 0) / policy.work, "elimination"
        if factors and factors.exact:
            return factors(policy.own_rewards())
        self.method, (residual, size) = "krylov", self._residual(policy, values)
        while size > max(tight, TINY) and not self.run.out_of_time:
            scaled = policy.combine(1 / size, residual, 0, residual, residual)[0]
            step, converged, products = _bicgstab(
                policy, factors, scaled, loose / size, tight / size, self._cycle, self.run
            )
            self._solve_cost += products * (5 + CALL_WORK / policy.work)
            tried = policy.combine(1, values, size, step, step)[0]
            if converged and loose > FINEST * size:
                return tried
            self.failures += not (converged or factors)
            before, (residual, size) = size, self._residual(policy, tried)
            if size < before:
                values = tried
            else:
                residual, size = self._residual(policy, values)
            self.run.offer(policy, values)
            if converged and not size < before / 2:
                break  # what is left is rounding
            if not converged and self._escalate(policy, factors is not None):
                del factors, scaled, step, tried  # room for their successors
                factors = policy.preconditioner(self._effort, self._budget)
                if factors and factors.exact:
                    self.method = "elimination"
                    return factors(policy.own_rewards())
            elif not (converged or factors) or not size < 0.9 * before:
                # Sweeps always make progress. The caller comes back if these are not enough.
                self.method = "sweeps"
                return policy.advance(values, sweeps_to(policy, size, loose, 1.0, 2 * self._cycle)).values
        return values

    def _escalate(self, policy: Operator, had_factors: bool) -> bool:
        """Allow better factors or longer cycles, at a cost like that already spent. Say whether it is the factors."""
        if had_factors and self._effort < min(max(2, MOST_EFFORT / policy.n_states), self._most_effort):
            self._effort, self._budget = 2 * self._effort, 4 * self._budget
            return True
        self._budget, self._cycle = self._budget * (1 if had_factors else 3), min(2 * self._cycle, LONGEST_CYCLE)
        return False

    @staticmethod
    def _residual(policy: Operator, values: Vector) -> tuple[Vector, float]:
        backed_up = policy.backup(values).values
        return policy.combine(1, backed_up, -1, values, backed_up)


def _bicgstab(
    policy: Operator, factors: Preconditioner | None, b: Vector, loose: float, tight: float, cycle: int, run: Run
) -> tuple[Vector, bool, int]:
    """Solve (I - discount * P) x = b, where max |b| is 1. Also return whether that is done, and the products taken."""
    combine, dot, count = policy.combine, policy.dot, 0

    def enough() -> float:
        return max(tight if count < PATIENCE else loose, FINEST)

    def advance(direction: Vector) -> tuple[Vector, Vector]:
        nonlocal count
        move, count = factors(direction) if factors else direction, count + 1
        effect = policy.expect(move)
        return move, combine(1, move, -policy.discount, effect, effect)[0]

    r, p, x = (combine(a, b, 0, b)[0] for a in (1, 1, 0))
    rho = dot(b, r)
    try:
        for _ in range(cycle):
            move, v = advance(p)
            alpha = rho / dot(b, v)
            combine(1, x, alpha, move, x)
            if combine(1, r, -alpha, v, r)[1] <= enough():
                return x, True, count
            del move
            move, t = advance(r)
            omega = dot(t, r) / dot(t, t)
            combine(1, x, omega, move, x)
            left = combine(1, r, -omega, t, r)[1]
            if left <= enough() or not math.isfinite(left) or run.out_of_time:
                return x, left <= enough(), count
            previous, rho = rho, dot(b, r)
            del move, t
            combine(1, p, -omega, v, p)
            combine(1, r, rho / previous * alpha / omega, p, p)
    except ZeroDivisionError:
        pass  # a breakdown: the caller starts again from here
    return x, False, count
