"""The search against exact answers: minimax, solved models and closed forms."""

import _thread
import functools
import math
import signal
import threading
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest

import fastdp
from fastdp import MCTS, MDP, ModelError, Simulator, search, search_many
from fastdp.problems import connect_four, grid_world, tic_tac_toe

LINES = (0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)


class Noughts:
    """Tic-tac-toe on a list, independent of the compiled game."""

    def __init__(self, prize=1.0, deterministic=False):
        self.prize, self.deterministic = prize, deterministic

    def won(self, board):
        return any(board[a] == board[b] == board[c] != 0 for a, b, c in LINES)

    def get_available_actions(self, board):
        return [cell for cell in range(9) if not board[cell]]

    def step(self, board, cell):
        board = [*board[:cell], 1 if board.count(0) % 2 else -1, *board[cell + 1 :]]
        return board, self.prize * self.won(board)

    def is_terminal(self, board):
        return 0 not in board or self.won(board)


@functools.cache
def minimax(board):
    env = Noughts()
    steps = {
        cell: env.step(list(board), cell)
        for cell in ([] if env.is_terminal(board) else env.get_available_actions(board))
    }
    return {cell: reward - max(minimax(tuple(after)).values(), default=0) for cell, (after, reward) in steps.items()}


def positions():
    game, found, stack = tic_tac_toe(), {}, [((0,) * 9, tic_tac_toe().start)]
    while stack:
        board, state = stack.pop()
        if board not in found and minimax(board):
            found[board] = state
            stack += [
                (tuple(Noughts().step(list(board), cell)[0]), game.step(state, cell, 0)[0]) for cell in minimax(board)
            ]
    return found


class Table:
    """A Python environment that samples `P[s][a]`, with player 0's rewards if `movers` is given."""

    def __init__(self, P, movers=None, gamma=1.0, deterministic=False):
        self.P, self.gamma, self.deterministic, self.rng = P, gamma, deterministic, np.random.default_rng(0)
        if movers:
            self.current_player = movers.__getitem__

    def get_available_actions(self, state):
        return list(self.P[state])

    def step(self, state, action):
        outcomes = self.P[state][action]
        return outcomes[np.searchsorted(np.cumsum([one[0] for one in outcomes]), self.rng.random())][1:]

    def is_terminal(self, state):
        return not self.P.get(state)


def uniform(width):
    return lambda states: (np.ones((len(states), width)), np.zeros(len(states)))


both = pytest.mark.parametrize(
    "make", [lambda P, gamma=1.0: MDP.from_table(P, discount=gamma), Table], ids=["mdp", "python"]
)


def test_every_tic_tac_toe_position_is_played_and_proved_rightly():
    found = positions()
    assert len(found) == 4520
    for board, result in zip(found, search_many(tic_tac_toe(), found.values(), 10_000, seed=0), strict=True):
        exact = minimax(board)
        assert result.actions == list(exact) and exact[result.action] == max(exact.values())
        assert not result.proved or result.value == max(exact.values())


@pytest.mark.parametrize("prize", [1e-3, 1, 1e3])
@pytest.mark.parametrize("deterministic", [False, True])
def test_self_play_is_a_draw_at_any_scale(prize, deterministic):
    env, planner, board = Noughts(prize, deterministic), MCTS(n_iterations=1500, players=2, seed=0), [0] * 9
    while not env.is_terminal(board):
        root = planner.search(board, env)
        assert root.N == 1500
        board, reward = env.step(board, planner.get_best_action(root))
    assert reward == 0


def test_connect_four_agrees_with_a_plain_board():
    game, rng = connect_four(), np.random.default_rng(0)
    for _ in range(60):
        state, board, done = game.start, np.zeros((6, 7), int), False
        while not done:
            assert game.get_available_actions(state) == np.flatnonzero(board[0] == 0).tolist()
            column = int(rng.choice(game.get_available_actions(state)))
            board[np.flatnonzero(board[:, column] == 0)[-1], column] = 1
            lines = [*board, *board.T, *(grid.diagonal(k) for grid in (board, board[::-1]) for k in range(-2, 4))]
            won = any("1111" in "".join(str(int(cell == 1)) for cell in line) for line in lines)
            (state, reward, done), board = game.step(state, column, rng), -board
            assert (reward, done) == (won, won or board.all()) and (game.board(state) == board).all()
        assert game.is_terminal(state) and search(game, state).action is None


