"""The one path from statements to token ids, for tuning, scoring and explaining alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evidencekit.cases import CODES, Decision, Statements
from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.prompt import render, render_question

Ids = tuple[int, ...]
_MARK = "EVIDENCEKITPROMPT"


@dataclass(frozen=True)
class Frame:
    """The text that a model wants around a prompt. A run stores it, since some chat templates hold today's date."""

    head: str
    tail: str

    @classmethod
    def of(cls, tokenizer: Any) -> Frame:
        if tokenizer.chat_template:
            turn = [{"role": "user", "content": _MARK}]
            text = tokenizer.apply_chat_template(
                turn, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
            return cls(*text.split(_MARK))
        starts_with_bos = tokenizer("x")["input_ids"][0] == tokenizer.bos_token_id
        return cls(tokenizer.bos_token if starts_with_bos else "", "\n")


@dataclass(frozen=True)
class Tokens:
    """`spans[i]` is the range of tokens that statement `i` takes. Statements shed for length have no span."""

    ids: Ids
    spans: tuple[tuple[int, int], ...]


class Tokenizer:
    """A model's tokenizer, set up to ask one decision."""

    def __init__(self, tokenizer: Any, frame: Frame, decision: Decision, context: int) -> None:
        self.base, self.frame, self.decision, self.context = tokenizer, frame, decision, context
        self._warned = False
        empty = self._text(())[0]
        asked = self._ids(empty)
        if len(asked) + 8 > context:
            raise InputError(
                f"The model reads only {context} tokens, too few for the question; choose another --model."
            )
        # A code is the token that follows the prompt in context, which may differ from the letter's token alone.
        answered = [self._ids(empty + code) for code in CODES[: len(decision.answers)]]
        self.codes = [ids[-1] for ids in answered]
        if any(ids[:-1] != asked for ids in answered) or len(set(self.codes)) < len(self.codes):
            raise InputError("The model's tokenizer has no single token for each letter; choose another --model.")

    def _ids(self, text: str) -> list[int]:
        return list(self.base(text, add_special_tokens=False, verbose=False)["input_ids"])

    def framed(self, prompt: str) -> Ids:
        """The caller has made a user's words `inert`."""
        return tuple(self._ids(self.frame.head + prompt.rstrip() + self.frame.tail))

    def inert(self, text: str) -> str:
        """A user's words, with nothing that would be read as a special token."""
        for special in self._specials:
            text = text.replace(special, f"{special[0]} {special[1:]}" if len(special) > 1 else " ")
        return text

    @cached_property
    def _specials(self) -> list[str]:
        return [token for token in self.base.get_added_vocab() if token.strip()]

    def question(self, text: str) -> Ids:
        return self.framed(render_question(self.inert(text)))

    def answer(self, text: str) -> Ids:
        """With the end mark."""
        return (*self._ids(text), self.base.eos_token_id)

    def _text(self, statements: Statements) -> tuple[str, np.ndarray]:
        prompt = render(self.decision, statements)
        spans = np.array(prompt.spans, dtype=int).reshape(-1, 2) + len(self.frame.head)
        return self.frame.head + prompt.text.rstrip() + self.frame.tail, spans

    def encode(self, cases: Sequence[Statements]) -> list[Tokens]:
        """A prompt too long for the model sheds its last, least useful statements. The answer always has room."""
        texts = [self._text(statements) for statements in cases]
        if not texts:
            return []
        batch = self.base(
            [text for text, _ in texts], add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        encoded = []
        for statements, (_, spans), ids, offsets in zip(
            cases, texts, batch["input_ids"], batch["offset_mapping"], strict=True
        ):
            if len(ids) >= self.context:
                if not self._warned:
                    log.warning(
                        "Some prompts pass the model's %d tokens, so their least useful evidence is left out.",
                        self.context,
                    )
                    self._warned = True
                encoded += self.encode([statements[:-1]])
                continue
            starts, ends = np.array(offsets).T
            first = np.searchsorted(np.maximum.accumulate(ends), spans[:, 0], side="right")
            last = np.searchsorted(np.maximum.accumulate(starts), spans[:, 1])
            encoded.append(
                Tokens(tuple(ids), tuple(zip(first.tolist(), np.maximum(last, first + 1).tolist(), strict=True)))
            )
        return encoded

    def completion(self, prompt: Tokens, text: str) -> Ids:
        """The code that `text` starts with, then the whole of the rest and the end mark if they fit."""
        code = self.codes[CODES.index(text[0])]
        whole = (code, *self.answer(text[1:]))
        return whole if len(prompt.ids) + len(whole) <= self.context else (code,)
