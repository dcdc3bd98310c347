"""Signals of one length, each with a label: a table, an NPY or NPZ array, or a MATLAB file."""

import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evidencekit.errors import InputError
from evidencekit.progress import log

from . import limits
from .files import only_grid, read_bytes
from .recording import as_readings
from .table import Table
from .waveform_tables import FEWEST_IN_A_ROW, number_columns, runs_down, waveform_table, without_labels

_LABEL = re.compile(r"(?i)^(labels?|class(es)?|target|y|type|category|class.?id)$")
_LEGEND = re.compile(r"(?i)^(classes|(class|label)?_?names)$")
_ARRAYS = (".npy", ".npz", ".mat")


def read_labelled(path: Path, label: str | None, labels: Path | None) -> tuple[np.ndarray, list[str] | None]:
    """A signal a row, and the labels if there are any: the column or variable `label`, or else the file `labels`."""
    if path.suffix.lower() in _ARRAYS:
        arrays = _arrays(path)
        values = _signals(path, arrays)
        named = (
            _in_arrays(path, arrays, label, values.shape) if labels is None else _in_file(labels, label, values.shape)
        )
        # MATLAB's habit is a signal a column. The number of labels tells which it is, or else the waves do.
        values = values.T if (runs_down(values) if named is None else len(named) != len(values)) else values
    else:
        table = waveform_table(only_grid(str(path), read_bytes(path)))
        column = _label_column(table, label, required=label is not None and labels is None)
        numbers = {name: cells for name, cells in number_columns(table).items() if name != column}
        if len(numbers) < FEWEST_IN_A_ROW:
            raise InputError(f"{path} has {len(numbers)} columns of numbers; give a table with a signal a row.")
        values = without_labels(numbers)
        named = _in_file(labels, label, values.shape[:1]) if labels else _cells(table, column) if column else None
    values = as_readings(values)
    if (blank := np.isnan(values).any(axis=1)).any():
        raise InputError(f"Signal {blank.argmax() + 1:,} of {path} has a blank or infinite sample; fill it or drop it.")
    return values, named


