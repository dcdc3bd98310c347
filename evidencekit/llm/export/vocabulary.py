"""A tokenizer, as GGUF describes it."""

import json
import re
from typing import Any

import gguf

from evidencekit.errors import InputError

_SPLITTERS = {r"\\p{N}{1,3}": "llama-bpe", r"|\\p{N}|": "qwen2", '"Digits"': "smollm", '"use_regex": true': "gpt-2"}
"""llama.cpp knows each way to split text by a name. Here is what tells each from the rest."""
_TYPE = gguf.TokenType


def add_vocabulary(writer: gguf.GGUFWriter, tokenizer: Any, size: int) -> None:
    """`size` is the model's, which may be padded. A prompt holds its own BOS, so the server is to add none."""
    stored = json.loads(tokenizer.backend_tokenizer.to_str())
    core, splitting = stored["model"], json.dumps([stored["normalizer"], stored["pre_tokenizer"]])
    splitter = next((name for sign, name in _SPLITTERS.items() if sign in splitting), None)
    pieces = core.get("byte_fallback") and "ByteLevel" not in splitting
    if core["type"] != "BPE" or not (pieces or splitter):
        raise InputError("GGUF is not written for this model's kind of tokenizer; export it with --quant none.")
    tokens, kinds = [f"[PAD{at}]" for at in range(size)], [_TYPE.UNUSED] * size
    known = {at: (text, _TYPE.NORMAL) for text, at in core["vocab"].items()}
    for added in stored["added_tokens"]:
        known[added["id"]] = added["content"], _TYPE.CONTROL if added["special"] else _TYPE.USER_DEFINED
    for at, (text, kind) in known.items():
        if at < size:
            tokens[at], kinds[at] = text, _TYPE.BYTE if pieces and re.fullmatch("<0x[0-9A-F]{2}>", text) else kind
    if pieces:
        # llama.cpp joins first the pair that makes the piece with the best score, so scores stand for merges.
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(core["merges"])))}
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(ranks.get(text, len(core["merges"]))) for text in tokens])
        writer.add_add_space_prefix(tokenizer.tokenize("x")[0].startswith("▁"))
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_token_merges([" ".join(pair) for pair in core["merges"]])
    writer.add_tokenizer_pre("default" if pieces else str(splitter))
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_bos_token_id(tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id)
    writer.add_add_bos_token(False)
    writer.add_add_eos_token(False)
    writer.add_chat_template(tokenizer.chat_template)
