"""Loading a base model, by hub name or folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoTokenizer,
    BitsAndBytesConfig,
)
from transformers.utils import find_adapter_config_file, logging

from evidencekit.errors import InputError
from evidencekit.llm.precision import choose_precision, device, import_bitsandbytes
from evidencekit.progress import log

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
    except torch.OutOfMemoryError as error:
        raise InputError(f"The model {name} does not fit the free memory; free some, or use a smaller one.") from error
    except Exception as error:  # The hub, its HTTP client and the file formats share no base class.
        cause = (
            str(error).strip().splitlines()[0].split(". ")[0].rstrip(".")[:160] if str(error) else type(error).__name__
        )
        verb = "loaded" if Path(name).is_dir() else "downloaded"
        raise InputError(
            f"The model {name} cannot be {verb} ({cause}); check its name and your network, or give --model a folder."
        ) from error


def _fetch(kind: Any, name: str, needed: str = "config.json", **options: Any) -> Any:
    """The Hub is asked only for what is not here yet. Left alone, transformers would tell it of every use."""

    def load(place: str | Path) -> Any:
        # transformers would hand it to peft, which imports a module that an adapter's settings name.
        if "config" in options and find_adapter_config_file(str(place)):
            raise InputError(f"The model {name} comes with an adapter; merge that in, or give --model its base.")
        return kind.from_pretrained(place, trust_remote_code=False, **options)

    with _loading(name):
        if not Path(name).is_dir() and isinstance(cached := try_to_load_from_cache(name, needed), str):
            # The weights may not have been downloaded yet.
            with suppress(OSError):
                return load(Path(cached).parent)
        return load(name)


def _fetch_config(name: str) -> Any:
    """A stranger's run may name any model, whose settings may name a kernel for transformers to fetch and run."""
    config = _fetch(AutoConfig, name)
    config._attn_implementation = "eager" if config._attn_implementation == "eager" else None
    config._experts_implementation = None
    return config


def load_config(name: str) -> Any:
    config = _fetch_config(name)
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
        raise InputError(f"{name} is a {config.model_type} model, not a causal language model; choose another --model.")
    if getattr(config, "activation_function", None) == "gelu_new":
        # The same formula, as one kernel in place of eight.
        config.activation_function = "gelu_pytorch_tanh"
    return config


def load_tokenizer(name: str) -> Any:
    return _fetch(AutoTokenizer, name, "tokenizer.json")


def load_encoder(name: str) -> Any:
    return _fetch(AutoModel, name, config=_fetch_config(name)).to(device()).eval().requires_grad_(False)


def check_model(name: str) -> None:
    """Fetch the small files, so that a wrong name or a dead network shows before any long work."""
    load_config(name)
    load_tokenizer(name)


def load_model(name: str, *, tuning: bool = False, four_bit: bool | None = None) -> Any:
    """On the GPU if there is one. Unless `four_bit` says, a model is quantized only if it would not fit otherwise."""
    config = load_config(name)
    precision = choose_precision(config, tuning, four_bit)
    if tuning or precision.four_bit:
        import_bitsandbytes()
    # A model that a GPU holds only in 4 bits is merged and exported on the CPU.
    place = device() if precision.fits or tuning else "cpu"
    options = {"config": config, "dtype": precision.dtype, "device_map": {"": place}}
    if precision.four_bit:
        log.info("Loading %s in 4 bits", name)
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=precision.dtype
        )
    model = _fetch(AutoModelForCausalLM, name, **options)
    model.name_or_path = model.config.name_or_path = name
    for module in model.modules() if precision.four_bit else ():
        # Or a CPU's first pass outside training mode repacks the weights in a form that takes no gradient.
        module.support_avx512bf16_for_cpu = False
    return model.eval()


def is_four_bit(model: Any) -> bool:
    return bool(getattr(model, "is_loaded_in_4bit", False))


def stored_checksum(name: str, loaded: Any) -> int:
    """Of the weights. It does not depend on their names, their layout, or the precision that they were loaded in."""
    if is_four_bit(loaded):
        loaded = _fetch(AutoModelForCausalLM, name, config=load_config(name), dtype="auto")
    # The sum widens what it is given, so it gets pieces that stay in the processor's cache.
    pieces = (piece for weights in loaded.parameters() for piece in weights.detach().flatten().split(2**18))
    return int(sum(piece.bfloat16().view(torch.int16).sum() for piece in pieces))


def context_length(config: Any) -> int:
    """The longest prompt in which every token sees all that came before it."""
    text = config.get_text_config()
    limits = (getattr(text, name, None) for name in ("max_position_embeddings", "sliding_window"))
    return min((limit for limit in limits if limit), default=2048)
