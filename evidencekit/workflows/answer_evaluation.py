"""`evaluate` for a run of questions: how far its answers overlap the references."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from evidencekit.cases import Pair
from evidencekit.errors import InputError
from evidencekit.llm.retrieval import Index
from evidencekit.metrics import Overlap, overlap
from evidencekit.progress import log
from evidencekit.prompt import render_question
from evidencekit.qa_builders.pairs import read_pairs
from evidencekit.tables.reading import read_all
from evidencekit.tables.spec import Spec
from evidencekit.workflows.answerer import Answerer
from evidencekit.workflows.arguments import Paths, as_paths
from evidencekit.workflows.rivals import NEIGHBOURS, RIVALS, SCORED, Rivals, fitted


@dataclass(frozen=True)
class AnswerEvaluation(Overlap):
    baselines: dict[str, Overlap]
    data: str
    questions: int
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def evaluate_answers(run: Answerer, data: Paths, full: bool, rivals: Rivals | None) -> AnswerEvaluation:
    paths, train, notes = as_paths(data), run.pairs("train"), []
    if paths:
        read = read_pairs(read_all(paths, Spec()), run.built.question, run.built.answer)
        pairs = [Pair(*row) for row in read.select("question", "answer").drop_nulls().rows()]
    else:
        pairs = run.pairs("test")
    if not pairs:
        raise InputError("No row of the data has an answer; use `predict` for questions alone.")
    if len(pairs) > SCORED and not full:
        pairs = [pairs[at * len(pairs) // SCORED] for at in range(SCORED)]
        notes.append(f"Estimated from {SCORED} evenly spaced questions; `evaluate --full` answers them all.")
    questions, references = [pair.question for pair in pairs], [pair.answer for pair in pairs]
    if seen := len(set(questions) & {pair.question for pair in train}):
        notes.append(f"{seen:,} of the questions are in the run's training split.")
    log.info("Answering %s questions", f"{len(pairs):,}")
    own, answers = run.answer(questions), {}
    if rivals:
        cases, model = Index([pair.question for pair in train], rivals.embed), rivals.untuned
        solved = [f"{render_question(pair.question)} {pair.answer}" for pair in train]
        for name, method in RIVALS.items():
            log.info("Answering with the %s baseline", name)
            prompts = [
                fitted(model.tokenizer, partial(render_question, model.tokenizer.inert(asked)), found, run.longest)
                or run.prompt(asked)
                for asked, found in zip(questions, rivals.notes(questions, method, cases, solved), strict=True)
            ]
            # A model that was shown solved questions may go on to make up the next.
            answers[name] = [said.partition("\nQuestion:")[0] for said in model.write(prompts, run.longest)]
        answers[NEIGHBOURS] = [train[at].answer for [at] in cases.nearest(questions, "hybrid", 1)]
    notes.append("These measure shared words, and not whether an answer is true.")
    return AnswerEvaluation(
        **vars(overlap(own, references)),
        baselines={name: overlap(said, references) for name, said in answers.items()},
        data=", ".join(map(str, paths)) or "the test split",
        questions=len(pairs),
        notes=notes,
    )
