import json
import subprocess
import sys
import tomllib
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import f1_score
from threadpoolctl import threadpool_limits

from evidencekit.errors import InputError
from evidencekit.testbed import SPEC, simulate_microgrid
from evidencekit.testbed.cyber import TABLE_SIZE, switch_traffic
from evidencekit.testbed.events import ATTACKS, DISTURBANCES, Event, with_events
from evidencekit.testbed.layout import HOSTS, SITES
from evidencekit.testbed.power_flow import build_network, power_flow, solve
from evidencekit.testbed.simulation import FEWEST_EPISODES, draw_episode, measure, perturbed_columns

SETTINGS = tomllib.loads(SPEC.read_text(encoding="utf-8"))
COLUMNS = list(SETTINGS["columns"])
MODALITIES = {
    modality: [name for name, column in SETTINGS["columns"].items() if column["modality"] == modality]
    for modality in ("network", "SDN", "system calls", "power")
}
PLACE = ["host", "switch", "port", "bus"]
DURING = slice(8, 20)


@pytest.fixture(scope="module")
def grid():
    return simulate_microgrid(episodes=96)


@pytest.fixture
def episode():
    return draw_episode(np.random.default_rng(1))


def steady(name, host, strength=1.0):
    kind = next(kind for kind in ATTACKS + DISTURBANCES if kind.name == name)
    adds = {cause: np.full(DURING.stop - DURING.start, strength * amount) for cause, amount in kind.adds.items()}
    return Event(name, kind in ATTACKS, HOSTS.index(host), DURING.start, DURING.stop, strength, adds)


def change(episode, event):
    """Each column's mean change during the event, by host."""
    before, after = measure(episode, []), measure(episode, [event])
    return {name: dict(zip(HOSTS, (after[name] - before[name])[DURING].mean(axis=0), strict=True)) for name in after}


def macro_f1(table, columns):
    train = table["episode"].to_numpy() <= 0.75 * table["episode"].max()
    values, labels = table.select(columns).to_numpy(), table["label"].cast(pl.Enum(list(SETTINGS["classes"])))
    codes = labels.to_physical().to_numpy()
    model = HistGradientBoostingClassifier(
        max_iter=20, learning_rate=0.25, max_leaf_nodes=10, l2_regularization=1, early_stopping=False
    )
    with threadpool_limits(1):
        predicted = model.fit(values[train], codes[train]).predict(values[~train])
    return f1_score(codes[~train], predicted, average="macro")


def test_only_the_modalities_together_come_close(grid):
    together = macro_f1(grid.table, COLUMNS)
    assert 0.7 < together < 0.97
    for modality, columns in MODALITIES.items():
        assert macro_f1(grid.table, columns) < together - 0.2, modality
    for column in COLUMNS:
        assert macro_f1(grid.table, [column]) < 0.35, column


def test_identity_and_clock_tell_nothing(grid):
    table = grid.table.with_columns(
        site=pl.col("host").rank("dense"),
        clock=pl.col("time").str.slice(11, 8).str.replace_all(":", "").cast(int),
    )
    always_normal = f1_score(table["label"], ["normal"] * table.height, average="macro")
    assert macro_f1(table, ["site", "episode", "clock"]) < always_normal + 0.03
    pairs = grid.truth.filter("attack").group_by("event", "host").len()["len"]
    assert len(pairs) == len(ATTACKS) * len(SITES)
    assert pairs.max() - pairs.min() <= 2


def test_a_seed_fixes_the_bytes(tmp_path):
    def saved(seed, name):
        path = simulate_microgrid(seed, FEWEST_EPISODES).save(tmp_path / name)
        return {file.name: file.read_bytes() for file in path.parent.iterdir()}

    first = saved(3, "first")
    assert first == saved(3, "again")
    assert first["microgrid-simulated.csv"] != saved(4, "other")["microgrid-simulated.csv"]


