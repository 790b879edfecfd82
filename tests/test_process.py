"""Threads, forks, signals, read-only folders and the command."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import fastdp
from fastdp.cli import main

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def python(script, **options):
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, timeout=200, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@posix
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_threads_and_then_a_forked_pool(layer):
    script = """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        import fastdp

        mdp = fastdp.problems.grid_world(120, 0.99)
        first = fastdp.solve(mdp).values
        for pool in ThreadPoolExecutor(4), ProcessPoolExecutor(2, multiprocessing.get_context("fork")):
            with pool:
                print(all((solution.values == first).all() for solution in pool.map(fastdp.solve, [mdp] * 6)))
    """
    assert python(script, env=os.environ | {"NUMBA_THREADING_LAYER": layer}).split() == ["True", "True"]


@posix
@pytest.mark.parametrize("method", ["value_iteration", "gauss_seidel"])
def test_ctrl_c_stops_a_solve_that_would_take_days(method):
    script = f"""
        import signal, sys, fastdp
        signal.signal(signal.SIGINT, signal.default_int_handler)
        swaps = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]
        mdp = fastdp.MDP.from_pairs([0, 1, 2, 3], [0] * 4, swaps, [1, 0, 5, 7])
        fastdp.solve(mdp, method="{method}", discount=0.9)
        try:
            fastdp.solve(mdp, method="{method}", discount=1 - 1e-12, progress=True)
        except KeyboardInterrupt:
            sys.exit(42)
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)], stderr=subprocess.PIPE) as child:
        try:
            seen = b""
            while b"iteration" not in seen:
                seen += child.stderr.read(1) or pytest.fail(seen.decode())
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == 42
        finally:
            child.kill()


@posix
def test_a_killed_run_goes_on_from_its_checkpoint(tmp_path):
    path, mdp = tmp_path / "run.npz", fastdp.problems.forest(50, discount=1 - 1e-9)
    script = f"""
        import fastdp
        from fastdp.solvers import checkpoint
        checkpoint.SHORTEST, checkpoint.SHARE = 0, 1e9
        mdp = fastdp.problems.forest(50, discount=1 - 1e-9)
        fastdp.solve(mdp, method="gauss_seidel", order=range(50), checkpoint={str(path)!r})
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)]) as child:
        while not (path.exists() and len(list(tmp_path.iterdir())) > 1):  # a later file is half written
            assert child.poll() is None
        child.kill()
    resumed, fresh = fastdp.solve(mdp, checkpoint=path, keep_values=True), fastdp.solve(mdp)
    assert resumed.history.values[0].any() and list(tmp_path.iterdir()) == [path]
    assert abs(resumed.values - fresh.values).max() <= resumed.error_bound + fresh.error_bound


def test_a_checkpoint_replaces_no_other_file(tmp_path):
    mdp = fastdp.problems.forest()
    mdp.save(tmp_path / "model.npz")
    (tmp_path / "notes").write_text("mine")
    for path in tmp_path.iterdir():
        content = path.read_bytes()
        with pytest.raises(fastdp.ModelError, match="give another path"):
            fastdp.solve(mdp, checkpoint=path)
        assert path.read_bytes() == content


def test_no_folder_to_cache_in(tmp_path):
    # Permissions do not stop root, but a file where a folder should be stops everyone.
    shutil.copytree(Path(fastdp.__file__).parent, tmp_path / "fastdp", ignore=shutil.ignore_patterns("__pycache__"))
    blocked = tmp_path / "fastdp" / "kernels" / "__pycache__"
    blocked.touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    script = "import fastdp; print(fastdp.__file__, fastdp.backup(fastdp.MDP.from_arrays([[[1]]], [2]), [1])[0])"
    assert python(script, cwd=tmp_path, env=os.environ | folders).split() == [
        str(tmp_path / "fastdp" / "__init__.py"),
        "[3.]",
    ]


def test_the_command_starts_without_numpy():
    assert python("import sys, fastdp.cli; print('numpy' in sys.modules)").strip() == "False"


def test_every_public_name_loads():
    assert all(getattr(fastdp, name) for name in fastdp.__all__)
    assert not hasattr(fastdp, "nothing")


def test_demo(capsys):
    assert main(["demo", "--size", "7", "--discount", "0.9"]) == 0
    printed = capsys.readouterr()
    assert f"{fastdp.value_iteration(fastdp.GridWorldMDP(7, 0.9))[0][0]:.4f}"[:-1] in printed.out
    assert "solving" not in printed.err
    assert main(["demo", "--size", "7", "--discount", "2"]) == 2
    assert "discount is 2.0" in capsys.readouterr().err


@posix
def test_the_bar_shows_on_a_terminal_of_no_size():
    import pty

    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-m", "fastdp", "demo", "--size", "5"], stderr=terminal, check=True, timeout=200)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        assert b"solving" in shown.read(4096)