@pytest.mark.parametrize("options", [{}, {"prove": False}, {"share": True}, {"threads": 2}, {"evaluator": uniform(7)}])
def test_a_move_that_wins_at_once_is_taken(options):
    game = connect_four()
    state = game.state_after([0, 6, 0, 6, 0, 5])
    assert {search(game, state, 200, seed=seed, **options).action for seed in range(30)} == {0}


@both
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize(("sure", "best"), [(0.5, 0), (0.2, 1)])
def test_a_sure_thing_against_a_gamble(make, scale, sure, best):
    P = {
        0: {0: [(1, 1, sure * scale, True)], 1: [(0.3, 1, 0, False), (0.7, 2, 0, False)]},
        1: {0: [(1, 2, scale, True)]},
        2: {},
    }
    assert {search(make(P), 0, 2000, seed=seed).action for seed in range(8)} == {best}


@both
def test_rewards_on_the_way_count_discounted(make):
    P = {
        0: {0: [(1, 1, 1, False)], 1: [(1, 3, 2.5, True)]},
        1: {0: [(1, 2, 2, False)]},
        2: {0: [(1, 3, 4, True)]},
        3: {},
    }
    result = search(make(P, gamma=0.5), 0, 100, seed=0)
    assert result.q_values == pytest.approx([3, 2.5]) and result.principal_variation == [0, 0, 0]
    assert search(make(P, gamma=0.5), 0, 100, depth=2).q_values == pytest.approx([2, 2.5])


@both
@pytest.mark.parametrize(("gamma", "value"), [(0.9, 10), (1.0, 1000)])
def test_an_endless_model_gets_a_finite_answer(make, gamma, value):
    result = search(make({0: {0: [(1, 0, 1, False)]}}, gamma=gamma), 0, 30)
    assert result.simulations == result.visits.sum() == 30 and result.value == pytest.approx(value, rel=0.05)


def test_a_free_cycle_does_not_uphold_a_lucky_value():
    P = {0: {0: [(1, 0, 0, False)], 1: [(0.5, 1, 1, True), (0.5, 1, 0, True)]}, 1: {}}
    for seed in range(5):
        assert search(MDP.from_table(P), 0, seed=seed).q_values == pytest.approx([0.5, 0.5], abs=0.05)


def test_costs_are_reported_as_costs():
    result = search(MDP.from_table({0: {2: [(1, 1, 3, True)], 5: [(1, 1, 2, True)]}, 1: {}}, minimize=True), 0, 50)
    assert (result.action, result.actions, result.q_values.tolist()) == (5, [2, 5], [3, 2])


def test_frozen_lake_regret():
    mdp = MDP.from_gymnasium(gymnasium.make("FrozenLake8x8-v1"), discount=0.95)
    q = fastdp.solve(mdp).q_values()
    chosen = [result.action for result in search_many(mdp, range(64), 30_000, seed=0, threads=2)]
    assert np.mean(q.max(axis=1) - q[range(64), chosen]) <= 0.002


@pytest.mark.parametrize("deterministic", [False, True])
def test_the_sign_follows_the_player(deterministic):
    """Player 1 moves twice by action 0 and wins 2; by action 1 player 0 gets to choose."""
    P = {0: {0: [(1, 1, 0, False)], 1: [(1, 2, 0, False)]}} | {
        s: {0: [(1, 3, 1, True)], 1: [(1, 3, -2, True)]} for s in (1, 2)
    }
    result = search(Table(P, {0: 1, 1: 1, 2: 0}, deterministic=deterministic), 0, 500, seed=0)
    assert result.action == 0 and result.q_values[0] == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("share", [False, True])
