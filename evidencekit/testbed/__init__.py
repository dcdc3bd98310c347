"""A simulated SDN microgrid with labelled attacks, benign look-alikes and ground truth."""

from .layout import SPEC
from .simulation import Microgrid, simulate_microgrid
from .staged import Staged, simulate_staged, staged_spec

__all__ = ["SPEC", "Microgrid", "Staged", "simulate_microgrid", "simulate_staged", "staged_spec"]
