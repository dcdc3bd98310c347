"""Kills, Ctrl-C, a full disk, and two commands on one folder. The network is cut throughout."""

import logging
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from threading import Event

import huggingface_hub
import numpy as np
import polars as pl
import pytest
import safetensors.torch
import torch
from conftest import make_log
from made_up_ensemble import make_outputs

import evidencekit
from evidencekit import InputError
from evidencekit.llm import tuning
from evidencekit.llm.export.writing import write_gguf
from evidencekit.runs import STAGES, RunFolder, write_json
from evidencekit.saving import replacing, write_text

# Each command, what its folder holds beforehand, and how large a file the full disk still takes.
COMMANDS = {
    "build": ("build {log} --label label --out {out}", None, 20_000),
    "build --ensemble": ("build --ensemble {outputs} --out {out}", None, 5000),
    "tune": ("tune {out} --steps 10", "build", 50_000),
    "evaluate": ("evaluate {out}", "calibrate", 500),
    "explain": ("explain {out} --top 1 --report {out}/page.html", "explainer", 5000),
    "export": ("export {out}", "explainer", 50_000),
    "pq generate": ("pq generate --per-class 1 --out {out}/signals.npy", None, 43_600),
    "pmu simulate": ("pmu simulate --events 8 --out {out}/events", None, 5000),
    "fusion train": ("fusion train {log} --label label --effort 0.01 --out {out}", None, 50_000),
}
PICTURE = re.compile(rb"data:image/svg[^\"]+")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    asked = []

    def refuse(*where, **_):
        asked.append(where)
        raise OSError("The network is cut.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert not asked


@pytest.fixture
def copy(job, tmp_path):
    return shutil.copytree(job.report.parent, tmp_path / "run")


@contextmanager
def full_disk(room):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def around_renames(call):
    """`call` comes before and after each one."""

    def rename(*paths, real=os.replace):
        call()
        real(*paths)
        call()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", rename)
        yield


@contextmanager
def kills(folder):
    """Copies of the folder as a kill would leave it, at each moment that it changes by a rename."""
    left, listings = [], []

    def keep():
        if (listing := sorted(folder.rglob("*"))) not in listings:
            listings.append(listing)
            left.append(shutil.copytree(folder, folder.with_name(f"killed-{len(left)}")))

    with around_renames(keep):
        yield left


def shown(folder):
    """What a user or a later command finds there, less the pictures in pages, which carry the time."""
    files = {file.relative_to(folder): file for file in folder.rglob("*") if file.is_file()}
    return {str(name): PICTURE.sub(b"", file.read_bytes()) for name, file in files.items() if "/." not in f"/{name}"}


def scratch_in(folder):
    return [path.name for path in folder.rglob(".*") if path.name != ".lock"]


def undo_after(run, last):
    manifest = RunFolder(run).read("manifest.json", dict)
    for stage in ("tune", "calibrate", "evaluate", "heads", "explainer")[::-1]:
        if stage == last:
            break
        del manifest["stages"][stage]
        for file in map(run.joinpath, STAGES[stage].files):
            shutil.rmtree(file) if file.is_dir() else file.unlink()
    write_json(run / "manifest.json", manifest)
    (run / "report.html").unlink()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_outlives_a_full_disk_and_a_kill_at_any_rename(name, cli, job, log_file, tmp_path):
    (line, finished, room), out = COMMANDS[name], tmp_path / "run"
    if finished:
        undo_after(shutil.copytree(job.report.parent, out), finished)
    make_outputs(300).write_csv(outputs := tmp_path / "outputs.csv")

    def command(folder):
        return cli(*(word.format(out=folder, log=log_file, outputs=outputs) for word in line.split()))

    before = shown(out)
    with full_disk(room):
        status, _, said = command(out)
    assert status == 2 and said.splitlines()[-1].startswith(f"Error: {out}") and "free some space" in said
    assert shown(out) == before and set(scratch_in(out)) <= {".checkpoints"}

    with kills(out) as left:
        assert command(out)[0] == 0
    whole = shown(out)
    assert left and not scratch_in(out)
    for killed in left:
        stages, found = RunFolder(killed).stages(), shown(killed)
        own = {file for stage in stages for file in STAGES[stage].files}
        assert all(found[file] == whole[file] for file in whole if file.split("/")[0] in own)
        assert all(found[file] == whole[file] for file in found.keys() - {"manifest.json"})
        assert before.keys() <= found.keys()
    # Each copy is a moved folder too. One for each outcome is enough.
    for killed in {tuple(sorted(shown(killed))): killed for killed in left[::-1]}.values():
        if shown(killed) not in (before, whole):
            assert command(killed)[0] == 0
            assert shown(killed) == whole and not scratch_in(killed)


def rebuild(run, log_file):
    evidencekit.build(log_file, run, label="label", seed=1, preset="gpu", overwrite=True)


def test_a_kill_while_overwriting_leaves_the_old_run_or_the_new(copy, log_file):
    old = shown(copy)
    with kills(copy) as left:
        rebuild(copy, log_file)
    assert all(RunFolder(killed).stages() for killed in left)
    assert [[old, shown(copy)].index(shown(killed)) for killed in left] == [0] + [1] * (len(left) - 1)
    assert RunFolder(left[1]).setting("preset", dict) == asdict(evidencekit.presets.PRESETS["gpu"])


def test_so_does_ctrl_c_and_files_reach_the_disk_before_they_are_named(copy, monkeypatch):
    def write(scratch):
        (scratch / "adapter").mkdir()
        for name in ("adapter/weights", "tuning.json"):
            (scratch / name).write_text("new")

    def retune(last):
        moments, flushed, run = count(), set(), shutil.copytree(copy, copy.with_name(f"stopped-{last}"))
        monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino))
        with suppress(KeyboardInterrupt), around_renames(lambda: next(moments) == last and stop()):
            RunFolder(run).ensure("tune", {}, write, overwrite=True)
        RunFolder(run).stages()
        new = {(run / name).stat().st_ino for name in ("adapter", "tuning.json", "manifest.json")}
        assert not last or new <= flushed
        return shown(run)

    def stop():
        raise KeyboardInterrupt

    old, *new = map(retune, range(30))
    assert old == shown(copy) and new[-1]["adapter/weights"] == b"new" and new == [new[-1]] * 29


