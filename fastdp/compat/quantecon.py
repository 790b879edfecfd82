"""QuantEcon's `DiscreteDP` and `backward_induction`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse as sp

from fastdp.compat import common
from fastdp.errors import ModelError, extra
from fastdp.kernels.jit import Array
from fastdp.model.inputs import check_probability, integers, numbers
from fastdp.model.mdp import MDP
from fastdp.model.policies import read_policy
from fastdp.solvers.facade import backup
from fastdp.solvers.horizon import solve_horizon

_METHODS = {
    "vi": "value_iteration",
    "pi": "policy_iteration",
    "mpi": "modified_policy_iteration",
    "lp": "linear_programming",
}
_EXACT = 1e-9  # the aim of the methods that have no tolerance
_DEFAULT_CAP = 250  # what `max_iter` reads as. It is not applied until it is set


class DPSolveResult(dict[str, Any]):
    """A dict whose keys are also attributes. `mc` is made when it is first read."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __contains__(self, name: object) -> bool:
        return name in ("mc", "sigma_values") or super().__contains__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __missing__(self, name: str) -> Any:
        if name == "mc":
            self[name] = vars(self)["_chain"]()
            return self[name]
        if name == "sigma_values":
            return self["sigma"] if self["action_values"] is None else self["action_values"][self["sigma"]]
        raise KeyError(name)


