"""Models from the textbooks, and random ones."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import gammaln, xlogy

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.model.arrays import read_pairs
from fastdp.model.given import Form, Given
from fastdp.model.inputs import MAX_ENTRIES, Outcomes, check_count, check_probability, check_size
from fastdp.model.labels import Grid, Names
from fastdp.model.mdp import MDP
from fastdp.model.sampler import random_generator


def gambler(goal: int = 100, heads: float = 0.4, discount: float = 1.0) -> MDP:
    """The state is the capital, and the action the stake: from 1 to min(capital, goal - capital). The goal pays 1."""
    goal, heads = check_count(goal, "goal", least=2, most=90_000), check_probability(heads, "heads")
    counts = np.minimum(np.arange(goal + 1), np.arange(goal, -1, -1))
    capital, stops = np.repeat(np.arange(goal + 1), counts), counts.cumsum()
    stake = np.arange(1, len(capital) + 1) - np.repeat(stops - counts, counts)
    successors, rewards = np.empty((len(stake), 2), np.uint32), np.zeros((len(stake), 2))
    np.add(capital, stake, out=successors[:, 0], casting="unsafe")
    np.subtract(capital, stake, out=successors[:, 1], casting="unsafe")
    winning = stops[(goal + 1) // 2 : goal] - 1
    rewards[winning, 0], successors[winning, 0] = 1, 2 * goal + 1  # which ends there
    outcomes = Outcomes(
        np.arange(0, 2 * len(stake) + 1, 2, dtype=np.uint32),
        successors.ravel(),
        np.tile([heads, 1 - heads], len(stake)),
        rewards.ravel(),
        True,
    )
    return MDP._build(
        Given(Form("table", goal + 1, (goal + 1, goal // 2 + 1), None), capital, stake, None, outcomes, None),
        discount,
        False,
        False,
    )


def forest(
    n_states: int = 3, discount: float = 0.9, *, wait_reward: float = 4, cut_reward: float = 2, fire: float = 0.1
) -> MDP:
    """The state is the forest's age. Waiting (action 0) risks a fire, and cutting (action 1) pays 1 but at age 0.

    In the oldest state they pay `wait_reward` and `cut_reward`.
    """
    n_states, fire = check_count(n_states, "n_states", least=2, most=10**9), check_probability(fire, "fire")
    ages, successors, rewards = np.arange(n_states), np.zeros((n_states, 3), np.int32), np.zeros((n_states, 2))
    successors[:, 1], rewards[1:, 1] = np.minimum(ages + 1, n_states - 1), 1
    rewards[-1] = wait_reward, cut_reward
    ptr = np.append((3 * ages[:, None] + [0, 2]).ravel(), 3 * n_states)
    moves = sparse.csr_array(
        (np.tile([fire, 1 - fire, 1], n_states), successors.ravel(), ptr), (2 * n_states, n_states)
    )
    return _with_every_action(moves, rewards, discount)


def random_sparse(
    n_states: int = 1000, n_actions: int = 4, successors: int = 5, discount: float = 0.95, *, seed: Any = 0
) -> MDP:
    """Each action leads to `successors` states drawn at random, with random probabilities, and pays from 0 to 1."""
    shape = tuple(map(check_count, (n_states, n_actions, successors), ("n_states", "n_actions", "successors")))
    check_size(math.prod(shape), MAX_ENTRIES, "transitions")
    rng, pairs = random_generator(seed), n_states * n_actions
    entries = (
        rng.dirichlet(np.ones(successors), pairs).ravel(),
        rng.integers(n_states, size=pairs * successors, dtype=np.int32),
    )
    return _with_every_action(
        sparse.csr_array((*entries, successors * np.arange(pairs + 1)), (pairs, n_states)),
        rng.random(shape[:2]),
        discount,
    )


def _with_every_action(moves: Any, rewards: Array, discount: float) -> MDP:
    return _of_pairs(*np.divmod(np.arange(rewards.size), rewards.shape[1]), moves, rewards.ravel(), None, discount)


def _of_pairs(states: Array, actions: Array, moves: Any, rewards: Array, rows: Array | None, discount: float) -> MDP:
    """The user never saw the pairs, so `replace` takes rewards by state and action."""
    given, n_states = read_pairs(states, actions, moves, rewards, rows), moves.shape[1]
    form = Form("table", n_states, (n_states, int(actions.max()) + 1), None)
    return MDP._build(replace(given, form=form), discount, False, False)


def car_rental(
    max_cars: int = 20,
    discount: float = 0.9,
    *,
    max_move: int = 5,
    requests: tuple[float, float] = (3, 4),
    returns: tuple[float, float] = (3, 2),
    rent: float = 10,
    move_cost: float = 2,
) -> MDP:
    """Jack's car rental. The state is the cars at two sites, and the action those moved overnight from the first.

    Requests and returns are Poisson with the given means, and are not cut off.
    """
    size, max_move = (
        check_count(max_cars, "max_cars", most=200) + 1,
        check_count(max_move, "max_move", least=0, most=200),
    )
    (first, first_rented), (second, second_rented) = (
        _day(size, *means) for means in zip(requests, returns, strict=True)
    )
    here, there, moved = np.indices((size, size, 2 * max_move + 1)).reshape(3, -1) - np.array([[0], [0], [max_move]])
    here, there, moved = (column[(moved <= here) & (-moved <= there)] for column in (here, there, moved))
    left, right = np.minimum(here - moved, size - 1), np.minimum(there + moved, size - 1)
    rewards = rent * (first_rented[left] + second_rented[right]) - move_cost * np.abs(moved)
    days = sparse.kron(sparse.csr_array(first), sparse.csr_array(second), "csr")
    mdp = _of_pairs(here * size + there, moved + max_move, days, rewards, left * size + right, discount)
    return replace(mdp, states=Grid((size, size)), actions=Names(range(-max_move, mdp.n_actions - max_move)))


def _day(size: int, requests: float, returns: float) -> tuple[Array, Array]:
    """Return one site's chances from morning to evening, and its mean rentals, by the cars in the morning."""
    if not all(isinstance(mean, Real) and 0 <= mean < math.inf for mean in (requests, returns)):
        raise ModelError("requests and returns must each be two means from 0 up")

    def falling(mean: float) -> Array:
        drop = np.subtract.outer(np.arange(size), np.arange(size))
        chances = np.tril(np.exp(xlogy(drop.clip(0), mean) - mean - gammaln(drop.clip(0) + 1)))
        chances[:, 0] = np.maximum(1 - chances[:, 1:].sum(axis=1), 0)
        return chances

    rented = falling(requests)
    return rented @ falling(returns)[::-1, ::-1], np.arange(size) - rented @ np.arange(size)


