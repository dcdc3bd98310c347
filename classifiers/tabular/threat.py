"""The attacks on a table's rows, within what the attacker can reach."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import keras
import numpy as np

from .. import attacks
from ..attacks.losses import log_odds
from ..robustness import Samples, logits, survivors
from .settings import SPARSE_MOVE
from .space import Space

BATCH = 512
_SPARSE_SHARE, _SPARSE_MOVES = 0.1, 4


@dataclass(frozen=True)
class Threat:
    """Each number may move by `epsilon` deviations, and `switches` categories may take another level.

    JSMA has a budget of its own, since it moves few numbers: `sparse` of them, by up to `SPARSE_MOVE` each.
    """

    space: Space
    epsilon: float
    switches: int

    @property
    def sparse(self) -> int:
        return max(1, round(_SPARSE_SHARE * sum(not number.fixed for number in self.space.numbers)))

    @property
    def too_coarse(self) -> dict[str, float]:
        """The whole numbers for which a step of 1 is past the budget, and the budget that it would take."""
        steps = {n.name: 1 / n.deviation for n in self.space.numbers if n.integer and not n.fixed}
        return {name: step for name, step in steps.items() if step > self.epsilon}

    @property
    def movable(self) -> list[str]:
        names = [number.name for number in self.space.numbers if not number.fixed]
        names += [category.name for category in self.space.categories if self.switches and not category.fixed]
        coarse = self.too_coarse
        return [name for name in names if name not in coarse]

    def reach(self, samples: Samples) -> attacks.Domain:
        return self.space.domain(samples).around(samples.x, self.epsilon)

    def budgets(self, samples: Samples) -> np.ndarray:
        """How far each input of each row can move, in the direction that leaves it more room."""
        reach = self.reach(samples)
        return np.maximum(np.subtract(reach.high, samples.x), np.subtract(samples.x, reach.low))

    def switched(self, model: keras.Model, samples: Samples) -> Samples:
        """A level has no slope, so each switch is found by trying them all. Attacks start from the result."""
        x = samples.x
        free = [own for own, c in zip(self.space.levels, self.space.categories, strict=True) if not c.fixed]
        for _ in range(min(self.switches, len(free))):
            scores = logits(model, x)
            best, loss = x.copy(), np.where(scores.argmax(axis=1) == samples.y, log_odds(scores, samples.y), np.inf)
            for own in free:
                for level in np.eye(own.stop - own.start):
                    tried = x.copy()
                    tried[:, own] = level
                    found = log_odds(logits(model, tried), samples.y).numpy()
                    best[found > loss], loss = tried[found > loss], np.maximum(loss, found)
            x = best
        return replace(samples, x=x)

    def attack(self, name: str, model: keras.Model, samples: Samples, seed: int = 0) -> np.ndarray:
        x, y, domain = samples.x, samples.y, self.space.domain(samples)
        match name:
            case "FGSM":
                found = attacks.fgsm(model, x, y, self.epsilon, domain=domain, batch_size=BATCH)
            case "PGD":
                found = attacks.pgd(model, x, y, self.epsilon, seed=seed, domain=domain, batch_size=BATCH)
            case "DeepFool":
                found = attacks.deepfool(model, x, y, domain=self.reach(samples), batch_size=BATCH)
            case _:
                sizes = {"gamma": min(1, self.sparse / x.shape[1]), "moves": _SPARSE_MOVES, "batch_size": BATCH}
                found = attacks.jsma(model, x, y, SPARSE_MOVE / _SPARSE_MOVES, domain=domain, **sizes)
        return found.adversarial

    def survivors(self, model: keras.Model, samples: Samples, held: np.ndarray, seed: int) -> np.ndarray:
        whole = replace(samples, scale=np.ones(len(held)))
        return survivors(model, whole, held, self.epsilon, 1, seed, self.reach(samples))

    def corners(self, samples: Samples, rng: np.random.Generator, count: int) -> Iterator[np.ndarray]:
        """Random extremes of what each row can reach. No hidden gradient can blunt these."""
        reach = self.reach(samples)
        return (np.where(rng.random(samples.x.shape) < 0.5, reach.low, reach.high) for _ in range(count))
