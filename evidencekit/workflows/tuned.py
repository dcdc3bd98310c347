"""What a run records of its tuning, and the tuned model from that: here, or on a server."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from evidencekit.cases import OPEN, Decision
from evidencekit.llm.adapters import Adapter
from evidencekit.llm.export.forms import HUGGING_FACE
from evidencekit.llm.scorer import Scorer
from evidencekit.llm.server import Server
from evidencekit.llm.tokens import Frame, Tokenizer
from evidencekit.presets import Preset
from evidencekit.runs import EXPORT, EXPORTED, RunFolder

if TYPE_CHECKING:
    from evidencekit.llm.scoring import Reasoner


@dataclass(frozen=True)
class Tuned:
    """What `tuning.json` holds. `history` has the validation score at each check."""

    preset: Preset
    frame: Frame
    weights: int
    """A checksum of the base model, on which alone the adapter means anything."""
    history: list[dict[str, float]]
    kept_step: int
    four_bit: bool = False
    """Whether it was tuned on a 4-bit base."""

    def adapter(self, folder: RunFolder, model: str) -> Adapter:
        return Adapter.at(folder.path / "adapter", model, self.weights)

    def load(self, folder: RunFolder, model: str, decision: Decision) -> Reasoner:
        from evidencekit.llm.scoring import Reasoner

        return Reasoner.tuned(self.adapter(folder, model), decision, self.frame)

    def served(self, folder: RunFolder, model: str, server: Server) -> Scorer:
        """The tokenizer comes from the run's export if that is there, so the base model need not be."""
        from evidencekit.llm.served import connect

        mark, exported = self.adapter(folder, model).mark, folder.path / EXPORT / HUGGING_FACE

        def tokenizer() -> Tokenizer:
            from evidencekit.llm.models import context_length, load_config, load_tokenizer

            own = (exported / EXPORTED).is_file() and mark.encode() in (exported / EXPORTED).read_bytes()
            name = str(exported.absolute()) if own else model
            return Tokenizer(load_tokenizer(name), self.frame, OPEN, context_length(load_config(name)))

        return connect(server, mark, tokenizer)
