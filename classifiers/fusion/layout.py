"""Which evidence each encoder reads. It is fitted on training rows, and stored with the network."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from evidencekit.errors import InputError
from evidencekit.tables.arrays import is_prose, side_by_side, thinned
from evidencekit.tables.benign import Benign, fit_benign
from evidencekit.tables.derive import Feature, candidate_features, derive
from evidencekit.tables.joining import is_messages
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec, fold

from .channels import Channel, fit_channel
from .figures import FUSED, member_name
from .sizes import LOGS, MEASUREMENTS, TOPOLOGY, TRAFFIC
from .wiring import Wiring

MOST_MODALITIES = 16
_TRAFFIC = re.compile("network|traffic|sdn|flow|packet|goose|dnp|modbus")


@dataclass(frozen=True)
class Modality:
    """It is present on a row if any of its `columns` is filled in. `texts` are those of them that BERT reads."""

    name: str
    encoder: str
    columns: list[str]
    texts: list[str]
    channels: list[Channel]
    silent: bool = False
    """Whether it is only text, and is there even on a row with none, as a log with nothing to say is."""

    @property
    def width(self) -> int:
        """One more than its channels give, which says that the row is there."""
        return 1 + sum(channel.width for channel in self.channels)

    @property
    def derivations(self) -> list[str]:
        """Of each of its numbers. A distance has none, since to a tree it is only the rank on another scale."""
        own = (
            "" if one.spread and at == 1 else one.feature.derivation for one in self.channels for at in range(one.width)
        )
        return ["value", *own]

    def lines(self, rows: Rows) -> pl.Series:
        return side_by_side((rows.values[name] for name in self.texts), " ")


@dataclass(frozen=True)
class Layout:
    modalities: list[Modality]
    benign: Benign
    window: int
    wiring: Wiring | None

    @property
    def encoders(self) -> dict[str, str]:
        """By modality, in the order of the network's outputs."""
        return {one.name: one.encoder for one in self.modalities} | ({TOPOLOGY: TOPOLOGY} if self.wiring else {})

    @property
    def features(self) -> list[Feature]:
        return [channel.feature for one in self.modalities for channel in one.channels]

    @property
    def reach(self) -> int:
        """How many earlier rows of an entity bear on its next."""
        return self.window + max([0, *(feature.rule.reach for feature in self.features)])

    def without(self, features: Collection[Feature]) -> Layout:
        fewer = (replace(m, channels=[c for c in m.channels if c.feature not in features]) for m in self.modalities)
        return replace(self, modalities=[one for one in fewer if one.texts or one.channels])


def fit_layout(rows: Rows, train: np.ndarray, spec: Spec, window: int, wiring: Wiring | None) -> Layout:
    """A modality's channels are its columns, and all that the main job would derive from them."""
    # What names the asset, and the pace of the rows, go with whatever they are rows of. Neither makes that present.
    homes = {name: _home(name, rows, train, spec) for name in rows.values if name not in rows.places}
    texts = [name for name, (_, text) in homes.items() if text]
    plain = rows.only(name for name in rows.values if name not in texts)
    benign = fit_benign(plain, train & rows.labelled(spec.of_kind("benign")), spec)
    features = candidate_features(plain, train, spec, benign)
    fitted = zip(features, derive(rows, features, benign, thinned(train, rows.labels[1])), strict=True)
    channels = [channel for feature, values in fitted if (channel := fit_channel(feature, values))]
    own = [homes[name][0] for name in homes if name not in texts and spec.stream_of(name)[0] is None]
    pace = max(dict.fromkeys(own), key=lambda name: _encoder(name, spec) == TRAFFIC, default="timing")
    modalities = []
    for name in dict.fromkeys([*(home for home, _ in homes.values()), pace]):
        columns = [column for column, (home, _) in homes.items() if home == name]
        read = [one for one in channels if homes.get(one.feature.columns[0], (pace,))[0] == name]
        modality = Modality(name, _encoder(name, spec), columns, [one for one in columns if one in texts], read)
        if modality.texts and modality.texts == columns:
            modality = replace(modality, silent=bool((modality.lines(rows).filter(train) == "").any()))
        if modality.texts or read:
            wordless = modality.encoder == LOGS and not modality.texts
            modalities.append(replace(modality, encoder=MEASUREMENTS) if wordless else modality)
    _check(modalities, spec, wiring)
    return Layout(modalities, benign, window, wiring)


def _encoder(modality: str, spec: Spec) -> str:
    said = {fold(name): encoder for name, encoder in spec.encoders.items()}
    return said.get(fold(modality)) or (
        LOGS if modality == LOGS else TRAFFIC if _TRAFFIC.search(fold(modality)) else MEASUREMENTS
    )


def _home(name: str, rows: Rows, train: np.ndarray, spec: Spec) -> tuple[str, bool]:
    """A column's modality, and whether it is read as text. Messages go to `logs` unless their own modality has BERT."""
    said = spec.columns[name]
    modality, words = str(said.modality), said.type == "category"
    if _encoder(modality, spec) == LOGS:
        return modality, words
    prose = words and (is_messages(name, spec) or (not said.values and is_prose(rows.values[name].filter(train))))
    return (LOGS, _encoder(LOGS, spec) == LOGS) if prose else (modality, False)


def _check(modalities: list[Modality], spec: Spec, wiring: Wiring | None) -> None:
    names = [one.name for one in modalities]
    if not names:
        raise InputError("No column is left that varies and does not give the label away; add measurements.")
    if len(names) > MOST_MODALITIES:
        raise InputError(
            f"There are {len(names)} modalities and the limit is {MOST_MODALITIES}; merge some in the spec."
        )
    for name in names:
        if fold(name) == FUSED or sum(fold(member_name(other)) == fold(member_name(name)) for other in names) > 1:
            raise InputError(f"The modality {name!r} could be mistaken for another part; rename it in the spec.")
    if wiring and TOPOLOGY in names:
        raise InputError(f"{TOPOLOGY!r} is the modality of --topology; give those columns another in the spec.")
    known = {fold(str(said.modality)) for said in spec.columns.values()} | set(map(fold, names))
    if unknown := [name for name in spec.encoders if fold(name) not in known]:
        raise InputError(f"[encoders] names {unknown[0]!r}, and the modalities are {', '.join(names)}; correct it.")