class DiscreteDP:
    """`R` (n, m) and `Q` (n, m, n); or, with `s_indices` and `a_indices`, `R` (L,) and `Q` (L, n), dense or sparse.

    The model is read when it is made, and again after `R` or `Q` is assigned. Until then, a change to one of their
    entries does not reach the solvers.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("R", "Q"):  # `ddp.R *= 2` assigns the very array that was read
            vars(self).pop("_built", None)
        super().__setattr__(name, value)

    def __init__(
        self,
        R: Any,
        Q: Any,
        beta: float,
        s_indices: Any = None,
        a_indices: Any = None,
        state_values: Any = None,
        action_values: Any = None,
    ) -> None:
        R, Q, self.beta = numbers(R, "R"), Q.tocsr() if sp.issparse(Q) else numbers(Q, "Q"), beta
        self.s_indices = self.a_indices = self.a_indptr = None
        if Q.ndim == 2:
            if s_indices is None or a_indices is None:
                raise ModelError("a Q with two dimensions needs s_indices and a_indices")
            self.s_indices, self.a_indices = integers(s_indices, "s_indices"), integers(a_indices, "a_indices")
        self.R, self.Q, self.num_states, self.epsilon, self.max_iter = R, Q, Q.shape[-1], 1e-3, _DEFAULT_CAP
        mdp = self._model()
        if self.s_indices is not None and self.a_indices is not None:
            if mdp.origin.places is not None:  # pairs were dropped or moved
                order = np.lexsort((self.a_indices, self.s_indices))
                if (np.diff(order) != 1).any():
                    self.s_indices, self.a_indices, self.R, self.Q = (
                        self.s_indices[order],
                        self.a_indices[order],
                        R[order],
                        Q[order],
                    )
                    self._built = mdp
            self.a_indptr = self.s_indices.searchsorted(np.arange(self.num_states + 1))
        self.num_sa_pairs = mdp.n_pairs if self.s_indices is None else len(self.s_indices)
        self.state_values, self.action_values = state_values, action_values
        if beta == 1:
            warnings.warn(
                "with beta=1, only backward_induction is available; fastdp.solve takes any discount", stacklevel=2
            )

    def _model(self) -> MDP:
        if "_built" not in vars(self):
            if self.s_indices is None:
                if np.ndim(self.R) != 2:
                    raise ModelError(f"R has shape {np.shape(self.R)}; give (n, m) with a Q of shape (n, m, n)")
                mdp = MDP.from_arrays(np.asarray(self.Q), self.R, "sas")
            else:
                mdp = MDP.from_pairs(self.s_indices, self.a_indices, self.Q, self.R)
            if mdp.storage.ends:
                raise ModelError(
                    f"state {np.diff(mdp.storage.state_ptr).argmin()} has no action; give each state at least one"
                )
            self._built = mdp
        return self._built.replace(discount=check_probability(self.beta, "beta"))

    @property
    def state_values(self) -> Any:
        return self._state_values

    @state_values.setter
    def state_values(self, values: Any) -> None:
        self._state_values = _labels(values, "state_values", "n", lambda length: length == self.num_states)

    @property
    def action_values(self) -> Any:
        return self._action_values

    @action_values.setter
    def action_values(self, values: Any) -> None:
        count = self._model().n_actions
        if self.s_indices is None:
            self._action_values = _labels(values, "action_values", "m", lambda length: length == count)
        else:
            self._action_values = _labels(
                values, "action_values", "at least a_indices.max() + 1", lambda length: length >= count
            )

    def solve(
        self,
        method: str = "policy_iteration",
        v_init: Any = None,
        epsilon: float | None = None,
        max_iter: int | None = None,
        k: int = 20,
    ) -> DPSolveResult:
        """Every method gives values that are right to 1e-6, or to `epsilon / 2` if that is finer."""
        name = _METHODS.get(method, method)
        if name not in _METHODS.values():
            raise ValueError(
                f"there is no method {method!r}; choose among {', '.join([*_METHODS.values(), *_METHODS])}"
            )
        epsilon, cap = (
            self.epsilon if epsilon is None else epsilon,
            self.max_iter if max_iter is None and self.max_iter != _DEFAULT_CAP else max_iter,
        )
        exact = name in ("policy_iteration", "linear_programming")
        if cap and v_init is None and name == "value_iteration":  # the original's start, so that iterates agree
            v_init = backup(self._model(), np.zeros(self.num_states))[0]
        solution = common.solve(
            self._discounted(), "policy_iteration" if exact else name, _EXACT if exact else epsilon / 2, cap, v_init
        )
        result = DPSolveResult(
            v=solution.values, sigma=solution.policy, num_iter=solution.iterations, error_bound=solution.error_bound
        )
        result |= {
            "state_values": self.state_values,
            "action_values": self.action_values,
            "method": name.replace("_", " "),
            "max_iter": cap or self.max_iter,
        }
        result |= ({} if exact else {"epsilon": epsilon}) | ({"k": k} if name.startswith("modified") else {})
        vars(result)["_chain"] = partial(
            _chain, self.Q, self._places(solution.policy.copy(), lazily=True), self.state_values
        )
        return result

    def value_iteration(
        self, v_init: Any = None, epsilon: float | None = None, max_iter: int | None = None
    ) -> DPSolveResult:
        return self.solve("vi", v_init, epsilon, max_iter)

    def policy_iteration(self, v_init: Any = None, max_iter: int | None = None) -> DPSolveResult:
        return self.solve("pi", v_init, None, max_iter)

    def modified_policy_iteration(
        self, v_init: Any = None, epsilon: float | None = None, max_iter: int | None = None, k: int = 20
    ) -> DPSolveResult:
        return self.solve("mpi", v_init, epsilon, max_iter, k)

    def linprog_simplex(self, v_init: Any = None, max_iter: int | None = None) -> DPSolveResult:
        return self.solve("lp", v_init, None, max_iter)

    def bellman_operator(self, v: Any, Tv: Any = None, sigma: Any = None) -> Array:
        values, policy = backup(self._model(), v)
        _fill(sigma, policy)
        return _fill(Tv, values)

    def compute_greedy(self, v: Any, sigma: Any = None) -> Array:
        return _fill(sigma, backup(self._model(), v)[1])

    def evaluate_policy(self, sigma: Any) -> Array:
        return common.solve(self._discounted(), "auto", _EXACT, None, policy=sigma).values

    def RQ_sigma(self, sigma: Any) -> tuple[Array, Any]:
        places = self._places(sigma)()
        return np.asarray(self.R)[places], self.Q[places]

    def T_sigma(self, sigma: Any) -> Callable[[Any], Array]:
        rewards, moves = self.RQ_sigma(sigma)
        return lambda v: rewards + self.beta * (moves @ v)

    def controlled_mc(self, sigma: Any) -> Any:
        return _chain(self.Q, self._places(sigma), self.state_values)

    def operator_iteration(
        self, T: Callable[..., Array], v: Array, max_iter: int, tol: float | None = None, *args: Any, **kwargs: Any
    ) -> int:
        """Apply `T` to `v` in place, until it changes by less than `tol`. Return the number of times."""
        for made in range(1, max_iter + 1):
            new = T(v, *args, **kwargs)
            settled, v[:] = tol is not None and np.abs(new - v).max() < tol, new
            if settled:
                return made
        return max(max_iter, 0)

    def s_wise_max(self, vals: Any, out: Any = None, out_argmax: Any = None) -> Array:
        values, policy = backup(
            DiscreteDP(vals, self.Q, 0, self.s_indices, self.a_indices)._model(), np.zeros(self.num_states)
        )
        _fill(out_argmax, policy)
        return _fill(out, values)

    def to_sa_pair_form(self, sparse: bool = True) -> DiscreteDP:
        if self.s_indices is not None:
            return self
        pairs = np.nonzero(np.isfinite(self.R))
        return DiscreteDP(
            self.R[pairs],
            sp.csr_matrix(self.Q[pairs]) if sparse else self.Q[pairs],
            self.beta,
            pairs[0],
            pairs[1],
            self.state_values,
            self.action_values,
        )

    def to_product_form(self) -> DiscreteDP:
        if self.s_indices is None:
            return self
        shape = self.num_states, self._model().n_actions if self.action_values is None else len(self.action_values)
        R, Q, pairs = np.full(shape, -np.inf), np.zeros((*shape, shape[0])), (self.s_indices, self.a_indices)
        R[pairs], Q[pairs] = self.R, self.Q.toarray() if sp.issparse(self.Q) else self.Q
        return DiscreteDP(R, Q, self.beta, None, None, self.state_values, self.action_values)

    def _discounted(self) -> MDP:
        if self.beta == 1:
            raise NotImplementedError("with beta=1, use backward_induction, or fastdp.solve for the total reward")
        return self._model()

    def _places(self, sigma: Any, lazily: bool = False) -> Callable[[], Any]:
        """Return a function that gives the index of a policy's pairs in `R` and `Q`."""
        if not lazily:
            read_policy(self._model(), sigma)
        return partial(_find, self.s_indices, self.a_indices, np.asarray(sigma, int))


def _find(states: Any, actions: Any, sigma: Array) -> Any:
    return (np.arange(len(sigma)), sigma) if states is None else np.flatnonzero(actions == sigma[states])


def _chain(Q: Any, places: Callable[[], Any], state_values: Any) -> Any:
    return extra("quantecon", "peers").MarkovChain(Q[places()], state_values)


def _fill(out: Any, values: Array) -> Array:
    if out is None:
        return values
    out[:] = values
    return out


def _labels(values: Any, name: str, length: str, fits: Callable[[int], bool]) -> Any:
    if values is None:
        return None
    values = np.asarray(values)
    if values.ndim == 0 or not fits(len(values)):
        raise ValueError(f"{name} must be an array_like of length {length}")
    if values.dtype == object:
        raise ValueError(f"data in {name} must be homogeneous in type")
    return values


def backward_induction(ddp: DiscreteDP, T: int, v_term: Any = None) -> tuple[Array, Array]:
    """Return the values (T + 1, n) and the actions (T, n) of each period."""
    solution = solve_horizon(ddp._model(), T, v_term)
    return solution.values, solution.policy.astype(int)
