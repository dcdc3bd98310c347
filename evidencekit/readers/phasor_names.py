"""What the name of a synchrophasor column or file says: its quantity, its unit, and its PMU."""

import re
from collections.abc import Mapping

import numpy as np

VOLTAGE, FREQUENCY, OTHER = "voltage", "frequency", "other"
_WORDS = (
    (OTHER, r"[vic]?ang(les?)?|vpha|deg(rees?)?|rad|theta|rocof|df(dt|req)?|stat(us)?|flags?|quality|neg(ative)?|zero"),
    (FREQUENCY, r"freq|frequency|frequenz|fq|m?hz"),
    (VOLTAGE, r"[vu](m|mag|rms|phm)|volts?|voltages?|spannung"),
    (OTHER, r"currents?|[ic]mag|i[mabc]?|power|[mk](w|var)|[pq]"),
    (FREQUENCY, r"f"),
    (VOLTAGE, r"[vu][abc]?"),
)
"""The first that a name holds decides, so that `Power Plant Voltage` is a voltage and `Voltage angle` is not."""
_UNITS = {
    VOLTAGE: r"[km]?v(rms|olts?)?",
    FREQUENCY: r"m?hz",
    OTHER: r"deg\w*|°|rad\w*|[km]?(a|arms|amps?|w|va|var)|hz/s\w*|-",
    None: r"pu",
}
_FILLER = r"mag(nitude)?|rms|pu|kv|phase|pos(itive)?|seq(uence)?|dev(iation)?"
_BRACKET = re.compile(r"[(\[]([^()\[\]]+)[)\]]\s*$|[_ ](pu|m?hz)$", re.I)
_PHASE = r"(?i)(?<![a-z0-9])(l[123](?=mag|[\W_]|$)|phase[\W_]*[abc123](?![a-z0-9]))"
_NUMBERED = re.compile(r"(?i)(?<![a-z0-9])v(\d+)(?![a-z0-9])")


def split_unit(name: str) -> tuple[str, str]:
    """A bracket that holds no unit is part of the name.

    >>> split_unit("L1-Mag [Vrms]"), split_unit("VOLT 101 [NUC-A 21.6]")
    (('L1-Mag ', 'vrms'), ('VOLT 101 [NUC-A 21.6]', ''))
    """
    found = _BRACKET.search(name)
    unit = re.sub(r"[. ]", "", found[1] or found[2]).casefold() if found else ""
    return (name[: found.start()], unit) if found and re.fullmatch("|".join(_UNITS.values()), unit) else (name, "")


def _words(name: str) -> list[str]:
    name = re.sub(r"(?i)(?<![a-z0-9])v[1abc]?[a-z]?pm(?![a-z])", "vm", name)
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold())


def quantity_of(name: str) -> str | None:
    """
    >>> [quantity_of(name) for name in ("Bus4_Vmag", "L1MAG", "PMU1:Freq", "North 345 kV", "Voltage-Sag [-]")]
    ['voltage', 'voltage', 'frequency', None, 'other']
    """
    name, unit = split_unit(name)
    words = _words(re.sub(r"(?i)(?<![a-z0-9])l[123][\W_]*mag", "v", name))
    if any(re.fullmatch(_WORDS[0][1], word) for word in words):
        return OTHER
    by_unit = next((kind for kind, units in _UNITS.items() if re.fullmatch(units, unit)), None)
    return by_unit or next((kind for kind, fits in _WORDS if any(re.fullmatch(fits, word) for word in words)), None)


def pmu_of(name: str) -> str:
    """A name less what it says of the quantity and the phase."""
    words, kind = _words(re.sub(_PHASE, " ", split_unit(name)[0])), quantity_of(name)
    own = [fits for named, fits in _WORDS if named == kind and any(re.fullmatch(fits, word) for word in words)]
    return " ".join(word for word in words if not re.fullmatch("|".join([*own[:1], _FILLER]), word))


def channels(columns: Mapping[str, np.ndarray], stem: str) -> dict[str, tuple[str | None, str]]:
    """Each column's quantity and PMU. A column that names no quantity has that of the file's name."""
    kinds = {name: quantity_of(name) for name in columns}
    words = {word for name in columns for word in _words(name)}
    for name, values in columns.items():
        positive = columns.get(_NUMBERED.sub(lambda found: found[0][0] + "1", name), values)
        # Va is a phase beside Vb, and an angle beside Vm. V0 and V2 are buses, unless they are small beside V1.
        angle = "va" in _words(name) and "vm" in words and "vb" not in words
        small = positive is not values and np.median(np.nan_to_num(values)) < 0.2 * np.median(np.nan_to_num(positive))
        kinds[name] = OTHER if angle or (small and _NUMBERED.findall(name) in (["0"], ["2"])) else kinds[name]
    if not {VOLTAGE, FREQUENCY} & set(kinds.values()):
        kinds = {n: kind or quantity_of(stem) or (VOLTAGE if "kv" in _words(n) else None) for n, kind in kinds.items()}
    numbers = {number for name, kind in kinds.items() if kind == VOLTAGE for number in _NUMBERED.findall(name)}
    return {
        name: (kind, pmu_of(_NUMBERED.sub("V", name) if numbers == {"1"} else name)) for name, kind in kinds.items()
    }
