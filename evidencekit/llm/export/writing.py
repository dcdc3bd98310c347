"""Writing a merged model as a Hugging Face folder or as GGUF, and reading back what the file really holds."""

import json
import shutil
import subprocess
from copy import deepcopy
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch

from evidencekit.errors import InputError
from evidencekit.llm.export.architectures import Tensor, architecture, describe, tensors
from evidencekit.llm.export.forms import K_QUANTS
from evidencekit.llm.export.vocabulary import add_vocabulary
from evidencekit.llm.served import served_context
from evidencekit.llm.tokens import Tokenizer

GGUF, MODELFILE = "model.gguf", "Modelfile"
_TYPE = gguf.GGMLQuantizationType


class _Checked(np.ndarray):
    def tofile(self, stream: Any, *_: Any, **__: Any) -> None:
        """numpy's own gives no cause when the disk is full, and says nothing if only its last bytes are lost."""
        stream.write(self.tobytes())


def _marked(tokenizer: Tokenizer, mark: str) -> Any:
    """With the frame that the model was tuned in as its chat template, which is also where llama.cpp shows the mark."""
    marked, (head, tail) = deepcopy(tokenizer.base), map(_quoted, (tokenizer.frame.head, tokenizer.frame.tail))
    marked.chat_template = f"{{# {mark} #}}{{{{ {head} + (messages[-1]['content'] | trim) + {tail} }}}}"
    return marked


def _quoted(text: str) -> str:
    """As a string in Jinja and in Go. A quote is escaped, so three never stand together."""
    return json.dumps(text, ensure_ascii=False)


def write_folder(folder: Path, model: Any, tokenizer: Tokenizer, mark: str) -> None:
    model.save_pretrained(folder)
    _marked(tokenizer, mark).save_pretrained(folder)
    for file in folder.glob("*.safetensors"):
        # safetensors writes for the owner alone, whatever the umask.
        shutil.copymode(folder / "config.json", file)


def check_gguf(config: Any, form: str) -> None:
    architecture(config)
    if form in K_QUANTS and not shutil.which("llama-quantize"):
        raise InputError(f"{form} is made by llama-quantize, which is not on PATH; install llama.cpp, or use q8_0.")


def write_gguf(folder: Path, model: Any, tokenizer: Tokenizer, mark: str, form: str) -> None:
    """With a Modelfile for Ollama."""
    if form in K_QUANTS:
        _write(halved := folder / "f16.gguf", model, _marked(tokenizer, mark), "f16")
        command = ["llama-quantize", str(halved.absolute()), str((folder / GGUF).absolute()), form.upper()]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        halved.unlink()
        if done.returncode:
            last = done.stderr.strip().rpartition("\n")[2]
            raise InputError(f"llama-quantize failed ({last}); check the free space, upgrade llama.cpp, or use q8_0.")
    else:
        _write(folder / GGUF, model, _marked(tokenizer, mark), form)
    head, tail = map(_quoted, (tokenizer.frame.head, tokenizer.frame.tail))
    lines = [
        f"FROM ./{GGUF}",
        f'TEMPLATE """{{{{/* {mark} */}}}}{{{{ {head} }}}}{{{{ .Prompt }}}}{{{{ {tail} }}}}"""',
        "PARAMETER temperature 0",
        "PARAMETER repeat_penalty 1",
        f"PARAMETER num_ctx {served_context(tokenizer)}",
    ]
    (folder / MODELFILE).write_text("\n".join(lines) + "\n", encoding="utf-8")


def _stored_as(tensor: Tensor, form: str) -> gguf.GGMLQuantizationType:
    if len(tensor.shape) == 1 or tensor.name.startswith("position_embd"):
        return _TYPE.F32
    kind = gguf.GGMLQuantizationType[form.upper()]
    if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:
        return _TYPE.F16
    # The answer is read straight off the head, so it never has under 8 bits.
    return _TYPE.Q8_0 if form == "q4_0" and tensor.name.startswith(("token_embd", "output.")) else kind


def _write(path: Path, model: Any, tokenizer: Any, form: str) -> None:
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture(model.config)], use_temp_file=True)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{form.upper()}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    describe(writer, model.config)
    add_vocabulary(writer, tokenizer, model.get_input_embeddings().num_embeddings)
    for tensor in tensors(model):
        kind, values = _stored_as(tensor, form), tensor.values.reshape(tensor.shape).float().cpu().contiguous()
        writer.add_tensor(tensor.name, gguf.quantize(values.numpy(), kind).view(_Checked), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_back(path: Path, model: Any) -> None:
    """Give the model's matrices the values that they have in the file."""
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for tensor in tensors(model):
        if (own := stored[tensor.name]).tensor_type != _TYPE.F32:
            values = gguf.dequantize(own.data, own.tensor_type)
            tensor.values.copy_(torch.from_numpy(values).reshape(tensor.values.shape))
