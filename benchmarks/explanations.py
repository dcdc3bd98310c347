"""Measure the explanations on held-out cases, and print each figure beside its target.

python benchmarks/explanations.py --data DIR [--only NAME...] [--keep FOLDER]

DIR/ids holds the public data sets that docs/benchmarks.md lists. Run it on an idle machine, with the model downloaded.
Tuned runs already in FOLDER, such as those of main_job.py, are reused.
"""

import json
import re
import resource
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import datetime
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
import torch
import transformers
from captum.attr import FeatureAblation, LLMAttribution, TextTemplateInput
from harness import SPECS, Figure, at_least, main, per_second, substation_folds
from playwright.sync_api import sync_playwright

import evidencekit
from evidencekit.cases import CODES, Answer, Decision
from evidencekit.explainers.contributions import read_heads
from evidencekit.explainers.faithfulness import ablation_falls, measure, rank_correlation, rankable
from evidencekit.explainers.heatmaps import token_heatmaps
from evidencekit.explainers.incidents import find_incidents
from evidencekit.llm.models import load_tokenizer
from evidencekit.llm.scoring import Reasoner
from evidencekit.llm.tokens import Frame, Tokenizer
from evidencekit.presets import PRESETS
from evidencekit.prompt import render
from evidencekit.tables.spec import load_spec
from evidencekit.tables.splits import TEST
from evidencekit.testbed import SPEC, simulate_microgrid
from evidencekit.workflows.explainer import MAP, explainer_of, heads_of, layer_maps, sample_prompts

PROMPTS, PEER_PROMPTS = 250, 12
HELD_OUT = ["flow_rule_flooding", "flow_table_overflow"]


def tuned(data: object, run: Path, **options: object) -> evidencekit.Detector:
    evidencekit.build(data, run, **options)
    evidencekit.tune(run)
    return evidencekit.Detector(run)


def peer_attribution(detector: evidencekit.Detector, case: object, answer: int) -> None:
    """captum's own way with a language model, on the same merged model, in its default settings."""
    tokenizer = detector.reasoner.tokenizer
    frame = tokenizer.frame

    def template(*said: str) -> str:
        return frame.head + render(detector.decision, tuple(filter(None, said))).text.rstrip() + frame.tail

    peer = LLMAttribution(FeatureAblation(detector.reasoner.model), tokenizer.base)
    with torch.no_grad():
        peer.attribute(TextTemplateInput(template, list(case.statements)), target=CODES[answer])


