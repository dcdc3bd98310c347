"""A simulated log of any length and 80 columns, to time building with. It is no test of accuracy."""

from pathlib import Path

import numpy as np
import polars as pl

_BLOCK, _DEVICES, _BURST = 100_000, 50, 2_000
_LABELS = np.array(["normal", "flood", "spoof", "replay", "fault"])


def write_table(path: Path, rows: int, seed: int = 0) -> None:
    """Each attack moves eight of the readings a little, so that most rows have a prompt of their own."""
    rng = np.random.default_rng(seed)
    usual, scale = rng.normal(size=(_DEVICES, 70)), 10.0 ** rng.integers(0, 3, 70)
    shifts = np.zeros((len(_LABELS), 70))
    for kind in range(1, len(_LABELS)):
        shifts[kind, rng.choice(70, 8, replace=False)] = rng.choice([-1.5, 1.5], 8)
    with path.open("wb") as file:
        for start in range(0, rows, _BLOCK):
            at = np.arange(start, min(rows, start + _BLOCK))
            device = at % _DEVICES
            bursts = rng.choice(len(_LABELS), (_BLOCK // _BURST, _DEVICES), p=[0.8, 0.08, 0.06, 0.04, 0.02])
            kind = bursts[(at - start) // _BURST, device]
            readings = (10 + usual[device] + shifts[kind] + rng.normal(size=(len(at), 70))) * scale
            columns = {
                "timestamp": np.datetime64("2025-01-01") + (at * 20).astype("timedelta64[ms]"),
                "device": np.char.add("relay", device.astype(str)),
                "src_ip": np.char.add("10.0.0.", np.where(kind == 2, 66, device).astype(str)),
                "protocol": rng.choice(["goose", "mms", "dnp3"], len(at)),
                "mode": np.where(rng.random(len(at)) < 0.1 + 0.3 * (kind == 2), "remote", "local"),
                "sequence": at // _DEVICES - 3 * (kind == 3) * rng.integers(0, 2, len(at)),
                "packets": rng.poisson(100 + 15 * (kind == 1)),
                "bytes": rng.poisson(9000, len(at)),
                "retries": pl.Series(rng.poisson(0.2, len(at))).set(pl.Series(rng.random(len(at)) < 0.01), None),
                **{f"reading_{k}": readings[:, k].round(3) for k in range(70)},
                "label": _LABELS[kind],
            }
            pl.DataFrame(columns).write_csv(file, include_header=not start)
