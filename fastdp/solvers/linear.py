"""Bring values closer to a policy's own: by plain sweeps while they are quick, and then by BiCGSTAB."""

import math

from fastdp.operators.base import Operator, Preconditioner, Vector
from fastdp.solvers.run import BATCH_WORK, Run

SLOW = 120  # sweeps still needed, beyond which solving the equations is quicker
FACTOR_BUDGET = 50  # backups' worth of work that a first factorisation may take
CYCLE = 30  # BiCGSTAB iterations between two looks at the true residual
MOST_EFFORT = 2


class Evaluator:
    """Remembers, from one policy to the next, which means have proved too slow."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.slow = False
        self.sweeps = 0  # so far
        self.method = "sweeps"  # what the last call came to
        self._effort, self._budget = 1, float(FACTOR_BUDGET)

    def refine(self, policy: Operator, values: Vector, enough: float) -> Vector:
        """Return values whose residual under `policy` is at most `enough`, or as near as rounding lets them."""
        if not self.slow:
            values = self.sweep(policy, values, enough)
        return self.solve(policy, values, enough) if self.slow else values

    def sweep(self, policy: Operator, values: Vector, enough: float) -> Vector:
        """Sweep until the residual is small enough, or until its rate of fall shows that sweeps are `slow`."""
        burst = max(2, min(6, BATCH_WORK // policy.work))
        for _ in range(0, 2 * SLOW, burst):
            values, _, extents = policy.iterate(values, burst, enough)
            self.sweeps += len(extents)
            last, earlier = policy.residual(extents[-1]), policy.residual(extents[len(extents) // 2 - 1])
            if not last > enough or self.run.out_of_time:
                return values
            rate = min(last / max(earlier, last), 1.0) ** (1 / (burst - burst // 2))
            if last * min(rate, policy.discount) ** SLOW > max(min(enough, self.run.enough), 1e-12 * last):
                break
        self.slow = True
        return values

    def solve(self, policy: Operator, values: Vector, enough: float) -> Vector:
        factors = policy.preconditioner(self._effort, self._budget)
        self.method = "exact" if factors and factors.exact else "krylov"
        residual, size = self._residual(policy, values)
        while size > enough and not self.run.out_of_time:
            if factors and factors.exact:
                return policy.combine(1, values, 1, factors(residual), residual)[0]
            step, converged = _bicgstab(policy, factors, residual, size, max(enough / size, 1e-10), self.run)
            tried = policy.combine(1, values, size, step, step)[0]
            if converged and enough > 1e-10 * size:
                return tried
            before, (tried_residual, tried_size) = size, self._residual(policy, tried)
            if tried_size < size:
                values, residual, size = tried, tried_residual, tried_size
            if converged and not size < before / 2:
                break  # what is left is rounding
            if not converged and self._escalate(factors is not None):
                del factors
                factors = policy.preconditioner(self._effort, self._budget)
            elif not size < 0.9 * before:
                # Sweeps always make progress. The caller comes back if these are not enough.
                for _ in range(SLOW):
                    values = values if self.run.out_of_time else policy.backup(values).values
                break
        return values

    def _escalate(self, had_factors: bool) -> bool:
        """Allow better factors, at a cost like that of the iterations already spent."""
        if had_factors and self._effort < MOST_EFFORT:
            self._effort, self._budget = 2 * self._effort, 4 * self._budget
        elif not had_factors and self._budget < 64 * FACTOR_BUDGET:
            self._budget *= 4
        else:
            return False
        return True

    @staticmethod
    def _residual(policy: Operator, values: Vector) -> tuple[Vector, float]:
        backed_up = policy.backup(values).values
        return policy.combine(1, backed_up, -1, values, backed_up)


def _bicgstab(
    policy: Operator, factors: Preconditioner | None, residual: Vector, size: float, enough: float, run: Run
) -> tuple[Vector, bool]:
    """Solve (I - discount * P) x = residual / size. Say whether the residual came down to `enough`."""
    combine, dot = policy.combine, policy.dot

    def advance(direction: Vector) -> tuple[Vector, Vector]:
        move = factors(direction) if factors else direction
        effect = policy.expect(move)
        return move, combine(1, move, -policy.discount, effect, effect)[0]

    shadow = combine(1 / size, residual, 0, residual)[0]
    r, p, x = (combine(a, shadow, 0, shadow)[0] for a in (1, 1, 0))
    rho = dot(shadow, r)
    try:
        for _ in range(CYCLE):
            move, v = advance(p)
            alpha = rho / dot(shadow, v)
            combine(1, x, alpha, move, x)
            if combine(1, r, -alpha, v, r)[1] <= enough:
                return x, True
            move, t = advance(r)
            omega = dot(t, r) / dot(t, t)
            combine(1, x, omega, move, x)
            left = combine(1, r, -omega, t, r)[1]
            if left <= enough or not math.isfinite(left) or run.out_of_time:
                return x, left <= enough
            previous, rho = rho, dot(shadow, r)
            combine(1, p, -omega, v, p)
            combine(1, r, rho / previous * alpha / omega, p, p)
    except ZeroDivisionError:
        pass  # a breakdown: the caller starts again from here
    return x, False
