"""Attacks on any Keras classifier that returns logits."""

from .boundary import deepfool, jsma
from .carlini import carlini_wagner
from .domain import Domain
from .ensembles import joint
from .patterns import fit_universal, universal
from .results import Attacked, worst_case
from .signed import ascend, fgsm, pgd, targeted_bim

__all__ = [
    "Attacked",
    "Domain",
    "ascend",
    "carlini_wagner",
    "deepfool",
    "fgsm",
    "fit_universal",
    "joint",
    "jsma",
    "pgd",
    "targeted_bim",
    "universal",
    "worst_case",
]