def test_proofs_are_exact_in_games_with_a_score(share):
    rng = np.random.default_rng(0)
    for _ in range(40):
        movers = dict(enumerate(rng.integers(2, size=12).tolist()))
        P, exact = {}, {11: 0}
        for state in range(10, -1, -1):
            moves = zip(rng.integers(state + 1, 12, 3).tolist(), rng.choice([-3, -1, 1, 2], 3).tolist(), strict=True)
            P[state] = {action: [(1, to, reward, to == 11)] for action, (to, reward) in enumerate(moves)}
            exact[state] = (min if movers[state] else max)(r + exact[to] for ((_, to, r, _),) in P[state].values())
        if not any(done for ((*_, done),) in P[0].values()):
            result = search(Table(P, movers, deterministic=True), 0, 20_000, seed=0, share=share)
            assert not result.proved or result.value == exact[0] * (-1 if movers[0] else 1)
            assert result.q_values[result.action] == pytest.approx(exact[0] * (-1 if movers[0] else 1), abs=0.1)


def test_a_small_win_does_not_hide_a_larger_one():
    P = {0: {0: [(1, 2, 1, True)], 1: [(1, 2, 2, True)], 2: [(1, 1, 0, False)]}, 1: {0: [(1, 2, 3, True)]}}
    results = [search(Table(P, {0: 0, 1: 1}, deterministic=True), 0, seed=seed) for seed in range(10)]
    assert {(result.action, result.value, result.proved) for result in results} == {(2, 3, True)}


class Lock(NamedTuple):
    noise: float
    dial: np.ndarray
    level: int


def right_action(state):
    return state.level % 2


def turn_dial(state, action, rng):
    """Three right actions in a row beat stopping. No state ever repeats."""
    if action != right_action(state):
        return state, 0.35 if state.level == 0 else 0.0, True
    return Lock(rng.normal(), state.dial + 1, state.level + 1), float(state.level == 2), state.level == 2


@functools.cache
def lock():
    return Simulator(Lock(0.0, np.arange(3), 0), turn_dial, 2)


def test_widening_lets_the_tree_deepen():
    assert search(lock(), lock().start, 20_000, seed=0).action == 0
    assert search(lock(), lock().start, 20_000, seed=0, widening=math.inf).action == 1


def test_a_step_may_return_views_of_its_state():
    start = np.arange(3), np.arange(3, 6)
    swapped = Simulator(start, lambda state, action: ((state[1][::-1], state[0]), 0, False), 1).state_after([0])
    assert [part.tolist() for part in swapped] == [[5, 4, 3], [0, 1, 2]]


def test_compiled_rollouts_and_leaf_values():
    options = {"seed": 0, "widening": math.inf, "rollout": right_action, "leaf_value": lambda state: 7.0}
    assert search(lock(), lock().start, 100, **options).q_values.tolist() == [1, pytest.approx(0.35)]
    assert search(lock(), lock().start, 100, depth=2, **options).q_values[0] == 7


def test_exact_leaf_values_or_rollouts_give_the_exact_q():
    mdp = grid_world(4, 0.9, slip=0)
    solution = fastdp.solve(mdp)
    table = Table(mdp.to_table() | {15: {}}, gamma=0.9)
    plugs = [
        {"leaf_value": solution.values},
        {"leaf_value": solution.value},
        {"rollout": solution.action},
        {"rollout": solution.policy},
    ]
    for model, plug in [(model, plug) for model in (mdp, table) for plug in plugs]:
        result = search(model, 2, 4, share=False, **plug)
        assert result.q_values == pytest.approx(solution.q_values(2), abs=1e-5)


@pytest.mark.parametrize("threads", [1, 2])
def test_budgets_and_seeds(threads):
    game = connect_four()
    run = functools.partial(search, game, game.start, seed=3, threads=threads)
    first, again = run(), run()
    assert first.simulations == first.visits.sum() == 10_000 and (first.q_values == again.q_values).all()
    assert first.tree.nbytes <= 40 * first.tree.n_nodes
    assert 5000 <= run(nodes=5000).tree.n_nodes < 5020 and run(simulations=7, nodes=5000).simulations == 7
    full = run(simulations=20_001, max_nodes=500)
    assert full.simulations == 20_001 and 400 < full.tree.n_nodes <= 500
    assert run(seconds=0).action in range(7) and run(seconds=0.01).simulations > 0
    assert search(grid_world(3), 0, nodes=10**6, threads=threads).tree.n_nodes < 100


