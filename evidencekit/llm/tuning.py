"""LoRA tuning through trl and peft, with loss on the answer only (equations 8 to 11)."""

from collections.abc import Mapping
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from peft.helpers import disable_input_dtype_casting
from transformers import PrinterCallback, set_seed
from transformers.pytorch_utils import Conv1D
from trl import SFTConfig, SFTTrainer

from evidencekit.cases import Statements, Variation
from evidencekit.llm.lessons import Curriculum, Lessons
from evidencekit.llm.optimizer import AdapterMuon
from evidencekit.llm.packing import Ids, forward, pack
from evidencekit.llm.scoring import Reasoner, code_logits
from evidencekit.llm.stopping import EarlyStopping, brier_parts
from evidencekit.llm.tokens import Tokenizer
from evidencekit.presets import Preset
from evidencekit.progress import progress_bar

_CHECKED_PROMPTS = (80, 200)
_REPORT_WEIGHT = 0.1


@dataclass(frozen=True)
class Batch:
    """`completions` holds the report's tokens for the cases that carry one, by position in the batch."""

    lessons: np.ndarray
    prompts: list[Ids]
    targets: np.ndarray
    completions: dict[int, Ids]


class Batches:
    """The trainer's collator. It draws from the curriculum, so the trainer's dataset only counts the steps."""

    def __init__(self, lessons: Lessons, curriculum: Curriculum, tokenizer: Tokenizer, preset: Preset) -> None:
        self._lessons, self.curriculum, self._tokenizer, self._preset = lessons, curriculum, tokenizer, preset

    def __call__(self, _: object) -> dict[str, Batch]:
        drawn, rng = self.curriculum.draw(self._preset.batch), self.curriculum.rng
        prompts = self._tokenizer.encode([self.curriculum.statements[lesson] for lesson in drawn])
        targets, completions = self.curriculum.targets[drawn], {}
        # Only a real case has a report.
        reported = (drawn < len(self._lessons.statements)) & (rng.random(len(drawn)) < self._preset.reports)
        for at in np.flatnonzero(reported).tolist():
            odds = targets[at] * (self._lessons.counts[drawn[at]] > 0)
            answer = int(rng.choice(len(odds), p=odds / odds.sum()))
            completions[at] = self._tokenizer.completion(prompts[at], self._lessons.completions[drawn[at], answer])
        return {"batch": Batch(drawn, [prompt.ids for prompt in prompts], targets, completions)}


def answer_loss(model: Any, base: Any, codes: list[int], batch: Batch) -> tuple[torch.Tensor, np.ndarray]:
    """Cross-entropy over the whole vocabulary on each code, and more lightly on reports; and each lesson's error."""
    sequences = [prompt + batch.completions.get(at, ())[:-1] for at, prompt in enumerate(batch.prompts)]
    verdicts = [(at, len(prompt) - 1) for at, prompt in enumerate(batch.prompts)]
    words = {
        (at, len(batch.prompts[at]) + k): token
        for at, ids in batch.completions.items()
        for k, token in enumerate(ids[1:])
    }
    output = forward(model, base.get_output_embeddings(), pack(base, sequences), verdicts + list(words))
    logs = output.logits[0].float().log_softmax(dim=-1)
    answers = logs[: len(verdicts), codes]
    targets = torch.as_tensor(batch.targets).to(answers)
    loss = -(targets * answers).sum(dim=1).mean()
    if words:
        loss = loss + _REPORT_WEIGHT * torch.nn.functional.nll_loss(
            logs[len(verdicts) :], torch.tensor(list(words.values()), device=logs.device)
        )
    return loss, (answers.detach().softmax(dim=1) - targets).abs().sum(dim=1).cpu().numpy() / 2


class _VerdictTrainer(SFTTrainer):
    codes: list[int]

    def compute_loss(self, model: Any, inputs: dict[str, Batch], *_: Any, **__: Any) -> torch.Tensor:
        # Dropout is off, since these runs are too short to need it. Checkpointing works only in training mode.
        if not self.args.activation_checkpointing:
            model.eval()
        loss, errors = answer_loss(model, self.model, self.codes, inputs["batch"])
        self.data_collator.curriculum.record(inputs["batch"].lessons, errors)
        return loss

    def _send_telemetry(self) -> None:
        """trl reports each run to the Hub. A security site's tuning is nobody else's business."""


def tune_adapter(
    reasoner: Reasoner,
    train: Lessons,
    variations: Mapping[Statements, Variation],
    validation: Lessons,
    preset: Preset,
    seed: int,
) -> tuple[Any, EarlyStopping]:
    """The peft model with the kept adapter, and the validation checks. The reasoner's model is changed in place."""
    set_seed(seed)
    tokenizer = reasoner.tokenizer
    if reasoner.model.device.type == "cpu":
        # With a mask of its own and a backward pass, the fused kernel is the slower one on a CPU.
        reasoner.model.set_attn_implementation("eager")
    transposed = any(isinstance(module, Conv1D) for module in reasoner.model.modules())
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        r=preset.rank,
        lora_alpha=2 * preset.rank,
        target_modules="all-linear",
        fan_in_fan_out=transposed,
    )
    model = get_peft_model(reasoner.model, lora)
    # A short run checks fewer prompts, or it would spend as long checking as learning.
    statements, counts = validation.sample(int(np.clip(preset.steps // 2, *_CHECKED_PROMPTS)), seed)
    checked, weights = [tokens.ids for tokens in tokenizer.encode(statements)], counts * train.class_weights()

    def check() -> np.ndarray:
        return brier_parts(code_logits(model, tokenizer.codes, checked), weights)

    on_gpu = model.device.type == "cuda"
    optimizer = AdapterMuon((adapter for adapter in model.parameters() if adapter.requires_grad), preset.learning_rate)
    with TemporaryDirectory(prefix="evidencekit-") as scratch, progress_bar("Tuning", preset.steps) as advance:
        settings = SFTConfig(
            output_dir=scratch,
            max_steps=preset.steps,
            per_device_train_batch_size=1,
            lr_scheduler_type="linear",
            warmup_steps=preset.steps // 20,
            max_length=None,
            use_cpu=not on_gpu,
            bf16=model.dtype == torch.bfloat16,
            activation_checkpointing=on_gpu,
            dataset_kwargs={"skip_prepare_dataset": True},
            remove_unused_columns=False,
            dataloader_pin_memory=False,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
            seed=seed,
        )
        stopping = EarlyStopping(check, advance)
        trainer = _VerdictTrainer(
            model=model,
            args=settings,
            data_collator=Batches(train, Curriculum(train, variations, preset.varied, seed), tokenizer, preset),
            train_dataset=Dataset.from_dict({"step": range(preset.steps)}),
            processing_class=tokenizer.base,
            callbacks=[stopping],
            optimizers=(optimizer, None),
        )
        trainer.codes = tokenizer.codes
        trainer.remove_callback(PrinterCallback)
        # Autocast sets the precision; peft would first copy every layer's input to float32.
        with disable_input_dtype_casting(model, active=settings.bf16):
            trainer.train()
    set_peft_model_state_dict(model, stopping.kept)
    return model.eval(), stopping
