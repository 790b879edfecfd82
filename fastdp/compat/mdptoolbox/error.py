"""The toolbox's errors. Each is also a `fastdp.ModelError`."""

from fastdp.errors import ModelError


class Error(ModelError):
    default_msg = "the model is not valid"

    def __init__(self, msg: str | None = None) -> None:
        self.message = msg or self.default_msg
        super().__init__(self.message)


class InvalidError(Error):
    """The shapes do not fit."""


class NonNegativeError(Error):
    default_msg = "a transition probability is negative"


class SquareError(Error):
    default_msg = "a transition matrix is not square"


class StochasticError(Error):
    default_msg = "a row of a transition matrix does not sum to 1"
