"""The fusion detector, from a user's files to verdicts, warnings, pages and a reasoner."""

import json
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from conftest import make_log

import evidencekit
from evidencekit.cases import Answer, Decision
from evidencekit.classifiers.fusion.alarms import Watch
from evidencekit.classifiers.fusion.detector import Judged
from evidencekit.classifiers.fusion.encoders import Bert
from evidencekit.classifiers.fusion.network import FusionNetwork
from evidencekit.classifiers.fusion.sizes import SIZES
from evidencekit.classifiers.fusion.words import fit_tokenizer, tokenise
from evidencekit.errors import InputError
from evidencekit.tables.rows import Rows

RELAYS = ["north", "south", "east"]
TOPOLOGY = {
    "nodes": [{"id": "hub", "kind": "switch"}, *({"id": name.title(), "kind": "relay"} for name in RELAYS)],
    "links": [{"from": "hub", "to": name} for name in RELAYS],
}


def make_site(seed=0, episodes=12):
    """Each attack shows in one modality only. A login shows only in the order of a message's words."""
    log, rng = make_log(seed, episodes).drop("src_ip", "mode"), np.random.default_rng(seed)
    at = np.arange(len(log))
    login = (at % 3 == (at // 90 + 2) % 3) & (at % 90 // 3 >= 10) & (at % 90 // 3 < 20)
    words = np.where(login, "guest signed in as root", "root signed in as guest")
    message = [f"{line} on {rng.integers(10**6)}" for line in words]
    return log.with_columns(
        message=pl.Series(message), label=pl.when(pl.Series(login)).then(pl.lit("login")).otherwise("label")
    )


def saved(path, table):
    table.write_csv(path)
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fusion")
    (folder / "map.json").write_text(json.dumps(TOPOLOGY))
    options = {"label": "label", "topology": folder / "map.json", "window": 3, "effort": 0.5}
    found = evidencekit.fusion_train(folder / "run", saved(folder / "site.csv", make_site(0, 24)), **options)
    return evidencekit.FusionDetector(folder / "run"), found, options


@pytest.fixture
def detector(trained):
    return trained[0]


def odds(verdicts):
    return np.array([list(verdict.probabilities.values()) for verdict in verdicts])


def test_only_the_modalities_together_tell_every_class(trained):
    _, found, _ = trained
    kinds = {"network": "traffic", "power": "measurements", "logs": "logs", "topology": "topology"}
    assert kinds.items() <= found.encoders.items()
    assert (
        found.scores.macro_f1 > 0.95 and max(found.alone[name].macro_f1 for name in kinds if name != "topology") < 0.8
    )
    assert found.alone["logs"].per_class["login"].recall > 0.9
    assert all(sum(row.values()) == pytest.approx(1) for row in found.weights.values())
    assert found.warnings.warned == found.warnings.incidents > 0 and found.warnings.lead is None
    assert 2 <= found.warnings.delay <= 3 and found.warnings.false_alarms == 0
    [flood] = [one for one in found.timelines if one.label == "flood"]
    assert flood.responses["network"] <= 4 and flood.responses["power"] is None


def test_later_rows_the_label_and_the_order_of_ties_change_no_verdict(detector, tmp_path):
    site = make_site(7, 1)
    whole = odds(evidencekit.fusion_predict(detector, saved(tmp_path / "a.csv", site)))
    early = site.head(45).drop("label").with_row_index("at").sort("time", "relay")
    given = evidencekit.fusion_predict(detector, saved(tmp_path / "b.csv", early.drop("at")))
    assert odds(given) == pytest.approx(whole[early["at"]], abs=1e-5)


def test_watch_gives_what_predict_does(detector, tmp_path):
    site, given = make_site(7, 2), []
    for rows in (1, 2, 40, 41, 180):
        given += evidencekit.watch(
            detector, saved(tmp_path / "a.csv", site.head(rows)), once=True, state=tmp_path / "s"
        )
    wanted = evidencekit.fusion_predict(detector, tmp_path / "a.csv")
    assert odds(given) == pytest.approx(odds(wanted), abs=1e-5)
    assert [one.outlook.risk for one in given] == pytest.approx([one.outlook.risk for one in wanted], abs=1e-5)


def test_a_modality_may_be_absent_for_a_moment_or_from_a_file(detector, tmp_path):
    site = make_site(7, 1)
    gap = site.with_columns(pl.when(pl.int_range(90) > 20).then("voltage [V]"))
    for name, table in {"gap": gap, "none": site.drop("voltage [V]")}.items():
        flooded = evidencekit.fusion_predict(detector, saved(tmp_path / f"{name}.csv", table))[18]
        assert flooded.label == "flood" and flooded.modalities["power"] is None
        assert sum(one.weight for one in flooded.modalities.values() if one) == pytest.approx(1, abs=1e-3)
        assert "power is absent, as it never was in training" in flooded.review
    unlogged = evidencekit.fusion_predict(detector, saved(tmp_path / "unlogged.csv", site.drop("message")))
    assert all(one.modalities["logs"] is None and one.needs_review for one in unlogged)
    with pytest.raises(InputError, match="has no column"):
        evidencekit.fusion_predict(detector, saved(tmp_path / "other.csv", site.select("time", "relay")))


def test_the_commands_keep_a_users_text_as_text(detector, tmp_path, cli):
    hostile, run = "=<script>alert(1)</script>$\\frac{$", shutil.copytree(detector.folder.path, tmp_path / "moved")
    file = saved(tmp_path / "a.csv", make_site(7, 1).with_columns(pl.col("relay").replace("north", hostile)))
    status, out, _ = cli("fusion", "predict", run, file, "--report", tmp_path / "page.html")
    line, page = json.loads(out.splitlines()[42]), (tmp_path / "page.html").read_text()
    assert (status, line["label"], line["asset"], line["level"]) == (0, "flood", hostile, "critical")
    assert line["modalities"]["network"]["label"] == "flood" and line["modalities"]["topology"] is None
    assert "&lt;script&gt;" in page and "<script" not in page and page.count("<img") >= 3
    assert evidencekit.outputs(run, file)["channel"][0] == f"./{hostile}"
    assert "fusion predict" in cli("predict", run, file)[2]


def test_no_line_can_spell_a_special_token():
    tokenizer = fit_tokenizer(pl.Series(["[CLS] [PAD] open"] * 3))
    tokens = tokenise(tokenizer, pl.Series(["[CLS] [PAD] [UNK] never", None]), 12)
    assert not {0, 2} & set(tokens[0, :10].tolist()) and not tokens[1].any()


def test_a_message_gives_away_neither_its_label_nor_an_address(tmp_path):
    log = make_log()
    noted = log.select("noise", "label", note=pl.format("ticket {} closed as {}", "packets", "label"))
    logged = noted.with_columns(line=pl.format("link {} from {} up", pl.int_range(pl.len()), pl.lit(log["src_ip"])))
    found = evidencekit.fusion_train(tmp_path / "run", saved(tmp_path / "a.csv", logged), label="label", effort=0.1)
    assert "Left out as a leak: note (a second label)." in found.notes and found.likeliest.macro_f1 < 0.5
    assert found.warnings is None and any(note.startswith("Read as text: line") for note in found.notes)


@pytest.mark.parametrize(("old", "new"), [('"bias": [', '"bias": [1,'), ('"derivation": "step"', '"derivation": "x"')])
def test_a_run_whose_parts_do_not_fit_is_called_damaged(detector, tmp_path, old, new):
    file = shutil.copytree(detector.folder.path, tmp_path / "run") / "fusion-model/detector.json"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(InputError, match="missing or damaged"):
        evidencekit.FusionDetector(tmp_path / "run")


def test_a_run_is_reused_and_the_same_seed_repeats_it(trained, tmp_path):
    detector, found, options = trained
    site = detector.folder.path.with_name("site.csv")
    assert evidencekit.fusion_train(detector.folder.path, site, **options) == found
    with pytest.raises(InputError, match="differs in its effort"):
        evidencekit.fusion_train(detector.folder.path, site, **options | {"effort": 0.01})
    for name in "ab":
        evidencekit.fusion_train(tmp_path / name, site, **options | {"effort": 0.01})
    assert len({(tmp_path / name / "for-reasoner/outputs.csv").read_text() for name in "ab"}) == 1


def test_a_reasoner_is_told_the_probabilities_and_the_weights(detector, small_reasoner, tmp_path):
    run, outputs = tmp_path / "reasoner", detector.folder.path / "for-reasoner/outputs.csv"
    summary = evidencekit.build_ensemble(outputs, run, benign="normal", preset=small_reasoner)
    evidence = summary.evidence["final_class"]
    assert "fusion confidence" in evidence["fusion"] and "logs weight" in evidence["signal"]
    evidencekit.tune(run)
    evidencekit.outputs(detector.folder.path, saved(tmp_path / "a.csv", make_site(7, 1)), tmp_path / "new.csv")
    [explained] = evidencekit.explain(run, tmp_path / "new.csv", rows=[31])
    cited = {item["id"]: item for item in explained.to_json()["evidence"]}
    assert explained.verdict.label == "flood" and any("network:flood" in json.dumps(item) for item in cited.values())


def test_the_papers_size_comes_from_the_same_definition(detector):
    contents, size = detector.fusion.contents, SIZES["paper"]
    shape = replace(contents.shape, size=size, bert=Bert.new(size, 30_522, 3))
    with torch.device("meta"):
        network = FusionNetwork(shape, contents.layout)
    assert (network.attention.num_heads, network.attention.head_dim, network.classifier[0].out_features) == (
        16,
        32,
        2048,
    )
    assert 140e6 < sum(weights.numel() for weights in network.parameters()) < 175e6


def test_a_pretrained_bert_is_kept_in_the_run(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "guest", "root", "sign", "##ed", "in", "as", "on"]
    transformers.BertTokenizer({word: at for at, word in enumerate(words)}).save_pretrained(tmp_path / "bert")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    (bert := transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes))).save_pretrained(
        tmp_path / "bert"
    )
    site = saved(tmp_path / "site.csv", make_site().drop("time", "relay", "episode"))
    assert (
        evidencekit.fusion_train(tmp_path / "run", site, label="label", bert=tmp_path / "bert", effort=0.02).window == 1
    )
    shutil.rmtree(tmp_path / "bert")
    fusion = evidencekit.FusionDetector(tmp_path / "run").fusion
    own = fusion.network.encoders[fusion.contents.shape.modalities.index("logs")].bert
    assert own.embeddings.word_embeddings.weight.equal(bert.embeddings.word_embeddings.weight)
    assert tokenise(fusion.tokenizer, pl.Series(["signed [CLS]"]), 6).tolist() == [[7, 8, 1, 1, 1, 0]]


