"""The names of the forms that a model is exported in."""

from evidencekit.errors import InputError

HUGGING_FACE = "huggingface"
WRITTEN = ("f16", "q8_0", "q4_0")
K_QUANTS = ("q6_k", "q5_k_m", "q5_k_s", "q4_k_m", "q4_k_s", "q3_k_l", "q3_k_m", "q3_k_s", "q2_k")
"""These are made from F16 by llama.cpp's `llama-quantize`."""


def find_form(quant: str) -> str:
    form = HUGGING_FACE if quant.lower() == "none" else quant.lower()
    if form not in (HUGGING_FACE, *WRITTEN, *K_QUANTS):
        raise InputError(f"There is no --quant {quant!r}; choose one of none, {', '.join(WRITTEN + K_QUANTS)}.")
    return form