def test_a_kill_while_exporting_again_costs_neither_the_export_nor_files_beside_it(copy):
    (folder,) = evidencekit.export(copy, quant="none")
    (folder / "notes.txt").write_text("mine")
    with kills(copy) as left:
        evidencekit.export(copy, quant="none", overwrite=True)
    assert any(not (killed / "export/huggingface").exists() for killed in left)
    for killed in left:
        evidencekit.export(killed, quant="none")
        assert shown(killed) == shown(copy) and (killed / "export/huggingface/notes.txt").read_text() == "mine"


def test_signals_never_stand_beside_the_labels_of_others(tmp_path):
    evidencekit.pq_generate(path := tmp_path / "out/x.npy", per_class=1)
    with kills(path.parent) as left:
        evidencekit.pq_generate(path, per_class=2, overwrite=True)
    pairs = [[len(np.load(one / name)) for name in ("x.npy", "x-labels.npy")] for one in left if "x.npy" in shown(one)]
    assert len(pairs) < len(left) and {tuple(pair) for pair in pairs} == {(34, 34)}
    path.unlink()
    with pytest.raises(InputError, match=r"x-labels\.npy exists"):
        evidencekit.pq_generate(path, per_class=3)


def save_keras(path, _):
    from evidencekit.classifiers.power_quality.models import build_model
    from evidencekit.classifiers.stored import save_models

    save_models({"net": build_model("mstan_multiscale", "compact", 2)}, path)


def save_gguf(path, detector):
    path.mkdir()
    write_gguf(path, detector.reasoner.model, detector.reasoner.tokenizer, "mark", "q8_0")


WRITERS = {
    "polars CSV": lambda path, _: make_log().write_csv(path),
    "polars Parquet": lambda path, _: make_log().write_parquet(path),
    "pyarrow": lambda path, _: make_log().write_parquet(path, use_pyarrow=True),
    "safetensors": lambda path, _: safetensors.torch.save_file({"x": torch.zeros(9999)}, path),
    "tokenizers": lambda path, detector: detector.reasoner.tokenizer.base.save_pretrained(path),
    "Keras": save_keras,
    "gguf": save_gguf,
}


