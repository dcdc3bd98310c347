"""Layers that stand before a classifier. Each passes a true or a usable gradient, so an attack goes through it."""

from .denoising import autoencoder, image_denoiser
from .reducing import Squeeze, projection

__all__ = ["Squeeze", "autoencoder", "image_denoiser", "projection"]
