"""The other libraries' interfaces, against the originals and exact answers."""

import doctest
import inspect
import itertools
import re
import types
from pathlib import Path

import gymnasium
import mdptoolbox.example
import mdptoolbox.mdp
import mdptoolbox.util
import numpy as np
import pytest
import quantecon.markov
from scipy import sparse

import fastdp
from fastdp.compat import mdptoolbox as ours
from fastdp.compat.bettermdptools import Planner
from fastdp.compat.quantecon import DiscreteDP, backward_induction

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::scipy.sparse.SparseEfficiencyWarning")


def quantecons_own_tests():
    module = types.ModuleType("their_tests")
    source = (Path(quantecon.markov.__file__).parent / "tests" / "test_ddp.py").read_text("utf-8")
    exec(source, vars(module))
    module.DiscreteDP, module.backward_induction = DiscreteDP, backward_induction
    private = {match[1] for match in re.finditer(r"def (test_\w+)(?:(?!def ).)*?\._sparse", source, re.DOTALL)}
    for name, item in vars(module).items():
        methods = (
            [one for one in vars(item) if one.startswith("test_")]
            if name.startswith("Test")
            else [None] * name.startswith("test_")
        )
        yield from (
            pytest.param(item, method, id=f"{name}.{method}") for method in methods if (method or name) not in private
        )


@pytest.mark.parametrize(("item", "method"), list(quantecons_own_tests()))
def test_quantecons_own(item, method):
    case = item()
    if method:
        case.setup_method()
        getattr(case, method)()


def test_discrete_dp_agrees_with_the_original():
    rng = np.random.default_rng(0)
    R, Q = rng.normal(size=(9, 3)), rng.dirichlet(np.ones(9), (9, 3))
    R[2, 0] = -np.inf
    for convert in (lambda ddp: ddp, lambda ddp: ddp.to_sa_pair_form()):
        one, other = convert(DiscreteDP(R, Q, 0.5)), convert(quantecon.markov.DiscreteDP(R, Q, 0.5))
        one.beta = other.beta = 0.999
        truth, v = other.solve(), rng.normal(size=9)
        for method in ("vi", "pi", "mpi", "lp"):
            result = one.solve(method)
            assert result.v == pytest.approx(truth.v, abs=1e-6) and (result.sigma == truth.sigma).all()
        assert result.mc.stationary_distributions == pytest.approx(truth.mc.stationary_distributions)
        assert one.T_sigma(truth.sigma)(v) == pytest.approx(other.T_sigma(truth.sigma)(v))
        with pytest.warns(RuntimeWarning, match="cap of 1"):
            assert one.solve("vi", v, max_iter=1).v == pytest.approx(other.bellman_operator(v))
        assert one.s_wise_max(one.R) == pytest.approx(other.s_wise_max(other.R))


@pytest.mark.parametrize("module", ["mdp", "example", "util"])
def test_the_toolboxs_examples_run(module):
    ran = 0
    for _, item in inspect.getmembers(getattr(mdptoolbox, module), callable):
        scope = {"mdptoolbox": ours}
        for example in (
            doctest.DocTestParser().get_examples(item.__doc__ or "")
            if item.__module__.startswith("mdptoolbox") and item.__name__[0] != "_"
            else ()
        ):
            if example.exc_msg:
                with pytest.raises(ours.error.StochasticError):
                    exec(example.source, scope)
            elif not re.match("import mdptoolbox", example.source):
                ran += exec(example.source, scope) is None
    assert ran > 3


