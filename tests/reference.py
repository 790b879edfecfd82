"""Slow, plain and exact: what the solvers are checked against. Nothing here uses fastdp."""

from fractions import Fraction

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve


def exact_pairs(table, sign=1):
    """Return {action: (expected reward, {next state: probability})} for each state, in fractions."""
    model = []
    for state in range(len(table)):
        model.append({})
        for action, outcomes in enumerate(table[state]):
            total = sum(Fraction(outcome[0]) for outcome in outcomes)
            reward, row = Fraction(0), {}
            for probability, successor, paid, done in outcomes:
                if probability:
                    reward += sign * Fraction(probability) / total * Fraction(paid)
                    if not done:
                        row[successor] = row.get(successor, 0) + Fraction(probability) / total
            if outcomes:
                model[state][action] = reward, row
    return model


def exact_values(model, policy, discount):
    """Solve for a policy's values by Gaussian elimination. `policy[s]` is an action or {action: weight}."""
    n, discount = len(model), Fraction(discount)
    rows = [[Fraction(i == j) for j in range(n + 1)] for i in range(n)]
    for state, actions in enumerate(model):
        if actions:
            weights = policy[state] if isinstance(policy[state], dict) else {policy[state]: 1}
            total = sum(map(Fraction, weights.values()))
            for action, weight in weights.items():
                reward, row = actions[action]
                rows[state][n] += Fraction(weight) / total * reward
                for successor, probability in row.items():
                    rows[state][successor] -= Fraction(weight) / total * discount * probability
    for i in range(n):
        rows[i] = [x / rows[i][i] for x in rows[i]]
        for j in range(n):
            if j != i and rows[j][i]:
                rows[j] = [x - rows[j][i] * y for x, y in zip(rows[j], rows[i], strict=True)]
    return [row[n] for row in rows]


def exact_q(actions, values, discount):
    return {a: r + Fraction(discount) * sum(p * values[j] for j, p in row.items()) for a, (r, row) in actions.items()}


def exact_optimum(model, discount):
    policy = [next(iter(actions), None) for actions in model]
    while True:
        values, before = exact_values(model, policy, discount), list(policy)
        for state, actions in enumerate(model):
            q = exact_q(actions, values, discount)
            if q and max(q.values()) > q[policy[state]]:
                policy[state] = max(q, key=q.get)
        if policy == before:
            return values


def distance(values, exact):
    return max(abs(Fraction(float(value)) - true) for value, true in zip(values, exact, strict=True))


def sweep(table, discount, values, order=None, policy=None):
    """One sweep as in a textbook: in place through `order`, or all from the old values if there is none."""
    new = list(values)
    source = values if order is None else new
    for state in range(len(table)) if order is None else order:
        q = {
            action: sum(p * (r + (0 if done else discount * source[j])) for p, j, r, done in table[state][action])
            for action in range(len(table[state]))
            if table[state][action]
        }
        new[state] = max(q.values(), default=0) if policy is None else sum(policy[state][a] * q[a] for a in q)
    return new


def sparse_optimum(states, transitions, rewards, discount, start):
    """Policy iteration with SciPy's direct solver, for pairs sorted by state. `start` only makes it quick."""
    first, values = np.flatnonzero(np.diff(states, prepend=-1)), np.array(start)
    for _ in range(200):
        q = rewards + discount * (transitions @ values)
        best = np.maximum.reduceat(q, first)
        if _ and np.abs(best - values).max() <= 2e-14 * np.abs(values).max():
            return values
        chosen = np.minimum.reduceat(np.where(q == best[states], np.arange(len(q)), len(q)), first)
        system = sparse.identity(len(values), format="csc") - discount * sparse.csc_array(transitions[chosen])
        values = values + spsolve(system, best - values)
    raise ArithmeticError("the reference did not settle")


def random_table(rng):
    """A small model rich in what breaks solvers: ties, self-loops, endings, repeats and mixed scales."""
    n_states, n_actions = int(rng.integers(1, 7)), int(rng.integers(1, 4))
    scale, mixed, ends = 10.0 ** rng.integers(-9, 10), rng.random() < 0.25, rng.random() < 0.5
    round_numbers, widest = rng.random() < 0.5, int(rng.integers(1, 6))

    def reward():
        size = 10.0 ** rng.integers(-9, 10) if mixed else scale
        return float(size * (rng.integers(-1, 2) if round_numbers else rng.normal()))

    def outcomes(state):
        weights = (
            np.ones(k := rng.integers(1, widest + 1))
            if round_numbers
            else rng.random(k := rng.integers(1, widest + 1)) ** 4
        )
        weights = weights / weights.sum() * (1 + (rng.random() < 0.1) * 5e-7)
        targets = np.where(rng.random(k) < 0.2, state, rng.integers(n_states, size=k)).tolist()
        fixed = reward() if rng.random() < 0.5 else None
        return [
            (p, target, reward() if fixed is None else fixed, bool(ends and rng.random() < 0.15))
            for p, target in zip(weights.tolist(), targets, strict=True)
        ]

    table = []
    for state in range(n_states):
        lists = [outcomes(state) if not (ends and rng.random() < 0.2) else [] for _ in range(n_actions)]
        if rng.random() < 0.3:
            lists[-1] = lists[0][::-1]
        table.append(lists)
    return table
