"""What a column is, going by its name and the look of its cells. No label is consulted here."""

import re
from collections.abc import Mapping
from typing import Literal
from unicodedata import normalize

import polars as pl

from evidencekit.readers import looks_like_times, parse_numbers

Role = Literal["clock", "address", "id", "asset", "group", "label", "measurement"]


def _any_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


_MEASURES = _any_of(
    "bytes byte packets packet pkts pkt count cnt rate len length size duration dur mean avg max min std total sum "
    "ratio load loss jitter ttl flag flags kbps bps pps delay latency response rtt idle active live errors score "
    "entropy distinct unique new num per gap delta interval elapsed since cpu changes bits ct byts diff"
)
_CLOCKS = _any_of("time timestamp ts datetime date dt t epoch stime ltime utc clock timestep tick")
_MOMENTS = _any_of("at created logged received recorded seen start end stamp")
_CLOCK_PARTS = _any_of("hour minute day weekday dayofweek month year week tod smp")
_CLOCK_QUALIFIERS = _any_of(
    "arrival start end first last event unix local gmt frame log record stamp of s sec seconds ms us ns cnt "
    "sim simulation relative step sample capture received system"
)
_ENDS = _any_of("src source dst dest destination orig resp remote client server")
_ADDRESSES = _any_of(
    "ip ips addr address mac subnet srcip dstip saddr daddr sport dport dsport srcport dstport macsrc macdst"
)
_ADDRESS_QUALIFIERS = _any_of("port host id h p l s d eth arp hw ipv tcp udp flow goose")
# A register's address says what a command does, not who sent it.
_IN_MEMORY = _any_of("register reg coil memory mem start starting object ioa")
_CODES = _any_of("protocol proto code opcode func function fc type")
_IDS = _any_of("id uid uuid guid index idx unnamed rowid pkseqid stream")
_ASSETS = _any_of(
    "host hostname device relay ied switch dpid datapath node sensor meter pmu rtu plc bus feeder station substation "
    "site asset publisher gocb port unit entity"
)
_GROUPS = _any_of("run episode scenario experiment capture trial session batch recording")
_LABELS = _any_of(
    "label labels attack attacks malicious anomaly threat verdict truth intrusion incident ticket analyst disposition"
)
# These mean a label only on their own: `type` may be one, and `protocol type` is not.
_VAGUE_LABELS = _any_of("class category cat subcategory type target marker outcome result y")
_LABEL_QUALIFIERS = _any_of(
    "is sub main traffic event binary bin multi specific categorized detailed name id no n num code encoded enc flag"
)
_ADDRESS = (
    r"^(\d{1,3}(\.\d{1,3}){3}([:/-].*)?|([0-9A-Fa-f]{0,4}[:-]){5,7}[0-9A-Fa-f]{1,4}|[0-9A-Fa-f:]*::[0-9A-Fa-f:]+)$"
)
_MODALITIES = {
    "SDN": "sdn packetins packetin openflow switch controller dpid",
    "system calls": "syscall syscalls process proc exec execve audit",
    "logs": "log logs snort alert alerts",
    "network": "packet packets pkt pkts pktcount bytecount byte bytes flow flows flag flags iat kbps port protocol "
    "proto tcp udp fwd bwd service srv segment subflow goose pktrate pktperflow byteperflow ttl pairflow "
    "spkts dpkts sbytes dbytes byts frame eth ip icmp arp dns http mqtt modbus dnp",
    "power": "voltage volt volts current amps frequency freq hz kw kvar kv mw power phase angle breaker soc pa pm",
}


def words(name: str) -> list[str]:
    """
    >>> words("Init_Win_bytes"), words("smpCnt3_sv1"), words("R1-PA:Z")
    (['init', 'win', 'bytes'], ['smp', 'cnt', '3', 'sv', '1'], ['r', '1', 'pa', 'z'])
    """
    return [word.lower() for word in re.findall(r"[A-Z]{2,}(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+", name)]


def readable(name: str) -> str:
    return (
        re.sub(r"[\s_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", normalize("NFC", name))).strip().lower() or name
    )


def modality_of(name: str) -> str:
    said = set(words(name))
    return next((modality for modality, signs in _MODALITIES.items() if said & _any_of(signs)), "measurements")


def is_whole_clock(name: str) -> bool:
    """Whether a clock's name promises the whole time, and not just a part such as the hour."""
    return not set(words(name)) & _CLOCK_PARTS


