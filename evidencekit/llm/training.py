"""Fitting a LoRA adapter through trl and peft. What is taught, and how it is checked, is left to a syllabus."""

from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import numpy as np
import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from peft.helpers import disable_input_dtype_casting
from transformers import PrinterCallback, set_seed
from trl import SFTConfig, SFTTrainer

from evidencekit.llm import processes
from evidencekit.llm.checkpoints import Checkpoint
from evidencekit.llm.optimizer import AdapterMuon
from evidencekit.llm.stopping import EarlyStopping
from evidencekit.presets import Preset
from evidencekit.progress import progress_bar


class Syllabus(Protocol):
    """It is the trainer's collator, so the trainer's dataset only counts the steps.

    Every process draws the same batch, and takes the loss of its own part.
    """

    measure: str
    """The name of what `check` gives."""

    def __call__(self, _: object) -> dict[str, Any]: ...

    def loss(self, model: Any, base: Any, batch: Any) -> torch.Tensor:
        """The part of the batch's loss that is this process's. `base` is `model` without the trainer's wrappers."""

    def check(self, model: Any) -> np.ndarray:
        """Each validation prompt's part of a score, where less is better."""


class _Trainer(SFTTrainer):
    checkpoint: Checkpoint | None = None

    def training_step(self, model: Any, inputs: dict[str, Any], *rest: Any, **more: Any) -> torch.Tensor:
        if self.checkpoint and self.checkpoint.replays(inputs["batch"]):
            return torch.zeros((), device=self.args.device)
        return super().training_step(model, inputs, *rest, **more)

    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
        # Dropout is off, since these runs are too short to need it. Checkpointing works only in training mode.
        if not self.args.activation_checkpointing:
            model.eval()
        # The processes' gradients are averaged, and their parts should add up.
        return self.data_collator.loss(model, self.model, inputs["batch"]) * processes.count()

    def _send_telemetry(self) -> None:
        """trl reports each run to the Hub. A security site's tuning is nobody else's business."""


def lora_config(preset: Preset, model_type: str) -> Any:
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=preset.rank,
        lora_alpha=2 * preset.rank,
        target_modules="all-linear",
        fan_in_fan_out=model_type in ("gpt2", "openai-gpt"),
    )


def train(
    base: Any, tokenizer: Any, syllabus: Syllabus, preset: Preset, seed: int, checkpoint: Checkpoint | None = None
) -> tuple[Any, EarlyStopping]:
    """The peft model with the kept adapter, and the validation checks. `base` is changed in place."""
    set_seed(seed)
    on_gpu = base.device.type == "cuda"
    if not on_gpu:
        # With a mask of its own and a backward pass, the fused kernel is the slower one on a CPU.
        base.set_attn_implementation("eager")
    model = get_peft_model(base, lora_config(preset, base.config.model_type))
    adapters = [weights for weights in model.parameters() if weights.requires_grad]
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
            ddp_find_unused_parameters=False,
            dataset_kwargs={"skip_prepare_dataset": True},
            remove_unused_columns=False,
            dataloader_pin_memory=False,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
            seed=seed,
        )
        if on_gpu:
            # Or one process would scatter each batch over all the GPUs that it sees.
            settings._n_gpu = min(1, settings.n_gpu)
        check, optimizer = partial(syllabus.check, model), AdapterMuon(adapters, preset.learning_rate)
        stopping = EarlyStopping(partial(checkpoint.check, check) if checkpoint else check, syllabus.measure, advance)
        trainer = _Trainer(
            model=model,
            args=settings,
            data_collator=syllabus,
            train_dataset=Dataset.from_dict({"step": range(preset.steps * processes.count())}),
            processing_class=tokenizer,
            callbacks=[stopping],
            optimizers=(optimizer, None),
        )
        trainer.remove_callback(PrinterCallback)
        if checkpoint:
            checkpoint.attach(adapters, optimizer, stopping)
            trainer.checkpoint = checkpoint
            trainer.add_callback(checkpoint)
        for weights in adapters:
            # Over a 4-bit base trl makes them bfloat16, which would swallow the small updates of the last steps.
            weights.data = weights.data.float()
        # Autocast sets the precision; peft would first copy every layer's input to float32.
        with disable_input_dtype_casting(model, active=settings.bf16):
            trainer.train()
    set_peft_model_state_dict(model, stopping.kept)
    return model.eval(), stopping
