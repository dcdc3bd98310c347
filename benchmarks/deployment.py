"""Measure building at scale, tuning, scoring, serving and `watch`, and print each figure beside its target.

python benchmarks/deployment.py --data DIR [--only NAME...] [--keep FOLDER]

DIR/ids holds the substation, SDN and ICSThreatQA sets. llama-server, llama-quantize and ollama must be on PATH, or
installed by `make servers`. Run it on an idle machine with 40 GB of free disk. Runs in a kept folder are reused.
"""

import json
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from harness import COMMAND, ROOT, SPECS, Figure, at_least, main, measure, per_second, substation_folds
from large_table import write_table
from servers import llama_server, ollama, ollama_create

import evidencekit

SDN = "sdn-ddos/dataset_sdn.zip"
ANSWERING = "HuggingFaceTB/SmolLM2-135M-Instruct"
AVX2 = ["ONEDNN_MAX_CPU_ISA=AVX2", "MKL_ENABLE_INSTRUCTIONS=AVX2", "ATEN_CPU_CAPABILITY=avx2"]
TIMED_ROWS = 200


def built_substation(data: Path, run: Path) -> Path:
    _, train, test = next(substation_folds(data))
    tests = (f"--test={file}" for file in test)
    measure(COMMAND, "build", *train, *tests, "--spec", SPECS / "qut_goose.toml", "--out", run)
    return run


def tuned_runs(data: Path, scratch: Path) -> Iterator[tuple[str, Path]]:
    measure(COMMAND, "build", data / SDN, "--label", "label", "--out", scratch / "sdn")
    for name, run in (("substation", built_substation(data, scratch / "substation-1")), ("SDN", scratch / "sdn")):
        measure(COMMAND, "tune", run)
        yield name, run


def building(_: Path, scratch: Path) -> Iterator[Figure]:
    """This comes first, since a child's peak memory is never under that of its parent."""
    done = []
    for rows in (10**6, 10**7):
        write_table(table := scratch / "large.csv", rows, seed=1)
        done.append(measure(COMMAND, "build", table, "--label", "label", "--out", scratch / "large"))
        shutil.rmtree(scratch / "large")
        table.unlink()
    (one, ten), name = done, "building 80 simulated columns, {} rows"
    yield Figure(name.format("a million"), f"{one.seconds:.1f} s", "at most 60 s", one.seconds <= 60)
    yield Figure(name.format("a million"), f"{one.gigabytes:.2f} GB", "at most 2 GB", one.gigabytes <= 2)
    linear = ten.seconds <= 10 * one.seconds
    yield Figure(name.format("ten million"), f"{ten.seconds:.0f} s", "at most ten times a million's", linear)
    yield Figure(name.format("ten million"), f"{ten.gigabytes:.2f} GB", "at most 4 GB", ten.gigabytes <= 4)


def tuning(data: Path, scratch: Path) -> Iterator[Figure]:
    import peers

    run = built_substation(data, scratch / "substation-1")
    seconds, detector = measure(COMMAND, "tune", run, "--overwrite").seconds, evidencekit.Detector(run)
    ours = peers.validation_f1(detector, detector.reasoner.logits(peers.lessons(detector, "validation").statements))
    yield Figure("tuning, the whole command", f"validation macro-F1 {ours:.3f} in {seconds:.0f} s")
    best, spent = peers.stock_tuning(detector, ours, 2 * seconds, scratch)
    found = f"best validation macro-F1 {best:.3f} in {spent:.0f} s of steps alone"
    yield Figure(
        "stock SFTTrainer on the same files", found, "twice our time or more to match ours", spent >= 2 * seconds
    )


