"""The eleven statistics, wavelet denoising, and outliers by a moving median."""

from collections.abc import Callable

import numpy as np
import pywt
from scipy.ndimage import median_filter
from scipy.special import erfcx, ndtr

_TO_DEVIATION = 1.4826
_WAVELET, _WINDOW = "sym2", 21


def eleven_statistics(x: np.ndarray) -> np.ndarray:
    """Equations 5 to 15 over the last axis, in their usual definitions. A ratio with nothing under it is 0."""

    def over(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
        return np.divide(part, whole, out=np.zeros_like(part), where=whole > 1e-12)

    mean, deviation, size = x.mean(axis=-1), x.std(axis=-1), np.abs(x)
    scores = over(x - mean[..., None], deviation[..., None])
    energy, peak, usual = (x * x).sum(axis=-1), size.max(axis=-1), size.mean(axis=-1)
    rms, squares = np.sqrt(energy / x.shape[-1]), scores * scores
    moments = [mean, deviation, (squares * scores).mean(axis=-1), (squares * squares).mean(axis=-1)]
    factors = [over(peak, rms), over(rms, usual), over(peak, usual), over(peak, np.sqrt(size).mean(axis=-1) ** 2)]
    return np.stack([*moments, np.ptp(x, axis=-1), rms, *factors, energy], axis=-1)


def _root(rising: Callable[[np.ndarray], np.ndarray], high: np.ndarray) -> np.ndarray:
    low = np.zeros_like(high)
    for _ in range(14):
        middle = (low + high) / 2
        above = rising(middle) > 0
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return low


def posterior_median(z: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
    """Of a mean seen through unit noise. Before that it is 0, or with chance `weight` from a quasi-Cauchy law."""
    size = np.abs(z)
    half = (1 + np.exp(-(size**2) / 2) * (size**2 * (1 / weight - 1) - 1)) / 2

    def short_of_half(mean: np.ndarray) -> np.ndarray:
        gap, mills = size - mean, np.sqrt(np.pi / 2) * erfcx(mean / np.sqrt(2))
        return half - ndtr(gap) + np.exp(-(gap**2) / 2) / np.sqrt(2 * np.pi) * (size - (size * mean - 1) * mills)

    return np.sign(z) * _root(short_of_half, size)


def wavelet_denoised(x: np.ndarray) -> np.ndarray:
    """By event, moment and feature. Empirical Bayes along each event's own moments, so no event affects another."""
    smooth, details = pywt.dwt(x, _WAVELET, axis=1)
    noise = _TO_DEVIATION * np.median(np.abs(details), axis=1, keepdims=True)
    z = details / (noise + 1e-6)
    square = np.clip(z**2, 1e-6, 80)
    odds = np.expm1(square / 2) / square - 1
    # The weight of greatest marginal likelihood, for each event.
    weight = _root(lambda w: -(odds / (1 + w * odds)).sum(axis=(1, 2), keepdims=True), np.ones((len(x), 1, 1), x.dtype))
    kept = np.where(np.abs(z) > 20, details, noise * posterior_median(z.clip(-20, 20), weight.clip(1e-3)))
    return pywt.idwt(smooth, kept, _WAVELET, axis=1)[:, : x.shape[1]]


def inliers(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Whether each event is within three deviations of the distance at which its class lies from its moving median.

    This reads the labels, so it is for training events only.
    """
    flat, kept = x.reshape(len(x), -1), np.ones(len(x), bool)
    flat = flat / (flat.std(axis=0) + 1e-6)
    for own in (y == label for label in np.unique(y)):
        distance = np.linalg.norm(flat[own] - median_filter(flat[own], (min(_WINDOW, own.sum()), 1)), axis=1)
        beyond = distance - np.median(distance)
        kept[own] = beyond <= 3 * _TO_DEVIATION * np.median(np.abs(beyond))
    return kept
