"""The run folder: stages that finish whole or not at all, and the manifest that says which have."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from evidencekit.errors import InputError
from evidencekit.progress import log

FORMAT = 1
MANIFEST, REPORT, SPEC = "manifest.json", "report.html", "spec.toml"
PAIRS, EXPORT, EXPORTED = "pairs", "export", "export.json"
AUDIT, DETECTORS, PMU, PMU_MODELS, FOR_REASONER = "audit", "dense-detectors", "pmu", "pmu-models", "for-reasoner"
FUSION, FUSION_MODEL = "fusion", "fusion-model"
NO_EVIDENCE = "{} answers plain questions and has no evidence; use `predict` or `evaluate`."
NO_ALARMS = "{} answers plain questions and raises no alarms; leave out --false-alarm-rate."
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
    PMU: Stage(("pmu.json", PMU_MODELS, FOR_REASONER), precious=True, libraries=(*_OF_SIGNALS, "scikit-image")),
    FUSION: Stage((SPEC, "fusion.json", FUSION_MODEL, FOR_REASONER), precious=True),
}


def file_hash(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path} cannot be opened ({error.strerror}); give a file that you can read.") from error


def write_json(path: Path, content: Any) -> None:
    """`content` may hold dataclasses."""
    path.write_text(json.dumps(content, indent=1, default=asdict) + "\n", encoding="utf-8")


def _as_stored(content: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(content, default=asdict))


@dataclass(frozen=True)
class RunFolder:
    path: Path
    _unsaved: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def read[T](self, name: str, kind: type[T]) -> T:
        try:
            return TypeAdapter(kind).validate_python(json.loads((self.path / name).read_bytes()))
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path / name} is missing or damaged; restore it, or start a new run.") from error

    def _manifest(self) -> dict[str, Any]:
        if not (self.path / MANIFEST).exists():
            return {"format": FORMAT, "settings": {}, "stages": {}}
        manifest = self.read(MANIFEST, dict[str, Any])
        if not isinstance(manifest.get("format"), int) or "stages" not in manifest:
            raise InputError(f"{self.path / MANIFEST} is not the manifest of a run; name another folder.")
        if manifest["format"] > FORMAT:
            raise InputError(f"{self.path} was made by a later version of evidencekit; upgrade to open it.")
        return manifest

    def stages(self) -> dict[str, Any]:
        """Each finished stage, with the inputs and library versions that made it."""
        return self._manifest()["stages"]

    def files(self) -> set[Path]:
        """Where a run keeps its own files."""
        names = [MANIFEST, REPORT, *(file for stage in STAGES.values() for file in stage.files)]
        exports = self.path.resolve().glob(f"{EXPORT}/*/{EXPORTED}")
        return {self.path.resolve() / name for name in names} | {file.parent for file in exports}

    def origin(self) -> dict[str, Any]:
        """The inputs that the run started from."""
        return {name: made["inputs"] for name, made in self.stages().items() if name in _FIRST}

    def setting[T](self, name: str, kind: type[T]) -> T | None:
        stored = self._manifest()["settings"].get(name)
        return None if stored is None else TypeAdapter(kind).validate_python(stored)

    def remember(self, **settings: Any) -> None:
        """Store defaults for later commands. A setting that is `None` stays as it was."""
        given = _as_stored({name: value for name, value in settings.items() if value is not None})
        changed = [name for name, value in given.items() if value != self._manifest()["settings"].get(name)]
        if changed:
            with self._writing() as scratch:
                if "false_alarm_rate" in changed:
                    self._drop(scratch, ("evaluate",), report=True)
                self._record(scratch, settings=self._manifest()["settings"] | given)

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

    def ensure(self, name: str, inputs: dict[str, Any], make: Callable[[Path], None], overwrite: bool = False) -> None:
        """Have `make` write a stage's files into a scratch folder, unless these inputs have already made them."""
        inputs = _as_stored(inputs)
        if self._is_current(name, inputs, overwrite):
            return
        with self._writing() as scratch:
            if self._is_current(name, inputs, overwrite):
                return
            make(scratch)
            # The manifest disowns the old files before they go, and owns the new ones only once all are in place.
            stale = (name, *STAGES[name].invalidates)
            self._drop(scratch, stale, report=name in _FIRST or "calibrate" in stale)
            if name in _FIRST:
                self._record(scratch, settings={})
            for file in STAGES[name].files:
                (scratch / file).replace(self.path / file)
            libraries = {library: version(library) for library in STAGES[name].libraries}
            self._record(scratch, stages=self.stages() | {name: {"inputs": inputs, "libraries": libraries}})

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

    def restore(self, name: str, text: str) -> None:
        """Write a file again if it is missing."""
        if not (self.path / name).exists():
            with self._writing() as scratch:
                (scratch / name).write_text(text, encoding="utf-8")
                (scratch / name).replace(self.path / name)

    def _drop(self, scratch: Path, stale: tuple[str, ...], report: bool) -> None:
        self._record(scratch, stages={stage: made for stage, made in self.stages().items() if stage not in stale})
        for file in [REPORT] * report + [file for stage in stale for file in STAGES[stage].files]:
            if (self.path / file).exists():
                (self.path / file).replace(scratch / f"old-{file}")

    def check_kind(self, name: str) -> None:
        if name in _FIRST and (_FIRST - {name}) & set(self.stages()):
            raise InputError(f"{self.path} holds another kind of run; give each a folder of its own.")

    def _is_current(self, name: str, inputs: dict[str, Any], overwrite: bool) -> bool:
        if not (self.path / MANIFEST).exists() and (taken := sorted(filter(Path.exists, self.files()))):
            raise InputError(f"{self.path} is not a run and already has {taken[0].name}; give --out a new folder.")
        self.check_kind(name)
        made = self.stages().get(name)
        if made is None or overwrite:
            return False
        changed = [key for key in inputs if inputs[key] != made["inputs"].get(key)]
        if changed and STAGES[name].precious:
            raise InputError(
                f"{self.path} holds a run that differs in its {' and '.join(changed)}; "
                "use another folder, or add --overwrite to replace it."
            )
        # The spec file is the user's to edit or move; no stage reads it.
        missing = [file for file in STAGES[name].files if file != SPEC and not (self.path / file).exists()]
        if missing and STAGES[name].precious:
            raise InputError(
                f"{self.path / missing[0]} is missing; restore it, or add --overwrite to {name} again "
                "and drop what followed."
            )
        return not changed and not missing

    @contextmanager
    def _writing(self) -> Iterator[Path]:
        lock, scratch = FileLock(self.path / ".lock"), self.path / ".partial"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            log.warning("Another command is writing to %s; waiting for it.", self.path)
            lock.acquire()
        except OSError as error:
            raise InputError(f"{self.path} cannot be written ({error.strerror}); use another folder.") from error
        try:
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            lock.release()

    def _record(self, scratch: Path, **parts: dict[str, Any]) -> None:
        write_json(scratch / MANIFEST, self._manifest() | parts)
        (scratch / MANIFEST).replace(self.path / MANIFEST)
