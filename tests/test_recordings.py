"""From a recording to labels and events. Only the last tests use the shipped ensemble."""

import json
import logging
import subprocess
import sys
from dataclasses import dataclass, field

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from evidencekit import InputError
from evidencekit.classifiers.power_quality.signals import generate
from evidencekit.classifiers.power_quality.window import CLASSES
from evidencekit.cli.pq_classify import classify
from evidencekit.workflows.pq_classification import pq_classify, read_per_unit


@dataclass
class Says:
    """An ensemble that is sure of the labels it is given, whatever it sees."""

    labels: object = "normal"
    classes: tuple = CLASSES
    members: dict = field(default_factory=lambda: {"first": None, "second": None})

    def probabilities(self, windows):
        assert windows.dtype == np.float32 and windows.shape[1] == 640 and np.isfinite(windows).all()
        sure = np.broadcast_to(self.labels, len(windows))[:, None] == np.array(self.classes)
        return np.stack([sure, sure]).astype(np.float32)


def clock(seconds=1.0, rate=3200):
    return np.arange(round(seconds * rate)) / rate


def wave(t, level=1.0, start=0.4, stop=0.5, hertz=50, phase=0.1):
    return np.where((t >= start) & (t < stop), level, 1) * np.sin(2 * np.pi * (hertz * t + phase))


@pytest.fixture
def csv(tmp_path):
    def write(t, columns):
        table = np.column_stack([t, *columns.values()])
        np.savetxt(tmp_path / "wave.csv", table, "%.9g", ",", header=",".join(["time", *columns]), comments="")
        return tmp_path / "wave.csv"

    return write


@pytest.fixture
def npy(tmp_path):
    def write(rows):
        np.save(tmp_path / "rows.npy", rows)
        return tmp_path / "rows.npy"

    return write


@pytest.mark.parametrize(("rate", "hertz"), [(600, 50), (1000, 60), (3200, 60), (6400, 50), (30707.2, 60)])
def test_any_rate_gives_the_same_wave_to_its_very_ends(csv, rate, hertz):
    t = clock(0.25, rate)
    waves, peaks = read_per_unit(csv(t, {"Va": 325 * wave(t, hertz=hertz)}))
    assert waves.frequency == hertz and peaks == pytest.approx(325, rel=1e-3)
    assert np.allclose(np.diff(waves.times), 1 / 64 / hertz)
    assert np.abs(waves.values[0] - wave(waves.times, hertz=hertz)).max() < 2e-3


def test_what_is_too_fast_does_not_alias(csv):
    t = clock(0.3, 12800)
    waves, _ = read_per_unit(csv(t, {"v": wave(t) + 0.2 * np.sin(2 * np.pi * 3050 * t)}), nominal_peak=1)
    assert np.abs(waves.values[0] - wave(waves.times))[16:-16].max() < 2e-3


def test_uneven_times_a_change_of_rate_and_a_dropped_sample_leave_no_mark(csv):
    t = np.concatenate([np.delete(clock(0.3, 4800), 500), 0.3 + np.cumsum(np.linspace(1 / 1200, 1 / 1180, 400))])
    waves, _ = read_per_unit(csv(t, {"v": wave(t)}))
    assert np.abs(waves.values[0] - wave(waves.times)).max() < 2e-3


def test_generated_rows_pass_through_and_right_opinions_stand(npy):
    signals = generate(30, seed=3)
    truth = np.array(CLASSES)[signals.y]
    result = pq_classify(npy(signals.x), ensemble=Says(truth))
    assert np.array_equal(result.windows.x, signals.x)
    assert np.mean(result.labels == truth) > 0.99
    in_volts = pq_classify(npy(325 * signals.x), rate=3200, ensemble=Says(truth))
    assert np.allclose(in_volts.nominal_peaks, 325, rtol=0.01)


@pytest.mark.parametrize(
    ("change", "opinion", "label"),
    [
        (lambda x, t: 0.905 * x, "sag", "normal"),
        (lambda x, t: 1.095 * x, "swell", "normal"),
        (lambda x, t: x + 0.05 * wave(t, hertz=250) + 0.04 * wave(t, hertz=350), "harmonics", "normal"),
        (lambda x, t: x + 0.035 * wave(t, hertz=550) + 0.03 * wave(t, hertz=650), "notch_spike", "normal"),
        (lambda x, t: x + 0.09 * wave(t, hertz=550) + 0.07 * wave(t, hertz=650), "notch_spike", "harmonics"),
        (lambda x, t: x + 0.8 * (t == t[3]), "impulsive_transient", "impulsive_transient"),
        (lambda x, t: x + 3 * (np.abs(t - 0.103) < 0.001), "impulsive_transient", "impulsive_transient"),
        *((lambda x, t, p=p: x * (1 + 0.15 * wave(t, hertz=5, phase=p / 8)), "flicker", "flicker") for p in range(8)),
    ],
)
def test_opinions_at_the_edges_of_their_classes(npy, change, opinion, label):
    t = clock(0.2)
    assert pq_classify(npy(change(wave(t), t)), rate=3200, nominal_peak=1, ensemble=Says(opinion)).labels == [label]