def scoring(data: Path, scratch: Path) -> Iterator[Figure]:
    import peers
    import torch

    sets = [name for name, has in torch.cpu.get_capabilities().items() if has is True and re.match("avx|amx|sve", name)]
    yield Figure("CPU", f"{torch.get_num_threads()} threads; {', '.join(sets)}")
    peak = {name: peers.product_gigaflops(getattr(torch, name)) for name in ("float32", "bfloat16")}
    yield Figure("matrix throughput", ", ".join(f"{rate:.0f} GFLOP/s in {name}" for name, rate in peak.items()))
    script = [sys.executable, ROOT / "benchmarks/peers.py"]
    for name, run in tuned_runs(data, scratch):
        for how, command, least in (
            ("", [*script, run], 5 if any("bf16" in one for one in sets) else 2.5),
            (", both held to AVX2", ["env", *AVX2, *script, run], 2.5),
            (", both on MKL's products", [*script, run, "--no-onednn"], 2.5),
        ):
            rates = json.loads(measure(*command).output)
            more = f" ({rates['ours']:.0f} against {rates['plain']:.1f} a second, on {rates['prompts']} prompts)"
            yield at_least(f"{name}, times model(**batch){how}", rates["ours"] / rates["plain"], least, more)
            if not how:
                yield at_least(f"{name}, the same verdicts as model(**batch)", rates["same"], 0.995)
        yield from _against_the_server(name, evidencekit.Detector(run), peak)


def _against_the_server(name: str, detector, peak: dict[str, float]) -> Iterator[Figure]:
    import peers

    cases, reasoner = peers.distinct_prompts(detector), peers.afresh(detector)
    ours = per_second(lambda: reasoner.logits(cases), len(cases))
    reached = peers.needed_gigaflops(reasoner, cases) * ours / len(cases)
    shares = " and ".join(f"{reached / rate:.0%} of that in {kind}" for kind, rate in peak.items())
    yield Figure(f"{name}, useful matrix throughput", f"{reached:.0f} GFLOP/s, {shares}")
    *_, folder = evidencekit.export(detector)
    prompts, rates, log = [tokens.ids for tokens in reasoner.tokenizer.encode(cases)], [], folder / "server.log"
    for slots, at_once in ((1, 64), (4, 64), (16, 1)):
        with llama_server(folder / "model.gguf", "-np", slots, "--cache-ram", 0, "--log-file", log) as url:
            rates.append(peers.server_rate(url, prompts, slots, at_once))
    built = ", ".join(re.findall(r"\b((?:AVX|AMX|SSE|NEON|SVE)\w*) = 1", log.read_text())) or "no vector instructions"
    log.unlink()
    more = f" ({ours:.0f} against {max(rates):.0f} a second, on {len(cases)} prompts; the server is built for {built})"
    yield at_least(f"{name}, times llama-server at Q8_0", ours / max(rates), 2, more)
    encoded, side = detector.stored
    rows, repeating = np.flatnonzero(side == 2), detector.using(peers.afresh(detector))
    rate = per_second(lambda: repeating.judge(encoded, rows, None), len(rows))
    yield Figure(f"{name}, with repeated prompts reused", f"{rate:,.0f} a second on the {len(rows):,} test rows")


def serving(data: Path, scratch: Path) -> Iterator[Figure]:
    import peers

    from evidencekit.workflows.kinds import open_tuned

    def agreement(server: str, url: str) -> Figure:
        served = open_tuned(detector, None, url)
        rate = per_second(lambda: served.answer(cases), len(cases))
        same = np.mean(served.answer(cases)[1] == detector.answer(cases)[1])
        more = f" of {len(cases)} distinct prompts, at {rate:.0f} a second"
        return at_least(f"{name}, the same verdicts at Q8_0 under {server}", same, 0.99, more)

    for name, run in tuned_runs(data, scratch):
        detector = evidencekit.Detector(run)
        cases = peers.distinct_prompts(detector)
        for quant in ("f16", "q8_0", "q4_k_m", "q4_0"):
            *_, found = evidencekit.export(detector, quant=quant, min_agreement=0).values()
            same = f"{found.agreement:.3f} of {found.compared} verdicts the same"
            yield Figure(f"{name}, exported as {quant}", f"{found.bytes / 1e6:.0f} MB, {same}")
        with llama_server(run / "export/q8_0/model.gguf", "-c", 2048) as url:
            yield agreement("llama.cpp", url)
        (scratch / "ollama").mkdir(exist_ok=True)
        with ollama(scratch / "ollama") as url:
            ollama_create(url, run.name, run / "export/q8_0")
            yield agreement("Ollama", url)
    tests = measure(sys.executable, "-m", "pytest", "-q", ROOT / "tests/test_gguf.py").output.strip().splitlines()[-1]
    yield Figure("logits of each family, with random weights", tests, "none fails or is skipped", "skip" not in tests)


