"""Run the shared suite, and the tests below, on real MPI ranks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from test_operators import STORED, agree, dynamics, ragged

import fastdp
from fastdp import MDP, ModelError
from fastdp.operators.stored import StoredOperator


@pytest.mark.parametrize("size", [1, 2, 3])
def test_under_mpiexec(size):
    pytest.importorskip("mpi4py")
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    files = [str(Path(__file__).with_name(name)) for name in ("test_operators.py", "test_cluster.py")]
    tests = "-m", "pytest", "-qx", "--mpi", "-p", "no:cacheprovider", "-k", "not under_mpiexec", *files
    env = os.environ | {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}  # with more ranks than cores, waiting ones must sleep
    result = subprocess.run(
        [mpiexec, "-n", str(size), sys.executable, *tests], capture_output=True, text=True, timeout=380, env=env
    )
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout + result.stderr


def own_rows(comm, block, n=60):
    """A ring, on which a state may step on or jump to the start."""
    states = np.repeat(np.array(block, int), 2)
    actions = np.arange(len(states)) % 2
    matrix = sparse.csr_array(
        (np.ones(len(states)), (range(len(states)), (states + 1) % n * (1 - actions))), (len(states), n)
    )
    return MDP.from_pairs(states, actions, matrix, np.sin(states + actions), discount=0.9, comm=comm)


def test_each_rank_gives_its_own_rows(comm):
    truth = fastdp.solve(own_rows(None, range(60)))
    for block in fastdp.block_of(60, comm), range(60 * (comm.rank == comm.size // 2)):
        part = own_rows(comm, block)
        assert len(part.block) == len(block) and len(part.ghosts) <= 2
        assert agree(fastdp.solve(part, comm=comm), truth)
    with pytest.raises(ModelError, match="whole model"):
        fastdp.simulate(part, truth, start=0)
    if comm.size > 1:
        with pytest.raises(ModelError, match="one run of states"):
            own_rows(comm, range(comm.rank, 60, comm.size))


@pytest.mark.parametrize("build", STORED)
def test_each_rank_reads_its_own_block(comm, folder, build):
    mdp = build()
    if comm.rank == 0:
        mdp.save(folder / "model.npz")
    comm.barrier()
    part = fastdp.load(folder / "model.npz", 0.9, comm=comm)
    assert part.own.n_pairs <= 1.1 * mdp.n_pairs / comm.size
    assert agree(fastdp.solve(part, comm=comm), fastdp.solve(mdp, discount=0.9))
    if comm.rank == 0:
        content = bytearray((folder / "model.npz").read_bytes())
        content[content.index(mdp.storage.rows.probabilities.tobytes()) + 8] ^= 1
        (folder / "model.npz").write_bytes(content)
    comm.barrier()
    with pytest.raises(ModelError, match="damaged"):
        fastdp.load(folder / "model.npz", comm=comm)


@pytest.mark.parametrize("build", [lambda: ragged(False), lambda: dynamics("free"), lambda: dynamics("stored")])
def test_without_gathering_each_rank_has_its_block(comm, build):
    model = build()
    whole, mine = (fastdp.solve(model, comm=comm, gather=gather) for gather in (True, False))
    assert sum(comm.allgather(list(mine.block)), []) == list(whole.block)  # noqa: RUF017
    assert (mine.values == whole.values[mine.block]).all() and (mine.policy == whole.policy[mine.block]).all()
    state = model.states[mine.block[-1]]
    assert (mine.value(state), mine.action(state)) == (whole.value(state), whole.action(state))
    assert mine.columns()["state"][-1] == state
    assert fastdp.solve(model, initial=mine, comm=comm).iterations == 1
    assert agree(fastdp.evaluate(model, mine, comm=comm), whole)
    with pytest.raises(ModelError, match="gather=True"):
        mine.save("never.npz")
    horizon = fastdp.solve_horizon(model, 4, mine.values, comm=comm, gather=False)
    assert np.allclose(horizon.values, mine.values) and horizon.policy.shape == (4, len(mine.block))
    if comm.size > 1:
        with pytest.raises(ModelError, match="on this rank"):
            mine.value(model.states[mine.block.stop % model.n_states])


def test_an_error_on_one_rank_is_raised_on_all(comm, monkeypatch):
    mdp, last = ragged(False), comm.rank == comm.size - 1
    with pytest.raises(ValueError, match="tol"):
        fastdp.solve(mdp, tol=-1 if last else 1, comm=comm)
    with pytest.raises(FileNotFoundError):
        fastdp.solve(mdp, comm=comm, checkpoint="no/such/folder/run")
    if comm.size > 1:
        with pytest.raises(ModelError, match="differ in the tolerance"):
            fastdp.solve(mdp, tol=1 + last, comm=comm)
        with pytest.raises(ModelError, match="differ in the model"):
            fastdp.solve(ragged(last), comm=comm)
        with pytest.raises(ModelError, match="terminal differs"):
            fastdp.solve_horizon(mdp, 2, np.full(mdp.n_states, last), comm=comm)
        with pytest.raises(ModelError, match="policy differs"):
            fastdp.evaluate(fastdp.problems.forest(9), [int(last)] * 9, comm=comm)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        if last:
            patch.setattr(StoredOperator, "restrict", lambda *_: np.empty(2**55))
        fastdp.solve(mdp, comm=comm)
    assert agree(fastdp.solve(mdp, comm=comm), fastdp.solve(mdp))
