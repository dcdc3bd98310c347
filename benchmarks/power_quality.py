"""Measure the power-quality ensemble and the attacks on it, and print each figure beside its target.

python benchmarks/power_quality.py --data DIR [--only NAME...] [--keep FOLDER]

DIR/pq holds the recordings that docs/benchmarks.md lists. Run it on an idle machine. `training` trains an ensemble
afresh, and `robustness` and `peers` then attack that one; without it they attack the shipped one.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from attack_peers import art_pgd_accuracy, compare
from field_recordings import recordings
from harness import Figure, at_least, main, per_second

import evidencekit
from evidencekit.classifiers import attacks, load_ensemble
from evidencekit.classifiers.power_quality.audit import WHOLE, as_samples
from evidencekit.classifiers.power_quality.ensemble import SHIPPED
from evidencekit.classifiers.power_quality.labelled import HELD_OUT, simulated_splits
from evidencekit.classifiers.power_quality.window import RATE

TARGETS = {"clean": 0.975, "fgsm": 0.88, "pgd": 0.75}
PAPER = {"clean": 0.968, "fgsm": 0.783, "pgd": 0.654}


def trained(scratch: Path) -> Path | None:
    return scratch / "pq" if (scratch / "pq").exists() else None


def speed(_: Path, scratch: Path) -> Iterator[Figure]:
    seconds = 1 / per_second(lambda: evidencekit.pq_generate(per_class=15_000), 1)
    yield Figure("255,000 simulated signals", f"{seconds:.1f} s", "at most 20 s", seconds <= 20)
    size = sum(file.stat().st_size for file in SHIPPED.rglob("*") if file.is_file()) / 1e6
    yield Figure("the shipped ensemble", f"{size:.1f} MB", "at most 5 MB", size <= 5)
    ensemble, signals = load_ensemble(), evidencekit.pq_generate(per_class=1000, seed=1)
    ensemble.probabilities(signals.x[:1])
    yield at_least(
        "windows/s, the models alone", per_second(lambda: ensemble.probabilities(signals.x), len(signals)), 1000
    )
    np.save(file := scratch / "signals.npy", signals.x)
    command = [sys.executable, "-m", "evidencekit", "pq", "classify", file, "--rate", str(RATE), "--nominal-peak", "1"]
    whole = per_second(lambda: subprocess.run(command, capture_output=True, check=True), len(signals))
    yield at_least("windows/s, `pq classify` from start to end", whole, 1000, f" on {len(signals):,}")


def training(_: Path, scratch: Path) -> Iterator[Figure]:
    minutes = 1 / per_second(lambda: evidencekit.pq_train(scratch / "pq", overwrite=True), 1) / 60
    yield Figure("training four members, with fingerprints", f"{minutes:.1f} min", "at most 60 min", minutes <= 60)


def robustness(_: Path, scratch: Path) -> Iterator[Figure]:
    audit = evidencekit.pq_attack(trained(scratch), report=scratch / "pq.html")
    yield Figure("test signals (simulated)", f"{audit.signals:,} at {audit.budget(audit.epsilon)}")
    figures = {name: {"clean": one.clean, **one.accuracy} for name, one in audit.after.items()}
    for when, models in (("adversarial", audit.after), ("plain", audit.before)):
        for name, one in models.items():
            shares = ", ".join(f"{kind} {share:.3f}" for kind, share in {"clean": one.clean, **one.accuracy}.items())
            yield Figure(f"{name}, {when}", f"{shares}, C&W's median RMS {one.distortion or np.inf:.4f}")
    members = {name: shares for name, shares in figures.items() if name != WHOLE}
    best = max(members, key=lambda name: min(members[name][kind] - target for kind, target in TARGETS.items()))
    for kind, target in TARGETS.items():
        yield at_least(
            f"best member, {best}: {kind}", members[best][kind], target, f" (paper, on its own data: {PAPER[kind]})"
        )
    test = as_samples(simulated_splits(HELD_OUT, 0).test)
    for name, model in load_ensemble(trained(scratch)).members.items():
        yield at_least(f"{name}: clean", members[name]["clean"], 0.96)
        yield at_least(f"{name}: pgd", members[name]["pgd"], 0.65)
        theirs = art_pgd_accuracy(model, test.x, test.y, audit.epsilon * test.scale)
        yield at_least(f"{name}: ART's PGD less ours", theirs - members[name]["pgd"], -0.02, f" (ART {theirs:.3f})")


def peers(_: Path, scratch: Path) -> Iterator[Figure]:
    test = as_samples(simulated_splits(HELD_OUT, 0).test.take(slice(256)))
    yield from compare(load_ensemble(trained(scratch)).members["tcn"], test.x, test.y, 0.05 * test.scale)


def field(data: Path, _: Path) -> Iterator[Figure]:
    yield from recordings(data)
    test, pattern = simulated_splits(HELD_OUT, 0).test, np.load(data / "pq/tian-universal-perturbation.npy")
    whole = attacks.joint(load_ensemble().members)
    fooled = attacks.universal(whole, test.x[..., None], test.y, pattern.reshape(-1, 1)).success
    yield Figure(
        "the ensemble under Tian and others' published pattern",
        f"accuracy {1 - fooled.mean():.3f}; its peak is {np.abs(pattern).max():.3f} pu",
    )


if __name__ == "__main__":
    main(__doc__, speed, field, training, robustness, peers, reuse=True, under="")