@pytest.mark.parametrize("model", [connect_four, Noughts])
def test_ctrl_c(model, request):
    model, state = model(), getattr(model(), "start", [0] * 9)
    search(model, state, 1)
    # A shell's background job starts with Ctrl-C ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        search(model, state, seconds=60, threads=2, prove=False)


@pytest.mark.parametrize("options", [{}, {"threads": 2}, {"share": True}, {"evaluator": uniform(9), "noise": 0.25}])
@pytest.mark.parametrize("kind", ["compiled", "python", "deterministic"])
def test_the_subtree_is_carried_over(kind, options):
    game = tic_tac_toe() if kind == "compiled" else Noughts(deterministic=kind == "deterministic")
    run = functools.partial(search, game, simulations=1000, seed=0, players=2, prove=False, **options)
    start = getattr(game, "start", [0] * 9)
    first = run(start)
    node = max(first.tree.root.children[first.action].children.values(), key=lambda node: node.N)
    carried, shown = sum(child.N for child in node.children.values()), str(first.tree)
    later = run(node.state, tree=first.tree)
    assert later.simulations == 1000 and later.visits.sum() >= 1000 + carried > 1000 and str(first.tree) == shown
    assert later.actions == game.get_available_actions(node.state)
    assert run(start, tree=later.tree).visits.sum() == 1000


def test_the_evaluator_gets_batches_of_live_states_and_steers():
    game, sizes = connect_four(), []

    def evaluator(states):
        sizes.append(len(states))
        assert not any(stones >> 62 for _, stones in states)
        return np.tile([1, 1, 1, 1e6, 1, 50, 1], (len(states), 1)), np.zeros(len(states))

    results = search_many(game, [game.state_after([3] * 6)] * 256, 40, seed=0, evaluator=evaluator, prove=False)
    assert np.mean(sizes) >= 200
    assert {
        (result.action, result.simulations, int(result.visits.sum()), 3 in result.actions) for result in results
    } == {(5, 40, 40, False)}
    drawn = search_many(game, [game.start] * 50, 40, seed=0, evaluator=uniform(7), noise=0.5, temperature=1)
    assert len({result.action for result in drawn}) == 7


@pytest.mark.parametrize("model", [lambda: grid_world(3, 0.9), lock])
def test_an_evaluator_on_a_model_with_chance(model):
    model = model()
    result = search(model, getattr(model, "start", 7), 3000, seed=0, evaluator=uniform(4))
    assert result.simulations == result.visits.sum() == 3000 and result.action == (3 if isinstance(model, MDP) else 0)


class Box:
    def __init__(self):
        self.items = np.zeros(2)

    def __hash__(self):
        return hash(self.items.tobytes())


class Packing:
    """Its states are objects, which it changes in place, and its actions are arrays."""

    def get_available_actions(self, box):
        return [np.array([1, 0]), np.array([0, 1])]

    def step(self, box, action):
        box.items += action
        return box, float(box.items[1] == 3)

    def is_terminal(self, box):
        return box.items.sum() == 3


def test_nodes_view_any_states_and_actions():
    box, planner = Box(), MCTS(1.4, 300, seed=0)
    root = planner.search(box, Packing())
    child = root.children[np.array([0, 1])]
    assert not box.items.any() and planner.get_best_action(root).tolist() == [0, 1]
    assert root.best_child(0) is child and child.parent is root and child.state.items.tolist() == [0, 1]
    assert root.is_fully_expanded() and pytest.approx(sum(one.Q for one in root.children.values())) == root.Q
    assert child.best_child(0).best_child(0).is_terminal() and len(child.outcomes) == 1


