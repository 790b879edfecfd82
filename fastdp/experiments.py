"""The experiments of `fastdp experiment NAME`. Each uses only the public interface, so it can be copied and changed.

Each draws on a matplotlib figure, and yields the rows of a table.
"""

import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

import fastdp
from fastdp import learning, plot, problems

Rows = Iterator[dict[str, Any]]


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result, and the milliseconds of a second call, as the first may compile."""
    call()
    started = time.perf_counter()
    return call(), 1000 * (time.perf_counter() - started)


def convergence(figure: Any) -> Rows:
    """Policy against value iteration on the 5 x 5 grid."""
    mdp, solutions = problems.grid_world(5), {}
    for method in ("policy_iteration", "value_iteration"):
        solutions[method], milliseconds = timed(partial(fastdp.solve, mdp, method=method))
        solution, first = solutions[method], solutions["policy_iteration"]
        agrees = all(solution.action(state) in (first.optimal_actions(state) or [None]) for state in mdp.states)
        yield {
            "method": method,
            "iterations": solution.iterations,
            "first change": solution.history.change[0],
            "last change": solution.history.change[-1],
            "ms": milliseconds,
            "policies agree": agrees,
        }
    left, right = figure.subplots(1, 2)
    plot.convergence(solutions, left)
    plot.heat_map(solution, ax=right)


def discount(figure: Any) -> Rows:
    """The 5 x 5 grid's policy and values at four discounts."""
    figure.set_size_inches(9, 7.5)
    patient = fastdp.solve(problems.grid_world(5, 1))
    for gamma, ax in zip((0.5, 0.9, 0.99, 1), figure.subplots(2, 2).flat, strict=True):
        solution = fastdp.solve(problems.grid_world(5, gamma))
        plot.heat_map(solution, ax=ax).set_title(f"discount {gamma}")
        differ = sum(solution.action(state) not in patient.optimal_actions(state) for state in range(24))
        yield {"discount": gamma, "start value": solution.value(0), "actions that are not best at discount 1": differ}


def tic_tac_toe(figure: Any, games: int = 40) -> Rows:
    """Search against itself, minimax and a random player, over simulations and c_param."""
    game, rng = problems.tic_tac_toe(), np.random.default_rng(0)

    @cache
    def minimax(state: Any) -> dict[int, float]:
        steps = {action: game.step(state, action, rng) for action in game.get_available_actions(state)}
        return {
            action: reward - max(minimax(after).values(), default=0) for action, (after, reward, _) in steps.items()
        }

    def perfect(state: Any) -> int:
        return int(
            rng.choice([action for action, value in minimax(state).items() if value == max(minimax(state).values())])
        )

    def play(players: Any) -> float:
        state, turn, done = game.start, 0, False
        while not done:
            (state, reward, done), turn = game.step(state, players[turn](state), rng), 1 - turn
        return reward if turn else -reward

    axes, budgets = figure.subplots(1, 3, sharey=True), (10, 30, 100, 1000)
    for c_param in (None, 0.3, 1.4, 5):
        rates = []
        for simulations in budgets:

            def searcher(state: Any, simulations: int = simulations, c_param: Any = c_param) -> int:
                return fastdp.search(game, state, simulations, seed=rng, c_param=c_param, prove=False).action

            rivals = searcher, perfect, lambda state: int(rng.choice(game.get_available_actions(state)))
            scores = np.array(
                [
                    [play((searcher, rival)) if number % 2 else -play((rival, searcher)) for number in range(games)]
                    for rival in rivals
                ]
            )
            rates.append(
                {
                    "draws with itself": np.mean(scores[0] == 0),
                    "draws with minimax": np.mean(scores[1] == 0),
                    "wins against random": np.mean(scores[2] > 0),
                }
            )
            yield {"c_param": c_param or "adaptive", "simulations": simulations, **rates[-1]}
        for ax, name in zip(axes, rates[0], strict=True):
            ax.semilogx(budgets, [rate[name] for rate in rates], marker="o", label=c_param or "adaptive")
            ax.set(title=name, xlabel="simulations", ylim=(0, 1.03))
    axes[0].set_ylabel("share of games")
    axes[-1].legend(title="c_param", frameon=False)


def asynchronous(figure: Any) -> Rows:
    """Synchronous against in-place sweeps, in several orders."""
    mdp = problems.grid_world(30)
    states, best_first = np.arange(mdp.n_states), np.argsort(-fastdp.solve(mdp).values)
    orders = {
        "from the start": states,
        "from the goal": states[::-1],
        "at random": np.random.default_rng(0).permutation(states),
        "best states first": best_first,
    }
    settings = {"synchronous": {"method": "value_iteration"}} | {
        f"in place, {name}": {"order": order} for name, order in orders.items()
    }
    solutions = {}
    for name, options in settings.items():
        solutions[name], milliseconds = timed(partial(fastdp.solve, mdp, **options))
        yield {"sweeps": name, "count": solutions[name].iterations, "ms": milliseconds}
    plot.convergence(solutions, figure.subplots())


