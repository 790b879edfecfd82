"""The other solvers. Each entry loads a model, untimed, and returns the call to time, which gives the values.

QuantEcon is timed from arrays to answer, like fastdp. Storm and mdpsolver load through Python lists, which
takes longer than their solve and is not held against them.
"""

from functools import partial
from itertools import pairwise

import numpy as np
from scipy import sparse

TOL = 1e-6


def quantecon(model, method, k=20):
    from quantecon.markov import DiscreteDP

    def run():
        problem = DiscreteDP(model.rewards, model.transitions, model.discount, model.states, model.actions)
        return problem.solve(method, epsilon=2 * TOL, max_iter=1000 if method == "pi" else 10**8, k=k).v

    return run


def mdpsolver(model, criterion="discounted"):
    import mdpsolver

    def cut(items, bounds):
        return [items[start:stop] for start, stop in pairwise(bounds.tolist())]

    matrix, solver = model.transitions, mdpsolver.model()
    by_state = partial(cut, bounds=np.append(0, np.bincount(model.states).cumsum()))
    chances, columns = (by_state(cut(entries.tolist(), matrix.indptr)) for entries in (matrix.data, matrix.indices))
    solver.mdp(model.discount, rewards=by_state(model.rewards.tolist()), tranMatProbs=chances, tranMatColumns=columns)

    def run():
        solver.solve(criterion=criterion, tolerance=TOL, initValueVector=[0.0] * matrix.shape[1])
        return np.array(solver.getValueVector())

    return run


def storm_model(states, transitions, rewards, goal):
    from stormpy import datastructures, models

    entries, n_states = transitions.tocsr().sorted_indices().tocoo(), transitions.shape[1]
    builder = datastructures.SparseMatrixBuilder[float](force_dimensions=False, has_custom_row_grouping=True)
    starts = [0, *np.bincount(states).cumsum()[:-1].tolist()]
    builder.add_next_values(entries.row.tolist(), entries.col.tolist(), entries.data.tolist(), starts)
    labels = models.StateLabeling(n_states)
    for name, marked in {"init": [0], "goal": goal}.items():
        labels.add_label(name)
        for state in marked:
            labels.add_label_to_state(name, int(state))
    paid = models.SparseRewardModel[float](optional_state_action_reward_vector=rewards.tolist())
    return models.SparseMdp[float](models.SparseModelComponents[float](builder.build(), labels, {"": paid}))


def storm(model, method, equations=None):
    """Pose the model as the least cost until a stop, which comes with probability 1 - discount at each step."""
    import stormpy
    from stormpy import environments

    (n_pairs, stop), top = model.transitions.shape, model.rewards.max()
    stopping = sparse.coo_matrix(np.full((n_pairs, 1), 1 - model.discount))
    moves = sparse.bmat([[model.discount * model.transitions, stopping], [None, sparse.eye(1)]])
    problem = storm_model(np.append(model.states, stop), moves, np.append(top - model.rewards, 0), [stop])

    settings = stormpy.Environment() if equations else environments.sound()
    settings.solver().min_max().method = getattr(environments.MinMaxMethod, method)
    if equations:
        settings.solver().set_linear_equation_solver_type(getattr(environments.EquationSolverType, equations))
    for part in settings.solver().min_max(), settings.solver().native():
        part.relative_termination_criterion = equations is not None
        part.precision = stormpy.Rational(1e-11 if equations else TOL)
    question = stormpy.parse_property('Rmin=? [F "goal"]')

    def run():
        answer = stormpy.model_checking(problem, question, environment=settings).get_finite_value_vector()
        return top / (1 - model.discount) - np.array(answer)[:stop]

    return run


PEERS = {
    "QuantEcon, modified, k=20": partial(quantecon, method="mpi"),
    "Storm, topological, gmm++": partial(storm, method="TOPOLOGICAL", equations="GMMXX"),
    "Storm, topological, sound": partial(storm, method="TOPOLOGICAL"),
    "Storm, policy, Eigen": partial(storm, method="POLICY_ITERATION", equations="EIGEN"),
    "QuantEcon, modified, k=5": partial(quantecon, method="mpi", k=5),
    "QuantEcon, modified, k=100": partial(quantecon, method="mpi", k=100),
    "QuantEcon, policy": partial(quantecon, method="pi"),
    "QuantEcon, value": partial(quantecon, method="vi"),
    "mdpsolver": mdpsolver,
}