def forms(rng):
    P, R = rng.dirichlet(np.full(5, 0.3), (3, 5)), rng.normal(size=(3, 5, 5))
    P[..., -1] = np.maximum(1 - P[..., :-1].sum(axis=-1), 0)
    listed, boxed = list(map(sparse.csr_matrix, P)), np.empty(3, object)
    boxed[:] = listed
    return itertools.product(
        [P, tuple(P), listed, boxed], [R[0, 0], R[:, 0].T, R, list(R), list(map(sparse.csr_matrix, R))]
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_toolboxs_classes_are_as_good_and_alike(seed):
    for P, R in forms(np.random.default_rng(seed)):
        mdp = fastdp.MDP.from_arrays(P, R, "ass", discount=0.9)
        truth = fastdp.solve(mdp, tol=0)
        for name in (
            "ValueIteration",
            "ValueIterationGS",
            "PolicyIteration",
            "PolicyIterationModified",
            "RelativeValueIteration",
            "FiniteHorizon",
        ):
            arguments = {"RelativeValueIteration": (), "FiniteHorizon": (0.9, 3)}.get(name, (0.9,))
            (one := getattr(ours.mdp, name)(P, R, *arguments)).run()
            if len(arguments) == 1:
                assert pytest.approx(truth.values, abs=1e-6) == one.V and one.policy == tuple(truth.policy)
            try:
                (other := getattr(mdptoolbox.mdp, name)(P, R, *arguments)).run()
            except (AttributeError, TypeError, ValueError, NotImplementedError):  # some forms fail on today's NumPy
                continue
            for field in ("V", "policy"):
                got, theirs = getattr(one, field), getattr(other, field)
                assert type(got) is type(theirs) and np.shape(got) == np.shape(theirs)
            if name == "FiniteHorizon":
                assert pytest.approx(other.V) == one.V
            if name == "RelativeValueIteration":
                assert one.average_reward == pytest.approx(other.average_reward, abs=0.02) and one.V[
                    -1
                ] == pytest.approx(one.average_reward)


def test_the_toolboxs_other_parts(capsys):
    P, R = ours.example.forest(4, 5, 3, 0.2)
    assert all(map(np.array_equal, (P, R), mdptoolbox.example.forest(4, 5, 3, 0.2)))
    learner = ours.mdp.QLearning(P, R, 0.9)
    learner.run()
    assert learner.policy == (0, 0, 0, 0) and learner.Q.shape == (4, 2)
    capped = ours.mdp.ValueIteration(P, R, 0.9, max_iter=1)
    capped.setVerbose()
    with pytest.warns(RuntimeWarning, match="cap of 1"):
        capped.run()
    assert capped.V == (0, 1, 1, 5) and "Iteration" in capsys.readouterr().out
    ours.util.check(*ours.example.rand(6, 2, is_sparse=True, mask=np.eye(6)))
    for error, arguments in ((ours.error.SquareError, (P[:, :2], R)), (ours.error.InvalidError, (P, R[:2]))):
        with pytest.raises(error):
            ours.util.check(*arguments)


@pytest.mark.parametrize("method", ["value_iteration", "policy_iteration"])
def test_the_planner(method):
    planner = Planner(gymnasium.make("FrozenLake-v1").unwrapped.P)
    V, track, pi = getattr(planner, method)()
    assert (
        V[0] == pytest.approx(14 / 17) == planner.policy_evaluation(pi, V)[0] and V.dtype == track.dtype == np.float32
    )
    assert not track[0].any() and (track[-1] == V).all() and list(pi) == list(range(16))
    assert planner.policy_evaluation(planner.policy_improvement(V), V)[0] == pytest.approx(14 / 17)
    with pytest.warns(RuntimeWarning, match="cap"):
        assert getattr(planner, method)(0.99, n_iters=2)[1].shape == (2, 16)


def test_assigned_rewards_are_read():
    ddp = DiscreteDP(np.ones((1, 1)), np.ones((1, 1, 1)), 0.5)
    ddp.R *= 2
    solver = ours.mdp.PolicyIteration(*ours.example.forest(), 0.9)
    solver.R = tuple(2 * rewards for rewards in solver.R)
    solver.run()
    assert (ddp.solve().v[0], solver.V[0]) == pytest.approx((4, 52.488))
