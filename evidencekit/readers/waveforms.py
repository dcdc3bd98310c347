"""Hand a waveform file to the reader that it calls for."""

import io
from pathlib import Path

import numpy as np

from evidencekit.errors import InputError

from .comtrade import partner, read_comtrade
from .files import only_grid, read_bytes
from .recording import Recording, check_samples
from .waveform_tables import from_array, from_grid


def read_recording(file: str | Path, timed: bool = True) -> Recording:
    """Without `timed`, the caller knows the rate, and a table's time column is not read."""
    path = Path(file)
    source, suffix = str(path), path.suffix.lower()
    if suffix in (".cfg", ".cff"):
        return read_comtrade(path)
    if suffix in (".dat", ".hdr", ".inf") and path.is_file() and (config := partner(path, ".cfg")):
        return read_comtrade(config)
    data = read_bytes(path)
    if data.startswith(b"\x93NUMPY") or suffix == ".npy":
        return from_array(source, _array(source, data))
    try:
        return from_grid(only_grid(source, data), timed)
    except InputError as error:
        if suffix != ".dat":
            raise
        raise InputError(f"{source} has no {path.stem}.cfg beside it; put both files in one folder.") from error


def _array(source: str, data: bytes) -> np.ndarray:
    try:
        values = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, MemoryError, SyntaxError) as error:
        raise InputError(
            f"{source} is cut off, holds Python objects or is not an NPY file; save its numbers with numpy.save."
        ) from error
    if values.dtype.kind not in "fiu" or not values.size or not 0 < values.squeeze().ndim <= 2:
        raise InputError(
            f"{source} holds {values.dtype} values of shape {values.shape}; save real numbers, with a signal a row."
        )
    check_samples(source, values.size)
    return np.atleast_2d(values.squeeze())
