"""What scoring and tuning are measured against: the plain model, llama.cpp's server and a stock `SFTTrainer`.

`python benchmarks/peers.py RUN` prints the scoring figures as JSON, for a process with other instruction sets.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from harness import per_second

import evidencekit
from evidencekit.llm.calibration import calibrate
from evidencekit.llm.lessons import Lessons
from evidencekit.llm.models import load_model
from evidencekit.llm.scoring import Reasoner
from evidencekit.llm.server import Server
from evidencekit.metrics import macro_f1

PROMPTS, PLAIN_PROMPTS = 1000, 320


def lessons(detector, split: str) -> Lessons:
    return Lessons.read(detector.folder.path / "dataset" / f"{split}.jsonl", detector.decision)


def distinct_prompts(detector) -> list[tuple[str, ...]]:
    """Of the held-out splits, in a random order."""
    said = sorted({*lessons(detector, "test").statements, *lessons(detector, "validation").statements})
    return [said[at] for at in np.random.default_rng(0).permutation(len(said))[:PROMPTS]]


def afresh(detector) -> Reasoner:
    """One that has been used once, and remembers no prompt."""
    reasoner = Reasoner(detector.reasoner.model, detector.reasoner.tokenizer)
    reasoner.score_cases(lessons(detector, "train").statements[:32])
    return reasoner


@torch.no_grad()
def plain_logits(reasoner: Reasoner, cases) -> np.ndarray:
    tokenizer, scored = reasoner.tokenizer, []
    for start in range(0, len(cases), 32):
        ids = [torch.tensor(tokens.ids) for tokens in tokenizer.encode(cases[start : start + 32])]
        parts = (ids, map(torch.ones_like, ids))
        padded, mask = (torch.nn.utils.rnn.pad_sequence(list(part), batch_first=True) for part in parts)
        logits = reasoner.model(input_ids=padded, attention_mask=mask, use_cache=False).logits
        scored.append(logits[range(len(ids)), mask.sum(dim=1) - 1][:, tokenizer.codes].numpy())
    return np.concatenate(scored)


def against_plain(detector) -> dict[str, float]:
    """Both score the same prompts. Few of them share less than many do, which is to the plain model's advantage."""
    cases, reasoner, plain = distinct_prompts(detector)[:PLAIN_PROMPTS], afresh(detector), []
    plain_logits(reasoner, cases[:32])
    theirs = per_second(lambda: plain.append(plain_logits(reasoner, cases)), len(cases))
    ours = per_second(lambda: reasoner.logits(cases), len(cases))
    given = (detector.calibration.probabilities(logits).argmax(axis=1) for logits in (plain[0], reasoner.logits(cases)))
    return {"ours": ours, "plain": theirs, "same": float(np.equal(*given).mean()), "prompts": len(cases)}


def product_gigaflops(dtype: torch.dtype) -> float:
    """The best that torch's two libraries reach on a large product."""
    x, weights = torch.randn(1024, 768).to(dtype), torch.randn(3072, 768).to(dtype)
    packed, size = torch.ops.mkldnn._reorder_linear_weight(weights, len(x)), 2 * len(x) * weights.numel() / 1e9
    ways = (lambda: x @ weights.T, lambda: torch.ops.mkldnn._linear_pointwise(x, packed, None, "none", [], ""))
    return max(per_second(way, size) for way in ways for _ in range(20))


def needed_gigaflops(reasoner: Reasoner, cases) -> float:
    """In the products of a GPT-2's layers: each distinct prefix once, and the last layer's end at the answers alone."""
    prompts, config = [tokens.ids for tokens in reasoner.tokenizer.encode(cases)], reasoner.model.config
    tokens = len({ids[:end] for ids in prompts for end in range(1, len(ids) + 1)})
    return 2 * config.n_embd**2 * (tokens * (12 * config.n_layer - 9) + 9 * len(prompts)) / 1e9


def server_rate(url: str, prompts, slots: int, at_once: int) -> float:
    """Sorted, so that its cache serves each shared prefix; and asked for the likeliest token alone, with no odds."""
    ordered = sorted(prompts)

    def send(slot: int) -> None:
        own = ordered[len(ordered) * slot // slots : len(ordered) * (slot + 1) // slots]
        for start in range(0, len(own), at_once):
            body = {"prompt": own[start : start + at_once], "n_predict": 1, "top_k": 1, "samplers": ["top_k"]}
            Server(url).call("completion", body)

    with ThreadPoolExecutor(slots) as clients:
        return per_second(lambda: list(clients.map(send, range(slots))), len(prompts))


def validation_f1(detector, logits: np.ndarray) -> float:
    """After calibration on the same cases, whichever model gave the logits."""
    counts = lessons(detector, "validation").counts
    fitted = calibrate(logits, counts, np.ones(counts.shape[1]), detector.decision.attacks)
    given = np.eye(counts.shape[1])[fitted.probabilities(logits).argmax(axis=1)]
    return float(macro_f1(counts.T @ given))


def stock_tuning(detector, goal: float, limit_s: float, scratch: Path) -> tuple[float, float]:
    """Its best validation F1 and its seconds, up to `goal` or `limit_s`. Time spent on checking it is not counted."""
    from datasets import Dataset, disable_progress_bars
    from transformers import PrinterCallback, TrainerCallback
    from trl import SFTConfig, SFTTrainer

    from evidencekit.llm.training import lora_config

    model, tokenizer = load_model(detector.model, tuning=True), detector.reasoner.tokenizer
    lines = map(json.loads, (detector.folder.path / "dataset" / "train.jsonl").read_text().splitlines())
    data = [{"prompt": one["prompt"], "completion": one["completion"]} for one in lines]
    checked = lessons(detector, "validation").statements

    class Check(TrainerCallback):
        best, spent, checks = 0.0, 0.0, 0

        def on_step_begin(self, *_, **__):
            self.start = time.perf_counter()

        def on_step_end(self, args, state, control, model, **_):
            self.spent += time.perf_counter() - self.start
            if self.spent > (self.checks + 1) * limit_s / 10:
                logits = Reasoner(model.eval(), tokenizer).logits(checked)
                self.best, self.checks = max(self.best, validation_f1(detector, logits)), self.checks + 1
                control.should_training_stop = self.best >= goal or self.spent >= limit_s

    settings = SFTConfig(
        output_dir=str(scratch / "stock"),
        max_steps=10**6,
        per_device_train_batch_size=16,
        learning_rate=1e-3,
        lr_scheduler_type="constant_with_warmup",
        warmup_steps=10,
        use_cpu=not torch.cuda.is_available(),
        bf16=model.dtype == torch.bfloat16,
        activation_checkpointing=False,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    disable_progress_bars()
    SFTTrainer._send_telemetry, check = lambda _: None, Check()
    lora = lora_config(detector.preset, model.config.model_type)
    trainer = SFTTrainer(model, settings, None, Dataset.from_list(data), None, tokenizer.base, peft_config=lora)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(check)
    trainer.train()
    return check.best, check.spent


if __name__ == "__main__":
    torch.backends.mkldnn.enabled = sys.argv[2:] != ["--no-onednn"]
    print(json.dumps(against_plain(evidencekit.Detector(sys.argv[1]))))