@pytest.mark.parametrize(("at", "events"), [(0.4, ["sag"]), (0.8, ["sag", "impulsive_transient"])])
def test_a_faults_jolt_on_a_healthy_phase_is_no_event_of_its_own(csv, at, events):
    t = clock()
    file = csv(t, {"Va": wave(t, 0.5), "Vb": wave(t, phase=0.43) + 0.4 * np.isclose(t, at)})
    opinions = np.full((2, 9), "normal", object)
    opinions[0, 3:5], opinions[1, round(at * 10) - 1] = "sag", "impulsive_transient"
    assert [event.label for event in pq_classify(file, ensemble=Says(opinions.ravel())).events] == events


def test_a_lone_generated_signal_is_never_refused(npy):
    for signal in generate(4, seed=5).x:
        assert np.array_equal(read_per_unit(npy(signal), nominal_peak=1)[0].values[0], signal)


def test_trapped_charge_after_a_trip_is_no_offset(npy):
    t = clock(2)
    waves, peaks = read_per_unit(npy(90 * np.where(t < 0.3, wave(t), 0.8)))
    assert peaks == pytest.approx(90) and waves.values[0, -1] == pytest.approx(0.8)


def test_windows_miss_nothing_and_span_no_gap(csv):
    t = np.concatenate([clock(0.53), 5 + clock(0.25)])
    holed = np.where((t > 0.2) & (t < 0.21), np.nan, wave(t))
    result = pq_classify(csv(t, {"Va": wave(t), "Vb": holed}), ensemble=Says())
    spans = [(line["start_s"], line["end_s"]) for line in result.lines() if line["channel"] == "Va"]
    assert spans == [(0, 0.2), (0.1, 0.3), (0.2, 0.4), (0.3, 0.5), (0.33, 0.53), (5, 5.2), (5.05, 5.25)]
    assert not any(line["start_s"] < 0.205 < line["end_s"] for line in result.lines() if line["channel"] == "Vb")
    assert not result.events


@pytest.mark.parametrize("at", [40, 230])
def test_a_short_record_is_filled_without_a_seam_or_a_second_transient(npy, at):
    short = wave(clock(0.085), hertz=50.4)
    short[at] += 0.5
    window = pq_classify(npy(short), rate=3200, ensemble=Says()).windows.x[0]
    assert (np.abs(np.diff(window, 2)) > 0.03).sum() == 3


def test_two_cycles_are_enough_at_a_slow_rate(npy):
    assert len(pq_classify(npy(wave(clock(0.04, 600))), rate=600, ensemble=Says()).windows) == 1


def test_only_live_phase_voltages_are_kept(csv):
    t, noise = clock(), np.random.default_rng(0).normal(size=3200)
    columns = {f"V{name}n": 325 * wave(t, phase=-at / 3) for at, name in enumerate("abc")}
    others = {"Ia": 90 * wave(t), "Feeder [A]": 400 * wave(t), "3U0": 100 * wave(t), "VN": 99 * wave(t)}
    others |= {"Battery [V]": 125 + wave(t, hertz=300), "Va RMS": 230 + noise, "Trip [V]": 110.0 * (t % 0.2 > 0.1)}
    others |= {"Spare [V]": 0.2 * wave(t), "Noise [V]": 30 * noise}
    others |= {f"V{name} Mag": 9000 * (1 + wave(t, hertz=8)) for name in ("ab", "bc", "ca")}
    waves, _ = read_per_unit(csv(t, others | columns))
    assert [channel.name for channel in waves.channels] == list(columns)


