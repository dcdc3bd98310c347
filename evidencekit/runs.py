"""The run folder: stages that finish whole or not at all, and the manifest that says which have."""

import hashlib
import json
import os
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from evidencekit.errors import InputError
from evidencekit.journal import Journal

FORMAT = 1
MANIFEST, REPORT, SPEC = "manifest.json", "report.html", "spec.toml"
PAIRS, EXPORT, EXPORTED, WATCH = "pairs", "export", "export.json", "watch"
AUDIT, DETECTORS, PMU, PMU_MODELS, FOR_REASONER = "audit", "dense-detectors", "pmu", "pmu-models", "for-reasoner"
FUSION, FUSION_MODEL = "fusion", "fusion-model"
NO_EVIDENCE = "{} answers plain questions and has no evidence; use `predict` or `evaluate`."
NO_ALARMS = "{} answers plain questions and raises no alarms; leave out --false-alarm-rate."
_CHECKPOINTS = ".checkpoints"
_LIBRARIES = ("evidencekit", "numpy", "peft", "polars", "scikit-learn", "torch", "transformers", "trl")


@dataclass(frozen=True)
class Stage:
    files: tuple[str, ...]
    invalidates: tuple[str, ...] = ()
    precious: bool = False
    """Whether replacing it needs the user's word. The other stages are quick to work out again."""
    libraries: tuple[str, ...] = _LIBRARIES


_FIRST = {"build", "baseline", "ensemble", "cases", PAIRS, AUDIT, PMU, FUSION}
"""The stages that a run can start from. A folder holds one kind of run."""
_NOT_A_DETECTOR = {
    "baseline": "{} was made from a baseline and has no model; make a run with --label for that.",
    "ensemble": "{} holds a power-quality ensemble; use it with the `evidencekit pq` commands.",
    "cases": "{} reasons over an ensemble's outputs; open it with EnsembleReasoner.",
    PAIRS: NO_EVIDENCE,
    AUDIT: f"{{}} holds a robustness audit; give `build --ensemble` the files in its {FOR_REASONER} folder.",
    PMU: "{} holds a classifier of grid events; use it with `evidencekit pmu classify`.",
    FUSION: "{} holds a fusion detector; use it with `evidencekit fusion predict` or `watch`.",
}
_OF_SIGNALS = ("evidencekit", "keras", "numpy")
_FROM_THE_MODEL = ("evaluate", "heads", "explainer")
STAGES = {
    "simulate": Stage(("microgrid",), precious=True),
    "build": Stage(
        (SPEC, "dataset", "rows.parquet", "encoder.json", "novelty.json", "build.json"),
        ("tune", "calibrate", *_FROM_THE_MODEL),
        precious=True,
    ),
    "cases": Stage(
        ("dataset", "outputs.parquet", "questions.json", "knowledge.json", "meters.safetensors"),
        ("tune", "decisions", "evaluate"),
        precious=True,
    ),
    PAIRS: Stage(("dataset", "pairs.json"), ("tune",), precious=True),
    "decisions": Stage(("decisions",), ("evaluate",)),
    "tune": Stage(("adapter", "tuning.json"), ("calibrate", "decisions", *_FROM_THE_MODEL), precious=True),
    "calibrate": Stage(("calibration.json",), _FROM_THE_MODEL),
    "evaluate": Stage(("evaluation.json",)),
    "heads": Stage(("heads.safetensors",)),
    "explainer": Stage(("explainer.json",)),
    "baseline": Stage((SPEC, "baseline.json"), precious=True),
    "ensemble": Stage(
        ("ensemble.json", "members", "members-plain", "signals.safetensors"),
        ("fingerprints",),
        precious=True,
        libraries=_OF_SIGNALS,
    ),
    "fingerprints": Stage(("fingerprints.json",), libraries=_OF_SIGNALS),
    AUDIT: Stage((SPEC, "robustness.json", DETECTORS, FOR_REASONER), precious=True, libraries=_OF_SIGNALS),
    PMU: Stage(("pmu.json", PMU_MODELS, FOR_REASONER, REPORT), precious=True, libraries=(*_OF_SIGNALS, "scikit-image")),
    FUSION: Stage((SPEC, "fusion.json", FUSION_MODEL, FOR_REASONER), precious=True),
}
_FILES = {REPORT, _CHECKPOINTS, *(file for stage in STAGES.values() for file in stage.files)}


def file_hash(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path} cannot be opened ({error.strerror}); give a file that you can read.") from error


