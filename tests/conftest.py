"""`place` gives the keywords that choose a back end. Under mpiexec, `pytest --mpi` makes that the ranks."""

import numba
import numpy as np
import pytest
from scipy import sparse

from fastdp import DeviceError
from fastdp.operators import cuda


def pytest_addoption(parser):
    parser.addoption("--mpi", action="store_true", help="run on the ranks that mpiexec started")


def pytest_generate_tests(metafunc):
    if "back_end" in metafunc.fixturenames:
        metafunc.parametrize("back_end", ["ranks"] if metafunc.config.getoption("mpi") else ["cpu", "arrays", "cuda"])


def on_the_cpu(compiled):
    """Stand in for a GPU: translate the kernel for one, and run the workers here, one after another."""
    declared = cuda.translated(compiled).partition(".entry")[2].partition(")")[0].count(".param")

    def run(workers, *arguments):
        assert declared == len([*cuda.ptx.flattened((workers, arguments))])
        assert tuple(map(numba.typeof, arguments)) == compiled.signature.args[1:]
        for worker in range(workers):
            try:
                compiled.entry_point(worker, *arguments)
            except Exception:
                continue

    return run


STAND_IN = cuda.Device("arrays", np, sparse, on_the_cpu, 3)


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(cuda, "cuda", lambda: STAND_IN)


@pytest.fixture
def comm(request):
    if not request.config.getoption("mpi"):
        pytest.skip("test_cluster.py runs this under mpiexec")
    return pytest.importorskip("mpi4py.MPI").COMM_WORLD


@pytest.fixture
def place(back_end, request):
    if back_end == "ranks":
        return {"comm": request.getfixturevalue("comm")}
    if back_end == "arrays":
        request.getfixturevalue("stand_in")
    elif back_end == "cuda":
        try:
            cuda.cuda()
        except DeviceError as error:
            pytest.skip(str(error))
    return {} if back_end == "cpu" else {"device": "cuda"}


@pytest.fixture
def folder(request, tmp_path):
    """One that all ranks share."""
    return request.getfixturevalue("comm").bcast(tmp_path) if request.config.getoption("mpi") else tmp_path
