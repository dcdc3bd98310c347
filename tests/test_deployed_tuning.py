"""Tuning on a 4-bit base and in two processes, the choice of precision, and what stays on the machine."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from conftest import SMALL
from safetensors.numpy import load_file
from servers import free_port

import evidencekit
from evidencekit.llm import precision
from evidencekit.llm.models import is_four_bit
from evidencekit.llm.precision import Precision, choose_precision


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_qlora_learns_and_is_merged_into_the_unquantized_base(
    architecture, tiny_model, log_file, tmp_path, monkeypatch
):
    evidencekit.build(log_file, tmp_path, label="label", preset=SMALL, model=tiny_model(architecture))
    assert evidencekit.tune(tmp_path, qlora=True).four_bit
    merged = evidencekit.Detector(tmp_path)
    assert not is_four_bit(merged.reasoner.model) and evidencekit.evaluate(merged).macro_f1 > 0.9
    assert {w.dtype for w in load_file(tmp_path / "adapter/adapter_model.safetensors").values()} == {
        np.dtype("float32")
    }
    monkeypatch.setattr(precision, "memory", lambda: 1000)
    cramped = evidencekit.Detector(tmp_path)
    assert is_four_bit(cramped.reasoner.model) and evidencekit.evaluate(cramped, log_file).macro_f1 > 0.9
    assert evidencekit.explain(cramped, top=1)[0].layers.any()
    assert all(found.agreement > 0.9 for found in evidencekit.export(cramped, min_agreement=0.9).values())


@pytest.mark.parametrize(
    ("gigabytes", "native", "tuning", "wanted"),
    [
        (64, True, False, Precision(torch.float32)),
        (64, True, True, Precision(torch.bfloat16)),
        (64, False, True, Precision(torch.float32)),
        (24, False, False, Precision(torch.bfloat16)),
        (24, True, True, Precision(torch.bfloat16, four_bit=True)),
        (8, False, False, Precision(torch.float32, four_bit=True)),
    ],
)
def test_a_model_of_seven_billion_gets_the_precision_that_fits(gigabytes, native, tuning, wanted, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(precision, "memory", lambda: gigabytes * 1e9)
    monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: native)
    assert choose_precision(transformers.LlamaConfig(), tuning) == wanted


@pytest.mark.parametrize(("layers", "wanted"), [(2, torch.float32), (32, torch.bfloat16)])
def test_a_gpu_scores_a_small_model_exactly(layers, wanted, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(precision, "memory", lambda: 80e9)
    assert choose_precision(transformers.LlamaConfig(num_hidden_layers=layers), tuning=False) == Precision(wanted)


def launch(*words):
    options = ["--multi_gpu", "--num_processes", 2, "--main_process_port", free_port()]
    command = [sys.executable, "-m", "accelerate.commands.launch", *options, *words]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, check=False)


SCRIPT = """
import json, sys
import evidencekit
from evidencekit.llm import precision, scoring

precision.cpu_has_bfloat16 = lambda: False
real = scoring._logits
scoring._logits = lambda *given: print("scored", len(given[2]), flush=True) or real(*given)
scoring._WORTH_SHARING = 2
evidencekit.share_work()
evidencekit.tune(sys.argv[1])
"""


def test_two_processes_tune_and_score_as_one_does(small, log_file, tmp_path, monkeypatch):
    runs = tmp_path / "one", tmp_path / "two"
    for run in runs:
        evidencekit.build(log_file, run, label="label", preset=replace(small, steps=12, reports=0.3))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, tmp_path / "script.py", runs[0]], capture_output=True, check=True)
    done = launch(tmp_path / "script.py", runs[1])
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("scored") == 2 * 3  # Each process has a part in two checks and in the calibration.
    one, two = (load_file(run / "adapter/adapter_model.safetensors") for run in runs)
    for name in one:
        assert np.linalg.norm(one[name] - two[name]) < 0.02 * np.linalg.norm(one[name]), name
    done = launch("-m", "evidencekit", "predict", runs[1], log_file)
    odds = [json.loads(line)["confidence"] for line in done.stdout.splitlines()]
    assert done.returncode == 0 and odds == pytest.approx(
        [v.confidence for v in evidencekit.predict(runs[1], log_file)], abs=1e-4
    )


def test_a_script_that_does_not_share_its_work_is_told_to(monkeypatch, tmp_path):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    with pytest.raises(evidencekit.InputError, match="share_work"):
        evidencekit.tune(tmp_path)


SEALED = """
import sys
import evidencekit

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        sys.exit(f"stopped before it reached for {arguments}")

sys.addaudithook(refuse)
data, run = sys.argv[1:]
evidencekit.build(data, run, label="label", model="someone/tiny")
evidencekit.tune(run, steps=2, qlora=True)
evidencekit.export(run, min_agreement=0)
print(len(evidencekit.predict(run, data)))
"""


def test_with_its_model_downloaded_a_run_opens_no_connection(small, log_file, tmp_path):
    cached = tmp_path / "hub" / "models--someone--tiny"
    for folder in ("refs", "snapshots"):
        (cached / folder).mkdir(parents=True)
    (cached / "refs" / "main").write_text("a" * 40)
    (cached / "snapshots" / ("a" * 40)).symlink_to(small.model)
    command, own = [sys.executable, "-c", SEALED, log_file, tmp_path / "run"], {"HF_HUB_CACHE": str(cached.parent)}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | own, check=False)
    assert done.stdout == "1080\n", done.stderr
