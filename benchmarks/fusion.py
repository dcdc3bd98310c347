"""The fusion detector: its targets on the simulated testbed, and a table against its peers on four data sets.

On two cores, `testbed` takes about 5 minutes, and the four tables over an hour together.
"""

import json
import sys
import time
from collections import defaultdict
from functools import partial
from itertools import islice

import fusion_data
import fusion_peers
import numpy as np
import polars as pl
from harness import COMMAND, SPECS, Figure, at_least, main, measure, per_second, substation_folds

import evidencekit
from evidencekit.classifiers.fusion.baselines import boosting
from evidencekit.classifiers.fusion.figures import Warnings
from evidencekit.classifiers.fusion.layout import fit_layout
from evidencekit.classifiers.fusion.trial import Trial
from evidencekit.explainers.topology import Topology, load_topology
from evidencekit.qa_builders.prepare import prepare
from evidencekit.readers import read_tables
from evidencekit.tables.baselines import Baselines
from evidencekit.tables.reading import read_first
from evidencekit.tables.spec import load_spec
from evidencekit.tables.splits import TRAIN
from evidencekit.testbed import simulate_staged, staged_spec
from evidencekit.workflows.fusion import STAGED_WINDOW, study_of

OTHER_SEEDS = (2, 3)
PEERS = {
    "boosting on windows": lambda study, index: boosting(study.lesson, study.lesson.train, index, 0),
    "random forest": fusion_peers.random_forest,
    "SVM": fusion_peers.svm,
    "LSTM": partial(fusion_peers.network, fusion_peers.Recurrent),
    "1-D CNN": partial(fusion_peers.network, fusion_peers.Convolutional),
    "transformer": partial(fusion_peers.network, fusion_peers.Attending),
    "MAD-GAN": fusion_peers.mad_gan,
}


def at_most(name, value, target, unit):
    return Figure(name, f"{value:.3g} {unit}", f"at most {target}", value <= target)


def joins(data, scratch):
    """Every cell of the authors' merged workbooks that comes from the sampled values."""
    for run in ("811/8111a", "821/8211a"):
        folder = data / "qut-zss-2023-goose" / run
        [joined] = read_first(sorted(folder.glob("*.csv")), fusion_data.sampled_values("nearest")).tables
        theirs = read_tables(folder / "QUTZS_final.xlsx")[0].cells
        names = {name: "{2}.{0}".format(*name.rpartition("_")) for name in theirs if "_sv" in name}
        same = pl.concat([joined.cells[own] == theirs[name] for name, own in names.items() if "APPID" not in name])
        yield at_least(f"{folder.name}: share of {len(same):,} cells as in the workbook", same.sum() / len(same), 1)


def testbed(data, scratch):
    """As a user runs it, with every default."""
    run = scratch / "testbed"
    finished = measure(COMMAND, "fusion", "train", "--out", run, "--json")
    found = json.loads(finished.output)
    yield at_least("testbed (simulated): accuracy", found["scores"]["accuracy"], 0.954)
    yield at_most("testbed: false positives", 100 * found["scores"]["false_alarm_rate"], 1.3, "%")
    yield Figure("testbed: early warning", Warnings(**found["warnings"]).words)
    yield at_most(f"fusion train, {found['parameters']:,} parameters", finished.seconds / 60, 15, "minutes")
    predicted = measure(COMMAND, "fusion", "predict", run, run / "microgrid/streams")
    rate = predicted.output.count("\n") / predicted.seconds
    yield Figure("fusion predict", f"{predicted.seconds:.1f} s, {rate:,.0f} rows/s, {predicted.gigabytes:.2f} GB")

    detector = evidencekit.FusionDetector(run)
    rows = detector.read(simulate_staged(1, 24).save(scratch / "new"))
    windows, index, seconds = detector.fusion.windows(rows), np.arange(len(rows)), []
    for at in index[:2000, None]:
        start = time.perf_counter()
        detector.fusion.judge(windows, at)
        seconds.append(time.perf_counter() - start)
    yield at_most("one prepared window alone, mean", 1000 * np.mean(seconds), 6.5, "ms")
    yield Figure("one window alone, 95th percentile", f"{1000 * np.quantile(seconds, 0.95):.3g} ms")
    header, *lines = (scratch / "new/streams/traffic-simulated.csv").read_text().splitlines(keepends=True)
    (log := scratch / "live.csv").write_text("".join([header, *lines[:400]]))
    verdicts, seconds = evidencekit.watch(detector, log, beside=scratch / "new/streams"), []
    list(islice(verdicts, 400))
    for line in lines[400:500]:
        with log.open("a") as file:
            file.write(line)
        start = time.perf_counter()
        next(verdicts)
        seconds.append(time.perf_counter() - start)
    verdicts.close()
    yield Figure("watch, from a written row to its verdict, median", f"{1000 * np.median(seconds):.0f} ms")
    rate = per_second(lambda: detector.judge(rows, index), len(index))
    yield Figure("in batches, from rows", f"{rate:,.0f} windows/s", "at least 1,500", rate >= 1500)


