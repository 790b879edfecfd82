"""The errors that fastdp raises on purpose."""

from importlib import import_module
from typing import Any


class ModelError(ValueError):
    """The input is not a valid model or policy. The message says where, and how to mend it."""


class DeviceError(RuntimeError):
    """The GPU that was asked for cannot be used. fastdp never falls back to the CPU by itself."""


class NotConvergedError(RuntimeError):
    """The accuracy asked for was not reached. `solution` is the answer so far, and its bound is true."""

    def __init__(self, message: str, solution: Any) -> None:
        super().__init__(message)
        self.solution = solution

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.solution)


def extra(module: str, name: str) -> Any:
    """Import a library that belongs to one of fastdp's extras."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f'this needs {module} ({error}); run pip install {module}, or pip install ".[{name}]" in fastdp\'s folder'
        ) from None
