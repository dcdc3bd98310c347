"""Each family's GGUF, with random weights, gives transformers' logits and tokens under the real servers."""

import shutil

import numpy as np
import pytest
import torch
import transformers
import urllib3
from conftest import tiny_tokenizer
from scipy.special import log_softmax
from servers import llama_server, ollama_create

from evidencekit import InputError
from evidencekit.cases import Answer, Decision
from evidencekit.llm.export.writing import GGUF, check_gguf, read_back, write_gguf
from evidencekit.llm.scoring import Reasoner
from evidencekit.llm.served import connect
from evidencekit.llm.server import Server

pytestmark = pytest.mark.skipif(not shutil.which("llama-server"), reason="llama.cpp is not on PATH")
DECISION = Decision("class", "Classify this event.", tuple(Answer(name, "benign", "none") for name in "abc"))
CASES = [("packets >400", "voltage <=215", "angle >5°"), ("µ leak >2 Ω",), ("power typical",) * 12]
SIZES = {"intermediate_size": 96, "num_key_value_heads": 2}
LLAMA_3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
GEMMA_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
}
FAMILIES = {
    "gpt2": ("gpt2", {}),
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama 3": ("llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, **LLAMA_3}}),
    "mistral": ("mistral", SIZES),
    "qwen2": ("qwen2", SIZES),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma 3": ("gemma3_text", {"num_hidden_layers": 7, "query_pre_attn_scalar": 40, "rope_parameters": GEMMA_ROPE}),
}


def scrambled(folder):
    """Norms and biases start as ones and zeros, which would hide a mix-up among them."""
    reasoner = Reasoner.untuned(folder, DECISION)
    for weights in reasoner.model.parameters():
        weights.data += 0.2 * torch.randn_like(weights) * (weights.dim() == 1)
    # Ollama gives no odds with a token that is half a character, or a special one.
    size = reasoner.model.config.get_text_config().vocab_size
    texts = [reasoner.tokenizer.base.decode([at], skip_special_tokens=True) for at in range(size)]
    reasoner.model.get_output_embeddings().weight.data[[not text or "\ufffd" in text for text in texts]] *= 0.3
    return reasoner


def plain_logs(reasoner, ids):
    with torch.no_grad():
        return log_softmax(
            reasoner.model(torch.tensor([ids], device=reasoner.model.device)).logits[0, -1].cpu().numpy()
        )


def assert_served_alike(reasoner, folder, tolerance):
    with llama_server(folder / GGUF, "-c", 256, "-t", 1) as url:
        for tokens in reasoner.tokenizer.encode(CASES):
            text, wanted = reasoner.tokenizer.base.decode(tokens.ids), plain_logs(reasoner, tokens.ids)
            split = urllib3.request("POST", f"{url}/tokenize", json={"content": text, "add_special": True}).json()
            assert tuple(split["tokens"]) == tokens.ids
            body = {"prompt": tokens.ids, "n_predict": 1, "n_probs": 200, "logit_bias": [[40, 1000]]}
            top = Server(url).call("completion", body)["completion_probabilities"][0]["top_logprobs"]
            assert [t["logprob"] for t in top] == pytest.approx(wanted[[t["id"] for t in top]], abs=tolerance)
            assert np.ptp(wanted) > 20 * tolerance


@pytest.fixture(scope="module", params=FAMILIES)
def written(request, tiny_model, tmp_path_factory):
    architecture, changes = FAMILIES[request.param]
    reasoner, folder = scrambled(tiny_model(architecture, **changes)), tmp_path_factory.mktemp("gguf")
    write_gguf(folder, reasoner.model, reasoner.tokenizer, folder.name, "f16")
    return reasoner, folder


def test_llama_cpp_gives_the_same_tokens_and_logits(written):
    assert_served_alike(*written, tolerance=0.03)


def test_ollama_gives_the_same_logits(written, ollama_url):
    reasoner, folder = written
    ollama_create(ollama_url, folder.name, folder)
    served = connect(Server(ollama_url, folder.name), folder.name, lambda: reasoner.tokenizer)
    for tokens in reasoner.tokenizer.encode(CASES):
        top = served._generate(tokens.ids, 1, logprobs=True, top_logprobs=20)["logprobs"][0]["top_logprobs"]
        assert [t["logprob"] for t in top] == pytest.approx(
            np.sort(plain_logs(reasoner, tokens.ids))[:-21:-1], abs=0.03
        )


@pytest.mark.parametrize("form", ["q8_0", "q4_0", "q4_k_m"])
@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_the_weights_that_are_read_back_are_those_that_the_server_runs(form, architecture, tiny_model, tmp_path):
    reasoner = scrambled(tiny_model(architecture, hidden_size=256, initializer_range=0.04))
    [tokens] = reasoner.tokenizer.encode(CASES[:1])
    before = plain_logs(reasoner, tokens.ids)
    write_gguf(tmp_path, reasoner.model, reasoner.tokenizer, "mark", form)
    read_back(tmp_path / GGUF, reasoner.model)
    assert np.abs(plain_logs(reasoner, tokens.ids) - before).max() > (0.002 if form == "q8_0" else 0.12)
    assert_served_alike(reasoner, tmp_path, tolerance=0.1)


def test_the_language_model_of_a_gemma_that_sees_too(tmp_path):
    tokenizer = tiny_tokenizer("gemma3_text")
    sizes = {"hidden_size": 64, "num_hidden_layers": 6, "num_attention_heads": 4, "intermediate_size": 96}
    text = sizes | {"vocab_size": len(tokenizer), "head_dim": 16, "num_key_value_heads": 2, "initializer_range": 0.1}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=sizes | {"image_size": 32}, mm_tokens_per_image=4
    )
    transformers.set_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    reasoner = scrambled(str(tmp_path / "model"))
    write_gguf(tmp_path, reasoner.model, reasoner.tokenizer, "mark", "f16")
    assert_served_alike(reasoner, tmp_path, tolerance=0.03)


def test_what_cannot_be_written_is_refused_before_any_work(monkeypatch):
    yarn = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 1.0}
    for config, words in (
        (transformers.GPTNeoXConfig(), "not gpt_neox; export it with --quant none"),
        (transformers.Qwen3Config(rope_parameters=yarn), "scaled by yarn"),
    ):
        with pytest.raises(InputError, match=words):
            check_gguf(config, "q8_0")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="llama-quantize, which is not on PATH"):
        check_gguf(transformers.GPT2Config(), "q4_k_m")