def _log_of(name: str, data: Path, detector) -> pl.DataFrame:
    """Held-out substation runs end to end, or the start of the SDN file; in the order of their times."""
    tables = detector.read(next(substation_folds(data))[2] if name == "substation" else [data / SDN])
    times = detector.encode(tables).rows.times()
    cells = pl.concat([pl.DataFrame(dict(table.cells)) for table in tables], how="diagonal")
    return cells[np.argsort(times.to_numpy(), kind="stable")[:20_000]]


def watching(data: Path, scratch: Path) -> Iterator[Figure]:
    for name, run in tuned_runs(data, scratch):
        detector, log = evidencekit.Detector(run), scratch / "log.csv"
        _log_of(name, data, detector).write_csv(log)
        wanted, encoded = evidencekit.predict(detector, log), detector.encode(detector.read(log))
        prompts = detector.encoder.prompts(encoded.patterns[encoded.pattern])
        new = sorted({said: at for at, said in reversed(list(enumerate(prompts)))}.values())[2:]
        timed, (header, *lines) = new[:: max(1, len(new) // TIMED_ROWS)], log.read_text().splitlines(keepends=True)
        log.write_text(header)
        command, given, waits = [COMMAND, "watch", run, log, "--restart"], [], []
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, **pipes) as watcher, log.open("a") as file:
            for end in sorted({*timed, *(at + 1 for at in timed), len(lines)}):
                time.sleep(0.02)
                start, first = time.perf_counter(), len(given)
                print(*lines[first:end], sep="", end="", file=file, flush=True)
                given += [json.loads(watcher.stdout.readline())["label"] for _ in range(end - first)]
                waits += [1000 * (time.perf_counter() - start)] * (first in timed)
            watcher.terminate()
        middle, late = np.quantile(waits, [0.5, 0.95])
        found = f"{late:.0f} ms at the 95th percentile and {middle:.0f} at the median, on {len(waits)} new prompts"
        yield Figure(f"{name}, watch from row to verdict", found, "at most 50 ms", late <= 50)
        same = np.mean([verdict.label == label for verdict, label in zip(wanted, given, strict=True)])
        yield at_least(f"{name}, watch's verdicts the same as predict's", same, 1, f" of {len(given):,} rows")


def qlora(data: Path, scratch: Path) -> Iterator[Figure]:
    run = built_substation(data, scratch / "substation-qlora")
    done = measure(COMMAND, "tune", run, "--qlora", "--overwrite")
    scores = [evidencekit.evaluate(own, full=True).macro_f1 for own in (run, next(tuned_runs(data, scratch))[1])]
    yield Figure("substation, QLoRA", f"macro-F1 {scores[0]:.3f} against LoRA's {scores[1]:.3f}, {done.seconds:.0f} s")


def retrieval(data: Path, scratch: Path) -> Iterator[Figure]:
    scored = evidencekit.evaluate(next(tuned_runs(data, scratch))[1], retrieval=True)
    for name, scores in ({"tuned": scored} | scored.baselines).items():
        yield Figure(f"substation, {name}", f"macro-F1 {scores.macro_f1:.3f}")


def questions(data: Path, scratch: Path) -> Iterator[Figure]:
    columns, run = {"question": "Questions", "answer": "Responses (base)"}, scratch / "questions"
    evidencekit.build_questions(data / "icsthreatqa", run, **columns, model=ANSWERING)
    evidencekit.tune(run)
    scored = evidencekit.evaluate(run, retrieval=True)
    for name, one in ({"tuned": scored} | scored.baselines).items():
        low, high = one.token_f1_interval
        found = f"token F1 {one.token_f1:.3f} ({low:.2f}-{high:.2f}), ROUGE-L {one.rouge_l:.3f}"
        yield Figure(f"ICSThreatQA, {scored.questions} questions, {name}", found)


if __name__ == "__main__":
    main(__doc__, building, tuning, scoring, serving, watching, qlora, retrieval, questions, reuse=True)
