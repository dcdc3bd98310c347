"""From causes to the network, SDN and system-call columns."""

from dataclasses import dataclass

import numpy as np

from .causes import Causes, Noise
from .layout import SITES, STEP_SECONDS

TABLE_SIZE = 500  # Rules in an edge switch.
CONTROLLER_CAPACITY = 250  # Messages a second.
_IDLE_LIFE_S = 10
_HELD_LIFE_S = 90
_SMALL_BYTES, _CONTROL_BYTES, _FULL_BYTES = 64, 120, 1400
_SAME_SWITCH = np.array([[one.switch == other.switch for other in SITES] for one in SITES], dtype=float)


@dataclass(frozen=True)
class Switching:
    """What the switches and the controller make of the traffic, as arrays of (step, site)."""

    rules: np.ndarray
    table_share: np.ndarray
    installed: np.ndarray
    refused: np.ndarray
    packet_ins: np.ndarray
    controller_load: np.ndarray
    controller_delay: np.ndarray
    lost_share: np.ndarray


def switch_traffic(causes: Causes) -> Switching:
    """Fill and expire each edge switch's flow table, and queue every miss and rule at the one controller."""
    wanted = np.stack([causes.short_flows + causes.probes + causes.pushed_rules, causes.held_flows], axis=1)
    life = np.array([[_IDLE_LIFE_S], [_HELD_LIFE_S]])
    survival = np.exp(-STEP_SECONDS / life)
    arrivals = wanted * life * (1 - survival)
    held = wanted[0] * life
    rules, admitted = np.empty_like(causes.probes), np.empty_like(causes.probes)
    for step in range(len(rules)):
        held = held * survival
        room = TABLE_SIZE - held.sum(axis=0) @ _SAME_SWITCH
        admitted[step] = np.clip(room / (arrivals[step].sum(axis=0) @ _SAME_SWITCH), 0, 1)
        held = held + admitted[step] * arrivals[step]
        rules[step] = held.sum(axis=0)

    asked = wanted.sum(axis=1)
    flows = causes.short_flows + causes.held_flows + causes.probes
    # A flow that was refused a rule misses again with each of its next few packets, whoever filled the table.
    packet_ins = flows * (1 + 4 * (1 - admitted)) + causes.unroutable + causes.arp
    load = np.broadcast_to((packet_ins + asked).sum(axis=1, keepdims=True) / CONTROLLER_CAPACITY, rules.shape)
    return Switching(
        rules=rules,
        table_share=rules @ _SAME_SWITCH / TABLE_SIZE,
        installed=asked * admitted,
        refused=asked * (1 - admitted),
        packet_ins=packet_ins,
        controller_load=load,
        # An M/M/1 queue whose finite buffer caps the wait and loses the excess.
        controller_delay=1000 / CONTROLLER_CAPACITY / (1 - np.minimum(load, 0.95)),
        lost_share=np.maximum(1 - 0.95 / load, 0),
    )


def _small_packets(causes: Causes) -> np.ndarray:
    return 4 * causes.short_flows + 3 * causes.held_flows + 2 * causes.probes + causes.unroutable + causes.arp


def network_columns(causes: Causes, switching: Switching, noise: Noise) -> dict[str, np.ndarray]:
    small = _small_packets(causes)
    packets = small + causes.control_packets + causes.upload + causes.download
    two_way = _SMALL_BYTES * (small - causes.unroutable) + _CONTROL_BYTES * causes.control_packets
    sent = two_way / 2 + _SMALL_BYTES * causes.unroutable + _FULL_BYTES * causes.upload
    received = two_way / 2 + _FULL_BYTES * causes.download
    flows = causes.short_flows + causes.held_flows + causes.probes
    seconds = 2 * causes.short_flows + 30 * causes.held_flows + 0.1 * causes.probes
    failed = 0.8 * causes.probes + 0.01 * flows + switching.lost_share * (flows - 0.8 * causes.probes)
    # Only packets that miss the table wait for the controller.
    waiting = switching.controller_delay * switching.packet_ins / packets
    return {
        "packet_rate": noise.counted(noise.scaled(packets, 0.05), STEP_SECONDS).round(),
        "packet_size": noise.scaled((sent + received) / packets, 0.05).round(),
        "upload_rate": noise.scaled(sent / 1000, 0.08).round(1),
        "flow_rate": noise.counted(flows, STEP_SECONDS).round(1),
        "flow_duration": noise.scaled(seconds / flows, 0.2).round(1),
        "failed_flows": noise.counted(failed, STEP_SECONDS).round(1),
        "peers": np.maximum(noise.added(causes.contacts + 3 * causes.probes, 0.5), 1).round(),
        "round_trip": noise.scaled(1 + causes.detour + waiting + packets / 400, 0.12).round(1),
    }


def sdn_columns(causes: Causes, switching: Switching, noise: Noise) -> dict[str, np.ndarray]:
    return {
        "packet_in_rate": noise.counted(switching.packet_ins, STEP_SECONDS).round(1),
        "flow_mod_rate": noise.counted(switching.installed, STEP_SECONDS).round(1),
        "port_rules": np.minimum(noise.scaled(switching.rules, 0.05), TABLE_SIZE).round(),
        "table_use": (100 * switching.table_share).round(),
        "refused_rules": noise.counted(switching.refused, STEP_SECONDS).round(1),
        "arp_rate": noise.counted(causes.arp, STEP_SECONDS).round(1),
        "controller_delay": noise.scaled(switching.controller_delay, 0.1).round(1),
    }


def system_call_columns(causes: Causes, noise: Noise) -> dict[str, np.ndarray]:
    sockets = causes.control_packets + _small_packets(causes) + (causes.upload + causes.download) / 4
    reads = 0.2 * causes.routine_calls + causes.captured + causes.upload / 2
    writes = causes.disk_writes + causes.download / 4
    calls = 0.8 * causes.routine_calls + causes.unusual_calls + sockets + reads + writes + causes.privileged
    calls = calls + 30 * causes.processes
    return {
        "syscall_rate": noise.scaled(calls, 0.06).round(),
        "socket_calls": noise.scaled(sockets, 0.08).round(),
        "read_calls": noise.scaled(reads, 0.08).round(),
        "file_writes": noise.counted(writes, STEP_SECONDS).round(),
        "process_starts": noise.counted(causes.processes, STEP_SECONDS).round(1),
        "privileged_calls": noise.counted(causes.privileged, STEP_SECONDS).round(1),
        "rare_sequences": noise.scaled(100 * causes.unusual_calls / calls, 0.15).round(1),
    }