def _signals(path: Path, arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Takes the largest array of numbers out of `arrays`."""
    sizes = {name: array.size for name, array in arrays.items() if array.dtype.kind in "fiu"}
    name = max(sizes, key=sizes.__getitem__, default="")
    values = np.atleast_2d(arrays.pop(name)) if name else np.zeros(0)
    if values.ndim != 2 or max(values.shape) < FEWEST_IN_A_ROW:
        raise InputError(f"{path} has no array of numbers in two dimensions; save signals of one length, one a row.")
    if others := [
        other
        for other, array in arrays.items()
        if array.ndim == 2
        and array.size > values.size / 20
        and array.dtype.kind == "f"
        and _names(array, array.shape) is None
    ]:
        log.warning("Of the signals in %s, only %s is read, and not %s.", path, name, ", ".join(others))
    return values


def _flattened(name: str, value: Any) -> dict[str, np.ndarray]:
    """A MATLAB struct gives its fields, and cells of one length stack."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = {key: [one[key] for one in value] for key in value[0]}
    if isinstance(value, dict):
        return {inner: array for key, part in value.items() for inner, array in _flattened(key, part).items()}
    if isinstance(value, list) or np.asarray(value).dtype == object:
        cells = list(np.atleast_1d(value) if isinstance(value, np.ndarray) else value)
        return {name: np.array(cells)} if len({np.shape(cell) for cell in cells}) == 1 else {}
    return {name: np.asarray(value)}


def _arrays(path: Path) -> dict[str, np.ndarray]:
    data = io.BytesIO(read_bytes(path))
    try:
        if path.suffix.lower() == ".mat":
            from scipy.io import loadmat

            found = _flattened("", {k: v for k, v in loadmat(data, simplify_cells=True).items() if k[:2] != "__"})
        elif zipfile.is_zipfile(data):
            limits.check_size(str(path), sum(member.file_size for member in zipfile.ZipFile(data).infolist()))
            found = dict(np.lib.npyio.NpzFile(data, allow_pickle=False))
        else:
            found = {path.name: np.load(io.BytesIO(data.getvalue()), allow_pickle=False)}
    except InputError:
        raise
    except NotImplementedError as error:
        raise InputError(f"{path} is in MATLAB's format 7.3; save it again with -v7.") from error
    except Exception as error:  # zipfile, zlib, numpy and scipy share no base class.
        raise InputError(
            f"{path} is damaged or holds Python objects; save plain arrays of numbers and text."
        ) from error
    return {name: np.squeeze(value) for name, value in found.items()}


def _in_arrays(
    path: Path, arrays: Mapping[str, np.ndarray], label: str | None, sizes: tuple[int, ...]
) -> list[str] | None:
    fitting = {name: named for name, array in arrays.items() if (named := _names(array, sizes)) is not None}
    wanted = [name for name in fitting if (name.casefold() == label.casefold() if label else _LABEL.match(name))]
    if label and not wanted:
        raise InputError(
            f"{path} has no variable {label!r} with a label for each signal; it has {', '.join(arrays) or 'no other'}."
        )
    if len(wanted or fitting) > 1:
        raise InputError(
            f"In {path}, both {' and '.join([*(wanted or fitting)][:2])} could be the labels; name one with --label."
        )
    named = fitting[(wanted or list(fitting))[0]] if fitting else None
    legend: Any = next(
        (a for name, a in arrays.items() if _LEGEND.match(name) and a.ndim == 1 and a.dtype.kind == "U"), []
    )
    # The numbers count from 0 or from 1, and only a full set shows which.
    for first in (0, 1):
        if named and set(named) == set(names := {str(at): str(name) for at, name in enumerate(legend, first)}):
            return [names[number] for number in named]
    return named


def _names(array: np.ndarray, sizes: tuple[int, ...]) -> list[str] | None:
    """Of a vector of words or whole numbers, or a one-hot matrix, that has one of these lengths."""
    if array.ndim == 2 and array.dtype.kind in "fiub" and np.isin(array, (0, 1)).all():
        array = next((side.argmax(axis=1) for side in (array, array.T) if (side.sum(axis=1) == 1).all()), array)
    if array.ndim != 1 or len(array) not in sizes or (array.dtype.kind == "f" and (array != array.round()).any()):
        return None
    return (array.astype(int) if array.dtype.kind == "f" else array).astype(str).tolist()


def _in_file(path: Path, label: str | None, sizes: tuple[int, ...]) -> list[str]:
    if path.suffix.lower() in _ARRAYS:
        named = _in_arrays(path, _arrays(path), label, sizes)
    elif (grid := only_grid(str(path), read_bytes(path))).cells.width == 1:
        # A column of words looks the same with a header and without, so its length decides.
        cells = grid.cells.to_series().cast(pl.String).str.strip_chars().replace("", None).drop_nulls().to_list()
        named = next((some for some in (cells, cells[1:]) if len(some) in sizes), None)
    elif column := _label_column(table := waveform_table(grid), label, required=label is not None):
        named = _names(np.array(_cells(table, column)), sizes)
    elif (named := _names(np.column_stack(list(number_columns(table).values())), sizes)) is None:
        raise InputError(f"{path} has several columns; name the one that holds the labels with --label.")
    if named is None:
        raise InputError(f"{path} does not have a label for each of the {sizes[0]:,} signals; give one a row.")
    return named


def _label_column(table: Table, label: str | None, required: bool) -> str | None:
    columns = list(table.cells)
    if label:
        found = [name for name in columns if name.casefold() == label.strip().casefold()]
    else:
        found = [name for name in columns if _LABEL.match(name)] or sorted(set(columns) - set(number_columns(table)))
    if required and not found:
        raise InputError(
            f"{table.source} has no column {label!r}; its first is {columns[0]!r} and its last {columns[-1]!r}."
        )
    if len(found) > 1:
        raise InputError(
            f"In {table.source}, both {found[0]!r} and {found[1]!r} could be the labels; name one with --label."
        )
    return found[0] if found else None


def _cells(table: Table, column: str) -> list[str]:
    cells = table.cells[column]
    if cells.has_nulls():
        raise InputError(
            f"Row {cells.is_null().arg_true()[0] + 1:,} of {table.source} has no label; give one or drop it."
        )
    return cells.to_list()
