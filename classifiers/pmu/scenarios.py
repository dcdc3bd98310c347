"""Clean, attacked and retrained, cross-validated."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import keras
import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold

from evidencekit.cases import Answer
from evidencekit.ensembles import NONE, Outputs
from evidencekit.metrics import Scores, Truth, score
from evidencekit.progress import log

from ..robustness import logits
from .classifier import MEMBERS, EventClassifier, Seen
from .features import as_floats, fit_denoiser
from .figures import CLEAN, INCOMPLETE
from .images import with_gaps
from .networks import ATTACKS, attacked, fit_lstm, fit_substitute
from .statistics import inliers

_DENOISER_STEPS = 1000


@dataclass(frozen=True)
class Study:
    """Labelled images, and the settings under which they are trained on and attacked."""

    images: np.ndarray
    y: np.ndarray
    classes: tuple[str, ...]
    epsilon: int
    effort: float
    seed: int

    @cached_property
    def denoiser(self) -> keras.Model:
        log.info("Training the denoiser")
        return fit_denoiser(self.epsilon / 255, max(1, round(self.effort * _DENOISER_STEPS)), self.seed)

    @cached_property
    def attacker(self) -> keras.Model:
        """It knows every event and its label, the test's too. The defender never sees it or its images."""
        return fit_substitute(self.images, self.y, len(self.classes), self.effort, self.seed)

    @cached_property
    def conditions(self) -> dict[str, Seen]:
        denoiser, rng = self.denoiser, np.random.default_rng(self.seed)
        log.info("Attacking the events, and extracting their features")
        images = {CLEAN: self.images}
        images |= {
            name: attacked(name, self.attacker, self.images, self.y, self.epsilon, self.seed) for name in ATTACKS
        }
        images[INCOMPLETE] = np.array([with_gaps(image, rng) for image in self.images])
        return {name: Seen.of(denoiser, own) for name, own in images.items()}

    def fit(self, rows: np.ndarray, seed: int) -> tuple[EventClassifier, dict[str, tuple[np.ndarray, np.ndarray]]]:
        """On these events alone. Beside it are the plain features and labels of the images that each LSTM saw."""
        kept = rows[inliers(self.conditions[CLEAN].features[rows], self.y[rows])]
        images, y, size = self.images[kept], self.y[kept], len(self.classes)
        members, lessons = {"cnn": fit_substitute(images, y, size, self.effort, seed)}, {}
        harmless = [self.conditions[name].take(kept) for name in (CLEAN, INCOMPLETE)]
        hostile = [Seen.of(self.denoiser, attacked(a, members["cnn"], images, y, self.epsilon, seed)) for a in ATTACKS]
        for name, parts in {"plain": harmless, "retrained": harmless + hostile}.items():
            labels = np.tile(y, len(parts))
            members[name] = fit_lstm(np.concatenate([p.features for p in parts]), labels, size, self.effort, seed)
            lessons[name] = np.concatenate([part.plain for part in parts]), labels
        known = np.concatenate([self.conditions[name].plain[rows] for name in (CLEAN, INCOMPLETE)])
        return EventClassifier(self.classes, self.denoiser, {name: members[name] for name in MEMBERS}, known), lessons

    def cross_validate(self, folds: int) -> tuple[dict[str, dict[str, Scores]], Outputs]:
        """The scores, and the members' outputs on each event from the fold that held it out."""
        odds: dict[str, dict[str, np.ndarray]] = defaultdict(
            lambda: defaultdict(lambda: np.zeros((len(self.y), len(self.classes))))
        )
        conditions, splitter = self.conditions, StratifiedKFold(folds, shuffle=True, random_state=self.seed)
        for fold, (rows, held) in enumerate(splitter.split(self.y, self.y), 1):
            log.info("Fold %d of %d", fold, folds)
            seed = (self.seed + fold) % 2**31
            classifier, lessons = self.fit(rows, seed)
            forests = {
                f"{name} forest": RandomForestClassifier(class_weight="balanced", random_state=seed).fit(*lesson)
                for name, lesson in lessons.items()
            }
            for condition, seen in conditions.items():
                for name, said in zip(MEMBERS, classifier.probabilities(seen.take(held)), strict=True):
                    odds[name][condition][held] = said
                for name, forest in forests.items():
                    odds[name][condition][held] = forest.predict_proba(seen.plain[held])
        events = np.arange(len(self.y))
        truth = Truth([Answer(name, "fault", "none") for name in self.classes], self.y, np.ones(len(events)), events)
        scores = {
            name: {condition: score(truth, said.argmax(axis=1), said.max(axis=1)) for condition, said in own.items()}
            for name, own in odds.items()
        }
        about, parts = pl.DataFrame({"label": np.array(self.classes)[self.y], "group": events}), []
        for condition, seen in conditions.items():
            marked = about.with_columns(perturbation=pl.lit(condition if condition in ATTACKS else NONE))
            said = np.array([odds[name][condition] for name in MEMBERS])
            parts.append(Outputs(MEMBERS, self.classes, said, seen.measurements, marked))
        return scores, Outputs.joined(parts)

    def attacker_accuracy(self) -> dict[str, float]:
        said = {name: logits(self.attacker, as_floats(self.conditions[name].images)) for name in (CLEAN, *ATTACKS)}
        return {name: float(np.mean(own.argmax(axis=1) == self.y)) for name, own in said.items()}