def test_one_per_unit_is_the_level_before_the_event(csv, caplog):
    t = clock()
    cases = {
        "long sag [V]": wave(t, 0.6, 0.06, 9),
        "long swell [V]": wave(t, 1.4, 0.06, 9),
        "starts dead [V]": wave(t, 0.001, 0, 0.6),
        "starts in a deep sag [V]": wave(t, 0.3, 0, 0.3),
        "early sag [V]": wave(t, 0.6, 0.01, 0.1),
        "flicker [V]": wave(t) * (1 + 0.15 * np.cos(2 * np.pi * 10 * t)),
        "counts [V]": wave(t) + 6,
    }
    _, peaks = read_per_unit(csv(t, {name: 325 * values for name, values in cases.items()}))
    assert peaks == pytest.approx([325] * len(cases), rel=0.03)
    with caplog.at_level(logging.INFO, "evidencekit"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.getLogger("evidencekit"), "handlers", [caplog.handler])
        read_per_unit(csv(t, {"Va": 325 * wave(t, 0.7, 0, 0.3)}))
    assert "perhaps in a sag" in caplog.text


def test_a_start_inside_a_sag_is_seen_from_other_phases_other_rows_or_per_unit_values(csv, npy):
    t = clock(0.2)
    low = wave(t, 0.7, 0, 1)
    assert read_per_unit(csv(t, {"Ua": 90 * low, "Ub": 90 * wave(t), "Uc": 90 * wave(t)}))[1] == pytest.approx([90] * 3)
    assert read_per_unit(npy(90 * np.array([low, wave(t), wave(t)])))[1] == pytest.approx([90] * 3)
    assert read_per_unit(npy(wave(t, 0.7, 0, 0.1)))[1] == [1]
    assert read_per_unit(npy(90 * low), nominal_peak=90)[1] == [90]


def test_measurements_and_the_event_match_the_wave(csv):
    t = clock(rate=5000)
    distorted = wave(t, hertz=50.3) + 0.12 * wave(t, hertz=5 * 50.3)
    result = pq_classify(csv(t, {"Va": 325 * wave(t, 0.6, 0.42, 0.72)}), ensemble=Says())
    (event,) = result.events
    assert (event.label, event.cut) == ("sag", False) and event.rms_min_pu == pytest.approx(0.6, abs=0.005)
    assert event.start_s == pytest.approx(0.42, abs=0.01) and event.duration_s == pytest.approx(0.3, abs=0.02)
    inside = list(result.lines())[5]
    assert (inside["label"], inside["opinion"], inside["duration_s"]) == ("sag", "normal", 0.2) and inside["reason"]
    assert inside["members"]["second"] == {"label": "normal", "confidence": 1}

    result = pq_classify(csv(t, {"Va": distorted}), ensemble=Says("harmonics"))
    assert result.measurements.thd == pytest.approx(0.12, abs=0.004)
    assert [(event.label, event.cut) for event in result.events] == [("harmonics", True)]


def test_two_sags_in_one_window_are_two_events(npy):
    t = clock()
    twice = wave(t, 0.5, 0.4, 0.44) * np.where((t > 0.52) & (t < 0.56), 0.5, 1)
    assert [event.label for event in pq_classify(npy(twice), ensemble=Says("sag")).events] == ["sag", "sag"]


def test_what_fits_no_class_is_other(npy):
    t = clock(2)
    after = np.maximum(t - 0.5, 0)
    cases = {
        "ring-down": np.exp(-after) * np.sin(2 * np.pi * (50 * t - 8 * after)),
        "dead line": wave(t, 0, 0.5, 9),
        "power swing": wave(t) * (1 - 0.7 * np.sin(np.pi * after) ** 2),
        "offset wanders": wave(t) + 0.15 * np.sin(2 * np.pi * 4 * after),
        "above any swell": wave(t, 2.05, 1.1, 1.5),
    }
    for cause, signal in cases.items():
        line = list(pq_classify(npy(signal), rate=3200, nominal_peak=1, ensemble=Says("sag")).lines())[12]
        assert line["label"] == "other" and cause in line["reason"]
    recovers = pq_classify(npy(wave(t, 0, 0.5, 1.5)), ensemble=Says("interruption"))
    assert set(recovers.labels) == {"normal", "interruption"} and len(recovers.events) == 1


@pytest.mark.parametrize("opinion", CLASSES)
def test_no_opinion_raises_an_event_on_a_clean_wave(npy, opinion):
    assert not pq_classify(npy(wave(clock(0.4), hertz=49.8)), ensemble=Says(opinion)).events


def test_a_users_own_class_is_never_overruled(npy):
    own = Says("ferroresonance", ("normal", "ferroresonance"))
    assert set(pq_classify(npy(wave(clock(), 2.05)), ensemble=own).labels) == {"ferroresonance"}