def test_delay_lead_and_false_alarms_of_a_course_worked_by_hand():
    threat = np.zeros(361)
    threat[[*range(10, 14), *range(100, 120)]] = 1
    about = pl.DataFrame({"row": range(361)}).with_columns(
        time=10.0 * pl.col("row"), source=pl.lit("a"), group=pl.lit(""), entity=pl.lit("")
    )
    decision = Decision("class", "", (Answer("normal", "benign", ""), Answer("dos", "attack", "")))
    index = np.arange(361)
    watch = Watch(Rows(about, {}, {}), index, Judged(np.column_stack([1 - threat, threat]), {}, {}, {}), decision)
    threatened = np.isin(index, [*range(99, 120), *range(200, 210)])
    found = watch.warnings(threatened, threatened & (index >= 110))
    assert (found.incidents, found.warned, found.delay, found.lead, found.false_alarms_an_hour) == (2, 1, 30, 80, 1)


def test_without_data_it_trains_on_the_staged_testbed(tmp_path, cli):
    status, out, _ = cli("fusion", "train", "--out", tmp_path / "run", "--episodes", 12, "--effort", 0.1)
    assert status == 0 and "simulated test windows" in out and "topology alone" in out
    page = (tmp_path / "run/report.html").read_text()
    assert "simulated test windows" in page and page.count("<img") == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--label", "label"], "No data was given"),
        (["DATA", "--label", "label", "--size", "huge"], "compact, paper"),
        (["DATA", "--label", "label", "--episodes", "20"], "--episodes is for simulated data"),
        (["DATA", "--label", "label", "--bert", "any"], "no column holds messages"),
        (["DATA", "--label", "label", "--topology", "MAP"], "no two of the data's entities"),
    ],
)
def test_bad_input_gets_one_sentence(words, message, log_file, tmp_path, cli):
    (tmp_path / "map.json").write_text('{"nodes": [{"id": "west", "kind": "relay"}]}')
    given = [{"DATA": log_file, "MAP": tmp_path / "map.json"}.get(word, word) for word in words]
    status, _, error = cli("fusion", "train", "--out", tmp_path / "run", *given)
    assert status == 2 and message in error
