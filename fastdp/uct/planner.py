"""`search` and `search_many`: check the arguments, share the work among threads, and collect the results."""

from __future__ import annotations

import inspect
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array, all_threads
from fastdp.kernels.search import JOB
from fastdp.kernels.tree import MOST_ACTIONS, Rules
from fastdp.model.dynamics import Dynamics
from fastdp.model.inputs import check_discount, optional_count, optional_number
from fastdp.model.listing import as_mdp
from fastdp.model.mdp import MDP
from fastdp.model.sampler import random_generator
from fastdp.threads import share_out
from fastdp.uct.arena import Arena
from fastdp.uct.dynamic import DynamicWorld
from fastdp.uct.hosted import METHODS, HostedWorld
from fastdp.uct.live import LiveEnvironment, LiveWorld
from fastdp.uct.nodes import MCTSNode, Tree, find
from fastdp.uct.result import SearchResult, read_result
from fastdp.uct.simulator import SimulatedWorld, Simulator
from fastdp.uct.stored import StoredWorld
from fastdp.uct.worker import ENDLESS, Clock, Evaluator, Worker
from fastdp.uct.world import World, default_depth

DEFAULT_SIMULATIONS = 10_000
MAX_NODES = 2**25  # a gigabyte
PATIENCE = 10_000  # simulations without a new node, after which a budget of nodes alone counts as spent
LIMITS = {
    "simulations": 2**60,
    "nodes": 2**31,
    "max_nodes": 2**31,
    "depth": 10**6,
    "batch": 2**20,
    "threads": 1024,
    "players": 2,
}


@dataclass(frozen=True)
class Options:
    """The keywords of `search`, checked."""

    simulations: int | None = None
    seconds: float | None = None
    seed: Any = None
    threads: int | None = 1
    evaluator: Evaluator | None = None
    nodes: int | None = None
    max_nodes: int | None = None
    depth: int | None = None
    c_param: float | None = None
    rollout: Any = None
    leaf_value: Any = None
    share: bool | None = None
    widening: float | None = None
    prove: bool = True
    players: int | None = None
    batch: int | None = None
    noise: float = 0.0
    noise_alpha: float | None = None
    temperature: float = 0.0
    discount: float | None = None

    def __post_init__(self) -> None:
        for name, most in LIMITS.items():
            object.__setattr__(self, name, optional_count(getattr(self, name), name, most))
        for name in ("seconds", "c_param", "widening", "noise", "noise_alpha", "temperature"):
            object.__setattr__(self, name, optional_number(getattr(self, name), name))
        if math.inf in (self.c_param, self.noise_alpha) or (self.noise or 0) > 1:
            raise ValueError("give a finite c_param and noise_alpha, and a noise from 0 to 1")
        if self.evaluator is None and (self.noise or self.batch):
            raise ValueError("noise= and batch= act on an evaluator's priors and calls; give evaluator= too")
        if self.evaluator is not None and not (self.rollout is None and self.leaf_value is None):
            raise ValueError("an evaluator values the leaves itself; drop rollout= and leaf_value=")
        if self.evaluator is not None and not callable(self.evaluator):
            raise ValueError(f"evaluator is a {type(self.evaluator).__name__}; give a function of a batch of states")