def other_seeds(data, scratch):
    """The same on other simulations, to show how much the figures hang on one."""
    for seed in OTHER_SEEDS:
        found = evidencekit.fusion_train(scratch / f"seed{seed}", seed=seed)
        scores = f"accuracy {found.scores.accuracy:.3f}, false positives {found.scores.false_alarm_rate:.2%}"
        yield Figure(f"testbed (simulated), seed {seed}", f"{scores}. {found.warnings.words}")


def reasoner(data, scratch):
    """A language model over the testbed's detector, with the `quick` preset, on the same test windows."""
    detector = evidencekit.fusion_train(scratch / "testbed")
    run, outputs = scratch / "reasoner", scratch / "testbed/for-reasoner/outputs.csv"
    evidencekit.build_ensemble(outputs, run, benign="normal", preset="quick")
    evidencekit.tune(run)
    found = f"{evidencekit.evaluate(run).accuracy:.3f}, and the detector's {detector.likeliest.accuracy:.3f}"
    yield Figure("testbed (simulated): a reasoner's accuracy", found)


def compared(train, test, spec, topology, window):
    """Each model's scores on one split, and the detector's warnings."""
    prepared = prepare(train, test, spec, [], 0, messages=True)
    rows, study = prepared.rows, study_of(prepared, topology, window=window)
    trial, encoders = Trial(study, rows, prepared.split, prepared.spec), study.contents.layout.encoders
    parts = {f"{name} alone": [name] for name in encoders}
    for encoder in dict.fromkeys(encoders.values()):
        if rest := [name for name, own in encoders.items() if own != encoder]:
            parts[f"without the encoder for {encoder}"] = rest
    models = {"fusion": partial(study.train, 1.0, 0)}
    models |= {"without cross-attention": partial(models["fusion"], cross_attention=False)}
    models |= {name: partial(models["fusion"], modalities) for name, modalities in parts.items()}
    scores, fused = {}, models["fusion"]()
    for name in dict.fromkeys(["fusion", *PEERS, *models]):
        model = fused if name == "fusion" else models[name]() if name in models else None
        said = (
            model.judge(study.lesson.windows, trial.index).probabilities if model else PEERS[name](study, trial.index)
        )
        scores[name] = trial.scored(said)
        print(f"  {name}: {scores[name].macro_f1:.3f}", file=sys.stderr, flush=True)
    trained, labels = prepared.split.side == TRAIN, study.contents.decision.labels
    whole = fit_layout(rows, trained, prepared.spec, 1, None)
    by_row = Baselines(whole.features, whole.benign, rows, trained, labels, 0).boosting(rows, trial.index)
    return scores | {"boosting on rows": trial.scored(by_row)}, trial.warnings(trial.judge(fused))[0], study.notes


def table(name, splits, topology=None, held=False, window=None):
    """Means over the splits, each model taking its likeliest class. `held` sets a target by boosting."""
    found = defaultdict(list)
    for number, (train, test, spec) in enumerate(splits, 1):
        scores, warnings, notes = compared(train, test, spec, topology, window)
        yield Figure(f"{name}, split {number}", " ".join([warnings.words, *notes]))
        for model, one in scores.items():
            found[model].append([one.macro_f1, one.accuracy, one.attack_macro_f1, one.false_alarm_rate])
    means = {model: np.mean(own, axis=0) for model, own in found.items()}
    for model, (f1, accuracy, binary, false) in means.items():
        folds = " / ".join(f"{one[0]:.3f}" for one in found[model])
        by_class = f"macro-F1 {f1:.3f} ({folds}), accuracy {accuracy:.3f}, " * (model != "MAD-GAN")
        yield Figure(f"{name}: {model}", f"{by_class}attack-or-not F1 {binary:.3f}, false positives {false:.3f}")
    alone = np.array([own for model, own in means.items() if model.endswith(" alone")])
    for what, gain in {
        "best": means["fusion"] - alone.max(axis=0),
        "mean": means["fusion"] - alone.mean(axis=0),
    }.items():
        yield Figure(
            f"{name}: gain over the {what} single modality", f"macro-F1 {gain[0]:+.3f}, accuracy {gain[1]:+.3f}"
        )
    if held:
        boosted = max(own[0] for model, own in means.items() if model.startswith("boosting"))
        yield at_least(f"{name}: macro-F1 less the better boosting's", means["fusion"][0] - boosted, -0.01)


def testbed_table(data, scratch):
    staged = simulate_staged(0)
    splits = [([staged.save(scratch / "staged")], [], staged_spec())]
    yield from table("testbed (simulated)", splits, Topology.model_validate(staged.topology), True, STAGED_WINDOW)


def substation(data, scratch):
    splits = [(train, test, load_spec(SPECS / "qut_goose.toml")) for _, train, test in substation_folds(data)]
    yield from table("substation (simulated)", splits, load_topology(SPECS / "qut_topology.json"), held=True)


def reslab(data, scratch):
    yield from table("RESLab", fusion_data.reslab_folds(data))


def tennessee_eastman(data, scratch):
    yield from table("Tennessee Eastman (simulated)", fusion_data.tennessee_eastman(data, scratch))


if __name__ == "__main__":
    main(
        __doc__, joins, testbed, other_seeds, reasoner, testbed_table, substation, reslab, tennessee_eastman, reuse=True
    )
