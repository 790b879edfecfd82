"""Checks of the toolbox's arrays. Nothing sparse is made dense."""

from typing import Any

import numpy as np
from scipy import sparse

from fastdp.compat.mdptoolbox.error import InvalidError, NonNegativeError, SquareError, StochasticError
from fastdp.errors import ModelError
from fastdp.kernels.build import ROW_SUM_TOLERANCE
from fastdp.model.inputs import is_matrix_list
from fastdp.model.mdp import MDP


def _matrix(given: Any) -> Any:
    return given if sparse.issparse(given) else np.asarray(given)


def isSquare(matrix: Any) -> bool:
    shape = _matrix(matrix).shape
    return len(shape) == 2 and shape[0] == shape[1]


def isStochastic(matrix: Any) -> bool:
    return bool((np.abs(_matrix(matrix).sum(axis=1) - 1) <= ROW_SUM_TOLERANCE).all())


def isNonNegative(matrix: Any) -> bool:
    return bool(
        (sparse.coo_array(matrix).data >= 0).all() if sparse.issparse(matrix) else (np.asarray(matrix) >= 0).all()
    )


def checkSquareStochastic(matrix: Any) -> None:
    for test, error in ((isSquare, SquareError), (isStochastic, StochasticError), (isNonNegative, NonNegativeError)):
        if not test(matrix):
            raise error


def check(P: Any, R: Any) -> None:
    """Raise unless P is (A, S, S) and R is (S,), (S, A) or (A, S, S), perhaps as lists."""
    build(P, R, 1.0)


def getSpan(W: Any) -> Any:
    return np.ptp(W)


def build(P: Any, R: Any, discount: float) -> MDP:
    try:
        return MDP.from_arrays(P, R, "ass", discount=discount)
    except ModelError as error:
        for matrix in P if is_matrix_list(P) or np.ndim(P) == 3 else ():
            try:
                checkSquareStochastic(matrix)
            except ModelError as kind:
                raise type(kind)(str(error)) from None
        raise InvalidError(str(error)) from None
