"""A simulated SDN microgrid with labelled attacks, benign look-alikes and ground truth."""

from .layout import SPEC
from .simulation import Microgrid, simulate_microgrid

__all__ = ["SPEC", "Microgrid", "simulate_microgrid"]
