"""The values that samples can take, where not every number is one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from evidencekit.errors import InputError

_SLACK = 1e-3
"""Of a grid's step. A distance that is a whole number of steps may have been rounded to either side of it."""


@dataclass(frozen=True)
class Domain:
    """Each field is one value, one for each feature, or one for each sample and feature.

    A value that is already outside its range may stay there, or move towards the range.
    """

    low: ArrayLike = -np.inf
    high: ArrayLike = np.inf
    grid: ArrayLike = 0.0
    """A change is a whole number of these. With 0, it may have any size."""
    fixed: ArrayLike = False

    def around(self, x: ArrayLike, epsilon: ArrayLike = np.inf) -> Domain:
        """What each sample can reach with no change above `epsilon`. Its bounds are on the grid."""
        x = np.asarray(x, np.float32)
        try:
            low, high, grid, fixed = (np.broadcast_to(field, x.shape) for field in vars(self).values())
        except ValueError as error:
            raise InputError(f"The domain does not fit samples of shape {x.shape[1:]}; check its sizes.") from error
        if not ((low <= high) & (grid >= 0)).all():
            raise InputError("A domain's low must be at most its high, and its grid at least 0.")
        down, up = (
            _in_steps(np.clip(room, 0, np.where(fixed, 0, epsilon)), grid, np.floor, _SLACK)
            for room in (x - low, high - x)
        )
        return Domain((x - down).astype(np.float32), (x + up).astype(np.float32), grid)

    def take(self, index: np.ndarray) -> Domain:
        """Some samples of a domain from `around`."""
        return Domain(*(np.asarray(field)[index] for field in (self.low, self.high, self.grid)))

    def snapped(self, x: np.ndarray, proposed: np.ndarray) -> np.ndarray:
        """For a domain from `around`. A change is rounded outwards, since a shorter one may no longer cross."""
        moved = proposed - x
        whole = x + np.sign(moved) * _in_steps(np.abs(moved), np.asarray(self.grid), np.ceil, -_SLACK)
        return np.clip(whole, self.low, self.high).astype(np.float32)


def _in_steps(distance: np.ndarray, grid: np.ndarray, rounded: np.ufunc, slack: float) -> np.ndarray:
    step = np.where(grid > 0, grid, 1)
    return np.where(grid > 0, step * rounded(distance / step + slack), distance)


def bounds(reach: Domain | None) -> list[np.ndarray]:
    """The `box` that an attack's graph takes: nothing, or the low and the high of a domain from `around`."""
    return [] if reach is None else [np.asarray(reach.low), np.asarray(reach.high)]


def clipped(points: tf.Tensor, box: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.clip_by_value(points, *box) if box else points


def open_to(slope: tf.Tensor, points: tf.Tensor, box: Sequence[tf.Tensor]) -> tf.Tensor:
    """The slope, less the features that it would push out of the box."""
    return tf.where(tf.where(slope > 0, points < box[1], points > box[0]), slope, 0.0) if box else slope
