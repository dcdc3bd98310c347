"""An exported model behind llama.cpp's server or Ollama. It is sent the very prompts that the tuned one reads."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from evidencekit.errors import InputError
from evidencekit.llm.scorer import Scorer
from evidencekit.llm.server import Refused, Server
from evidencekit.llm.tokens import Ids, Tokenizer
from evidencekit.progress import progress_bar

_TOP = 20
"""Ollama gives no more of the likeliest tokens."""
_CONTEXT = 2048
_FLOOR = 1e-12
_KIND = "llama.cpp's server or Ollama"


def served_context(tokenizer: Tokenizer) -> int:
    """What Ollama is asked for. A model's whole context may take many gigabytes, and no prompt needs it."""
    return min(tokenizer.context, _CONTEXT)


def code_logs(top: dict[Any, float], codes: Sequence[Any]) -> np.ndarray:
    """Codes that the `top` tokens leave out share the probability that is left, up to the least of those shown.

    >>> np.exp(code_logs({"A": np.log(0.7), "x": np.log(0.2)}, "ABC")).round(2)
    array([0.7 , 0.05, 0.05])
    """
    shown, absent = np.exp(list(top.values())), sum(code not in top for code in codes)
    left = max(_FLOOR, min((1 - shown.sum()) / max(1, absent), shown.min()))
    return np.array([top.get(code, np.log(left)) for code in codes])


class _Served(Scorer):
    """`model` is the `Server`."""

    def _each(self, words: str, ask: Callable[[Ids], Any], prompts: Sequence[Ids]) -> list[Any]:
        """In sorted order, so that the server reuses each prompt's opening for the next."""
        replies, order = {}, sorted(set(prompts))
        with progress_bar(words, len(order)) as advance, self.model.reading(_KIND):
            for ids in order:
                replies[ids] = ask(ids)
                advance(1)
        return [replies[ids] for ids in prompts]

    def _ask(self, path: str, body: dict[str, Any], ids: Ids, counted: str) -> dict[str, Any]:
        url = self.model.url
        try:
            reply = self.model.call(path, body)
        except Refused as refusal:
            if refusal.status == 400 and "context" in refusal.said:
                raise InputError(
                    f"A prompt of {len(ids):,} tokens is too long for {url}; start it with a longer context."
                ) from refusal
            raise
        if reply[counted] != len(ids):
            raise InputError(
                f"{url} read {reply[counted]:,} tokens of a prompt of {len(ids):,}, so it cut or split it differently; "
                "start it with a longer context, or use llama.cpp's server, which is sent the tokens themselves."
            )
        return reply


@dataclass(frozen=True)
class LlamaCpp(_Served):
    def _complete(self, ids: Ids, most: int, **options: Any) -> dict[str, Any]:
        body = {"model": self.model.name, "prompt": ids, "n_predict": most, "temperature": 0, "repeat_penalty": 1}
        return self._ask("completion", body | options, ids, "tokens_evaluated")

    def score(self, prompts: Sequence[Ids]) -> np.ndarray:
        def ask(ids: Ids) -> np.ndarray:
            reply = self._complete(ids, 1, n_probs=_TOP + len(codes), logit_bias=[[codes[0], 1000]])
            return code_logs(
                {t["id"]: t["logprob"] for t in reply["completion_probabilities"][0]["top_logprobs"]}, codes
            )

        # The bias is on the token that is written, and not on the odds. Half a character would get no reply.
        codes = self.tokenizer.codes
        return np.array(self._each("Scoring", ask, prompts))

    def write(self, prompts: Sequence[Ids], most: int) -> list[str]:
        return self._each("Writing", lambda ids: self._complete(ids, most)["content"].strip(), prompts)


@dataclass(frozen=True)
class Ollama(_Served):
    def _generate(self, ids: Ids, most: int, **options: Any) -> dict[str, Any]:
        settings = {
            "num_predict": most,
            "num_ctx": served_context(self.tokenizer),
            "temperature": 0,
            "repeat_penalty": 1,
        }
        text = self.tokenizer.base.decode(ids, clean_up_tokenization_spaces=False)
        body = {"model": self.model.name, "prompt": text, "options": settings}
        as_given = {"raw": True, "stream": False, "truncate": False, "shift": False}
        return self._ask("api/generate", body | as_given | options, ids, "prompt_eval_count")

    def score(self, prompts: Sequence[Ids]) -> np.ndarray:
        def ask(ids: Ids) -> np.ndarray:
            top = self._generate(ids, 1, logprobs=True, top_logprobs=_TOP)["logprobs"][0]["top_logprobs"]
            return code_logs({token["token"]: token["logprob"] for token in reversed(top)}, codes)

        codes = [piece.replace("▁", " ") for piece in self.tokenizer.base.convert_ids_to_tokens(self.tokenizer.codes)]
        return np.array(self._each("Scoring", ask, prompts))

    def write(self, prompts: Sequence[Ids], most: int) -> list[str]:
        return self._each("Writing", lambda ids: self._generate(ids, most)["response"].strip(), prompts)


def connect(server: Server, mark: str, tokenizer: Callable[[], Tokenizer]) -> Scorer:
    """To the model there that carries `mark`. Any other would give verdicts that look sound and mean nothing."""
    kind: type[LlamaCpp | Ollama] = LlamaCpp
    with server.reading(_KIND):
        with suppress(Refused):
            kind = Ollama if server.call("api/version")["version"] else kind
        for name in [server.name] if server.name else server.models():
            named = Server(server.url, name, server.timeout)
            try:
                shown = named.call("api/show", {"model": name}) if kind is Ollama else named.call("props", model=name)
            except Refused as refusal:
                if server.name or refusal.status in (401, 403, 503):
                    raise
                continue
            if mark in json.dumps(shown):
                return kind(named, tokenizer())
    raise InputError(
        f"{server.url} does not serve this run's tuned model{f' as {server.name}' if server.name else ''}; "
        "run `evidencekit export` on the run, and serve what it writes."
    )
