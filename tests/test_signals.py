"""The simulated signals, and the user's labelled ones."""

import numpy as np
import polars as pl
import pytest
from scipy.io import savemat
from scipy.signal import resample_poly

import evidencekit
from evidencekit import InputError
from evidencekit.classifiers.power_quality.labelled import read_signals, split
from evidencekit.classifiers.power_quality.signals import Signals, generate
from evidencekit.classifiers.power_quality.window import CLASSES


@pytest.fixture(scope="module")
def of_class():
    signals = generate(300, seed=4)
    return {name: signals.x[signals.y == at] for at, name in enumerate(CLASSES)}


def cycle_rms(x):
    windows = np.lib.stride_tricks.sliding_window_view(x**2, 64, axis=1)
    return np.sqrt(2 * windows.mean(axis=2))


def test_a_seed_decides_the_signals_and_any_leading_part_is_balanced():
    first, again, other = generate(3, 1, 0.5), generate(3, 1, 0.5), generate(3, 2, 0.5)
    assert first.x.shape == (51, 640) and first.x.dtype == np.float32 and first.y[:17].tolist() == list(range(17))
    assert np.array_equal(first.x, again.x) and not np.isclose(first.x, other.x).all(axis=1).any()


@pytest.mark.parametrize(
    ("name", "extreme", "low", "high"),
    [("sag", np.min, 0.1, 0.9), ("swell", np.max, 1.1, 1.8), ("interruption", np.min, 0, 0.1)],
)
def test_steps_fill_their_published_ranges_and_keep_within_them(of_class, name, extreme, low, high):
    levels = extreme(cycle_rms(of_class[name]), axis=1)
    assert (levels.min(), levels.max()) == pytest.approx((low, high), abs=0.025)
    cycles = (np.abs(cycle_rms(of_class[name]) ** 2 - 1) > np.abs(levels**2 - 1)[:, None] / 2).sum(axis=1) / 64
    assert (cycles.min(), cycles.max()) == pytest.approx((1, 9), abs=0.5)


def test_harmonics_flicker_noise_and_pulses_have_their_published_sizes(of_class):
    spectrum = np.abs(np.fft.rfft(of_class["harmonics"] * np.hanning(640))) ** 2
    sizes = np.sqrt(
        [spectrum[:, 10 * n - 3 : 10 * n + 4].sum(axis=1) / spectrum[:, 7:14].sum(axis=1) for n in (3, 5, 7)]
    )
    assert (sizes.min(), sizes.max()) == pytest.approx((0.05, 0.15), abs=0.006)
    swing = np.ptp(cycle_rms(of_class["flicker"]), axis=1) / 2
    assert 0.03 < swing.min() < 0.055 and 0.17 < swing.max() < 0.21
    # A sine of this frequency cancels in this sum of three neighbours, and white noise gains sixfold.
    rest = {name: x[:, 2:] + x[:, :-2] - 2 * np.cos(np.pi / 32) * x[:, 1:-1] for name, x in of_class.items()}
    decibels = 10 * np.log10(0.5 / (rest["normal"].var(axis=1) / 6))
    assert (decibels.min(), decibels.max()) == pytest.approx((30, 50), abs=1)
    peaks = {name: np.median(np.abs(values).max(axis=1)) for name, values in rest.items()}
    assert (
        min(peaks[name] for name in ("impulsive_transient", "notch_spike", "oscillatory_transient"))
        > 4 * peaks["normal"]
    )


def test_only_the_field_has_events_that_fill_the_window(of_class):
    field = generate(300, field=1)
    assert (cycle_rms(field.x[field.y == CLASSES.index("sag")]).max(axis=1) < 0.5).any()
    assert (cycle_rms(of_class["sag"]).max(axis=1) > 0.5).all()


def read(*files, label=None, labels=None, rate=None, frequency=50, nominal_peak=None):
    return read_signals(files, label, labels, rate, frequency, nominal_peak)


def assert_same(found, signals, tolerance=1e-5):
    assert found.classes == CLASSES and np.array_equal(found.y, signals.y)
    assert np.abs(found.x - signals.x).max() < tolerance


@pytest.mark.parametrize("ending", ["csv", "npz", "npy", "mat"])
def test_what_is_generated_reads_back_and_is_not_replaced_unasked(tmp_path, ending):
    signals = evidencekit.pq_generate(file := tmp_path / f"signals.{ending}", per_class=2)
    assert_same(read(file, labels=tmp_path / "signals-labels.npy" if ending == "npy" else None), signals)
    with pytest.raises(InputError, match="--overwrite"):
        evidencekit.pq_generate(file)


