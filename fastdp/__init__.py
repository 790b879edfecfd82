"""Fast planning in Markov decision processes, with a true error bound on every answer."""

from typing import TYPE_CHECKING

from fastdp.lazy import lazy

if TYPE_CHECKING:
    from fastdp import learning as learning
    from fastdp import plot as plot
    from fastdp import problems as problems
    from fastdp import textbook as textbook
    from fastdp.errors import DeviceError as DeviceError
    from fastdp.errors import ModelError as ModelError
    from fastdp.errors import NotConvergedError as NotConvergedError
    from fastdp.formats import load as load
    from fastdp.learning.environment import to_gymnasium as to_gymnasium
    from fastdp.model.compiling import with_item as with_item
    from fastdp.model.dynamics import Dynamics as Dynamics
    from fastdp.model.mdp import MDP as MDP
    from fastdp.model.part import Part as Part
    from fastdp.model.ranks import block_of as block_of
    from fastdp.solvers.chains import markov_chain as markov_chain
    from fastdp.solvers.chains import stationary_distribution as stationary_distribution
    from fastdp.solvers.criteria import AverageSolution as AverageSolution
    from fastdp.solvers.criteria import reach_probability as reach_probability
    from fastdp.solvers.criteria import solve_average as solve_average
    from fastdp.solvers.facade import backup as backup
    from fastdp.solvers.facade import evaluate as evaluate
    from fastdp.solvers.facade import solve as solve
    from fastdp.solvers.horizon import HorizonSolution as HorizonSolution
    from fastdp.solvers.horizon import solve_horizon as solve_horizon
    from fastdp.solvers.simulation import Simulation as Simulation
    from fastdp.solvers.simulation import simulate as simulate
    from fastdp.solvers.solution import Solution as Solution
    from fastdp.textbook import GridWorldMDP as GridWorldMDP
    from fastdp.textbook import TabularMDP as TabularMDP
    from fastdp.textbook import extract_greedy_policy as extract_greedy_policy
    from fastdp.textbook import policy_evaluation as policy_evaluation
    from fastdp.textbook import policy_improvement as policy_improvement
    from fastdp.textbook import policy_iteration as policy_iteration
    from fastdp.textbook import value_iteration as value_iteration
    from fastdp.uct.mcts import MCTS as MCTS
    from fastdp.uct.nodes import MCTSNode as MCTSNode
    from fastdp.uct.planner import search as search
    from fastdp.uct.planner import search_many as search_many
    from fastdp.uct.result import SearchResult as SearchResult
    from fastdp.uct.simulator import Simulator as Simulator

__version__ = "0.2.0"

_HOMES = {
    "errors": ["DeviceError", "ModelError", "NotConvergedError"],
    "formats": ["load"],
    "learning.environment": ["to_gymnasium"],
    "model.compiling": ["with_item"],
    "model.dynamics": ["Dynamics"],
    "model.mdp": ["MDP"],
    "model.part": ["Part"],
    "model.ranks": ["block_of"],
    "solvers.chains": ["markov_chain", "stationary_distribution"],
    "solvers.criteria": ["AverageSolution", "reach_probability", "solve_average"],
    "solvers.horizon": ["HorizonSolution", "solve_horizon"],
    "solvers.simulation": ["Simulation", "simulate"],
    "solvers.facade": ["backup", "evaluate", "solve"],
    "solvers.solution": ["Solution"],
    "textbook": [
        "GridWorldMDP",
        "TabularMDP",
        "extract_greedy_policy",
        "policy_evaluation",
        "policy_improvement",
        "policy_iteration",
        "value_iteration",
    ],
    "uct.mcts": ["MCTS"],
    "uct.nodes": ["MCTSNode"],
    "uct.planner": ["search", "search_many"],
    "uct.result": ["SearchResult"],
    "uct.simulator": ["Simulator"],
}
__getattr__, __dir__, __all__ = lazy(globals(), _HOMES, ["learning", "plot", "problems", "textbook"])
