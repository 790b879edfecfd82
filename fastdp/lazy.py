"""Load a package's public names on first use, because importing numba takes about a second."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any


def lazy(
    scope: dict[str, Any], homes: dict[str, list[str]], modules: Sequence[str] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Return the package's `__getattr__`, `__dir__` and `__all__`, given the names in each of its modules."""
    package, home_of = scope["__name__"], {name: home for home, names in homes.items() for name in names}

    def load(name: str) -> Any:
        if name in modules:
            return import_module(f"{package}.{name}")
        if name not in home_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        scope[name] = getattr(import_module(f"{package}.{home_of[name]}"), name)
        return scope[name]

    return load, lambda: sorted({*scope, *home_of, *modules}), [*home_of, *modules]
