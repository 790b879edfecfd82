"""Slow, plain and exact: what the solvers are checked against. Nothing here uses fastdp."""

import itertools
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


def random_cyclic_table(rng):
    """A small model rich in free cycles, dead ends and mixed signs."""
    n_states, n_actions = int(rng.integers(1, 6)), int(rng.integers(1, 4))
    paid = [[0, 0, 0, -1, -2.5], [0, 0, 1, 0.3], [0, 0, 0, 1, -1, -3, 0.1], [-1, -2, -0.1, 1]][rng.integers(4)]
    ending, scale = rng.choice([0, 0.1, 0.3]), 10.0 ** rng.integers(-6, 7) if rng.random() < 0.3 else 1.0

    def outcomes():
        weights = [[1], [1], [0.5, 0.5], [0.1, 0.9], [0.3, 0.3, 0.4], [1e-7, 1 - 1e-7]][rng.integers(6)]
        reward = scale * float(rng.choice(paid))
        return [(p, int(rng.integers(n_states)), reward, bool(rng.random() < ending)) for p in weights]

    return [[outcomes() if rng.random() < 0.8 else [] for _ in range(n_actions)] for _ in range(n_states)]


def policies(model):
    return itertools.product(*(list(actions) or [-1] for actions in model))


def chain_facts(model, policy):
    """Return a policy's closed classes, each with its gain, and the states that each state can reach."""
    steps = [model[state].get(action, (0, {})) for state, action in enumerate(policy)]
    reach = [{state} for state in range(len(model))]
    for _ in model:
        reach = [seen.union(*(steps[state][1] for state in seen)) for seen in reach]
    closed = {
        frozenset(seen)
        for state, seen in enumerate(reach)
        if all(state in reach[other] and sum(steps[other][1].values()) == 1 for other in seen)
    }

    def until_return(members, rewards):
        home = min(members)
        cut = [
            {0: (rewards(s), {j: p for j, p in steps[s][1].items() if j != home})} if s in members else {}
            for s in range(len(model))
        ]
        return exact_values(cut, [0] * len(model), 1)[home]

    return (
        steps,
        {one: until_return(one, lambda s: steps[s][0]) / until_return(one, lambda s: 1) for one in closed},
        reach,
    )


def absorbed(steps, stops, rewards):
    """The total of `rewards` until one of the `stops`, a dict of their worths."""
    cut = [{0: (stops[s], {}) if s in stops else (rewards[s], row)} for s, (_, row) in enumerate(steps)]
    return exact_values(cut, [0] * len(steps), 1)


def exact_gains(model, policy):
    steps, classes, _ = chain_facts(model, policy)
    return absorbed(steps, {state: gain for members, gain in classes.items() for state in members}, [0] * len(model))


def exact_totals(model, policy):
    """A policy's total rewards: None where it meets a balanced cycle, or both infinities."""
    steps, classes, reach = chain_facts(model, policy)
    finite = absorbed(steps, dict.fromkeys(itertools.chain(*classes), 0), [reward for reward, _ in steps])
    totals = []
    for seen, total in zip(reach, finite, strict=True):
        signs = {
            (gain > 0) - (gain < 0) for one, gain in classes.items() if one <= seen and any(steps[s][0] for s in one)
        }
        totals.append(total if not signs else None if 0 in signs or len(signs) > 1 else signs.pop() * np.inf)
    return totals


def exact_reach(table, policy, target, avoid=()):
    paid = [
        []
        if state in target or state in avoid
        else [[(p, to, int(to in target), done or to in target) for p, to, _, done in one] for one in actions]
        for state, actions in enumerate(table)
    ]
    return [1 if state in target else total for state, total in enumerate(exact_totals(exact_pairs(paid), policy))]
