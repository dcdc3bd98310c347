"""`export`, and `predict`, `evaluate` and `watch` through the real servers."""

import json
import shutil
import socket

import gguf
import numpy as np
import pytest
import transformers
from conftest import make_log
from servers import free_port, llama_server, ollama_create

import evidencekit
from evidencekit import InputError
from evidencekit.llm import served

llama_cpp = pytest.mark.skipif(not shutil.which("llama-server"), reason="llama.cpp is not on PATH")


@pytest.fixture(scope="module")
def run(job, tmp_path_factory):
    run = shutil.copytree(job.report.parent, tmp_path_factory.mktemp("exported") / "run")
    evidencekit.export(run)
    return run


@pytest.fixture(scope="module")
def new_log(tmp_path_factory):
    make_log(seed=5, episodes=3).write_csv(path := tmp_path_factory.mktemp("new") / "new.csv")
    return path


def assert_alike(verdicts, wanted):
    assert np.mean([one.label == other.label for one, other in zip(verdicts, wanted, strict=True)]) >= 0.99
    assert [one.confidence for one in verdicts] == pytest.approx([one.confidence for one in wanted], abs=0.05)
    assert len({one.label for one in verdicts}) > 1


def test_each_form_is_measured_and_kept(run, cli, detector):
    status, out, _ = cli("export", run, "--quant", "F16", "--json")
    folder, halved = map(json.loads, out.splitlines())
    assert (status, folder["agreement"], halved["form"], halved["agreement"]) == (0, 1, "f16", 1)
    assert (
        halved["bytes"]
        > (run / "export/f16/model.gguf").stat().st_size
        > (run / "export/q8_0/model.gguf").stat().st_size
    )
    assert "llama-server -m" in cli("export", run)[1]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder["path"])
    said = tokenizer.apply_chat_template([{"role": "user", "content": "x"}], tokenize=False)
    assert said == detector.tuned.frame.head + "x" + detector.tuned.frame.tail


def test_an_export_that_has_drifted_fails_and_is_not_kept(run, monkeypatch, cli):
    monkeypatch.setattr("gguf.dequantize", lambda data, kind, real=gguf.dequantize: -real(data, kind))
    status, _, err = cli("export", run, "--quant", "q4_0")
    assert status == 2 and "As q4_0, the model gives only" in err
    assert not [path for path in (run / "export").iterdir() if path.name not in ("huggingface", "q8_0", "f16")]


def test_nothing_is_overwritten_unasked(run, tmp_path):
    (tmp_path / "mine" / "q8_0").mkdir(parents=True)
    with pytest.raises(InputError, match="is not an export"):
        evidencekit.export(run, out=tmp_path / "mine", overwrite=True)
    other = shutil.copytree(run, tmp_path / "run")
    evidencekit.tune(other, steps=10, overwrite=True)
    with pytest.raises(InputError, match="another tuned model"):
        evidencekit.export(other)
    (notes := other / "export/huggingface/notes.txt").write_text("mine")
    assert len(evidencekit.export(other, quant="none", overwrite=True)) == 1 and notes.read_text() == "mine"
    with pytest.raises(InputError, match="no --quant 'q9'"):
        evidencekit.export(run, quant="q9")


@llama_cpp
def test_llama_cpp_gives_the_tuned_verdicts(run, new_log, detector, cli, tmp_path):
    with llama_server(run / "export/q8_0/model.gguf", "-t", 1) as url:
        assert_alike(evidencekit.predict(run, new_log, server=url), evidencekit.predict(detector, new_log))
        watched = evidencekit.watch(run, new_log, once=True, server=url, state=tmp_path / "state")
        assert_alike(list(watched), evidencekit.predict(detector, new_log))
        status, out, _ = cli("evaluate", run, "--server", url + "/v1", "--json")
        assert status == 0 and json.loads(out)["macro_f1"] > 0.9
        other = shutil.copytree(run, tmp_path / "run")
        evidencekit.tune(other, steps=10, overwrite=True)
        with pytest.raises(InputError, match="does not serve this run's tuned model"):
            evidencekit.predict(other, new_log, server=url)


def test_ollama_gives_the_tuned_verdicts(run, new_log, detector, ollama_url, monkeypatch):
    with pytest.raises(InputError, match="does not serve this run's tuned model"):
        evidencekit.predict(run, new_log, server=ollama_url)
    ollama_create(ollama_url, "relays", run / "export/q8_0")
    assert_alike(evidencekit.predict(run, new_log, server=ollama_url), evidencekit.predict(detector, new_log))
    with pytest.raises(InputError, match=r"404 .*not found"):
        evidencekit.predict(run, new_log, server=ollama_url, model="absent")
    monkeypatch.setattr(served, "_CONTEXT", 16)
    with pytest.raises(InputError, match=r"A prompt of \d+ tokens is too long"):
        evidencekit.predict(run, new_log, server=ollama_url, model="relays")


@llama_cpp
def test_a_reasoner_is_served_and_a_prompt_past_the_context_is_refused(reasoner_run, outputs_file, tmp_path):
    *_, folder = evidencekit.export(reasoner_run, out=tmp_path, min_agreement=0.9)
    some = tmp_path / "some.csv"
    some.write_text("".join(outputs_file.read_text().splitlines(keepends=True)[:60]))
    with llama_server(folder / "model.gguf", "-t", 1, "-c", 256) as url:
        pairs = zip(*(evidencekit.predict(reasoner_run, some, server=server) for server in (url, None)), strict=True)
        assert np.mean([(a.label, a.perturbation) == (b.label, b.perturbation) for a, b in pairs]) > 0.95
        scorer = reasoner_run.tuned.served(reasoner_run.folder, reasoner_run.model, served.Server(url))
        with pytest.raises(InputError, match="A prompt of 400 tokens is too long"):
            scorer.asking(reasoner_run.decision).score([(50,) * 400])


def test_a_dead_server_and_a_silent_one(run, new_log, cli):
    status, out, err = cli("predict", run, new_log, "--server", f"http://127.0.0.1:{free_port()}")
    assert (status, out) == (2, "") and "cannot be reached" in err
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "no answer in 0.1 s; raise --timeout" in cli("evaluate", run, "--server", url, "--timeout", 0.1)[2]
