"""`export`: the tuned model, merged and quantized, and how far that has moved its answers."""

from __future__ import annotations

import gc
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from evidencekit.errors import InputError
from evidencekit.llm.export.forms import HUGGING_FACE, find_form
from evidencekit.llm.lessons import Lessons
from evidencekit.progress import log
from evidencekit.runs import EXPORT, EXPORTED, RunFolder, write_json
from evidencekit.saving import flush_all, is_writable, replacing
from evidencekit.workflows.answerer import Answerer
from evidencekit.workflows.arguments import PathLike, check_range
from evidencekit.workflows.kinds import TunedRun, open_tuned

if TYPE_CHECKING:
    from evidencekit.llm.scoring import Reasoner

_PROMPTS, _SPOT_CHECK = 1000, 10
"""A folder with the very weights that were just scored is either whole or broken, so it gets one prompt in ten."""
_LEAST_AGREEMENT = {"verdicts": 0.97, "next tokens": 0.9}
"""In free text many tokens are near ties, which any rounding turns."""


@dataclass(frozen=True)
class Exported:
    """What `export.json` holds. `agreement` is the share of `compared` answers that are the tuned model's."""

    form: str
    mark: str
    bytes: int
    agreement: float
    compared: int
    answers: str
    """What those are: `verdicts` on distinct validation prompts, or `next tokens` of validation answers."""
    files: list[str]


def export(
    run: PathLike | TunedRun,
    *,
    quant: str = "q8_0",
    out: PathLike | None = None,
    min_agreement: float | None = None,
    model: PathLike | None = None,
    overwrite: bool = False,
) -> dict[Path, Exported]:
    """Write a Hugging Face folder and, unless `quant` is `none`, one with GGUF and a Modelfile, under `out`.

    `out` is the run's `export` folder by default. A form that agrees with the tuned model too seldom is not kept.
    """
    check_range("min-agreement", min_agreement, 0, 1)
    form, own = find_form(quant), open_tuned(run, model)
    root, adapter = own.folder.path / EXPORT if out is None else Path(out), own.tuned.adapter(own.folder, own.model)
    folders = {name: root / name for name in (HUGGING_FACE, form)}
    made = {name: _kept(folder, adapter.mark, overwrite) for name, folder in folders.items()}
    kind = "next tokens" if isinstance(own, Answerer) else "verdicts"
    least = _LEAST_AGREEMENT[kind] if min_agreement is None else min_agreement

    from evidencekit.llm.export.writing import GGUF, check_gguf, read_back, write_folder, write_gguf
    from evidencekit.llm.models import is_four_bit, load_config
    from evidencekit.llm.scoring import Reasoner

    def finish(name: str, scratch: Path, exported: Reasoner) -> None:
        every = _SPOT_CHECK if name == HUGGING_FACE and lossless else 1
        same = np.concatenate(_answers(own, exported, every)) == np.concatenate([part[::every] for part in wanted])
        files = sorted(scratch.iterdir())
        size, names = sum(file.stat().st_size for file in files), [file.name for file in files]
        made[name] = found = Exported(name, adapter.mark, size, float(same.mean()), len(same), kind, names)
        write_json(scratch / EXPORTED, _check(found, least))

    def reloaded(folder: Path) -> Reasoner:
        gc.collect()
        return Reasoner.untuned(str(folder.absolute()), own.decision, own.tuned.frame, four_bit=False)

    if form != HUGGING_FACE:
        check_gguf(load_config(own.model), form)
    if not all(made.values()):
        # A reasoner of its own, so that only one copy of a large model is ever held.
        tuned = own.tuned.load(own.folder, own.model, own.decision)
        wanted, tokenizer = _answers(own, tuned), tuned.tokenizer
        lossless = not is_four_bit(tuned.model)
        merged = tuned.model if lossless and not made[HUGGING_FACE] else None
        del tuned
    if not made[HUGGING_FACE]:
        log.info("Merging the adapter into %s", own.model)
        with _replacing(folders[HUGGING_FACE]) as scratch:
            write_folder(scratch, adapter.load(four_bit=False) if merged is None else merged, tokenizer, adapter.mark)
            del merged
            finish(HUGGING_FACE, scratch, reloaded(scratch))
    if not made[form]:
        log.info("Writing GGUF as %s", form)
        with _replacing(folders[form]) as scratch:
            scratch.mkdir()
            exported = reloaded(folders[HUGGING_FACE])
            write_gguf(scratch, exported.model, exported.tokenizer, adapter.mark, form)
            read_back(scratch / GGUF, exported.model)
            finish(form, scratch, exported)
    return {folders[name]: _check(found, least) for name, found in made.items() if found}


def _kept(folder: Path, mark: str, overwrite: bool) -> Exported | None:
    """What an earlier call made of this very adapter, if it may stay."""
    _settle(folder)
    if (folder / EXPORTED).is_file() and not overwrite:
        found = RunFolder(folder).read(EXPORTED, Exported)
        if found.mark != mark:
            raise InputError(f"{folder} holds the export of another tuned model; add --overwrite, or give --out.")
        return found
    if folder.exists() and not (folder / EXPORTED).is_file():
        raise InputError(f"{folder} exists and is not an export; give --out another folder.")
    if not is_writable(folder):
        raise InputError(f"{folder} cannot be written; give --out another folder.")
    return None


@contextmanager
def _replacing(folder: Path) -> Iterator[Path]:
    """A folder cannot be renamed over another, so the old one stands aside until the new one is there."""
    try:
        with replacing(folder) as scratch:
            yield scratch
            flush_all(scratch)
            if folder.exists():
                folder.replace(_aside(folder))
    finally:
        _settle(folder)


def _aside(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.old")


def _settle(folder: Path) -> None:
    """Put back an export that nothing replaced. Of one that was replaced, only the user's own files stay."""
    if not (old := _aside(folder)).is_dir(follow_symlinks=False):
        return
    if not folder.exists():
        old.replace(folder)
        return
    if (old / EXPORTED).exists():
        exported = RunFolder(old).read(EXPORTED, Exported).files
        for file in list(old.iterdir()):
            if file.name not in exported and not (folder / file.name).exists():
                file.replace(folder / file.name)
    shutil.rmtree(old)


def _check(found: Exported, least: float) -> Exported:
    if found.agreement < least:
        raise InputError(
            f"As {found.form}, the model gives only {found.agreement:.1%} of {found.compared:,} {found.answers} as the "
            f"tuned one does; choose a finer --quant, or lower --min-agreement from {least:g}."
        )
    return found


def _answers(run: TunedRun, reasoner: Reasoner, every: int = 1) -> list[np.ndarray]:
    """By decision. Distinct prompts count alike, or the many benign rows would hide a change in the few attacks."""
    if isinstance(run, Answerer):
        from evidencekit.llm.answering import likeliest_tokens

        return [likeliest_tokens(reasoner, run.pairs("validation"))[::every]]
    answers, budget = [], run.budget(None)
    for decider in run.deciders.values():
        lessons = Lessons.read(run.folder.path / "dataset" / "validation.jsonl", decider.decision)
        cases, _ = lessons.sample(_PROMPTS // len(run.deciders), decider.seed)
        answers.append(decider.using(reasoner.asking(decider.decision)).answer(cases[::every], budget)[1])
    return answers
