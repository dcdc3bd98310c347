"""From an image to a sequence of features: denoising, segmentation, HOG, statistics, and denoising again."""

import warnings
from itertools import batched

import keras
import numpy as np
from matplotlib import colormaps
from skimage.feature import hog
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from ..defences import image_denoiser
from ..robustness import logits
from .images import GREY, PMUS, ROWS
from .statistics import eleven_statistics, wavelet_denoised

STRIPS, SEGMENTS = 15, 5
HOG = {"orientations": 9, "pixels_per_cell": (10, 5), "cells_per_block": (1, 2)}
_PATCHES, _PATCH_ROWS = 2000, 32
_AT_ONCE, _NEARLY_GREY = 128, 0.15


def fit_denoiser(noise: float, steps: int, seed: int) -> keras.Model:
    """On made-up patches in several colour maps. It sees no event, so one serves every fold."""
    rng = np.random.default_rng(seed)
    shape = _PATCHES, _PATCH_ROWS, 2, 1
    walks = np.cumsum(rng.normal(0, 0.004, shape) + rng.normal(0, 0.3, shape) * (rng.random(shape) < 0.03), axis=1)
    across = rng.normal(0, 1, (_PATCHES, 1, 2, PMUS)) * rng.uniform(0, 0.3, (_PATCHES, 1, 1, 1))
    levels = (rng.uniform(0.2, 0.8, (_PATCHES, 1, 2, 1)) + walks * (1 + across)).reshape(_PATCHES, _PATCH_ROWS, -1)
    maps = rng.choice(["turbo", "jet", "viridis"], _PATCHES)
    patches = np.array([colormaps[name](own)[..., :3] for name, own in zip(maps, levels, strict=True)], np.float32)
    patches[: _PATCHES // 10, :, PMUS:] = GREY / 255
    return image_denoiser(patches, (noise * rng.uniform(0, 1.5, (_PATCHES, 1, 1, 1))).astype(np.float32), steps, seed)


def as_floats(images: np.ndarray) -> np.ndarray:
    return images / np.float32(255)


def denoised(denoiser: keras.Model, images: np.ndarray) -> np.ndarray:
    return logits(denoiser, as_floats(images)).clip(0, 1)


def segmented(images: np.ndarray) -> np.ndarray:
    """Each pixel in the mean colour of its k-means cluster."""
    found = np.empty_like(images)
    # Threads cost more than they save on so few pixels. A flat image has fewer colours than clusters.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for image, painted in zip(images, found, strict=True):
            fitted = KMeans(SEGMENTS, random_state=0, tol=1e-3).fit(image.reshape(-1, 3))
            painted[:] = fitted.cluster_centers_[fitted.labels_].reshape(image.shape)
    return found


def _planes(images: np.ndarray) -> np.ndarray:
    """Six for each image: its halves, each in three colours."""
    return images.reshape(-1, ROWS, 2, PMUS, 3).transpose(0, 2, 4, 1, 3).reshape(-1, ROWS, PMUS)


def _is_measured(images: np.ndarray) -> np.ndarray:
    return np.abs(images - GREY / 255).max(axis=3, keepdims=True) > _NEARLY_GREY


def features(denoiser: keras.Model, images: np.ndarray) -> np.ndarray:
    """By event, strip of time, and feature. Each half and colour gives its HOG's statistics, and its mean.

    HOG has no sign, and alone would not tell a frequency that falls from one that rises.
    """
    parts = []
    for some in batched(images, _AT_ONCE, strict=False):
        painted = segmented(denoised(denoiser, np.array(some)))
        planes, measured = _planes(painted), _planes(np.repeat(_is_measured(painted), 3, axis=3))
        histograms = np.array([hog(plane, **HOG) for plane in planes]).reshape(len(planes), STRIPS, -1)
        sums, counts = (own.reshape(len(planes), STRIPS, -1).sum(axis=2) for own in (planes * measured, measured))
        means = np.where(counts, sums / counts.clip(1), GREY / 255)[..., None]
        own = np.concatenate([eleven_statistics(histograms), means], axis=2).reshape(len(some), 6, STRIPS, -1)
        parts.append(wavelet_denoised(own.swapaxes(1, 2).reshape(len(some), STRIPS, -1)))
    return np.concatenate(parts, dtype=np.float32)


def plain_features(images: np.ndarray) -> np.ndarray:
    """With none of that: each half and colour's mean, deviation, least and most, and its mean in each fifth of time."""
    planes = as_floats(images).reshape(len(images), ROWS, 2, PMUS, 3).mean(axis=3).reshape(len(images), ROWS, 6)
    summaries = [summary(planes, axis=1) for summary in (np.mean, np.std, np.min, np.max)]
    return np.hstack([*summaries, planes.reshape(len(images), 5, -1, 6).mean(axis=2).reshape(len(images), -1)])
