"""Time fastdp's default against its best named method and the fastest peer, and print a Markdown table.

Each entrant runs in a process of its own, after compiling, and counts only if its values are right. It is
stopped once it is slower than the best so far. Needs the extra `peers`, and a system with fork.
"""

import argparse
import math
import multiprocessing
import time
from functools import partial
from statistics import geometric_mean

import families
import numpy as np
from peers import PEERS, TOL

NAMED = ["modified_policy_iteration", "policy_iteration", "gauss_seidel", "value_iteration"]
LOADING = 300  # seconds


def fastdp(model, method="auto"):
    return lambda: model.solve(method=method).values


def _child(entrant, warm_up, model, pipe):
    if warm_up:
        entrant(warm_up)()
    run = entrant(model)
    pipe.send(None)
    deadline = time.perf_counter() + 2
    for _ in range(5):
        started = time.perf_counter()
        values = run()
        pipe.send((time.perf_counter() - started, values))
        if started > deadline:
            break


def measure(entrant, warm_up, model, limit):
    """Return the best time of up to five runs and the values, or (inf, None) if there is none within `limit`."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(entrant, warm_up, model, sender))
    child.start()
    sender.close()
    results = [(math.inf, None)]
    try:
        if receiver.poll(LOADING):
            receiver.recv()
            while receiver.poll(limit):
                results.append(receiver.recv())
    except EOFError:
        pass
    finally:
        child.kill()
        child.join()
    return min(results, key=lambda result: result[0])


def fastest(entrants, warm_up, model, truth, limit):
    best = math.inf, "none in time"
    for name, entrant in entrants.items():
        compiles = not name.startswith(("Storm", "mdpsolver"))
        seconds, values = measure(entrant, warm_up if compiles else None, model, min(limit, 1.3 * best[0] + 0.05))
        if values is not None and np.abs(values - truth).max() <= 2 * TOL + 1e-10 * np.abs(truth).max():
            best = min(best, (seconds, name))
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(families.FAMILIES))
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--limit", type=float, default=10.0, help="seconds for one run; a slower peer counts as this")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    print("| Family | States | Entries | fastdp, s | Best named ÷ auto | Fastest peer | Peer, s | Peer ÷ fastdp |")
    print("|---|--:|--:|--:|--:|---|--:|--:|")
    ratios = []
    for name in options.families:
        model = families.make(name, options.scale, options.seed)
        warm_up = families.make(name, 0.003)._replace(discount=min(model.discount, 0.99), tol=TOL)
        ours, truth = measure(fastdp, warm_up, model, LOADING)
        methods = {method: partial(fastdp, method=method) for method in NAMED}
        named, _ = fastest(methods, warm_up, model, truth, 2 * ours + 0.3)
        theirs, peer = fastest({} if options.no_peers else PEERS, warm_up, model, truth, options.limit)
        ratios.append(min(theirs, options.limit) / ours)
        cells = [name, f"{model.transitions.shape[1]:,}", f"{model.transitions.nnz:,}", f"{ours:.3f}"]
        cells += [f"{named / ours:.1f}" if named < 2 * ours else "over 2", peer]
        cells += (
            [f"{theirs:.2f}", f"{ratios[-1]:.1f}"]
            if theirs < math.inf
            else [f"over {options.limit:g}", f"over {ratios[-1]:.0f}"]
        )
        print("|", " | ".join(cells), "|", flush=True)
    print(f"\nPeer ÷ fastdp: least {min(ratios):.1f}, geometric mean {geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