def test_a_transient_above_the_models_band_is_measured(csv):
    t = clock(0.2, 51200)
    since = np.maximum(t - 0.1, 0)
    ring, spike = 0.3 * np.exp(-since / 5e-4) * np.sin(2 * np.pi * 5000 * since), 0.3 * (np.arange(len(t)) == 5000)
    noise = np.random.default_rng(0).normal(0, 0.04, len(t))
    columns = {"ring": wave(t) + ring, "spike": wave(t) + spike, "noise": wave(t) + noise}
    labels = pq_classify(csv(t, columns), ensemble=Says()).labels
    assert labels.tolist() == ["oscillatory_transient", "impulsive_transient", "normal"]


def test_what_cannot_be_classified_is_refused_with_the_reason(csv, npy):
    t = clock()
    for make, options, cause in [
        (lambda: csv(t, {"Ia": wave(t)}), {}, "no voltage channel among Ia"),
        (lambda: csv(t, {"Va": 0 * t}), {}, "only dead voltage"),
        (lambda: csv(t, {"Va": np.nan * t, "Vb": 0 * t}), {}, "only dead voltage"),
        (lambda: csv(t, {"Va": np.random.default_rng(0).normal(size=len(t))}), {}, "no voltage that alternates"),
        (lambda: csv(t[:90], {"Va": wave(t[:90])}), {}, "lasts 1.4 cycles"),
        (lambda: csv(t[::16], {"Va": wave(t[::16])}), {}, "200 samples a second"),
        (lambda: csv(t, {"Va": wave(t)}), {"frequency": 60}, "alternates at 50 Hz, not 60"),
        (lambda: npy(wave(t)), {"rate": 6400}, "alternates at 100 Hz"),
        (lambda: npy(wave(t[::2])), {}, "give --rate"),
        (lambda: npy(wave(t)), {"rate": float("nan")}, "--rate is nan"),
        (lambda: npy(wave(t)), {"plot": "notes.csv"}, "not the name of a picture"),
    ]:
        with pytest.raises(InputError, match=cause):
            pq_classify(make(), ensemble=Says(), **options)


def test_a_refusal_comes_before_tensorflow_loads(csv):
    code = (
        "import sys, evidencekit.workflows.pq_classification as pq\n"
        "try: pq.pq_classify(sys.argv[1])\n"
        "except pq.InputError: sys.exit(3 + ('tensorflow' in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code, csv(clock(), {"Ia": wave(clock())})]).returncode == 3


def test_the_command_prints_windows_or_events_and_draws_names_as_text(csv, tmp_path, monkeypatch):
    monkeypatch.setattr("evidencekit.classifiers.load_ensemble", lambda path: Says())
    app, file = typer.Typer(), str(csv(clock(), {"V $x^$ <b>": wave(clock(), 0.5)}))
    app.command()(classify)
    lines = [json.loads(line) for line in CliRunner().invoke(app, [file]).stdout.splitlines()]
    assert len(lines) == 9 and {"channel", "start_s", "label", "rms_min_pu", "rms_max_pu"} <= set(lines[0])
    events = CliRunner().invoke(app, [file, "--events", "--plot", str(tmp_path / "new/plot.svg")]).stdout
    assert json.loads(events)["label"] == "sag"
    assert "V $x^$ &lt;b&gt;" in (tmp_path / "new/plot.svg").read_text()


@pytest.fixture(scope="module")
def shipped():
    from evidencekit.classifiers import load_ensemble

    return load_ensemble()


def test_shipped_ensemble_finds_a_fault_on_three_phases(csv, shipped):
    t = clock(rate=1920)
    levels = {"Va": 0.5, "Vb": 1.3, "Vc": 1}
    columns = {name: 170 * wave(t, level, hertz=60, phase=-at / 3) for at, (name, level) in enumerate(levels.items())}
    result = pq_classify(csv(t, columns), ensemble=shipped)
    assert [(event.channel, event.label) for event in result.events] == [("Va", "sag"), ("Vb", "swell")]


def test_shipped_ensemble_labels_generated_rows(npy, shipped):
    signals = generate(10, seed=4)
    assert np.mean(pq_classify(npy(signals.x), ensemble=shipped).labels == np.array(CLASSES)[signals.y]) > 0.93


@pytest.mark.parametrize("decibels", [20, 26])
def test_shipped_ensemble_raises_no_event_on_noise(npy, decibels):
    noise = np.random.default_rng(0).normal(0, 0.707 * 10 ** (-decibels / 20), 6400)
    assert not pq_classify(npy(wave(clock(2)) + noise), rate=3200).events