def gambler(figure: Any) -> Rows:
    """The gambler's values by sweep and final stakes, by both methods, for three coins."""
    figure.set_size_inches(14, 9)
    for heads, axes in zip((0.25, 0.4, 0.55), figure.subplots(3, 4), strict=True):
        for method, (left, right) in zip(("value_iteration", "policy_iteration"), axes.reshape(2, 2), strict=True):
            solution = fastdp.solve(problems.gambler(100, heads), method=method, keep_values=True)
            plot.sweeps(solution, left, most=5).set(
                title=f"heads {heads}, {method.replace('_', ' ')}", xlabel="capital"
            )
            plot.policy(solution, right).set(xlabel="capital", ylabel="stake")
            stakes = {f"stake at {capital}": solution.action(capital) for capital in (25, 50, 51)}
            yield {
                "heads": heads,
                "method": method,
                "iterations": solution.iterations,
                "value of 50": solution.value(50),
                **stakes,
            }


def learn(figure: Any, runs: int = 20) -> Rows:
    """Every learning method on the windy grid, against the exact answer."""
    mdp, options = problems.windy_grid(), dict[str, Any](runs=runs, seed=0, snapshots=25)
    best, (left, right) = fastdp.solve(mdp), figure.subplots(1, 2)
    cells = np.column_stack(np.divmod(np.arange(16), 4))
    bumps = np.exp(-2 * ((cells[:, None] - cells) ** 2).sum(axis=-1))  # features that overlap
    control = {
        method.__name__: method(mdp, **options)
        for method in (
            learning.mc_control,
            learning.sarsa,
            learning.q_learning,
            learning.reinforce,
            learning.actor_critic,
        )
    }
    control["linear q_learning"] = learning.q_learning(mdp, features=bumps, **options)
    prediction = {
        "first-visit mc": learning.mc_prediction(mdp, best, **options),
        "every-visit mc": learning.mc_prediction(mdp, best, first_visit=False, **options),
        "td": learning.td_prediction(mdp, best, **options),
        "linear td": learning.td_prediction(mdp, best, features=bumps, **options),
    }
    start_value = cache(lambda policy: fastdp.evaluate(mdp, policy).value(0))
    scores = {
        "loss at the start, % of the optimum": lambda run: (
            100 * max(1 - start_value(tuple(run.policy)) / best.value(0), 0)
        ),
        "largest error, % of the range": lambda run: 100 * np.abs(run.values - best.values).max() / np.ptp(best.values),
    }
    for results, ax, (measure, score) in zip((control, prediction), (left, right), scores.items(), strict=True):
        plot.learning_curves(results, ax, score=score).set(ylabel=measure, ylim=(-0.2, 10))
        for name, group in results.items():
            yield {
                "method": name,
                "measure": measure,
                "median": np.median(list(map(score, group))),
                "worst": max(map(score, group)),
            }


def warehouse(figure: Any, steps: int = 50, episodes: int = 2) -> Rows:
    """The growth of the states with the robots, and search against the optimum and a greedy rule."""
    models, rng = {robots: problems.warehouse(robots) for robots in (1, 2, 3, 4, 6)}, np.random.default_rng(0)
    pair, crowd = models[2], models[6]
    # With two robots, search from every state makes a policy that can be scored exactly.
    results = fastdp.search_many(pair, pair.states, 600, seed=rng, threads=None, rollout=pair.greedy)
    policies = {
        "greedy": pair.greedy,
        "search": dict(zip(pair.states, (result.action for result in results), strict=True)),
        "optimal": fastdp.solve(pair),
    }
    earned = {2: {name: fastdp.evaluate(pair, policy).value(pair.start) for name, policy in policies.items()}}

    def searcher(state: Any) -> Any:  # the six share 0.1 s for each step, and look two steps ahead
        return fastdp.search(crowd, state, seconds=0.1 / 6, seed=rng, leaf_value=crowd.estimate, depth=12).action

    rivals = ("greedy", crowd.greedy, 200), ("search", searcher, episodes)
    earned[6] = {
        name: fastdp.simulate(crowd, policy, crowd.start, count, 6 * steps, seed=0).mean
        for name, policy, count in rivals
    }
    for robots, model in models.items():
        yield {"robots": robots, "states": f"{model.n_states:,}"} | dict.fromkeys(policies, "") | earned.get(robots, {})
    growth, *axes = figure.subplots(1, 3)
    growth.semilogy(list(models), [model.n_states for model in models.values()], marker="o")
    growth.set(xlabel="robots (on a larger floor from four)", ylabel="states")
    for ax, (robots, returns) in zip(axes, earned.items(), strict=True):
        ax.bar_label(ax.bar(list(returns), list(returns.values()), color=["C0", "C1", "C2"]), fmt="%.0f")
        ax.set(title=f"{robots} robots", ylabel="discounted return")


EXPERIMENTS: dict[str, Any] = dict(
    zip(
        ("convergence", "discount", "tic-tac-toe", "async", "gambler", "learning", "warehouse"),
        (convergence, discount, tic_tac_toe, asynchronous, gambler, learn, warehouse),
        strict=True,
    )
)
