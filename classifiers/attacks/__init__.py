"""Attacks on any Keras classifier that returns logits."""

from .ensembles import joint
from .results import Attacked, worst_case
from .signed import ascend, fgsm, pgd, targeted_bim

__all__ = ["Attacked", "ascend", "fgsm", "joint", "pgd", "targeted_bim", "worst_case"]
