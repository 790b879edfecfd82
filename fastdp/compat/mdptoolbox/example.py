"""The toolbox's example models, as (P, R)."""

from typing import Any

import numpy as np
from scipy import sparse

from fastdp import problems
from fastdp.model.inputs import check_count


def forest(S: int = 3, r1: float = 4, r2: float = 2, p: float = 0.1, is_sparse: bool = False) -> tuple[Any, Any]:
    """See `fastdp.problems.forest`."""
    storage = problems.forest(S, wait_reward=r1, cut_reward=r2, fire=p).storage
    moves = sparse.csr_matrix(storage.unshared_rows(None).matrix(S))
    P = [moves[action::2] for action in range(2)]
    return P if is_sparse else np.stack([matrix.toarray() for matrix in P]), storage.rewards.reshape(S, 2).copy()


def rand(S: int, A: int, is_sparse: bool = False, mask: Any = None) -> tuple[Any, Any]:
    """Random transitions, within `mask` (S, S) or (A, S, S) if given, and rewards from -1 to 1 for each.

    It follows `numpy.random.seed`, as the original does, but draws other numbers.
    """
    S, A, rng = check_count(S, "S", least=2), check_count(A, "A", least=2), np.random.default_rng(legacy_seed())
    if mask is not None and np.shape(mask) not in ((S, S), (A, S, S)):
        raise ValueError(f"mask has shape {np.shape(mask)}; give ({S}, {S}) or ({A}, {S}, {S})")
    P, R = list[Any](), list[Any]()
    for action in range(A):
        allowed = (
            rng.random((S, S)) < rng.random((S, 1)) / (3 if is_sparse else 1)
            if mask is None
            else np.broadcast_to(mask, (A, S, S))[action] != 0
        )
        empty = np.flatnonzero(~allowed.any(axis=1))
        allowed[empty, rng.integers(S, size=len(empty))] = True
        weights = allowed * (1 - rng.random((S, S)))
        for matrices, matrix in (
            (P, weights / weights.sum(axis=1, keepdims=True)),
            (R, allowed * rng.uniform(-1, 1, (S, S))),
        ):
            matrices.append(sparse.csr_matrix(matrix) if is_sparse else matrix)
    return (P, R) if is_sparse else (np.stack(P), np.stack(R))


def small() -> tuple[Any, Any]:
    return np.array([[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]]), np.array([[5, 10], [-1, 2]])


def legacy_seed() -> int:
    """Scripts for the toolbox seed NumPy's global generator, and expect to repeat."""
    return int(np.random.randint(2**31))  # noqa: NPY002
