"""The spec: what the columns and labels of a table mean. A field that is `None` is left to inference."""

import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from evidencekit.cases import Answer, Kind
from evidencekit.errors import InputError
from evidencekit.readers.text import decode

BY_FILE, BY_FOLDER = "@file", "@folder"
INVISIBLE = "\u200b\u200e\u200f\ufeff"
"""A space of no width and marks of direction and byte order, which come along with text that is pasted."""

Text = Annotated[str, BeforeValidator(lambda value: value if isinstance(value, dict | list) else str(value))]
Names = Annotated[list[Text], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
Surface = Literal["control_plane", "communication_plane", "data_plane", "host", "none", "unspecified"]
ColumnType = Literal["number", "counter", "category"]
_TECHNIQUES = {
    "T0856": r"false-?data|^fdia?$|^data-?injection",
    "T0855": r"command-?injection|remote-?trip",
    "T0836": r"setting",
    "T0830": r"mitm|middle|arp-?spoof",
    "T0846": r"scan|probe|sweep",
    "T0842": r"eavesdrop|sniff",
    "T0814": r"dos|flood|table-?overflow",
}
"""ATT&CK for ICS 18.1 ids, by what a class's name says."""


@lru_cache(2**14)
def fold(name: str) -> str:
    """How names are compared: letter case and width, spaces, underscores and a final stop do not count."""
    return re.sub(rf"[\s_\0{INVISIBLE}]+", "", unicodedata.normalize("NFKC", name).casefold()).removesuffix(".")


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fold(name) == fold(pattern) or fnmatchcase(fold(name), fold(pattern)) for pattern in patterns)


def named_like(path: str, patterns: Iterable[str]) -> bool:
    """Whether the path ends like a pattern, whatever its letter case. A wildcard stays within one of its parts."""
    whole = Path(path.replace("\\", "/")).absolute()
    return any(whole.match(pattern.replace("\\", "/"), case_sensitive=False) for pattern in patterns if pattern)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, populate_by_name=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Window(_Strict):
    """Rows from `start` to `end`, both included, in the files that match `files`, have the label `value`."""

    start: Text
    end: Text
    value: Text
    files: Names = ["*"]


class Label(_Strict):
    column: str | None = None
    origin: Literal["file", "folder"] | None = Field(default=None, alias="from")
    windows: list[Window] | None = None
    default: Text = "normal"
    skip: Names = []
    unlisted: Literal["refuse", "infer"] = "refuse"

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(given is not None for given in (self.column, self.origin, self.windows)) != 1:
            raise ValueError("give exactly one of column, from and windows")
        return self


class LabelClass(_Strict):
    kind: Kind
    values: Names = []
    surface: Surface | None = None
    technique: str | None = Field(default=None, pattern=r"^T\d{4}(\.\d{3})?$")


class Column(_Strict):
    type: ColumnType | None = None
    name: str | None = None
    unit: str | None = None
    modality: str | None = None
    missing: list[float] | None = None
    values: dict[str, str] | None = None
    fixed: bool | None = None
    integer: bool | None = None
    range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.range and not self.range[0] <= self.range[1]:
            raise ValueError("a range gives its lowest value first")
        return self


class Stream(_Strict):
    """Files beside the cases' own: those whose path ends like one of `files`, and that have the columns `has`."""

    files: Names = []
    has: Names = []
    where: dict[str, Text] = {}
    header: Names | None = None
    time: Names | None = None
    time_format: str | None = None
    day_first: bool | None = None
    utc_offset: float = Field(default=0, ge=-24, le=24)
    end: str | None = None
    duration: str | None = None
    duration_unit: float = Field(default=1, gt=0, le=1e9)
    on: dict[str, str] | None = None
    match: Literal["latest", "nearest", "window"] | None = None
    within: float | None = Field(default=None, gt=0, le=1e9)
    numbers: Names | None = None
    count: Names | None = None
    text: Names | None = None
    modality: str | None = None


class Spec(_Strict):
    simulated: bool = False
    header: Names | None = None
    time: Names | None = None
    time_format: str | None = None
    day_first: bool | None = None
    entity: Names | None = None
    locate: Names | None = None
    group: str | None = None
    ignore: Names = []
    keep: Names = []
    holdout: Names = []
    token_budget: int | None = Field(default=None, ge=8, le=4096)
    modality_weights: dict[str, Annotated[float, Field(gt=0)]] = {}
    label: Label | None = None
    classes: dict[str, LabelClass] = {}
    columns: dict[str, Column] = {}
    streams: dict[Annotated[str, Field(pattern=r"^\w+$")], Stream] = {}
    encoders: dict[str, Literal["logs", "measurements", "traffic"]] = {}

    def stream_of(self, column: str) -> tuple[str | None, str]:
        """The stream that a column was joined from, if any, and its name there."""
        stream, _, own = column.partition(".")
        return (stream, own) if own and stream in self.streams else (None, column)

    def own_name(self, column: str) -> str:
        """What a column's role is judged by: the name that it has in its own file."""
        stream, own = self.stream_of(column)
        if stream is None or self.streams[stream].match != "window":
            return own
        return own.rpartition("=")[0] or own.rpartition(" ")[0] or own

    def leaves_out(self, name: str) -> bool:
        def fits(entries: list[str]) -> bool:
            # An entry that is one column's exact name, such as `t`, says nothing of another column, such as `T`.
            known = self.columns if name in self.columns else ()
            return matches(name, (entry for entry in entries if entry == name or entry not in known))

        return fits(self.ignore) and not fits(self.keep)

    def column(self, name: str, among: Collection[str] = ()) -> Column:
        """All that the spec says of a column. An exact entry beats a pattern, and a later pattern an earlier.

        `among` names the table's columns. An entry with the exact name of another, such as `x[1]`, is no pattern.
        """
        said: dict[str, Any] = {}
        fitting = (key for key in self.columns if key == name or (key not in among and matches(name, [key])))
        for key in sorted(fitting, key=lambda key: (fold(key) == fold(name), key == name)):
            said |= self.columns[key].model_dump(exclude_none=True)
        return Column(**said)

    def of_kind(self, kind: str) -> list[str]:
        return [name for name, known in self.classes.items() if known.kind == kind]

    def answer(self, label: str) -> Answer:
        known = self.classes[label]
        if known.kind != "attack":
            return Answer(label, known.kind, known.surface or "none")
        guessed = next((technique for technique, words in _TECHNIQUES.items() if re.search(words, fold(label))), None)
        return Answer(label, known.kind, known.surface or "unspecified", known.technique or guessed)

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(by_alias=True, exclude_defaults=True))


def load_spec(path: str | Path) -> Spec:
    try:
        return Spec.model_validate(tomllib.loads(decode(f"The spec {path}", Path(path).read_bytes(), form="TOML")))
    except OSError as error:
        raise InputError(f"The spec {path} cannot be read ({error.strerror}); check the path.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The spec {path} is not TOML ({error}); correct it there.") from error
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        cause = "no such setting" if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")
        raise InputError(f"The spec {path} is wrong at {where} ({cause}); correct or remove that entry.") from error
