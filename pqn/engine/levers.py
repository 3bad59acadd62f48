"""Ways of arranging the same computation, chosen by what is fast on each kind of device."""

import math
from typing import NamedTuple

from pqn.rewrite.convolution import convolution_as_product
from pqn.rewrite.interpreter import Rule
from pqn.rewrite.loops import masked_first_trips, unrolled_scan
from pqn.rewrite.scatters import scatter_as_selects
from pqn.rewrite.threefry import written_out_draws
from pqn.rewrite.trigonometry import sines_once

_FEWER_LAUNCHES = (scatter_as_selects, unrolled_scan, masked_first_trips)


class Levers(NamedTuple):
    unroll: int = 1  # of the rollout and minibatch scans
    flat_parameters: bool = False  # one vector, so the optimiser is one launch
    gather_once: bool = False  # all of an update's minibatches in one gather
    rules: tuple[Rule, ...] = ()  # for rewriting the environment's step and the drawing of random numbers
    network_rules: tuple[Rule, ...] = ()  # for rewriting a user's own network before it is differentiated
    block_bytes: float = math.inf  # of activations; a larger batch goes through the network in blocks


def levers_for(platform: str, runs: int) -> Levers:
    """An accelerator waits on launches; a CPU on its caches."""
    if platform == "cpu":
        return Levers(rules=(written_out_draws, sines_once), network_rules=(convolution_as_product,), block_bytes=3e6)
    rules = _FEWER_LAUNCHES if platform == "gpu" else ()
    return Levers(unroll=8, flat_parameters=runs == 1, gather_once=True, rules=rules)
