"""Loading a base model, by hub name or folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from evidencekit.errors import InputError

# oneDNN and torch's wrapper of it each keep 1,024 bfloat16 kernels, one for each shape. Packed batches seldom repeat
# a shape, so those would grow to a gigabyte and more. Both read their limit at the first kernel.
for _limit in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_limit, "64")


@contextmanager
def _loading(name: str) -> Iterator[None]:
    if (Path(name).is_absolute() or name.startswith(".")) and not Path(name).exists():
        raise InputError(f"The model folder {name} is missing; restore it, or give --model the place where it is now.")
    logging.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub, its HTTP client and the file formats share no base class.
        cause = (
            str(error).strip().splitlines()[0].split(". ")[0].rstrip(".")[:160] if str(error) else type(error).__name__
        )
        verb = "loaded" if Path(name).is_dir() else "downloaded"
        raise InputError(
            f"The model {name} cannot be {verb} ({cause}); check its name and your network, or give --model a folder."
        ) from error


def load_config(name: str) -> Any:
    with _loading(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
        raise InputError(f"{name} is a {config.model_type} model, not a causal language model; choose another --model.")
    if getattr(config, "activation_function", None) == "gelu_new":
        # The same formula, as one kernel in place of eight.
        config.activation_function = "gelu_pytorch_tanh"
    return config


def load_tokenizer(name: str) -> Any:
    with _loading(name):
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def check_model(name: str) -> None:
    """Fetch the small files, so that a wrong name or a dead network shows before any long work."""
    load_config(name)
    load_tokenizer(name)


def cpu_has_bfloat16() -> bool:
    return any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))


def _dtype(tuning: bool) -> torch.dtype:
    """A CPU scores in float32, where a verdict's odds do not move with the batch that it is scored in."""
    halved = torch.cuda.is_bf16_supported() if torch.cuda.is_available() else tuning and cpu_has_bfloat16()
    return torch.bfloat16 if halved else torch.float32


def load_model(name: str, *, tuning: bool = False) -> Any:
    """On the GPU if there is one."""
    device, dtype = "cuda" if torch.cuda.is_available() else "cpu", _dtype(tuning)
    config = load_config(name)
    with _loading(name):
        model = AutoModelForCausalLM.from_pretrained(name, config=config, dtype=dtype, trust_remote_code=False)
    return model.to(device).eval()


def checksum(model: Any) -> int:
    """Of the weights. It does not depend on their names, their layout, or whether they were loaded in bfloat16."""
    return sum(int(weights.detach().bfloat16().view(torch.int16).sum()) for weights in model.parameters())


def context_length(config: Any) -> int:
    """The longest prompt in which every token sees all that came before it."""
    text = config.get_text_config()
    limits = (getattr(text, name, None) for name in ("max_position_embeddings", "sliding_window"))
    return min((limit for limit in limits if limit), default=2048)
