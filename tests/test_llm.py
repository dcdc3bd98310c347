"""Tokens, packing, tuning and scoring, on tiny random models of each supported architecture."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import SMALL

import evidencekit
from evidencekit import InputError
from evidencekit.cases import Answer, Decision
from evidencekit.explainers.contributions import read_heads
from evidencekit.explainers.heatmaps import token_heatmaps
from evidencekit.llm.lessons import Lessons
from evidencekit.llm.models import check_model
from evidencekit.llm.optimizer import polar_factor
from evidencekit.llm.scoring import Reasoner
from evidencekit.llm.stopping import brier_parts, clearly_worse
from evidencekit.llm.tuning import Batch, Course, answer_loss, tune_adapter

# GPT-NeoX stands for the models that get a padded batch in place of a prefix tree.
ARCHITECTURES = ["gpt2", "llama", "qwen3", "gemma3_text", "gpt_neox"]
LABELS = ["normal", "Web Attack \u2013 XSS", "Web Attack \u2013 SQL"]
DECISION = Decision(
    "class",
    "Classify this event.",
    tuple(Answer(name, "attack" if k else "benign", "none") for k, name in enumerate(LABELS)),
)
CASES = [
    ("packets >400", "voltage <=215"),
    ("packets >400", "mode remote", "angle >5°"),
    ("µ leak >2 Ω",),
    ("power typical",),
]
REPORT = "B\nattack: yes\ntype: flood"


@pytest.fixture(scope="module", params=ARCHITECTURES)
def reasoner(request, tiny_model):
    return Reasoner.untuned(tiny_model(request.param), DECISION)


def row(reasoner, ids):
    return torch.tensor([ids], device=reasoner.model.device)


def test_each_span_holds_its_statement(reasoner):
    for statements, tokens in zip(CASES, reasoner.tokenizer.encode(CASES), strict=True):
        said = [reasoner.tokenizer.base.decode(tokens.ids[start:end]).strip(" ;") for start, end in tokens.spans]
        assert tuple(said) == statements


def test_a_prompt_has_one_bos_at_most_and_ends_where_the_answer_starts(reasoner):
    [tokens], kind = reasoner.tokenizer.encode(CASES[:1]), reasoner.model.config.model_type
    assert tokens.ids.count(0) == (kind in ("llama", "gemma3_text"))
    ending = {"qwen3": "</think>\n\n", "llama": "assistant\n", "gemma3_text": "assistant\n"}.get(kind, "<=215\n")
    assert reasoner.tokenizer.base.decode(tokens.ids).endswith(ending)


def test_packed_logits_are_those_of_separate_passes(reasoner):
    with torch.no_grad():
        alone = [reasoner.model(row(reasoner, t.ids)).logits[0, -1].cpu() for t in reasoner.tokenizer.encode(CASES)]
    assert reasoner.logits(CASES) == pytest.approx(torch.stack(alone)[:, reasoner.tokenizer.codes].numpy(), abs=1e-4)


def test_prompts_scored_one_by_one_reuse_openings_and_keep_their_logits(reasoner):
    singly = Reasoner(reasoner.model, reasoner.tokenizer)
    for case in [*CASES, *CASES[::-1], CASES[0][:1]]:
        assert singly.score_cases([case]) == pytest.approx(reasoner.logits([case]), abs=1e-4)


def test_a_batch_is_written_as_the_plain_model_writes_each_prompt(reasoner):
    prompts, base = [tokens.ids for tokens in reasoner.tokenizer.encode(CASES)], reasoner.tokenizer.base
    alone = [
        reasoner.model.generate(row(reasoner, ids), max_new_tokens=6, do_sample=False)[0, len(ids) :] for ids in prompts
    ]
    assert reasoner.write(prompts, 6) == [base.decode(ids, skip_special_tokens=True).strip() for ids in alone]


def test_heads_carry_what_the_models_own_attention_gives(reasoner, monkeypatch):
    monkeypatch.setattr("evidencekit.explainers.contributions.cpu_has_bfloat16", lambda: False)
    readings = read_heads(reasoner, CASES)
    assert np.array([reading.logits for reading in readings]) == pytest.approx(reasoner.logits(CASES), abs=1e-4)
    model = reasoner.model
    before = model.config._attn_implementation
    model.set_attn_implementation("eager")
    for reading, prompt in zip(readings, reasoner.tokenizer.encode(CASES), strict=True):
        with torch.no_grad():
            output = model(row(reasoner, prompt.ids), output_attentions=True, use_cache=True)
        weights, values = output.attentions[1][0, :, -1], output.past_key_values.layers[1].values[0]
        carried = (weights[..., None] * values.repeat_interleave(len(weights) // len(values), dim=0)).cpu()
        expected = np.array([carried[:, start:end].sum(dim=1) for start, end in prompt.spans])
        assert reading.carried[:, 1] == pytest.approx(expected, abs=1e-5)
    model.set_attn_implementation(before)


def test_packed_heatmaps_are_those_of_separate_passes(reasoner):
    model, prompts = reasoner.model, [tokens.ids for tokens in reasoner.tokenizer.encode(CASES)]
    before, maps = model.config._attn_implementation, token_heatmaps(model, prompts)
    assert model.config._attn_implementation == before
    model.set_attn_implementation("eager")
    for ids, found in zip(prompts, maps, strict=True):
        with torch.no_grad():
            output = model(row(reasoner, ids), output_attentions=True, output_hidden_states=True)
        weights, states = torch.cat(output.attentions).cpu(), torch.cat(output.hidden_states[1:]).cpu()
        assert found["attention"] == pytest.approx(weights[:, :, -1].mean(1).numpy(), abs=1e-5)
        entropy = -(weights * weights.clamp_min(1e-30).log()).sum(-1).mean(1)
        assert found["attention entropy"] == pytest.approx(entropy.numpy(), abs=1e-4)
        assert found["hidden norm"] == pytest.approx(states.norm(dim=-1).numpy(), rel=1e-4)


def test_the_loss_is_on_the_answer_and_its_end_alone(reasoner):
    tokenizer, model = reasoner.tokenizer, reasoner.model
    [prompt] = tokenizer.encode(CASES[:1])
    answer = tokenizer.completion(prompt, REPORT)
    assert tokenizer.base.decode(answer) == REPORT + "<eos>"
    loss, _ = answer_loss(
        model, model, tokenizer.codes, Batch([np.zeros(1)], [prompt.ids], np.eye(3)[[1]], {0: answer})
    )
    logits = model(row(reasoner, prompt.ids + answer)).logits[0, len(prompt.ids) - 1 : -1].cpu()
    each = torch.nn.functional.cross_entropy(logits, torch.tensor(answer), reduction="none")
    assert loss.item() == pytest.approx((each[0] + 0.1 * each[1:].mean()).item(), rel=1e-4)


def test_a_long_prompt_sheds_evidence_and_the_answer_is_never_cut(tiny_model, caplog):
    tokenizer = Reasoner.untuned(tiny_model("gpt2", max_position_embeddings=80), DECISION).tokenizer
    [prompt] = tokenizer.encode([("packets >400", *["voltage <=215"] * 40)])
    assert len(prompt.ids) < 80 and 1 < len(prompt.spans) < 41
    assert tokenizer.base.decode(prompt.ids).endswith("voltage <=215\n")
    assert tokenizer.completion(prompt, REPORT) == (tokenizer.codes[1],)
    assert "least useful evidence is left out" in caplog.text


@pytest.mark.parametrize("architecture", ARCHITECTURES[1:])
def test_each_architecture_learns_and_explains(architecture, tiny_model, log_file, tmp_path):
    job = evidencekit.run(log_file, tmp_path, label="label", preset=SMALL, model=tiny_model(architecture))
    assert job.evaluation.macro_f1 > 0.9
    assert job.explanations[0].heatmaps["attention"].reconstructed.shape[0] == 3


def test_tuning_stops_early_and_keeps_the_best_adapter(tiny_model):
    # Validation contradicts training, so it can only get worse.
    counts = np.array([[0, 9, 0], [0, 0, 9], [9, 0, 0], [9, 0, 0]])
    train, validation = Lessons(CASES, counts, {}), Lessons(CASES, np.roll(counts, 1, axis=1), {})
    untuned = Reasoner.untuned(tiny_model("gpt2"), DECISION)
    model, stopping = tune_adapter(
        untuned, [Course(DECISION, train, {}, validation)], replace(SMALL, steps=80, reports=0), seed=0
    )
    scores = {check["step"]: check["brier"] for check in stopping.history}
    assert stopping.kept_step == max(scores) - 30 < 50
    parts = brier_parts(Reasoner(model, untuned.tokenizer).logits(CASES), validation.counts * train.class_weights())
    assert parts.sum() == pytest.approx(scores[stopping.kept_step], abs=1e-4)


def test_one_odd_prompt_does_not_make_an_adapter_clearly_worse():
    best = np.full(50, 0.001)
    assert not clearly_worse(best + 0.3 * (np.arange(50) == 7), best)
    assert clearly_worse(best + 0.001 * (np.arange(50) % 2), best)


@pytest.mark.parametrize("shape", [(8, 64), (64, 8)])
def test_an_update_keeps_its_directions_and_loses_their_sizes(shape):
    update = 1e-6 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(update, full_matrices=False)
    small, large, none = polar_factor(torch.stack([update, -1e8 * update, torch.zeros(shape)]))
    assert torch.allclose(small, left @ right, atol=1e-3) and torch.allclose(large, -small, atol=1e-3)
    assert not none.any()


def test_a_model_that_is_not_causal_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "t5"}')
    with pytest.raises(InputError, match="not a causal language model"):
        check_model(str(tmp_path))
