"""`--zero-shot`: an untuned model behind a server takes the place of the tuned one."""

from collections.abc import Sequence
from dataclasses import replace

from evidencekit.cases import Answer, Verdict
from evidencekit.ensembles import ATTACK, CLASS, MEMBER, NONE
from evidencekit.errors import InputError
from evidencekit.llm.server import Server
from evidencekit.llm.zero_shot import RUNS, Vote, ZeroShot
from evidencekit.progress import log, progress_bar
from evidencekit.threats import WINDOW, EnsembleVerdict, Panel, recent_votes, triage
from evidencekit.workflows.arguments import PathLike, check_range
from evidencekit.workflows.ensemble_run import EnsembleRun, Signals, streams_of

_UNCALIBRATED = "a zero-shot verdict is not calibrated"


class ZeroShotJudge:
    def __init__(
        self, run: PathLike | EnsembleRun, url: str, model: PathLike | None, temperature: float, timeout: float
    ) -> None:
        check_range("temperature", temperature, 0, 2)
        self.run = run if isinstance(run, EnsembleRun) else EnsembleRun(run)
        layout, server = self.run.built.layout, Server(url, None if model is None else str(model), timeout)
        entries = [entry.model_dump(exclude={"class_accuracy", "confusion"}) for entry in self.run.fingerprints]
        if not entries:
            raise InputError("This run was built without fingerprints, and --zero-shot needs them; build it with them.")
        self._asker = ZeroShot(server, entries, layout.members, layout.classes, temperature)

    def verdicts(self, signals: Signals, window: int | None = None) -> list[EnsembleVerdict]:
        outputs, verdicts = signals.outputs, []
        streams = streams_of(outputs, window)
        log.info("Asking the server about %s signals, %d times each", f"{len(outputs):,}", RUNS)
        with progress_bar("Asking", len(outputs)) as advance:
            for at, channel in enumerate(outputs.column("channel")):
                panel = Panel.of(outputs, at)
                verdicts.append(self._verdict(outputs.places[at], panel, channel, self._asker.ask(panel)))
                advance(1)
        recents = recent_votes([verdict.decisions[ATTACK] for verdict in verdicts], streams, window or WINDOW)
        return [replace(verdict, recent=recent) for verdict, recent in zip(verdicts, recents, strict=True)]

    def _verdict(self, place: tuple[str, str, int], panel: Panel, channel: str | None, vote: Vote) -> EnsembleVerdict:
        answers, built, decisions = vote.answers, self.run.built, {}
        hostile = {ATTACK: answers[ATTACK] != NONE, CLASS: answers[CLASS] in built.intrusions, MEMBER: False}
        for name, attack in hostile.items():
            answer = Answer(answers[name], "attack" if attack else "benign", "unspecified")
            decisions[name] = Verdict(*place, answer, vote.shares[name], (), built.summary.simulated)
        review: Sequence[str] = [_UNCALIBRATED, *["its runs disagree, or gave no valid reply"] * (vote.consistency < 1)]
        urgency = triage(hostile[ATTACK], answers[CLASS] != panel.first_choice, hostile[CLASS], doubted=True)
        return EnsembleVerdict(
            decisions, panel, channel, None, hostile[CLASS], *urgency, tuple(review), vote.consistency, vote.reasoning
        )
