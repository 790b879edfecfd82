"""The planner that course notes use, on the array tree."""

from typing import Any

from fastdp.model.sampler import random_generator
from fastdp.uct.nodes import MCTSNode
from fastdp.uct.planner import Options, plan
from fastdp.uct.result import best_action


class MCTS:
    """Monte Carlo tree search over an environment with `get_available_actions`, `step` and `is_terminal`.

    `c_param` is the constant of UCB1, and None adapts to the returns. With `players=2`, turns alternate and a
    reward is the mover's. Any model and any further option of `fastdp.search` is taken too.
    """

    def __init__(
        self, c_param: float | None = None, n_iterations: int = 1000, players: int = 1, seed: Any = None, **options: Any
    ) -> None:
        self.c_param, self.n_iterations, self.players, self._more = c_param, n_iterations, players, options
        self._rng = random_generator(seed)
        self._options()

    def search(self, initial_state: Any, env: Any) -> MCTSNode:
        """Run all `n_iterations` simulations, and return the root."""
        return plan(env, [initial_state], None, self._options(), stops=False)[0].tree.root

    def get_best_action(self, root: MCTSNode) -> Any:
        """Return a proved win if there is one, else the most visited action not proved lost; None if there is none."""
        return best_action(root)

    def _options(self) -> Options:
        return Options(
            self.n_iterations, seed=self._rng, threads=1, c_param=self.c_param, players=self.players, **self._more
        )