def as_json(content: Any) -> str:
    """`content` may hold dataclasses."""
    return json.dumps(content, indent=1, default=asdict) + "\n"


def write_json(path: Path, content: Any) -> None:
    path.write_text(as_json(content), encoding="utf-8")


def lies_in(file: Path, places: set[Path]) -> bool:
    whole = file.resolve()
    return not places.isdisjoint([whole, *whole.parents])


def _as_stored(content: dict[str, Any]) -> dict[str, Any]:
    return json.loads(as_json(content))


@dataclass(frozen=True)
class RunFolder:
    path: Path
    _unsaved: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    _seen: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    """Each stage as it was when first looked at, which is what the caller has in memory."""

    @property
    def _journal(self) -> Journal:
        return Journal(self.path, MANIFEST, _FILES)

    def read[T](self, name: str, kind: type[T]) -> T:
        try:
            return TypeAdapter(kind).validate_python(json.loads((self.path / name).read_bytes()))
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path / name} is missing or damaged; restore it, or start a new run.") from error

    @cached_property
    def _link(self) -> Path | None:
        """The first link among the run's own files. A stranger's would have files read or written elsewhere."""
        own = [self.path / name for name in sorted({MANIFEST, EXPORT, WATCH, *_FILES})]
        return next(filter(Path.is_symlink, chain(own, *(top.rglob("*") for top in own if not top.is_symlink()))), None)

    def _manifest(self) -> dict[str, Any]:
        self._journal.catch_up()
        if not (self.path / MANIFEST).exists():
            return {"format": FORMAT, "settings": {}, "stages": {}}
        if self._link:
            raise InputError(f"{self._link} is a link, which a run may not hold; remove it, or put the file there.")
        manifest = self.read(MANIFEST, dict[str, Any])
        if not isinstance(manifest.get("format"), int) or "stages" not in manifest:
            raise InputError(f"{self.path / MANIFEST} is not the manifest of a run; name another folder.")
        if manifest["format"] > FORMAT:
            raise InputError(f"{self.path} was made by a later version of evidencekit; upgrade to open it.")
        return manifest

    def stages(self) -> dict[str, Any]:
        """Each finished stage, with the inputs and library versions that made it."""
        stages = self._manifest()["stages"]
        self._seen.update(stages | self._seen)
        return stages

    def files(self) -> set[Path]:
        """Where a run keeps its own files."""
        exports = self.path.resolve().glob(f"{EXPORT}/*/{EXPORTED}")
        return {self.path.resolve() / name for name in (MANIFEST, *_FILES - {_CHECKPOINTS})} | {
            f.parent for f in exports
        }

    def checkpoints(self, recipe: object) -> Path:
        """Scratch that outlives a kill, until a precious stage is finished. Another `recipe` never takes it up."""
        return self.path / _CHECKPOINTS / hashlib.sha256(as_json(recipe).encode()).hexdigest()[:16]

    def origin(self) -> dict[str, Any]:
        """The inputs that the run started from."""
        return {name: made["inputs"] for name, made in self.stages().items() if name in _FIRST}

    def setting[T](self, name: str, kind: type[T]) -> T | None:
        stored = self._manifest()["settings"].get(name)
        return None if stored is None else TypeAdapter(kind).validate_python(stored)

    def remember(self, **settings: Any) -> None:
        """Store defaults for later commands. A setting that is `None` stays as it was."""
        if self._new(settings):
            with self._journal.writing():
                stale = ("evaluate",) * ("false_alarm_rate" in (new := self._new(settings)))
                self._commit(stale, [REPORT] * bool(stale), {}, self._manifest()["settings"] | new)

    def _new(self, settings: dict[str, Any]) -> dict[str, Any]:
        stored = self._manifest()["settings"]
        return {name: value for name, value in _as_stored(settings).items() if value not in (None, stored.get(name))}

    def require(self, stage: str) -> None:
        stages = self.stages()
        for other in _NOT_A_DETECTOR.keys() & stages.keys():
            raise InputError(_NOT_A_DETECTOR[other].format(self.path))
        if "build" not in stages:
            raise InputError(
                f"{self.path} is not a run folder; make one with `evidencekit run` or `evidencekit build`."
            )
        self.require_tuned(stage)

    def require_tuned(self, stage: str) -> None:
        if stage not in self.stages():
            raise InputError(f"{self.path} has no tuned model yet; run `evidencekit tune {self.path}` first.")

    def ensure(
        self, name: str, inputs: dict[str, Any], make: Callable[[Path], None], overwrite: bool = False, **settings: Any
    ) -> None:
        """Have `make` write a stage's files into a scratch folder, unless these inputs have already made them.

        `settings` are remembered in the same step as a stage that is made.
        """
        inputs, stage = _as_stored(inputs), STAGES[name]
        if self._is_current(name, inputs, overwrite):
            return
        with self._journal.writing() as scratch:
            if self._is_current(name, inputs, overwrite):
                return
            make(scratch)
            stale, made = (name, *stage.invalidates), {"inputs": inputs}
            made["libraries"] = {library: version(library) for library in stage.libraries}
            also = [REPORT] * (name in _FIRST or "calibrate" in stale) + [_CHECKPOINTS] * stage.precious
            kept = {} if name in _FIRST else self._manifest()["settings"] | self._new(settings)
            self._commit(stale, also, {name: made}, _as_stored(settings) if name in _FIRST else kept)

    def cached[T](
        self,
        stage: str,
        inputs: dict[str, Any],
        compute: Callable[[], T],
        read: Callable[[Path], T],
        write: Callable[[T, Path], None] = lambda made, path: write_json(path, made),
    ) -> T:
        """A stage of one file. A read-only run keeps it in memory."""
        (file,), key = STAGES[stage].files, f"{stage} {inputs}"
        if os.access(self.path, os.W_OK):
            self.ensure(stage, inputs, lambda scratch: write(compute(), scratch / file))
        elif not self.holds(stage, inputs):
            if key not in self._unsaved:
                self._unsaved[key] = compute()
            return self._unsaved[key]
        return read(self.path / file)

    def holds(self, name: str, inputs: dict[str, Any]) -> bool:
        """Whether `ensure` would have nothing to do."""
        return self._is_current(name, _as_stored(inputs), overwrite=False)

    def restore(self, name: str, text: Callable[[], str]) -> None:
        """Write a file again if it is missing."""
        if not (self.path / name).exists():
            with self._journal.writing() as scratch:
                (scratch / name).write_text(text(), encoding="utf-8")
                self._commit((), [], {}, self._manifest()["settings"])

    def _commit(self, stale: Collection[str], also: list[str], made: dict[str, Any], settings: dict[str, Any]) -> None:
        """Drop the `stale` stages and the files in `also`, and take in the scratch folder."""
        kept = {name: stage for name, stage in self.stages().items() if name not in stale}
        between = self._manifest() | {"settings": settings, "stages": kept}
        self._journal.commit(
            [*also, *(file for name in stale for file in STAGES[name].files)],
            lambda path: write_json(path, between),
            lambda path: write_json(path, between | {"stages": kept | made}),
        )
        for name in stale:
            self._seen.pop(name, None)
        self._seen.update(made)

    def check_kind(self, name: str) -> None:
        if name in _FIRST and (_FIRST - {name}) & set(self.stages()):
            raise InputError(f"{self.path} holds another kind of run; give each a folder of its own.")

    def _is_current(self, name: str, inputs: dict[str, Any], overwrite: bool) -> bool:
        if (taken := sorted(filter(Path.exists, self.files()))) and not (self.path / MANIFEST).exists():
            raise InputError(f"{self.path} is not a run and already has {taken[0].name}; give --out a new folder.")
        self.check_kind(name)
        stages = self.stages()
        bases = [base for base, stage in STAGES.items() if name in stage.invalidates and base in self._seen]
        if any(stages.get(base, {}).get("inputs") != self._seen[base].get("inputs") for base in bases):
            raise InputError(f"{self.path} was changed by another command after this one opened it; start this again.")
        made = stages.get(name)
        if made is None or overwrite:
            return False
        changed = [key for key in inputs if inputs[key] != made["inputs"].get(key)]
        if changed and STAGES[name].precious:
            raise InputError(
                f"{self.path} holds a run that differs in its {' and '.join(changed)}; "
                "use another folder, or add --overwrite to replace it."
            )
        # The spec file and the page are the user's to edit or move; no stage reads them.
        missing = [
            file for file in STAGES[name].files if file not in (SPEC, REPORT) and not (self.path / file).exists()
        ]
        if missing and STAGES[name].precious:
            raise InputError(
                f"{self.path / missing[0]} is missing; restore it, or add --overwrite to {name} again "
                "and drop what followed."
            )
        return not changed and not missing