@pytest.mark.parametrize("library", WRITERS)
def test_each_librarys_word_for_a_full_disk_is_understood(library, detector, tmp_path):
    with pytest.raises(InputError, match="free some space"), replacing(tmp_path / "file") as scratch, full_disk(5000):
        WRITERS[library](scratch, detector)
    assert not list(tmp_path.iterdir())


def test_no_space_left_is_a_full_disk_and_so_is_any_error_while_temporary_files_have_none(tmp_path):
    with pytest.raises(InputError, match="No space left on device"), replacing(tmp_path / "file"):
        raise pl.exceptions.ComputeError("underlying IO error: No space left on device (os error 28)")
    with pytest.raises(TypeError), replacing(tmp_path / "file"):
        raise TypeError
    with full_disk(5000), pytest.raises(InputError, match="temporary files"), replacing(tmp_path / "file"):
        raise TypeError


def test_a_killed_run_goes_on_in_another_process_to_the_same_files(job, log_file, small, tmp_path, monkeypatch):
    script = f"""
import logging, os, evidencekit
from evidencekit.presets import Preset
logging.getLogger("evidencekit").addFilter(lambda said: "Step 40" in said.getMessage() and os.kill(os.getpid(), 9))
logging.getLogger("evidencekit").setLevel("INFO")
evidencekit.run({str(log_file)!r}, {str(tmp_path)!r}, label="label", preset={small!r})
"""
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "1234"}, check=False)
    assert done.returncode == -signal.SIGKILL and list(RunFolder(tmp_path).stages()) == ["build"]
    steps, loss = count(), tuning.answer_loss
    monkeypatch.setattr(tuning, "answer_loss", lambda *given: (next(steps), loss(*given))[1])
    tuned = evidencekit.run(log_file, tmp_path, label="label", preset=small) and evidencekit.tune(tmp_path)
    assert next(steps) == tuned.history[-1]["step"] - 30
    assert shown(tmp_path) == shown(job.report.parent) and not scratch_in(tmp_path)


def test_the_second_of_two_commands_waits_and_takes_what_the_first_made(tmp_path, monkeypatch):
    waiting, made = Event(), []
    monkeypatch.setattr(logging.getLogger("evidencekit"), "warning", lambda *_: waiting.set())

    def make(scratch):
        assert waiting.wait(60)
        made.append((scratch / "fingerprints.json").write_text("[]"))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: RunFolder(tmp_path).ensure("fingerprints", {}, make), range(2)))
    assert len(made) == 1 and list(RunFolder(tmp_path).stages()) == ["fingerprints"]


def test_figures_of_a_model_that_another_command_replaced_are_not_stored(copy):
    detector = evidencekit.Detector(copy)
    evidencekit.tune(copy, steps=10, overwrite=True)
    with pytest.raises(InputError, match="changed by another command"):
        evidencekit.evaluate(detector)
    assert not (copy / "evaluation.json").exists()


def test_a_writer_leaves_a_living_ones_scratch_alone(tmp_path):
    with replacing(tmp_path / "page.html") as scratch:
        scratch.write_text("first")
        write_text(tmp_path / "page.html", "second")
    assert shown(tmp_path) == {"page.html": b"first"} and not scratch_in(tmp_path)


def test_an_unfinished_change_in_a_strangers_run_touches_nothing_outside(copy):
    (copy / ".ready/.old").mkdir(parents=True)
    (copy / ".ready/.stale").write_text("../mine.txt")
    (mine := copy.parent / "mine.txt").write_text("mine")
    assert "tune" in RunFolder(copy).stages() and mine.exists() and not scratch_in(copy)


def test_a_hub_model_that_is_cached_needs_no_network(copy, small, job, log_file, tmp_path, monkeypatch):
    cached = tmp_path / "hub/models--some--tiny"
    shutil.copytree(small.model, cached / "snapshots" / ("0" * 40))
    write_text(cached / "refs/main", "0" * 40)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cached.parent))
    evidencekit.tune(copy, model="some/tiny", overwrite=True)
    moved = Path(shutil.move(copy, tmp_path / "moved"))
    # Opened afresh, since a detector remembers odds from other batches, which differ in their last digits.
    assert evidencekit.predict(moved, log_file) == evidencekit.predict(job.report.parent, log_file)
    assert evidencekit.export(moved, quant="none")
