"""A stored adapter, and the tuned model that it makes of its base."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evidencekit.errors import InputError

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_SETTINGS = ("task_type", "r", "lora_alpha", "target_modules", "fan_in_fan_out")
"""Those that tuning sets. No other is read, since one in a stranger's run could have peft import its code."""
_FIX = "restore it, or tune again with --overwrite"


@dataclass(frozen=True)
class Adapter:
    folder: Path
    base: str
    weights: int
    """The checksum of the base model that it was tuned on."""
    mark: str
    """Tells it from every other adapter. An export carries it, so that a server's model can be recognised."""

    @classmethod
    def at(cls, folder: Path, base: str, weights: int) -> Adapter:
        # peft would look on the Hub for whatever it does not find here.
        for file in (folder / CONFIG, folder / WEIGHTS):
            if not file.is_file():
                raise InputError(f"{file} is missing; {_FIX}.")
        with (folder / WEIGHTS).open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        return cls(folder.absolute(), base, weights, f"evidencekit-{digest[:16]}")

    def load(self, four_bit: bool | None = None) -> Any:
        """Merged into the unquantized base. If that does not fit, it stays apart, beside the 4-bit weights."""
        from evidencekit.llm.models import is_four_bit, load_model, stored_checksum

        model = load_model(self.base, four_bit=four_bit)
        if stored_checksum(self.base, model) != self.weights:
            raise InputError(
                f"The model {self.base} has other weights than the one that this run was tuned on; "
                "give --model that one, or tune again with --overwrite."
            )
        try:
            stored = json.loads((self.folder / CONFIG).read_bytes())
            settings = {name: stored[name] for name in _SETTINGS}
            return (self._beside if is_four_bit(model) else self._merged)(model, settings).eval()
        except Exception as error:  # JSON, safetensors, peft and torch share no base class.
            raise InputError(f"{self.folder} is damaged; {_FIX}.") from error

    def _beside(self, model: Any, settings: dict[str, Any]) -> Any:
        from peft import LoraConfig, PeftModel

        return PeftModel.from_pretrained(model, self.folder, config=LoraConfig(**settings)).get_base_model()

    def _merged(self, model: Any, settings: dict[str, Any]) -> Any:
        """To the bit what peft's merge gives. peft would first import bitsandbytes, which takes seconds."""
        from safetensors.torch import load_file

        factors = load_file(self.folder / WEIGHTS, str(model.device))
        if not (layers := {name.rpartition(".lora_")[0] for name in factors}):
            raise ValueError("it has no weights")
        for layer in layers:
            change = factors[f"{layer}.lora_B.weight"].float() @ factors[f"{layer}.lora_A.weight"].float()
            change *= settings["lora_alpha"] / settings["r"]
            target = model.get_submodule(layer.removeprefix("base_model.model."))
            target.weight.data += change.T if type(target).__name__ == "Conv1D" else change
        return model.requires_grad_(False)


def save_adapter(adapted: Any, folder: Path) -> None:
    adapted.save_pretrained(folder, save_embedding_layers=False)
    # safetensors writes for the owner alone, whatever the umask.
    shutil.copymode(folder / CONFIG, folder / WEIGHTS)