def blackjack(natural: float = 1.0, discount: float = 1.0) -> MDP:
    """From an endless deck, against a dealer who stands on 17. A win pays 1, or `natural` for 21 with two cards.

    A state is (the player's sum, the dealer's card with an ace as 1, whether the player has a usable ace), and the
    actions are "stick" and "hit". Play starts in "deal" and ends in "over". The dealer's natural counts as 21, but
    ties with the player's.
    """
    cards = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}

    def add(total: int, soft: bool, card: int) -> tuple[int, bool]:
        total, soft = (total + 11, True) if card == 1 and total <= 10 else (total + card, soft)
        return (total - 10, False) if total > 21 and soft else (total, soft)

    @cache
    def dealer(total: int, soft: bool) -> Array:
        return (
            np.eye(27)[total]
            if total >= 17
            else np.sum([chance * dealer(*add(total, soft, card)) for card, chance in cards.items()], axis=0)
        )

    def outcomes(state: Any, action: str) -> Iterator[tuple[float, Any, float, bool]]:
        if action == "deal":
            for first, second, shown in np.ndindex(10, 10, 10):
                chance, (total, soft) = (
                    cards[first + 1] * cards[second + 1] * cards[shown + 1],
                    add(*add(0, False, first + 1), second + 1),
                )
                tie = {0: cards[10], 9: cards[1]}.get(shown, 0)
                yield from (
                    [(chance * tie, "over", 0, True), (chance * (1 - tie), "over", natural, True)]
                    if total == 21
                    else [(chance, (total, shown + 1, soft), 0, False)]
                )
        elif action == "hit":
            for card, chance in cards.items():
                total, soft = add(state[0], state[2], card)
                yield (chance, "over", -1, True) if total > 21 else (chance, (total, state[1], soft), 0, False)
        else:
            for total, chance in enumerate(dealer(*add(0, False, state[1])).tolist()):
                yield chance, "over", 1 if total > 21 else np.sign(state[0] - total), True

    return MDP.from_function(
        outcomes, lambda state: ["deal"] if state == "deal" else ["stick", "hit"], "deal", discount=discount
    )