def faithfulness(name: str, detector: evidencekit.Detector) -> Iterator[Figure]:
    fitted, heads, labels = explainer_of(detector), heads_of(detector), detector.decision.labels
    index, judged = sample_prompts(detector, TEST, PROMPTS)
    found = zip(detector.encoder.cases(detector.stored[0], index), judged.verdicts, strict=True)
    cases, answers = zip(*((case, labels.index(label)) for case, label in found if rankable(case)), strict=True)

    # A new reasoner remembers no prompt, so nothing below is served from earlier work.
    detector.reasoner = replace(detector.reasoner)
    layer_maps(detector, heads, cases[:20], answers[:20])
    maps: list[np.ndarray] = []
    ours = per_second(lambda: maps.extend(layer_maps(detector, heads, cases, answers)), len(cases))
    batched = per_second(lambda: ablation_falls(cases, answers, detector.log_odds), len(cases))
    some = range(0, len(cases), max(1, len(cases) // PEER_PROMPTS))
    peer = per_second(lambda: [peer_attribution(detector, cases[at], answers[at]) for at in some], len(some))

    scores = measure([layers.sum(axis=0) for layers in maps], cases, answers, detector.encoder, detector.log_odds)
    items = np.mean([sum(case.ablatable) for case in cases])
    yield at_least(
        f"{name}: map's rank correlation", scores.correlation, 0.75, f" on {len(cases)} prompts of {items:.1f} items"
    )
    yield at_least(f"{name}: map's top item", scores.top_item, 0.85)
    yield at_least(f"{name}: speed over captum", ours / peer, 10, f" ({ours:.1f} against {peer:.2f} cases/s)")
    yield at_least(f"{name}: speed over batched ablation", ours / batched, 4, f" ({batched:.1f} cases/s)")
    for method, own in fitted.faithfulness.items():
        yield Figure(
            f"{name}: the run's own sample, {method}",
            f"correlation {own.correlation:.2f}, top item {own.top_item:.2f}, falls {own.fall_benign:.2f} and "
            f"{own.fall_removed:.2f}, {own.cases} prompts",
        )
    tree, heat = fitted.rules_fidelity, fitted.heat_fidelity
    more = f" with {fitted.rules.leaves} leaves (macro-F1 {tree.macro_f1:.3f}; the tree on heat {heat.cases:.3f})"
    yield Figure(
        f"{name}: operator's tree",
        f"{tree.cases:.3f}{more}",
        "at least 0.97 with at most 32 leaves",
        tree.cases >= 0.97 and fitted.rules.leaves <= 32,
    )

    model = transformers.AutoModelForCausalLM.from_config(detector.reasoner.model.config).eval()
    trained, detector.reasoner = detector.reasoner, Reasoner(model, detector.reasoner.tokenizer)
    randomised = layer_maps(detector, heads, cases[:60], answers[:60])
    detector.reasoner = trained
    alike = np.mean(
        [
            rank_correlation(*(layers.sum(axis=0)[case.ablatable] for layers in pair))
            for case, *pair in zip(cases, maps, randomised, strict=False)
        ]
    )
    yield Figure(f"{name}: {MAP} against that of random weights", f"correlation {alike:.2f}", "under 0.5", alike < 0.5)


def held_out_incidents(detector: evidencekit.Detector) -> list:
    encoded, side = detector.stored
    test = np.flatnonzero(side == TEST)
    found = find_incidents(encoded.rows, test, detector.verdicts(encoded, test, None))
    return [incident for incident in found if incident.kind == "attack"]


def substation(data: Path, scratch: Path) -> Iterator[Figure]:
    fold, train, test = next(substation_folds(data))
    detector = tuned(train, scratch / f"substation-{fold}", spec=SPECS / "qut_goose.toml", test=test)
    yield from faithfulness("substation (simulated)", detector)
    first = {incident.source: incident.case for incident in reversed(held_out_incidents(detector))}
    named = []
    for explanation in evidencekit.explain(detector, cases=list(first.values())):
        account = Path(explanation.case.source).with_name("Attack description.txt")
        # The authors name the attacked relay as IED_XFMR1, mal_Pub_XFMR2 and so on.
        if account.exists() and (relay := re.search(r"(?:IED|Pub)_(XFMR\d|FDR)", account.read_text(errors="replace"))):
            named.append(relay[1] in explanation.assets[0].name)
    yield Figure(
        "substation (simulated): a run's first incident names the authors' relay", f"{sum(named)} of {len(named)}"
    )


def sdn(data: Path, scratch: Path) -> Iterator[Figure]:
    table, page = data / "sdn-ddos/dataset_sdn.zip", scratch / "sdn.html"
    yield from faithfulness("SDN (emulated)", tuned(table, scratch / "sdn", label="label"))
    seconds = 1 / per_second(lambda: evidencekit.explain(scratch / "sdn", table, report=page), 1)
    yield Figure("SDN (emulated): a page of all its rows", f"{seconds:.0f} s, {page.stat().st_size / 1e6:.1f} MB")
    if chromium := shutil.which("chromium"):
        with sync_playwright() as playwright:
            tab = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
            opening = 1 / per_second(lambda: tab.goto(page.resolve().as_uri()), 1)
            filtering = 1 / per_second(lambda: (tab.fill("#search", "10.0.0.7"), tab.inner_text("#list")), 1)
            value = f"{tab.inner_text('h1')}, opens in {opening:.2f} s, filters in {filtering:.2f} s"
        yield Figure("SDN (emulated): that page in Chromium", value)


def microgrid(scratch: Path) -> Path:
    return simulate_microgrid(seed=0).save(scratch / "microgrid")


def testbed(_: Path, scratch: Path) -> Iterator[Figure]:
    table = microgrid(scratch)
    detector = tuned(table, scratch / "testbed", spec=SPEC)
    yield from faithfulness("testbed (simulated)", detector)
    incidents = held_out_incidents(detector)
    attacks = [event for event in json.loads(table.with_name("truth.json").read_text()) if event["attack"]]
    detected = []
    for attack in attacks:
        start, end = (datetime.fromisoformat(attack[edge]).timestamp() for edge in ("start", "end"))
        during = (one for one in incidents if one.start <= end and one.end >= start and one.label == attack["event"])
        if first := next(during, None):
            detected.append((attack["host"], first.case))
    explained = evidencekit.explain(
        detector, cases=[case for _, case in detected], topology=table.with_name("topology.json")
    )
    right = [one.assets[0].name == host for one, (host, _) in zip(explained, detected, strict=True)]
    yield at_least(
        "testbed (simulated): attacked host named first", np.mean(right), 0.9, f" of {len(right)} detected attacks"
    )
    real = sum(
        any(
            one.asset.startswith(attack["host"])
            and one.start <= datetime.fromisoformat(attack["end"]).timestamp()
            and one.end >= datetime.fromisoformat(attack["start"]).timestamp()
            for attack in attacks
        )
        for one in incidents
    )
    yield Figure("testbed (simulated): attack incidents that are on a host under attack", f"{real} of {len(incidents)}")
    generated = [one.generated for one in evidencekit.explain(detector, top=20, generate=True)]
    checked, rejected = (sum(len(getattr(one, part)) for one in generated) for part in ("checked", "rejected"))
    yield Figure("testbed (simulated): generated claims that pass the check", f"{checked} of {checked + rejected}")


def unseen(_: Path, scratch: Path) -> Iterator[Figure]:
    detector = tuned(microgrid(scratch), scratch / "unseen", spec=load_spec(SPEC).but(holdout=HELD_OUT))
    scores = evidencekit.evaluate(detector, full=True)
    wrong = f" of {scores.unseen.cases}; {scores.unseen.sure_wrong_type:.3f} get a known type with no review"
    yield at_least("testbed (simulated): held-out types flagged", scores.unseen.flagged, 0.8, wrong)
    flagged = scores.benign.flagged
    yield Figure("testbed (simulated): benign cases flagged", f"{flagged:.3f}", "at most 0.05", flagged <= 0.05)


def nsl(data: Path, scratch: Path) -> Iterator[Figure]:
    files = [data / "nsl-kdd" / name for name in ("KDDTrain+_20Percent.txt.gz", "KDDTest+.txt.gz")]
    # The spec's five families would hide the labels that only the test file has.
    spec = load_spec(SPECS / "nsl_kdd.toml").but(classes={})
    scores = evidencekit.evaluate(tuned(files[0], scratch / "nsl", spec=spec, test=files[1]))
    yield Figure(
        "NSL-KDD: test-only labels flagged",
        f"{scores.unseen.flagged:.3f} of {scores.unseen.cases}; {scores.unseen.sure_wrong_type:.3f} get a known type "
        f"with no review; {scores.benign.flagged:.3f} of benign cases are flagged",
    )


def anomalies(_: Path, scratch: Path) -> Iterator[Figure]:
    table = simulate_microgrid(seed=0).table
    past = pl.col("episode") <= 96
    table.filter(past, label="normal").drop("label").write_csv(scratch / "normal.csv")
    table.filter(~past).drop("label").write_csv(scratch / "new.csv")
    evidencekit.find_anomalies(
        scratch / "new.csv", scratch / "anomalies", baseline=scratch / "normal.csv", spec=SPEC, overwrite=True
    )
    raised = [verdict.label == "anomaly" for verdict in evidencekit.predict(scratch / "anomalies", scratch / "new.csv")]
    rows = table.filter(~past).with_columns(raised=pl.Series(raised))
    attacks = rows.filter(pl.col("label") != "normal").group_by("episode", "host", "label").agg(pl.col("raised").any())
    yield Figure(
        "testbed (simulated), no labels",
        f"{attacks['raised'].sum()} of {attacks.height} attacks raise an anomaly on their host; "
        f"{rows.filter(label='normal')['raised'].mean():.4f} of normal rows do",
    )


def _peaks() -> tuple[int, float, float]:
    """The prompt's tokens, and the peak memory in GB after scoring it and after explaining it too."""
    base = load_tokenizer(PRESETS["cpu"].model)
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.LlamaConfig(vocab_size=len(base), num_hidden_layers=30, max_position_embeddings=4096, **sizes)
    decision = Decision(
        "class", "Classify this event.", (Answer("normal", "benign", "none"), Answer("dos", "attack", "host"))
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    reasoner = Reasoner(model, Tokenizer(base, Frame.of(base), decision, 4096))
    said = tuple(f"sensor {at} >{at}" for at in range(100, 508))
    [prompt] = reasoner.tokenizer.encode([said])

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9

    reasoner.logits([said])
    scoring = peak()
    # These are the passes of an explanation that keep anything. Ablations and counterfactuals only score.
    kept = read_heads(reasoner, [said]), token_heatmaps(model, [prompt.ids])
    assert kept[0][0].carried.shape[:3] == (len(said), 30, 9)
    return len(prompt.ids), scoring, peak()


def memory(_: Path, __: Path) -> Iterator[Figure]:
    # A process's peak is inherited by those that it spawns, so this part is first.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        tokens, scoring, explaining = process.submit(_peaks).result()
    value = f"{explaining - scoring:.2f} GB over {scoring:.2f} GB, at {tokens} tokens"
    yield Figure("random Llama, memory to explain", value, "at most 1 GB more", explaining - scoring <= 1)


if __name__ == "__main__":
    main(__doc__, memory, substation, sdn, testbed, unseen, nsl, anomalies, reuse=True)