def test_a_fresh_process_imports_pandapower_late_and_silently_and_agrees(grid, tmp_path):
    script = (
        "import pathlib, sys; from evidencekit.testbed import simulate_microgrid;"
        "assert 'pandapower' not in sys.modules; simulate_microgrid(episodes=12).save(pathlib.Path(sys.argv[1]))"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    early = pl.col("episode") <= 12
    assert pl.read_csv(tmp_path / "microgrid-simulated.csv").equals(grid.table.filter(early))
    assert json.loads((tmp_path / "truth.json").read_text()) == grid.truth.filter(early).to_dicts()
    assert json.loads((tmp_path / "topology.json").read_text()) == grid.topology


@pytest.mark.parametrize(("options", "cause"), [({"episodes": FEWEST_EPISODES - 1}, "too few"), ({"seed": -1}, "seed")])
def test_bad_requests_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        simulate_microgrid(**options)


def test_the_spec_and_topology_describe_the_table(grid):
    assert grid.table.columns == ["time", "episode", *PLACE, *COLUMNS, "label"]
    assert set(grid.table["label"]) == set(SETTINGS["classes"])
    assert np.isfinite(grid.table.select(COLUMNS).to_numpy()).all()
    nodes, links = {node["id"] for node in grid.topology["nodes"]}, grid.topology["links"]
    assert {link[end] for link in links for end in ("from", "to")} == nodes
    for host, switch, port, bus in grid.table.select(PLACE).unique().iter_rows():
        assert {"from": switch, "to": host, "port": port} in links
        assert {"from": host, "to": bus} in links


def test_labels_are_exactly_the_attacks_in_the_truth(grid):
    covered = grid.table.join(grid.truth.filter("attack"), on=["episode", *PLACE]).filter(
        pl.col("time").is_between(pl.col("start"), pl.col("end"))
    )
    assert (covered["label"] == covered["event"]).all()
    assert covered.height == (grid.table["label"] != "normal").sum() > 0.1 * grid.table.height
    assert set(grid.truth.filter(~pl.col("attack"))["event"]) == {kind.name for kind in DISTURBANCES}


def test_perturbed_columns_stand_out_in_the_table_and_others_do_not(grid):
    listed, others = [], []
    alone = grid.truth.filter(pl.len().over("episode", "host") == 1)
    sites = grid.table.partition_by("episode", "host", as_dict=True)
    for event in alone.iter_rows(named=True):
        rows = sites[event["episode"], event["host"]]
        values, times = rows.select(COLUMNS).to_numpy(), rows["time"].to_numpy()
        during = values[(times >= event["start"]) & (times <= event["end"])]
        before = values[times < event["start"]]
        shifts = np.abs(during.mean(axis=0) - before.mean(axis=0)) / (before.std(axis=0) + 0.1)
        for column, shift in zip(COLUMNS, shifts, strict=True):
            (listed if column in event["perturbed"] else others).append(shift)
    assert np.median(listed) > 3
    assert np.median(others) < 1
    assert grid.truth.filter("attack")["perturbed"].list.len().min() > 0


def test_overlapping_events_are_each_credited_with_their_own_columns(episode):
    drift, capture = perturbed_columns(episode, [steady("sensor_drift", "pump"), steady("packet_capture", "pump")])
    assert set(drift) == {"active_power", "voltage", "setpoint_error", "feeder_mismatch", "voltage_residual"}
    assert {"read_calls", "privileged_calls", "file_writes"} <= set(capture) <= set(MODALITIES["system calls"])


def test_the_surface_matches_pandapower_at_simulated_extremes(grid):
    kw, kvar = (grid.table[name].to_numpy().reshape(-1, len(SITES)) for name in ("active_power", "reactive_power"))
    steps = [*kw.argmin(axis=0), *kw.argmax(axis=0), *kvar.argmin(axis=0), kw.sum(axis=1).argmin()]
    net = build_network()
    for step, utility in zip(steps, np.linspace(0.98, 1.04, len(steps)), strict=True):
        net.ext_grid["vm_pu"] = utility
        exact, fitted = solve(net, kw[step], kvar[step]), power_flow(kw[[step]], kvar[[step]], np.array([[utility]]))
        assert fitted.voltage_pu[0] == pytest.approx(exact.voltage_pu, abs=5e-4)
        assert fitted.feeder_kw[0] == pytest.approx(exact.feeder_kw, abs=0.5)


def test_ordinary_readings_obey_the_three_phase_power_equation(episode):
    readings = measure(episode, [])
    kva = np.sqrt(3) * readings["voltage"] * readings["current"] / 1000
    error = kva - np.hypot(readings["active_power"], readings["reactive_power"])
    assert np.abs(error).mean() < 0.02 * kva.mean()


def test_an_altered_setpoint_moves_the_grid_and_a_false_reading_does_not(episode):
    real = change(episode, steady("man_in_the_middle", "workshop"))
    assert real["voltage"]["offices"] > 1
    assert abs(real["feeder_mismatch"]["workshop"]) < 0.2
    false = change(episode, steady("false_data_injection", "workshop"))
    assert false["voltage"]["offices"] == false["current"]["workshop"] == 0
    assert false["feeder_mismatch"]["workshop"] == pytest.approx(false["active_power"]["workshop"], rel=0.1)
    assert false["feeder_mismatch"]["workshop"] > 10
    assert abs(false["feeder_mismatch"]["pump"]) < 0.2


def test_a_full_table_hurts_its_own_switch_and_then_drains(episode):
    switching = switch_traffic(with_events(episode.causes, [steady("flow_table_overflow", "solar", 2)]))
    last, neighbour, distant = DURING.stop - 1, HOSTS.index("battery"), HOSTS.index("offices")
    assert switching.rules[:, [0, neighbour]].sum(axis=1).max() == pytest.approx(TABLE_SIZE)
    assert switching.refused[last, neighbour] > 0 == switching.refused[last, distant]
    assert switching.table_share[-1, neighbour] < 0.5


def test_a_flooded_controller_slows_innocent_sites(episode):
    flood = steady("packet_in_flooding", "solar", 2)
    moved = change(episode, flood)
    assert moved["controller_delay"]["offices"] > 20
    assert moved["round_trip"]["offices"] > 1
    assert moved["packet_in_rate"]["offices"] == 0
    assert change(episode, replace(flood, adds={"unroutable": np.ones(12)}))["controller_delay"]["offices"] < 1