def test_signals_as_people_save_them(tmp_path):
    signals = generate(2)
    names = [CLASSES[at].replace("_", " + ").title() for at in signals.y]
    rows = [
        ";".join([*(f"{325 * v:.4f}".replace(".", ",") for v in row), name])
        for row, name in zip(signals.x, names, strict=True)
    ]
    (tmp_path / "volts.csv").write_text("\n".join(rows), encoding="utf-16")
    assert_same(read(tmp_path / "volts.csv", nominal_peak=325), signals)
    savemat(tmp_path / "columns.mat", {"Data": signals.x.T, "Names": np.array(names, object), "fs": 3200})
    assert_same(read(tmp_path / "columns.mat"), signals)
    np.save(tmp_path / "x.npy", signals.x[..., None])
    (tmp_path / "y.csv").write_text("\n".join(["Kind", *names]))
    assert_same(read(tmp_path / "x.npy", labels=tmp_path / "y.csv"), signals)
    np.save(tmp_path / "y.npy", np.eye(17)[signals.y])
    numbered = read(tmp_path / "x.npy", labels=tmp_path / "y.npy")
    assert numbered.classes == tuple(map(str, range(17))) and np.array_equal(numbered.y, signals.y)


def test_a_file_a_class_at_another_rate(tmp_path):
    wave = np.sin(2 * np.pi * (np.arange(1280) / 128 + np.array([[0.1], [0.4]])))
    np.save(tmp_path / "Swell.npy", 1.4 * wave)
    pl.DataFrame(wave).write_csv(tmp_path / "normal.csv", include_header=False)
    found = read(tmp_path / "Swell.npy", tmp_path / "normal.csv", rate=7680, frequency=60)
    assert found.classes == ("normal", "swell") and found.y.tolist() == [1, 1, 0, 0]
    assert np.abs(found.x[2:] - resample_poly(wave, 1, 2, axis=1))[:, 20:-20].max() < 0.01


def test_what_would_train_wrongly_is_refused_with_its_cause(tmp_path):
    signals = generate(2)
    np.save(tmp_path / "y.npy", signals.y)
    for x, options, cause in (
        (325 * signals.x, {}, "--nominal-peak"),
        (signals.x[:, :500], {}, "give their --rate"),
        (signals.x, {"rate": 6400}, "last 5 cycles"),
        (np.repeat(signals.x[:, :320], 2, axis=1), {}, "about 5 cycles"),
        (signals.x[:-1], {}, "a label for each of the 33"),
        (np.where(signals.x > 1.5, np.nan, signals.x), {}, "blank or infinite"),
        (signals.x, {"labels": None}, "has no labels"),
        (np.array([{}], object), {}, "Python objects"),
    ):
        np.save(tmp_path / "x.npy", x)
        with pytest.raises(InputError, match=cause):
            read(tmp_path / "x.npy", **{"labels": tmp_path / "y.npy"} | options)
    with pytest.raises(InputError, match="'normal' has 2 signals"):
        split(signals, 0)


def test_splits_are_stratified_and_share_no_signal():
    signals = generate(20)
    parts = vars(split(Signals(np.tile(signals.x, (2, 1)), np.tile(signals.y, 2)), 0)).values()
    assert [set(np.bincount(part.y)) for part in parts] == [{14}, {3}, {3}]
    assert len({row.tobytes() for part in parts for row in part.x}) == 340


@pytest.mark.parametrize(
    ("lines", "classes"),
    [
        (["label,snr", *(f"{y},{snr}" for y, snr in zip("abc" * 2, (20, 30) * 3, strict=True))], "abc"),
        (["1,0,0", "0,1,0", "0,0,1"] * 2, ("0", "1", "2")),
        ([f"{y:.18e}" for y in (0, 1, 10) * 2], ("0", "1", "10")),
        (["0", "1", "-1"] * 2, ("0", "1", "-1")),
    ],
)
def test_a_file_of_labels_in_any_usual_form(tmp_path, lines, classes):
    np.save(tmp_path / "x.npy", generate(1).x[:6])
    (tmp_path / "y.csv").write_text("\n".join(lines))
    found = read(tmp_path / "x.npy", labels=tmp_path / "y.csv")
    assert found.classes == tuple(classes) and found.y.tolist() == [0, 1, 2] * 2


def test_matlab_cells_structs_and_legends(tmp_path):
    signals, file = generate(2), tmp_path / "x.mat"
    cells, names = np.empty(len(signals), object), np.array(CLASSES, object)
    cells[:] = list(signals.x)
    records = np.rec.fromarrays([cells, names[signals.y]], names="wave,kind")
    for content in (
        {"XTrain": cells, "YTrain": names[signals.y]},
        {"data": {"waves": signals.x, "y": signals.y + 1, "classNames": names}},
        {"data": records},
    ):
        savemat(file, content)
        assert_same(read(file), signals)


def test_a_class_of_one_repeated_signal_is_kept():
    signals = generate(20)
    signals.x[signals.y == 0] = signals.x[0]
    assert np.bincount(split(signals, 0).train.y)[0] == 14
