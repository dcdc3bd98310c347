"""Choosing the device, and the precision in which a model fits it."""

import logging
import sys
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import psutil
import torch
from transformers import AutoModelForCausalLM

_ROOM = {"tuning": 0.5, "scoring": 0.75}
"""The share of memory that the weights may take. Tuning keeps activations too."""
_SMALL = 10**9
"""Parameters. A GPU scores a model of up to this many fast enough in float32."""


@dataclass(frozen=True)
class Precision:
    dtype: torch.dtype
    four_bit: bool = False
    """Whether the linear layers are stored as NF4, and only computed in `dtype`."""
    fits: bool = True


def device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def cpu_has_bfloat16() -> bool:
    return any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))


def memory() -> int:
    """All of it, and not what is free now, so that one machine always makes the same choice."""
    return torch.cuda.mem_get_info()[1] if torch.cuda.is_available() else psutil.virtual_memory().total


def choose_precision(config: Any, tuning: bool, four_bit: bool | None = None) -> Precision:
    """The most exact that fits, unless bfloat16 is the faster.

    Scoring is in float32 where that costs little, so that a verdict's odds do not move with its batch.
    """
    on_gpu = torch.cuda.is_available()
    native = torch.cuda.is_bf16_supported(including_emulation=False) if on_gpu else cpu_has_bfloat16()
    with torch.device("meta"):
        size = AutoModelForCausalLM.from_config(config).num_parameters()
    exact = not native or not (tuning or (on_gpu and size > _SMALL))
    dtypes = [torch.float32] * exact + [torch.bfloat16] * (native or not tuning)
    room = memory() * _ROOM["tuning" if tuning else "scoring"]
    fitting = [dtype for dtype in dtypes if size * dtype.itemsize <= room]
    if four_bit or (four_bit is None and not fitting):
        return Precision(torch.bfloat16 if native else torch.float32, four_bit=True)
    return Precision(fitting[0]) if fitting else Precision(dtypes[-1], fits=False)


def import_bitsandbytes() -> None:
    """On some CPUs its import fetches compiled code from the Hub, unless it finds no `kernels`. peft imports it too."""
    if "bitsandbytes" in sys.modules:
        return
    modules: dict[str, Any] = sys.modules
    kernels, modules["kernels"] = modules.get("kernels"), None
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    try:
        import_module("bitsandbytes")
    finally:
        del modules["kernels"]
        modules.update({"kernels": kernels} if kernels else {})
