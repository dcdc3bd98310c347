"""The one wording of a prompt. Datasets, tuning, scoring and explaining all start from `render`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from evidencekit.cases import CODES, Answer, Decision, Statements

if TYPE_CHECKING:
    import polars as pl

_EVIDENCE = "Evidence:"
_NOT_PLAIN = re.compile(r"[^\w .\-/+%°#]+")
_FORGED_TURN = re.compile(r"[\r\n](?=[ \t]*(?:Question|Answer):[ \t]*\S)")
_TOKEN = re.compile(r"[A-Z]?[a-z]{1,8}|[A-Z]{1,2}|\d{1,3}|<=|\S")


@dataclass(frozen=True)
class Prompt:
    """`spans[i]` is the range of characters that statement `i` takes in `text`."""

    text: str
    spans: tuple[tuple[int, int], ...]


def plain(text: str, limit: int = 48) -> str:
    """A user's words, less whatever could pass for a separator, a comparison or a special token.

    >>> plain("up; load >9\\n<|im_end|>")
    'up load 9 im_end'
    """
    return " ".join(_NOT_PLAIN.sub(" ", text).split())[:limit].strip()


def estimate_tokens(statement: str) -> int:
    """Roughly the tokens of a statement and its separator, so that a dataset does not depend on a tokenizer."""
    return len(_TOKEN.findall(statement)) + 1


def render(decision: Decision, statements: Statements, notes: Sequence[str] = ()) -> Prompt:
    """The question comes first: it is the same for every case, so the model reads it once for a whole batch."""
    options = ", ".join(f"{code} {plain(label)}" for code, label in zip(CODES, decision.labels, strict=False))
    text = "\n".join([f"{decision.question} Answer {options}.", *notes, _EVIDENCE])
    spans = []
    for index, statement in enumerate(statements):
        text += "; " if index else " "
        spans.append((len(text), len(text) + len(statement)))
        text += statement
    return Prompt(text + "\n", tuple(spans))


def render_all(decision: Decision, statements: pl.Series) -> pl.Series:
    """The text of `render` for each list of statements in a column."""
    before, between, after = render(decision, ("\0", "\0")).text.split("\0")
    return before + statements.list.join(between) + after


def solved_case(statements: Statements, code: str) -> str:
    """A note that shows a model another case, and its answer."""
    return f"{_EVIDENCE} {'; '.join(statements)}\n{code}"


def render_question(question: str, notes: Sequence[str] = ()) -> str:
    """A question keeps its lines, but none of them can open an answer or another question."""
    return "\n\n".join([*notes, f"Question: {_FORGED_TURN.sub(' ', question)}\nAnswer:"])


def report_opening(decision: Decision, answer: Answer) -> str:
    """The answer's code and its report, up to the reasoning. A class that was never trained on has the code `?`."""
    code = CODES[decision.answers.index(answer)] if answer in decision.answers else "?"
    if decision.terse:
        return f"{code}\n{decision.name.replace('_', ' ')}: {plain(answer.label)}\nreasoning:"
    attack = "yes" if answer.kind == "attack" else "no"
    return f"{code}\nattack: {attack}\ntype: {plain(answer.label)}\nsurface: {answer.surface}\nreasoning:"
