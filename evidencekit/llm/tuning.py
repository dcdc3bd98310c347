"""LoRA tuning through trl and peft, with loss on the answer only (equations 8 to 11)."""

from collections.abc import Mapping, Sequence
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

from evidencekit.cases import Decision, Statements, Variation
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
class Course:
    """What a model is taught of one decision, which gets `weight` parts of each batch."""

    decision: Decision
    train: Lessons
    variations: Mapping[Statements, Variation]
    validation: Lessons
    weight: float = 1.0


@dataclass(frozen=True)
class Batch:
    """`completions` holds the report's tokens for the cases that carry one, by position in the batch."""

    lessons: list[np.ndarray]
    """Those of each course in turn."""
    prompts: list[Ids]
    targets: np.ndarray
    completions: dict[int, Ids]


class Batches:
    """The trainer's collator. It draws from the curricula, so the trainer's dataset only counts the steps."""

    def __init__(self, courses: Sequence[Course], tokenizers: Sequence[Tokenizer], preset: Preset, seed: int) -> None:
        self._courses, self._tokenizers, self._preset = courses, tokenizers, preset
        self._curricula = [Curriculum(course.train, course.variations, preset.varied, seed) for course in courses]
        # Every decision's codes are the first letters of the same alphabet.
        self.codes = max((tokenizer.codes for tokenizer in tokenizers), key=len)

    def __call__(self, _: object) -> dict[str, Batch]:
        lessons, prompts, targets, completions = [], list[Ids](), [], {}
        for course, curriculum, tokenizer in zip(self._courses, self._curricula, self._tokenizers, strict=True):
            size = self._preset.batch * course.weight / sum(other.weight for other in self._courses)
            drawn, rng = curriculum.draw(max(1, round(size))), curriculum.rng
            asked = tokenizer.encode([curriculum.statements[lesson] for lesson in drawn])
            # Only a real case has a report.
            reported = (drawn < len(course.train.statements)) & (rng.random(len(drawn)) < self._preset.reports)
            for at in np.flatnonzero(reported).tolist():
                odds = curriculum.targets[drawn[at]] * (course.train.counts[drawn[at]] > 0)
                report = course.train.completions[drawn[at], int(rng.choice(len(odds), p=odds / odds.sum()))]
                completions[len(prompts) + at] = tokenizer.completion(asked[at], report)
            lessons.append(drawn)
            prompts += [prompt.ids for prompt in asked]
            targets.append(np.pad(curriculum.targets[drawn], [(0, 0), (0, len(self.codes) - len(tokenizer.codes))]))
        return {"batch": Batch(lessons, prompts, np.concatenate(targets), completions)}

    def record(self, batch: Batch, errors: np.ndarray) -> None:
        parts = np.split(errors, np.cumsum([len(drawn) for drawn in batch.lessons])[:-1])
        for curriculum, drawn, own in zip(self._curricula, batch.lessons, parts, strict=True):
            curriculum.record(drawn, own)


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
    def compute_loss(self, model: Any, inputs: dict[str, Batch], *_: Any, **__: Any) -> torch.Tensor:
        # Dropout is off, since these runs are too short to need it. Checkpointing works only in training mode.
        if not self.args.activation_checkpointing:
            model.eval()
        loss, errors = answer_loss(model, self.model, self.data_collator.codes, inputs["batch"])
        self.data_collator.record(inputs["batch"], errors)
        return loss

    def _send_telemetry(self) -> None:
        """trl reports each run to the Hub. A security site's tuning is nobody else's business."""


def tune_adapter(reasoner: Reasoner, courses: Sequence[Course], preset: Preset, seed: int) -> tuple[Any, EarlyStopping]:
    """The peft model with the kept adapter, and the validation checks. The reasoner's model is changed in place."""
    set_seed(seed)
    tokenizers = [reasoner.asking(course.decision).tokenizer for course in courses]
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
    most, checked = int(np.clip(preset.steps // 2, *_CHECKED_PROMPTS)) // len(courses), []
    for course, tokenizer in zip(courses, tokenizers, strict=True):
        statements, counts = course.validation.sample(most, seed)
        if statements:
            prompts = [tokens.ids for tokens in tokenizer.encode(statements)]
            checked.append((tokenizer.codes, prompts, counts * course.train.class_weights()))

    def check() -> np.ndarray:
        parts = [brier_parts(code_logits(model, codes, prompts), weights) for codes, prompts, weights in checked]
        return np.concatenate(parts) / len(parts)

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
            data_collator=Batches(courses, tokenizers, preset, seed),
            train_dataset=Dataset.from_dict({"step": range(preset.steps)}),
            processing_class=reasoner.tokenizer.base,
            callbacks=[stopping],
            optimizers=(optimizer, None),
        )
        trainer.remove_callback(PrinterCallback)
        # Autocast sets the precision; peft would first copy every layer's input to float32.
        with disable_input_dtype_casting(model, active=settings.bf16):
            trainer.train()
    set_peft_model_state_dict(model, stopping.kept)
    return model.eval(), stopping