def search(
    model: Any,
    state: Any,
    simulations: int | None = None,
    seconds: float | None = None,
    seed: Any = None,
    threads: int | None = 1,
    evaluator: Evaluator | None = None,
    tree: Tree | None = None,
    **options: Any,
) -> SearchResult:
    """Choose an action in `state` by Monte Carlo tree search. The first budget reached ends it.

    Args:
        model: An `MDP`, a `Simulator`, or any object with `get_available_actions`, `step` and `is_terminal`.
        state: Where to search from, in the model's own form.
        simulations: A budget. With none at all, 10,000 are run.
        seconds: A budget, which does not count compiling.
        seed: Makes the search repeat, for the same `threads` and without `seconds`.
        threads: Each grows a tree of its own, and their roots are merged. None is one for each core.
        evaluator: `evaluator(states) -> (priors (B, A), values (B,))`, which guides the search by PUCT.
        tree: An earlier result's `tree`. If `state` is in it, the search goes on from there.
        nodes: A budget of new nodes.
        max_nodes: The size at which the tree stops growing, and the search goes on in it.
        depth: The most steps in a simulation.
        c_param: The constant of classic UCB1, or of PUCT. By default exploration adapts to the returns.
        rollout: The policy that plays on from a leaf; random by default.
        leaf_value: A leaf's value for the player to move: a function, or for an `MDP` an array.
        share: Whether paths to one state share its statistics; by default only in an `MDP`.
        widening: An action tried n times gets nodes for `widening * sqrt(n)` outcomes that never repeat.
        prove: Whether to back up certain results in a deterministic model, and stop once the root's is known.
        players: 2 makes a Python environment a game in which turns alternate.
        batch: The most leaves in one call of the evaluator.
        noise: The share of Dirichlet noise in the root's priors, as 0.25.
        noise_alpha: Its concentration; by default 10 over the number of actions, and at most 1.
        temperature: Above 0, the action is drawn in proportion to `visits ** (1 / temperature)`.
        discount: Used in place of the model's.
    """
    return search_many(model, [state], simulations, seconds, seed, threads, evaluator, [tree], **options)[0]


def search_many(
    model: Any,
    states: Iterable[Any],
    simulations: int | None = None,
    seconds: float | None = None,
    seed: Any = None,
    threads: int | None = 1,
    evaluator: Evaluator | None = None,
    trees: Sequence[Tree | None] | None = None,
    **options: Any,
) -> list[SearchResult]:
    """Search from many states in step, with one call of the evaluator for the leaves of all.

    The options are those of `search`. `simulations` and `nodes` are for each state, and `seconds` is for all.
    """
    if unknown := options.keys() - Options.__dataclass_fields__.keys():
        raise TypeError(f"there is no option {min(unknown)!r}; choose among {', '.join(Options.__dataclass_fields__)}")
    return plan(model, list(states), trees, Options(simulations, seconds, seed, threads, evaluator, **options))


