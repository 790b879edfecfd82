"""Games as a user would write them, and the UCT that a user would write in Python."""

import math
import random

import numpy as np

import fastdp

ROWS, COLUMNS = 6, 7


def has_room(state, column):
    return state[0][0, column] == 0


def place(board, column, player):
    """Drop a stone, and say whether it wins."""
    row = ROWS - 1
    while board[row, column] != 0:
        row -= 1
    board[row, column] = player
    for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
        length = 1
        for way in (1, -1):
            r, c = row + way * down, column + way * right
            while 0 <= r < ROWS and 0 <= c < COLUMNS and board[r, c] == player:
                length, r, c = length + 1, r + way * down, c + way * right
        if length >= 4:
            return True
    return False


def step_in_place(state, column):
    board, player = state
    won = place(board, column, player)
    return (board, -player), 1.0 if won else 0.0, won


def step_on_a_copy(state, column):
    return step_in_place((state[0].copy(), state[1]), column)


def array_connect_four(step):
    start = np.zeros((ROWS, COLUMNS), np.int8), 1
    return fastdp.Simulator(start, step, COLUMNS, legal=has_room, players=2, deterministic=True)


class TicTacToe:
    LINES = (0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)
    start, players = [0] * 9, 2

    def won(self, board):
        return any(board[a] != 0 and board[a] == board[b] == board[c] for a, b, c in self.LINES)

    def get_available_actions(self, board):
        return [cell for cell in range(9) if board[cell] == 0]

    def step(self, board, cell):
        board = list(board)
        board[cell] = 1 if board.count(0) % 2 else -1
        return board, float(self.won(board))

    def is_terminal(self, board):
        return 0 not in board or self.won(board)


class Corridor:
    """The cheapest of steps, so that only the planner's own work shows."""

    start, players = (0, 0), 1

    def get_available_actions(self, state):
        return [-1, 0, 1]

    def step(self, state, move):
        return (state[0] + move, state[1] + 1), move / 30

    def is_terminal(self, state):
        return state[1] == 30


class Node:
    def __init__(self, env, state, reward):
        self.state, self.reward, self.children, self.visits, self.total = state, reward, [], 0, 0.0
        self.untried = [] if env.is_terminal(state) else list(env.get_available_actions(state))


def python_uct(env, simulations, lean=False):
    """Course notes' UCT, which keeps the first outcome of each action, and so is right only without chance.

    The notes ask `is_terminal` at each level. With `lean`, no question is put to the environment twice.
    """
    root, turn = Node(env, env.start, 0.0), -1 if env.players == 2 else 1
    for _ in range(simulations):
        path = [node := root]
        while (lean or not env.is_terminal(node.state)) and node.children and not node.untried:
            log = math.log(node.visits)
            path.append(
                node := max(node.children, key=lambda one: one.total / one.visits + 1.4 * math.sqrt(log / one.visits))
            )
        if node.untried:
            node.children.append(Node(env, *env.step(node.state, node.untried.pop())))
            path.append(node := node.children[-1])
        state, value, sign = node.state, 0.0, 1
        while not env.is_terminal(state):
            state, reward = env.step(state, random.choice(env.get_available_actions(state)))
            value, sign = value + sign * reward, sign * turn
        for node in reversed(path):
            value = node.reward + turn * value
            node.visits, node.total = node.visits + 1, node.total + value
    return root
