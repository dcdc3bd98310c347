"""The names and sizes of an audit. They load without TensorFlow."""

PLAIN, OWN = "undefended", "your model"
DEFENCES = ("adversarial", "gaussian", "squeezing", "pca", "autoencoder")
ATTACKS = ("FGSM", "DeepFool", "JSMA", "PGD")
POISONS = ATTACKS[:3]
CLEAN = "clean"
GROUPINGS = ("all", "three", "binary")
SPARSE_MOVE = 1.0
"""In deviations, for each number that JSMA changes."""
CURVE = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)
"""Multiples of the audit's budget."""