def plan(
    model: Any, states: list[Any], trees: Sequence[Tree | None] | None, options: Options, stops: bool = True
) -> list[SearchResult]:
    world, rng = _world(model, options), random_generator(options.seed)
    rules = _rules(world, options)
    trees = [None for _ in states] if trees is None else list(trees)
    _check_trees(trees, len(states), model, rules)
    if not states:
        return []
    starts = np.array([world.encode(state) for state in states])
    threads = (options.threads or all_threads()) if world.parallel and not rules.guided else 1
    copies = min(max(threads // len(states), 1), options.simulations or threads)  # of each root
    threads = min(threads, copies * len(states))
    rules = rules._replace(most_nodes=rules.most_nodes // threads)

    workers, places = [], [[] for _ in states]  # type: ignore[var-annotated]
    for thread, stream in enumerate(rng.spawn(threads)):
        arena, scratch = Arena(world, rules), {}  # type: ignore[var-annotated]
        copy, chosen = thread % copies, range(thread // copies, len(states), threads // copies)
        jobs = _jobs(len(chosen), options, copy, copies)
        jobs["root"] = [_plant(arena, states[index], trees[index], copy, scratch) for index in chosen]
        if scratch:
            arena.refile()
        batch = options.batch or max(len(states), 32) if rules.guided else 1
        rolls = options.leaf_value is None or options.rollout is not None
        workers.append(Worker(arena, jobs, starts[list(chosen)], stream, batch, rolls, stops))
        for place, index in enumerate(chosen):
            places[index].append((arena, jobs[place]))

    with world.searching():
        _run(workers, options)
    results = []
    for start, parts in zip(starts, places, strict=True):
        tree = Tree(model, [MCTSNode(arena, int(job["root"]), row=start) for arena, job in parts])
        results.append(read_result(tree, sum(int(job["done"]) for _, job in parts), options.temperature, rng))
    return results


def _world(model: Any, options: Options) -> World:
    plugged = options.rollout, options.leaf_value
    world: World
    if isinstance(model, Simulator):
        world = SimulatedWorld(model, *plugged)
    elif isinstance(model, LiveEnvironment):
        world = LiveWorld(model, *plugged)
    elif all(hasattr(model, name) for name in METHODS):
        world = HostedWorld(model, options.players, *plugged)
    elif isinstance(model, Dynamics) and all(
        one is None or inspect.isfunction(getattr(one, "py_func", one)) for one in plugged
    ):
        world = DynamicWorld(model, *plugged)
    elif isinstance(model, MDP | Dynamics) or hasattr(model, "nS"):
        world = StoredWorld(as_mdp(model), *plugged)
    elif hasattr(model, "action_space"):
        raise ModelError("to search a Gymnasium environment, give Simulator.from_env(env) or MDP.from_gymnasium(env)")
    else:
        missing = ", ".join(name for name in METHODS if not hasattr(model, name))
        raise ModelError(
            f"{type(model).__name__} cannot be searched: it lacks {missing}. Add that, or give an MDP or a Simulator"
        )
    if (options.players or 1) > world.players:
        raise ModelError(
            "players=2 is for Python environments; a Simulator says so when it is made, and an MDP has one player"
        )
    if world.widest > MOST_ACTIONS:
        raise ModelError(f"a state has {world.widest:,} actions, and the search's limit is {MOST_ACTIONS:,}")
    if options.discount is not None:
        world.discount = check_discount(options.discount)
    return world


def _rules(world: World, options: Options) -> Rules:
    shared = world.shared if options.share is None else bool(options.share)
    return Rules(
        discount=world.discount,
        depth=options.depth or default_depth(world.discount),
        c_param=-1.0 if options.c_param is None else options.c_param,
        widening=world.widening if options.widening is None else options.widening,
        most_nodes=options.max_nodes or max(MAX_NODES, 2 * (options.nodes or 0)),
        direct=world.deterministic and not shared,
        shared=shared,
        layered=shared and options.depth is not None,
        proves=world.deterministic and bool(options.prove),
        guided=options.evaluator is not None,
        solitary=world.players == 1,
    )


def _check_trees(trees: Sequence[Tree | None], count: int, model: Any, rules: Rules) -> None:
    if len(trees) != count:
        raise ValueError(f"there are {len(trees)} trees for {count} states; give one for each, or None in its place")
    for tree in filter(lambda tree: tree is not None, trees):
        if not isinstance(tree, Tree):
            raise ValueError(f"the tree is a {type(tree).__name__}; give an earlier result's .tree")
        if tree.model is not model:
            raise ValueError("the tree was grown on another model; pass the same object, or no tree")
        if (grown := tree.root._arena.rules)[5:] != rules[5:] or grown.discount != rules.discount:
            raise ValueError(
                "the tree was grown with another evaluator=, discount=, share=, depth= or prove=; keep them, or drop it"
            )


def _jobs(count: int, options: Options, copy: int, copies: int) -> Array:
    """Make jobs with one copy's share of each root's budgets."""
    jobs, endless = np.zeros(count, JOB), options.seconds in (None, math.inf)
    simulations = options.simulations or (
        DEFAULT_SIMULATIONS if options.seconds is None and not options.nodes else ENDLESS
    )
    jobs["simulations"] = (simulations + copies - 1 - copy) // copies
    jobs["nodes"] = -(-(options.nodes or ENDLESS) // copies)
    jobs["patience"] = PATIENCE if options.nodes and endless and not options.simulations else ENDLESS
    return jobs


def _plant(arena: Arena, state: Any, tree: Tree | None, copy: int, scratch: dict[Arena, Array]) -> int:
    earlier = tree.roots[copy] if tree and copy < len(tree.roots) else None
    node = find(earlier, state) if earlier else None
    if earlier is None or node is None:
        return arena.add_root()
    return arena.graft(earlier._arena, node, float(earlier._record["weight"]), scratch)


def _run(workers: list[Worker], options: Options) -> None:
    clock, first = Clock(), workers[0]
    if options.seconds is not None:
        first.warm_up()
        clock.deadline = time.perf_counter() + options.seconds

    def work(worker: Worker) -> None:
        if options.evaluator is None:
            worker.simulate(clock)
        else:
            worker.consult(clock, options.evaluator, options.noise, options.noise_alpha)
        worker.arena.trim()

    share_out(workers, lambda: work, len(workers), clock.halt)
