"""Tiny random models of real architectures, a small labelled log, and one tuned run that many tests read."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import tokenizers
import transformers
from made_up_ensemble import ENSEMBLE_WORDS, make_outputs
from servers import ollama

import evidencekit
from evidencekit.cli import main
from evidencekit.presets import PRESETS

WORDS = """Classify this event. Typical values are left out. Answer A normal, B flood, C spoof.
Evidence: packets >400; voltage <=215; mode remote; power typical; network typical; offset step mean peak
attack: yes no type: surface: data_plane communication_plane none reasoning: Not where is rarer. confidence: 0.99"""
SPECIAL = ["<bos>", "<eos>", "<turn>", "</turn>"]
TURNS = "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content | trim }}</turn>\n{% endfor %}"
ASK = "{% if add_generation_prompt %}<turn>assistant{{ '\n' }}{% endif %}"
TEMPLATES = {
    "llama": "{{ bos_token }}<turn>system\nToday: {{ strftime_now('%d %b %Y') }}</turn>" + TURNS + ASK,
    "qwen3": TURNS + ASK + "{% if enable_thinking is false %}<think>\n\n</think>{{ '\n\n' }}{% endif %}",
    "gemma3_text": "{{ bos_token }}" + TURNS + ASK,
}
SMALL = replace(PRESETS["quick"], steps=60, rank=8, learning_rate=5e-3, reports=0.1, scored=600, mapped=120)


def tiny_tokenizer(architecture, words=WORDS):
    """Byte-level, except for Gemma's word pieces; Llama's and Gemma's add a BOS of their own, as the real ones do."""
    pieces = architecture == "gemma3_text"
    core = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=pieces))
    splitters = tokenizers.pre_tokenizers
    if pieces:
        spaces = splitters.Metaspace(prepend_scheme="never")
        core.pre_tokenizer = splitters.Sequence([splitters.Split("\n", "isolated"), spaces])
        decoders = tokenizers.decoders
        core.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
        alphabet, reserved = [chr(code) for code in range(33, 127)], [f"<0x{byte:02X}>" for byte in range(256)]
    else:
        core.pre_tokenizer, core.decoder = splitters.ByteLevel(add_prefix_space=False), tokenizers.decoders.ByteLevel()
        alphabet, reserved = splitters.ByteLevel.alphabet(), []
    if architecture == "qwen3":
        core.pre_tokenizer = transformers.Qwen2Tokenizer().backend_tokenizer.pre_tokenizer
    settings = {"special_tokens": SPECIAL + reserved, "initial_alphabet": alphabet, "show_progress": False}
    core.train_from_iterator([words], tokenizers.trainers.BpeTrainer(vocab_size=600, **settings))
    if architecture in ("llama", "gemma3_text"):
        core.post_processor = tokenizers.processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<bos>", eos_token="<eos>", chat_template=TEMPLATES.get(architecture)
    )


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    def make(architecture, words=WORDS, **changes):
        tokenizer = tiny_tokenizer(architecture, words)
        sizes = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": 256}
        if architecture in TEMPLATES:
            sizes |= {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 16}
        config = transformers.AutoConfig.for_model(
            architecture,
            vocab_size=len(tokenizer),
            bos_token_id=0,
            eos_token_id=1,
            **sizes | {"initializer_range": 0.1} | changes,
        )
        folder = tmp_path_factory.mktemp(architecture)
        transformers.set_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return str(folder)

    return make


def make_log(seed=0, episodes=12):
    """Three relays. A flood raises `packets`, and a spoof makes `voltage` sag in remote mode. `src_ip` leaks."""
    rng = np.random.default_rng(seed)
    at = np.arange(episodes * 90)
    episode, step, relay = at // 90, at % 90 // 3, at % 3
    flood = (relay == episode % 3) & (step >= 5) & (step < 15)
    spoof = (relay == (episode + 1) % 3) & (step >= 17) & (step < 27)
    return pl.DataFrame(
        {
            "time": 1_700_000_000 + 100 * episode + step,
            "episode": episode,
            "relay": np.array(["north", "south", "east"])[relay],
            "src_ip": np.where(flood | spoof, "10.0.0.66", "10.0.0.1"),
            "packets": np.round(rng.normal(100, 15, len(at)) + 500 * flood, 1),
            "voltage [V]": np.round(rng.normal(230, 1, len(at)) - 25 * spoof, 1),
            "mode": np.where(spoof | (rng.random(len(at)) < 0.2), "remote", "local"),
            "noise": np.round(rng.normal(size=len(at)), 2),
            "label": np.select([flood, spoof], ["flood", "spoof"], "normal"),
        }
    )


@pytest.fixture(scope="session")
def log_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "log.csv"
    make_log().write_csv(path)
    return path


@pytest.fixture(scope="session")
def small(tiny_model):
    return replace(SMALL, model=tiny_model("gpt2"))


@pytest.fixture(scope="session")
def job(tmp_path_factory, log_file, small):
    """A finished run. Tests that change a run copy it first."""
    return evidencekit.run(log_file, tmp_path_factory.mktemp("job") / "run", label="label", preset=small)


@pytest.fixture(scope="session")
def detector(job):
    return evidencekit.Detector(job.report.parent)


@pytest.fixture
def cli(monkeypatch, capsys):
    """The same, without a process of its own. Gives the exit status, stdout and stderr."""

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["evidencekit", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def small_reasoner(tiny_model):
    return replace(SMALL, steps=90, mapped=60, model=tiny_model("gpt2", ENSEMBLE_WORDS, max_position_embeddings=512))


@pytest.fixture(scope="session")
def outputs_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("ensemble") / "outputs.csv"
    make_outputs().write_csv(path)
    return path


@pytest.fixture(scope="session")
def reasoner_run(tmp_path_factory, outputs_file, small_reasoner):
    """A tuned run over the made-up ensemble. Tests that change it copy it first."""
    run = tmp_path_factory.mktemp("reasoner") / "run"
    evidencekit.build_ensemble(outputs_file, run, preset=small_reasoner)
    evidencekit.tune(run)
    return evidencekit.EnsembleReasoner(run)


@pytest.fixture(scope="module")
def ollama_url(tmp_path_factory):
    if not shutil.which("ollama"):
        pytest.skip("Ollama is not on PATH")
    with ollama(tmp_path_factory.mktemp("ollama")) as url:
        yield url
