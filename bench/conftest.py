import functools

import families
import pytest


def pytest_addoption(parser):
    parser.addoption("--scale", type=float, default=1.0, help="multiplies the size of the models")


@pytest.fixture(scope="session")
def scale(request):
    return request.config.getoption("--scale")


@pytest.fixture(scope="session")
def family(scale):
    """Make a model by name, at the chosen scale or at a part of it."""
    return functools.lru_cache(2)(lambda name, part=1: families.make(name, max(scale * part, 0.005)))


@pytest.fixture
def timed(benchmark):
    """Time a call after a first one, which may compile."""

    def time(function, *args, **kwargs):
        function(*args, **kwargs)
        return benchmark(function, *args, **kwargs)

    return time
