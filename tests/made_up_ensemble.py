"""An ensemble whose failures are known, so that tests know the right answers."""

import numpy as np
import polars as pl

MEMBERS, CLASSES = ("forest", "net", "svm"), ("normal", "sag", "swell", "flicker")
ENSEMBLE_WORDS = """Was this signal perturbed to fool the ensemble? Which choice of the ensemble is the true class?
Which member should be trusted? Answer A none, B FGSM, C PGD, D first, E second third other.
Evidence: forest pick first; net pick second; svm pick third; nearest fingerprint none; tamper score >0.99; trace FGSM;
closest call <=0.5; weight for second >0.9; surest for first net; fit edge agreement mean confidence lead ripple level
precedent robustness votes most reliable weighing typical; signal typical; fingerprints typical
attack: final class: trusted member: reasoning: Not where is rarer. confidence: 0.99"""


def make_outputs(size=1500, seed=0):
    """FGSM misleads `forest` alone. PGD misleads all three, and leaves the true class second.

    Each attack leaves a `ripple` of its own size, and `level` tells the class.
    """
    rng = np.random.default_rng(seed)
    y, kind = rng.integers(len(CLASSES), size=size), rng.choice(3, size, p=[0.5, 0.25, 0.25])
    wrong = (y + rng.integers(1, len(CLASSES), size)) % len(CLASSES)
    columns = {"label": np.array(CLASSES)[y], "perturbation": np.array(["none", "FGSM", "PGD"])[kind]}
    columns["target"] = np.array(["", "forest", "all"])[kind]
    for member in MEMBERS:
        misled = (kind == 2) | ((kind == 1) & (member == "forest"))
        eye = np.eye(len(CLASSES))
        scores = np.exp(rng.normal(0, 0.2, (size, len(CLASSES))) + 4 * eye[y] + 5 * misled[:, None] * eye[wrong])
        shares = (scores / scores.sum(axis=1, keepdims=True)).round(5)
        columns |= {f"{member}:{name}": shares[:, at] for at, name in enumerate(CLASSES)}
    columns["signal:ripple"] = (kind + rng.normal(0, 0.1, size)).round(3)
    columns["signal:level"] = (y + rng.normal(0, 0.4, size)).round(3)
    return pl.DataFrame(columns)
