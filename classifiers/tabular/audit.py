"""The attack by defence table: every detector trained and attacked afresh in each trial."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import keras
import numpy as np
import polars as pl

from evidencekit.progress import log

from ..robustness import Samples
from .figures import Exploited, Figures, Outcome, Setting, Spread, TableAudit, success
from .network import Trainer
from .own import Own
from .settings import ATTACKS, CLEAN, OWN, PLAIN, POISONS
from .threat import Threat
from .trial import Assault, Target, assault, curve, substitute

_MOST_EXPLOITED = 12


@dataclass(frozen=True)
class OwnRows:
    """A user's model, and the cells that it reads on the audit's rows."""

    own: Own
    train: pl.DataFrame
    test: pl.DataFrame
    assumed: list[str]
    """The labels of its outputs, if nothing named them."""


class Auditor:
    """After `audit`, `networks` holds the detectors of the last trial."""

    def __init__(self, setting: Setting, threat: Threat, trainer: Trainer, test: Samples, own: OwnRows | None) -> None:
        self._setting, self._threat, self._trainer, self._test, self._own = setting, threat, trainer, test, own
        self._models: dict[str, keras.Model] = {}

    @property
    def networks(self) -> dict[str, keras.Model]:
        return {name: model for name, model in self._models.items() if name != OWN}

    def audit(self, defences: Sequence[str]) -> TableAudit:
        assaults, poisoned, agreements = defaultdict[str, list[Assault]](list), defaultdict(list), []
        for trial in range(self._setting.trials):
            trainer = replace(self._trainer, seed=(self._trainer.seed + 1000 * trial) % 2**31)
            targets = {OWN: self._own_target(self._own, trainer)} if self._own else {}
            for name in (*targets, PLAIN, *defences):
                log.info("Trial %d of %d: %s", trial + 1, self._setting.trials, name)
                if name != OWN:
                    made = (
                        trainer.plain() if name == PLAIN else trainer.defended(name, self._models[PLAIN], self._threat)
                    )
                    targets[name] = Target(self._kept(name, made), self._threat, self._test)
                transferred = [assaults[PLAIN][-1].inputs["PGD"]] if name in defences else []
                assaults[name].append(assault(targets[name], transferred, trainer.seed))
            if self._own and targets[OWN].replay:
                copied = replace(targets[OWN], replay=None).answers(targets[OWN].samples.x)
                agreements.append(float(np.mean(copied == assaults[OWN][-1].answers[CLEAN])))
            for name in POISONS if self._setting.poison else ():
                log.info("Trial %d of %d: poisoned by %s", trial + 1, self._setting.trials, name)
                model = self._poisoned(name, trainer)
                poisoned[name].append([np.argmax(model(assaults[PLAIN][-1].inputs[on]), 1) for on in (CLEAN, name)])
        subject = OWN if self._own else PLAIN
        outcome = partial(Outcome.of, self._setting.classes, self._test.y, [a.answers[CLEAN] for a in assaults[PLAIN]])
        return TableAudit(
            self._setting,
            {name: self._figures(own, curve(targets[name], own[-1], trainer.seed)) for name, own in assaults.items()},
            {
                name: {on: outcome([said[at] for said in trials]) for at, on in enumerate((CLEAN, "attacked"))}
                for name, trials in poisoned.items()
            },
            _exploited(targets[subject], assaults[subject]),
            Spread.of(agreements) if agreements else None,
        )

    def _kept(self, name: str, made: keras.Model) -> keras.Model:
        """The attacks are traced once for a model, so each trial's weights go into the first trial's."""
        self._models.setdefault(name, made).set_weights(made.get_weights())
        return self._models[name]

    def _own_target(self, rows: OwnRows, trainer: Trainer) -> Target:
        own = rows.own
        threat, samples = replace(self._threat, space=own.space), own.space.samples(rows.test, self._test.y)
        if isinstance(own.model, keras.Model):
            return Target(own.model, threat, samples)
        model = self._kept(OWN, substitute(own, rows.train, threat, trainer))
        return Target(model, threat, samples, lambda x: own.answers(own.space.cells(rows.test, x)))

    def _poisoned(self, attack: str, trainer: Trainer) -> keras.Model:
        """A new network, on rows of which some have given way to their attacked versions. Their labels stay."""
        plain, rows = self._models[PLAIN], trainer.rows
        chosen = np.random.default_rng(trainer.seed).permutation(len(rows.y))
        chosen, x = chosen[: max(1, round(self._setting.poison * len(chosen)))], rows.x.copy()
        x[chosen] = self._threat.attack(attack, plain, self._threat.switched(plain, rows.take(chosen)))
        return replace(trainer, rows=replace(rows, x=x)).plain()

    def _figures(self, trials: Sequence[Assault], accuracies: list[float]) -> Figures:
        y, clean = self._test.y, [trial.answers[CLEAN] for trial in trials]
        return Figures(
            {n: Outcome.of(self._setting.classes, y, clean, [t.answers[n] for t in trials]) for n in (CLEAN, *ATTACKS)},
            Spread.of([float(trial.held.mean()) for trial in trials]),
            success(y, clean, [trial.held for trial in trials]),
            {name: Spread.of([trial.seconds[name] for trial in trials]) for name in ATTACKS},
            accuracies,
        )


def _exploited(target: Target, trials: Sequence[Assault]) -> list[Exploited]:
    space, (x, y) = target.threat.space, (target.samples.x, target.samples.y)
    won = [(trial.answers[CLEAN] == y) & (trial.answers["JSMA"] != y) for trial in trials]
    changes = np.concatenate([space.changes(x, t.inputs["JSMA"])[rows] for t, rows in zip(trials, won, strict=True)])
    counts, raised = (changes != 0).sum(axis=0), (changes > 0).sum(axis=0)
    return [
        Exploited(
            space.names[at], counts[at] / len(changes), raised[at] / counts[at] if at < len(space.numbers) else None
        )
        for at in np.argsort(-counts, kind="stable")[:_MOST_EXPLOITED]
        if counts[at]
    ]
