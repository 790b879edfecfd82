"""Time the other criteria beside their peers, and print a Markdown table. Needs the extra `peers`.

Name any of the models in journeys.py or files in its format, `horizon:FAMILY` or `average:FAMILY`.
"""

import argparse
from functools import partial
from pathlib import Path

import families
import journeys
import numpy as np
import peers
from compare import measure

STAGES = 100
DEFAULT = [*journeys.JOURNEYS, *(f"horizon:{name}" for name in ("scatter", "cave", "household", "engine"))]
DEFAULT += [f"average:{name}" for name in ("scatter", "network", "household", "engine")]


def ours(journey):
    return lambda: journey.solve().values


def storm(journey):
    import stormpy
    from stormpy import environments

    model = journey.model
    problem = peers.storm_model(model.states, model.transitions, model.rewards, journey.target)
    question = stormpy.parse_property(
        f'{"P" if journey.chance else "R"}{"min" if journey.least else "max"}=? [F "goal"]'
    )

    def run():
        result = stormpy.model_checking(problem, question, environment=environments.sound())
        return np.array(result.get_finite_value_vector())

    return run


def our_horizon(model):
    import fastdp

    return lambda: fastdp.solve_horizon(model.build(), STAGES).values[0]


def quantecon_horizon(model):
    from quantecon.markov import DiscreteDP, backward_induction

    arguments = model.rewards, model.transitions, model.discount, model.states, model.actions
    return lambda: backward_induction(DiscreteDP(*arguments), STAGES)[0][0]


def our_average(model):
    import fastdp

    return lambda: fastdp.solve_average(model.build()).gain


def row(name, scale, limit):
    kind, _, family = name.partition(":")
    make = partial(families.make, family) if family else partial(journeys.make, name)
    entrants = {
        "horizon": (our_horizon, quantecon_horizon),
        "average": (our_average, partial(peers.mdpsolver, criterion="average")),
    }
    us, them = entrants.get(kind, (ours, storm))
    model, small = make(scale), make(0.02)
    (seconds, values), (peer_seconds, peer_values) = (
        measure(us, small, model, limit),
        measure(them, small if kind == "horizon" else None, model, limit),
    )
    if peer_values is not None and kind != "average":  # mdpsolver does not report the gain
        finite = np.isfinite(values)
        np.testing.assert_allclose(values[finite], peer_values[finite], rtol=3e-6, atol=1e-200)
    peer = (
        f"{peer_seconds:.3f} | {peer_seconds / seconds:.1f}"
        if peer_values is not None
        else f"over {limit:g} | over {limit / seconds:.0f}"
    )
    print(
        f"| {Path(name).stem if name.endswith('.npz') else name} | {len(values):,} | {seconds:.3f} | {peer} |",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=DEFAULT)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--limit", type=float, default=20.0, help="seconds after which an entrant is stopped")
    options = parser.parse_args()
    print("| Model | States | fastdp, s | Peer, s | Ratio |\n|---|--:|--:|--:|--:|")
    for name in options.names:
        row(name, options.scale, options.limit)
