"""The models that supply evidence. They need the extra `[classifiers]`, and TensorFlow loads only when one is used."""

import os

from .power_quality.ensemble import Ensemble, load_ensemble

# TensorFlow and Keras read these as they load. The attacks are TensorFlow graphs, whatever keras.json prefers.
os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

__all__ = ["Ensemble", "load_ensemble"]
