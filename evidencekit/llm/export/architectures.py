"""How llama.cpp wants each family's settings and weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gguf
import torch
from transformers.pytorch_utils import Conv1D

from evidencekit.errors import InputError

_ARCH = gguf.MODEL_ARCH
_FAMILIES = {
    "gpt2": (_ARCH.GPT2, ("default",)),
    "llama": (_ARCH.LLAMA, ("default", "linear", "llama3")),
    "mistral": (_ARCH.LLAMA, ("default", "linear")),
    "qwen2": (_ARCH.QWEN2, ("default", "linear")),
    "qwen3": (_ARCH.QWEN3, ("default", "linear")),
    "gemma3_text": (_ARCH.GEMMA3, ("default", "linear")),
}
"""By model type: llama.cpp's architecture, and the kinds of rotary scaling that are carried over."""
_GEMMA_PERIOD, _GEMMA_27B_LAYERS = 6, 62


@dataclass(frozen=True)
class Tensor:
    """`values` are in the file's order. A matrix's are a view of the model's own, so it can be read back into them."""

    name: str
    values: torch.Tensor
    shape: tuple[int, ...]


def architecture(config: Any) -> gguf.MODEL_ARCH:
    text = config.get_text_config()
    fix = "export it with --quant none, and convert that folder with llama.cpp's own tools"
    if text.model_type not in _FAMILIES:
        raise InputError(f"GGUF is written for GPT-2, Llama, Mistral, Qwen and Gemma 3, not {text.model_type}; {fix}.")
    arch, scalings = _FAMILIES[text.model_type]
    if (scaling := _rope(text).get("rope_type", "default")) not in scalings:
        raise InputError(f"GGUF is not written for a model whose positions are scaled by {scaling}; {fix}.")
    if arch == _ARCH.GEMMA3:
        usual = [at % _GEMMA_PERIOD == _GEMMA_PERIOD - 1 for at in range(text.num_hidden_layers)]
        if [kind == "full_attention" for kind in text.layer_types] != usual:
            raise InputError(f"GGUF is not written for a Gemma 3 with its own pattern of layers; {fix}.")
    return arch


def _rope(text: Any, layers: str = "full_attention") -> dict[str, Any]:
    rope = getattr(text, "rope_parameters", None) or {}
    return rope.get(layers) or rope


def _head_size(text: Any) -> int:
    return getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads


def describe(writer: gguf.GGUFWriter, config: Any) -> None:
    arch, text = architecture(config), config.get_text_config()
    writer.add_context_length(text.max_position_embeddings)
    writer.add_embedding_length(text.hidden_size)
    writer.add_block_count(text.num_hidden_layers)
    writer.add_head_count(text.num_attention_heads)
    writer.add_vocab_size(text.vocab_size)
    if arch == _ARCH.GPT2:
        writer.add_feed_forward_length(text.n_inner or 4 * text.hidden_size)
        writer.add_layer_norm_eps(text.layer_norm_epsilon)
        return
    writer.add_feed_forward_length(text.intermediate_size)
    writer.add_head_count_kv(text.num_key_value_heads)
    writer.add_layer_norm_rms_eps(text.rms_norm_eps)
    writer.add_key_length(_head_size(text))
    writer.add_value_length(_head_size(text))
    writer.add_rope_dimension_count(_head_size(text))
    writer.add_rope_freq_base(_rope(text)["rope_theta"])
    if _rope(text)["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(_rope(text)["factor"])
    if arch == _ARCH.GEMMA3:
        local = _rope(text, "sliding_attention")["rope_theta"]
        writer.add_sliding_window(text.sliding_window)
        writer.add_rope_freq_base_swa(local)
        writer.add_float32("gemma3.rope.local.freq_base", local)  # Ollama's name for the same.
        if text.final_logit_softcapping:
            writer.add_final_logit_softcapping(text.final_logit_softcapping)


def tensors(model: Any) -> Iterator[Tensor]:
    """A head that is tied to the embeddings comes once, as those."""
    arch, text = architecture(model.config), model.config.get_text_config()
    names, size = gguf.get_tensor_name_map(arch, text.num_hidden_layers), _head_size(text)
    for path, weights in model.named_parameters():
        if "vision_tower" in path or "multi_modal_projector" in path:
            continue
        name, values = names.get_name(path.replace("language_model.", ""), (".weight", ".bias")), weights.data
        if name is None:
            raise InputError(f"GGUF has no place for the model's {path}; export it with --quant none.")
        if isinstance(model.get_submodule(path.rpartition(".")[0]), Conv1D):
            values = values.t()
        shape = tuple(values.shape)
        if arch == _ARCH.LLAMA and (".attn_q." in name or ".attn_k." in name):
            # transformers rotates the two halves of a head, and llama.cpp its neighbouring pairs.
            values = values.unflatten(0, (-1, 2, size // 2)).transpose(1, 2)
        if arch == _ARCH.GEMMA3 and name.endswith("norm.weight"):
            values = (values.float() + 1) * (_query_scale(text) if "q_norm" in name else 1)
        yield Tensor(name, values, shape)
    if _rope(text).get("rope_type") == "llama3":
        plain = _rope(text)["rope_theta"] ** -(torch.arange(0, size, 2) / size)
        yield Tensor("rope_freqs.weight", plain / model.get_decoder().rotary_emb.inv_freq.cpu(), (size // 2,))


def _query_scale(text: Any) -> float:
    """The servers do not read Gemma's scale of attention but assume one, so the queries make up the difference."""
    large = text.num_hidden_layers == _GEMMA_27B_LAYERS
    assumed = text.hidden_size // text.num_attention_heads if large else text.head_dim
    return (assumed / text.query_pre_attn_scalar) ** 0.5