@pytest.mark.parametrize("mode", ["copied", "set", "uncopyable"])
def test_a_live_environment_is_neither_moved_nor_foreseen(mode):
    env = gymnasium.make("FrozenLake-v1", desc=["FSG", "HHH"])
    state, _ = env.reset(seed=0)
    if mode == "uncopyable":
        env.unwrapped.lock = threading.Lock()
    functions = () if mode == "copied" else (lambda env: env.s, lambda env, s: setattr(env, "s", s))
    before, live = env.unwrapped.np_random.bit_generator.state, Simulator.from_env(env, *functions, discount=0.5)
    result = search(live, state, 1500, seed=0, depth=1, c_param=100)
    assert result.q_values == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.08)
    first = search(live, state, 200, seed=0)
    assert (first.visits == search(live, state, 200, seed=0).visits).all() and str(first.tree)
    assert search(live, state, 200, tree=first.tree).visits.sum() == 400
    assert (env.unwrapped.s, env._elapsed_steps, env.unwrapped.np_random.bit_generator.state) == (state, 0, before)


def test_set_state_need_not_restore_flags():
    env = gymnasium.make("CartPole-v1")
    env.reset(seed=0)
    env.unwrapped.state = falling = np.array([0, 0, 0.2, 2.0])
    live = Simulator.from_env(env, lambda env: env.state, lambda env, state: setattr(env, "state", state))
    assert search(live, falling, 50).q_values.tolist() == [1, 1]


def test_a_simulator_sees_globals_as_they_are_when_it_is_made():
    prizes = [1.0, 2.0]

    def prize(action):
        return prizes[action]

    def step(state, action, done=True):
        return state, prize(action), done

    first, prizes[0] = Simulator(0, step, 2), 5.0
    assert (first.step(0, 0)[1], Simulator(0, step, 2).step(0, 0)[1]) == (1, 5)


def uses_a_file(state, action):
    return state, len(open(str(action)).name), True


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Simulator(0, uses_a_file, 2), ModelError, "step .*uses_a_file.* 'open'.* line"),
        (lambda: Simulator(0, lambda s, a: (s + 0.5, 0, True), 2), ModelError, "float64 where the start has int64"),
        (lambda: Simulator(0, lambda s, a: (s, 0), 2), ModelError, "next_state, reward, done"),
        (lambda: Simulator([0], lambda s, a: (s, 0, True), 2), ModelError, "numbers, NumPy arrays"),
        (lambda: Simulator(np.zeros(2), lambda s, a: (s[1:], 0, True), 2).state_after([0]), ModelError, "shape"),
        (lambda: Simulator(np.zeros(2), lambda s, a: (s, s[a], True), 3).state_after([2]), IndexError, "bounds"),
        (lambda: tic_tac_toe().state_after([4, 4]), ModelError, "not legal"),
        (lambda: search(tic_tac_toe(), (0.5, 0)), ModelError, "form and types"),
        (lambda: search(object(), 0), ModelError, "lacks get_available_actions"),
        (lambda: search(grid_world(), 25), ModelError, "no state 25"),
        (lambda: search(grid_world(), 0, 0), ValueError, "simulations is 0"),
        (lambda: search(grid_world(), 0, rollouts=1), TypeError, "no option 'rollouts'"),
        (lambda: search(grid_world(), 0, tree=search(grid_world(), 0, 1).tree), ValueError, "another model"),
        (lambda: search(grid_world(), 0, rollout=lambda state: 9), ModelError, "rollout gave 9"),
        (lambda: search(grid_world(), 0, evaluator=uniform(2)), ModelError, "no column"),
        (lambda: search(grid_world(), 0, evaluator=lambda s: (-np.ones((1, 4)), [0])), ModelError, "logits"),
        (lambda: search(Table({0: {0: [(1, 1, math.nan, True)]}}), 0), ModelError, "finite"),
        (lambda: search(Table({0: {0: [(1, 1, 0, False)]}, 1: {0: []}}), 0), IndexError, "out of range"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_discount_takes_the_place_of_the_models():
    later = fastdp.MDP.from_table([[[(1, 0, 1.0, True)], [(1, 1, 0.0, False)]], [[(1, 0, 4.0, True)]]])
    results = [fastdp.search(later, 0, 500, seed=0, discount=discount) for discount in (None, 0.1)]
    assert [result.action for result in results] == [1, 0]
    with pytest.raises(ValueError, match="discount="):
        fastdp.search(later, 0, tree=results[1].tree)
