"""Models and arrays in a run folder."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors.numpy import load_file

from evidencekit.errors import InputError
from evidencekit.runs import file_hash

from .framework import load_tensorflow

if TYPE_CHECKING:
    import keras


@contextmanager
def reading(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, HDF5, safetensors and Keras share no base class.
        raise InputError(f"{file} is missing or damaged; restore it, or train again with --overwrite.") from error


def _model_files(names: Collection[str], folder: Path) -> list[Path]:
    return [folder / f"{name}.keras" for name in names]


def save_models(models: Mapping[str, keras.Model], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for model, file in zip(models.values(), _model_files(models, folder), strict=True):
        model.save(file)


def load_models(names: Collection[str], folder: Path) -> dict[str, keras.Model]:
    load_tensorflow()
    import keras

    models = {}
    for name, file in zip(names, _model_files(names, folder), strict=True):
        with reading(file):
            models[name] = keras.saving.load_model(file, compile=False, safe_mode=True)
    return models


def load_arrays(file: Path) -> dict[str, np.ndarray]:
    with reading(file):
        return load_file(file)


def identity(kind: str, files: Iterable[Path]) -> str:
    """A name for these very weights. A reasoner's verdicts mean nothing on another ensemble's outputs."""
    return f"{kind}-{sha256(''.join(map(file_hash, files)).encode()).hexdigest()[:12]}"


def models_identity(kind: str, names: Collection[str], folder: Path) -> str:
    return identity(kind, _model_files(names, folder))