def is_code(name: str) -> bool:
    """Whether a name says that its numbers stand for kinds, as a protocol number does."""
    said = words(name)
    return bool(said) and said[-1] in _CODES | _IDS and not set(said) & _MEASURES


def is_fraction_of_second(name: str, columns: Mapping[str, pl.Series]) -> bool:
    """Whether a column is the nanoseconds beside whole seconds, which drift upwards but count nothing."""
    return bool(set(words(name)) & {"nsec", "usec", "nsecs", "usecs"}) and bool((columns[name] < 1e9).all())


def names_a_label(name: str, label: str) -> bool:
    """Whether a name says outright that it is a label, or is the label column's name with a qualifier."""
    said, own = ({word for word in words(text) if not word.isdigit()} for text in (name, label))
    # An anomaly score may be a detector's reading, but an attack duration is known only afterwards.
    if "attack" in said or (said & _LABELS and not said & (_MEASURES - _LABEL_QUALIFIERS)):
        return True
    return bool(own) and own < said <= own | _VAGUE_LABELS | _LABEL_QUALIFIERS


def role_of(name: str, sample: pl.Series, decimal: str) -> Role:
    """`sample` holds some of the column's cells, none of them blank."""
    said = {word for word in words(name) if not word.isdigit()}
    numbers = parse_numbers(sample, decimal).drop_nulls()
    numeric = len(numbers) > 0.9 * len(sample)
    whole = not numeric or bool((numbers == numbers.round()).all())
    if len(sample) and not numeric and sample.str.contains(_ADDRESS).sum() > 0.5 * len(sample):
        return "address"
    if not numeric and looks_like_times(sample):
        return "clock"
    epoch = numeric and any(numbers.is_between(5e8 * scale, 4e9 * scale).all() for scale in (1, 1e3, 1e6, 1e9))
    if said & _CLOCKS and (epoch or (said <= _CLOCKS | _CLOCK_QUALIFIERS and not _is_reading(name, numbers))):
        return "clock"
    if ("timestamp" in said or (epoch and said & _MOMENTS)) and not said & _MEASURES:
        return "clock"
    if {"smp", "cnt"} <= said or (said & _CLOCK_PARTS and whole and said <= _CLOCK_PARTS | _CLOCK_QUALIFIERS | _CLOCKS):
        return "clock"
    if "flag" in said and said - {"flag"} in ({"att"}, {"atk"}, {"attack"}, {"anomaly"}):
        return "label"
    if said & _MEASURES or not whole:
        return "measurement"
    if _names_an_address(name) and not (len(sample) and sample.str.contains("(?i)^(true|false)$").all()):
        return "address"
    numbering = _IDS | {"no", "number", "name", "ref"}
    if said & _GROUPS and said <= _GROUPS | numbering | {"sim", "simulation"}:
        return "group"
    if said & _ASSETS and said <= _ASSETS | numbering and said == set(words(name)):
        return "asset"
    # An index that pandas saved has no name, and the reader calls it column_1.
    if said & _IDS or (name == "column_1" and numeric) or (said and said <= {"no", "row", "number", "record"}):
        return "id"
    vague = said & _VAGUE_LABELS and said <= _VAGUE_LABELS | _LABEL_QUALIFIERS
    return "label" if said & _LABELS or vague else "measurement"


def _names_an_address(name: str) -> bool:
    """`src ip` and `client port` do; `ip version` and `register address` do not."""
    ordered = [word for word in words(name) if not word.isdigit()]
    said = set(ordered)
    if not said or said & _IN_MEMORY:
        return False
    if ordered[-1] in _ADDRESSES or (said & _ENDS and said & (_ADDRESSES | {"port"})):
        return True
    return bool(said & (_ENDS | _ADDRESSES)) and said <= _ENDS | _ADDRESSES | _ADDRESS_QUALIFIERS


def _is_reading(name: str, numbers: pl.Series) -> bool:
    """Whether a column with a clock's name is a temperature (T, T1) or a short delay (dt, time) after all."""
    if re.fullmatch(r"[tT][\W_]?\d+", name):
        return True
    wanders = (numbers.diff() < 0).sum() > 0.3 * len(numbers) and not (numbers == numbers.round()).all()
    return wanders and (name == "T" or bool((numbers < 10).all()))
