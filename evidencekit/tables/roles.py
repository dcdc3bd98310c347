"""What a column is, going by its name and the look of its cells. No label is consulted here."""

import re
from typing import Literal

import polars as pl

from evidencekit.readers import looks_like_times, parse_numbers

Role = Literal["clock", "address", "id", "asset", "group", "label", "measurement"]


def _any_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


_MEASURES = _any_of(
    "bytes byte packets packet pkts pkt count cnt rate len length size duration dur mean avg max min std total sum ratio "
    "load loss jitter ttl flag flags kbps bps pps delay latency response rtt idle active live errors score entropy "
    "distinct unique new num per gap delta interval elapsed since cpu changes bits"
)
_CLOCKS = _any_of("time timestamp ts datetime date dt t epoch stime ltime utc clock")
_CLOCK_PARTS = _any_of("hour minute day weekday dayofweek month year week tod smp")
_CLOCK_QUALIFIERS = _any_of(
    "arrival start end first last event unix local gmt frame log record stamp of s sec ms ns cnt"
)
_ENDS = _any_of("src source dst dest destination orig resp remote client server")
_ADDRESSES = _any_of(
    "ip ips ipv addr address mac subnet srcip dstip saddr daddr sport dport dsport srcport dstport macsrc macdst"
)
_IDS = _any_of("id uid uuid guid index idx unnamed rowid pkseqid")
_ASSETS = _any_of(
    "host hostname device relay ied switch dpid datapath node sensor meter pmu rtu plc bus feeder station substation "
    "site asset publisher gocb port unit entity"
)
_GROUPS = _any_of("run episode scenario experiment capture trial session batch recording")
_LABELS = _any_of(
    "label labels class category cat subcategory attack attacks type target marker malicious anomaly threat outcome "
    "verdict truth difficulty y intrusion"
)
_ADDRESS = (
    r"^(\d{1,3}(\.\d{1,3}){3}([:/-].*)?|([0-9A-Fa-f]{0,4}[:-]){5,7}[0-9A-Fa-f]{1,4}|[0-9A-Fa-f:]*::[0-9A-Fa-f:]+)$"
)
_MODALITIES = {
    "SDN": "sdn packetins packetin openflow switch controller dpid",
    "system calls": "syscall syscalls process proc exec execve audit",
    "logs": "log logs snort alert alerts",
    "network": "packet packets pkt pkts pktcount bytecount byte bytes flow flows flag flags iat kbps port protocol proto "
    "tcp udp fwd bwd service srv segment subflow goose pktrate pktperflow byteperflow ttl",
    "power": "voltage volt volts current amps frequency freq hz kw kvar kv mw power phase angle breaker soc pa pm",
}


def words(name: str) -> list[str]:
    """
    >>> words("Init_Win_bytes"), words("smpCnt3_sv1"), words("R1-PA:Z")
    (['init', 'win', 'bytes'], ['smp', 'cnt', '3', 'sv', '1'], ['r', '1', 'pa', 'z'])
    """
    return [word.lower() for word in re.findall(r"[A-Z]{2,}(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+", name)]


def readable(name: str) -> str:
    return re.sub(r"[\s_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name)).strip().lower() or name


def modality_of(name: str) -> str:
    said = set(words(name))
    return next((modality for modality, signs in _MODALITIES.items() if said & _any_of(signs)), "measurements")


def is_whole_clock(name: str) -> bool:
    """Whether a clock's name promises the whole time, and not just a part such as the hour."""
    return not set(words(name)) & _CLOCK_PARTS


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
    if said & _CLOCKS and (epoch or (said <= _CLOCKS | _CLOCK_QUALIFIERS and _plain_clock(name, said))):
        return "clock"
    if {"smp", "cnt"} <= said or (said & _CLOCK_PARTS and whole and said <= _CLOCK_PARTS | _CLOCK_QUALIFIERS | _CLOCKS):
        return "clock"
    if said & _MEASURES or not whole:
        return "measurement"
    if said & _ADDRESSES or (said & _ENDS and said <= _ENDS | {"port", "host", "id", "h", "p"}):
        return "address"
    numbering = _IDS | {"no", "number", "name", "ref"}
    if said & _GROUPS and said <= _GROUPS | numbering:
        return "group"
    if said & _ASSETS and said <= _ASSETS | numbering and said == set(words(name)):
        return "asset"
    if said & _IDS or (said and said <= {"no", "row", "number", "record"}):
        return "id"
    return "label" if said & _LABELS else "measurement"


def _plain_clock(name: str, said: set[str]) -> bool:
    # T1 and T2 are more often temperatures than times.
    return said != {"t"} or name in ("t", "T")
