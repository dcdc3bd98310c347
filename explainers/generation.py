"""Reasoning that the model writes itself, with each claim checked against the case."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from evidencekit.cases import Case, Decision, Verdict
from evidencekit.prompt import plain, report_opening

if TYPE_CHECKING:
    from evidencekit.llm.scoring import Reasoner

_MOST_TOKENS = 96


@dataclass(frozen=True)
class Reasoning:
    """`checked` holds what is true of the case. `rejected` holds the model's other words, which are never fact."""

    checked: list[str]
    rejected: list[str]


def generate_reasoning(reasoner: Reasoner, case: Case, verdict: Verdict) -> Reasoning:
    """The report is started with the scored verdict, so the model gives reasons for that one and no other."""
    import torch  # An anomaly is explained without it.

    tokenizer = reasoner.tokenizer
    [prompt] = tokenizer.encode([case.statements])
    start = prompt.ids + tokenizer.completion(prompt, report_opening(tokenizer.decision, verdict.answer))[:-1]
    room = min(_MOST_TOKENS, tokenizer.context - len(start))
    if len(start) == len(prompt.ids) or room < 1:
        return Reasoning([], [])
    ids = torch.tensor([start], device=reasoner.model.device)
    written = reasoner.model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=room,
        do_sample=False,
        repetition_penalty=1.0,
        pad_token_id=tokenizer.base.eos_token_id,
        stop_strings="\n",
        tokenizer=tokenizer.base,
    )
    text = tokenizer.base.decode(written[0, len(start) :], skip_special_tokens=True)
    return check_claims(text.strip().partition("\n")[0], case, verdict, tokenizer.decision)


def check_claims(text: str, case: Case, verdict: Verdict, decision: Decision) -> Reasoning:
    """A claim passes only if each item that it cites is said of the case word for word, value included."""
    rivals = {plain(label) for label in decision.labels if label != verdict.label}
    checked, rejected = [], []
    for claim in dict.fromkeys(filter(None, map(str.strip, re.split(r";|\.(?=\s+(?:Not|Close to) )|\.$", text)))):
        # How rare a statement is in another class cannot be checked on one case, so only the citation is passed on.
        ruled = re.fullmatch(r"Not (.+?), (?:where (.+) is rarer|which would show more than this)", claim)
        near = re.fullmatch(r"Close to (.+)", claim)
        if claim in case.statements:
            checked.append(claim)
        elif ruled and ruled[1] in rivals and ruled[2] in (None, *case.statements):
            checked.append(f"it rules out {ruled[1]}" + (f" by {ruled[2]}" if ruled[2] else ""))
        elif near and near[1] in rivals:
            checked.append(f"it finds the case close to {near[1]}")
        else:
            rejected.append(claim)
    return Reasoning(checked, rejected)
