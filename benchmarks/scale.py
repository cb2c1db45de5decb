"""The daemon, live, on 10,000 Modbus points at a 2 s poll: `python benchmarks/scale.py [SECONDS]`. Linux only.

Ten halls, each with four units, 480 inlet sensors in int16 that the guard watches, and 504 float32 power meters.
`coolward plant` serves them from another process, with its usual noise. Exits 1 if a target is missed.
"""

import itertools
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from coolward.history.journal import read_cycles, read_summaries
from coolward.history.retention import tidy
from coolward.site.journal import Retention

POLL_S = 2.0
WARM_UP_S = 10.0
HALLS = 10

SITE = """
name = "scale"
poll_period = "2s"
[devices.bms]
url = "modbus+tcp://127.0.0.1:{port}/200"
points.watchdog = {{ address = "holding:0", type = "uint16" }}
[heartbeat]
point = "bms.watchdog"
timeout = "60s"
"""
HALL = """
[devices."h{h}_crac{{n}}"]
each.n = "1..4"
url = "modbus+tcp://127.0.0.1:{port}/{h}{{n}}"
points.setpoint = {{ address = "holding:0", type = "int16", scale = 0.1, unit = "degC" }}
points.fan = {{ address = "holding:1", type = "uint16", unit = "%" }}
points.supply = {{ address = "input:0", type = "int16", scale = 0.1, unit = "degC" }}
points.back = {{ address = "input:1", type = "int16", scale = 0.1, unit = "degC" }}
[devices.h{h}_racks]
url = "modbus+tcp://127.0.0.1:{port}/{h}5"
points."inlet{{n}}" = {{ each.n = "1..480", address = "input:{{n}}", type = "int16", scale = 0.1, unit = "degC" }}
[devices.h{h}_meters]
url = "modbus+tcp://127.0.0.1:{port}/{h}6"
points."rack{{n}}" = {{ each.n = "1..504", address = "input:{{2*n}}", type = "float32", unit = "kW" }}
[zones.h{h}]
volume = "4000 m^3"
it_power = "sum('h{h}_meters.rack*')"
rated_it_power = "1000 kW"
limits = [{{ role = "inlet", points = ["h{h}_racks.inlet*"], max = "27 degC" }}]
[units."h{h}_crac{{n}}"]
each.n = "1..4"
kind = "crac"
zone = "h{h}"
rated_airflow = "28 kg/s"
supply_temperature = "h{h}_crac{{n}}.supply"
return_temperature = "h{h}_crac{{n}}.back"
[controls.h{h}_supply]
point = "h{h}_crac*.setpoint"
regulates = "supply_temperature"
units = ["h{h}_crac*"]
min = "14 degC"
max = "24 degC"
max_step = "0.5 K"
as_found = "16 degC"
[controls.h{h}_fan]
point = "h{h}_crac*.fan"
regulates = "fan_speed"
units = ["h{h}_crac*"]
min = "40 %"
max = "100 %"
max_step = "5 %"
as_found = "100 %"
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def coolward(*arguments: object, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command, from its first line of output to the end of the block."""
    command = [sys.executable, "-m", "coolward", *map(str, arguments)]
    with log.open("w") as output, subprocess.Popen(command, stdout=output) as process:
        try:
            while not log.stat().st_size:
                if process.poll() is not None:
                    sys.exit(f"coolward {arguments[0]} did not start.")
                time.sleep(0.2)
            yield process
        finally:
            process.terminate()


def cpu_s(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def memory_mb(pid: int, field: str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def summary_bytes(journal: Path) -> float:
    """Of the longest span, once it has been summarised."""
    with closing(sqlite3.connect(journal)) as db:
        with db:  # a later span, since the latest is never summarised
            db.execute("INSERT INTO cycles SELECT run + 1, 0, 0, 0, 1e9, x'' FROM runs")
        for _ in tidy(db, Retention()):
            pass
        return db.execute("SELECT max(length(data)) FROM summaries").fetchone()[0]


def main(seconds: float) -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        site, journal = folder / "site.toml", folder / "journal.sqlite"
        site.write_text(SITE.format(port=port) + "".join(HALL.format(port=port, h=h) for h in range(1, HALLS + 1)))
        with (
            coolward("plant", site, log=folder / "plant.log"),
            coolward("run", site, "--mode", "live", "--state", folder, log=folder / "daemon.log") as daemon,
        ):
            time.sleep(WARM_UP_S)
            before_s = cpu_s(daemon.pid)
            time.sleep(seconds)
            core_pct, peak_mb = 100 * (cpu_s(daemon.pid) - before_s) / seconds, memory_mb(daemon.pid, "VmHWM")

        steps = [*read_cycles(journal)]
        values = np.array([inputs.snapshot.values for inputs, _ in steps])
        periods_s = [later.time_s - earlier.time_s for (earlier, _), (later, _) in itertools.pairwise(steps)]
        missed = sum(period_s > 1.5 * POLL_S for period_s in periods_s)
        late = sum(inputs.snapshot.age_s.max() > POLL_S for inputs, _ in steps)
        reading_bytes = journal.stat().st_size / values.size
        print(f"{values.shape[1]:,} points, {len(steps)} cycles, {sum(len(d.writes) for _, d in steps)} writes")
        print(f"good readings: {np.isfinite(values).mean():.1%}; changed: {(values[1:] != values[:-1]).mean():.0%}")
        print(f"states: {', '.join(sorted({decision.state for _, decision in steps}))}")
        print(f"CPU: {core_pct:.1f}% of one core; peak memory: {peak_mb:.0f} MB")
        print(f"missed cycles: {missed}; with a late device: {late}; longest period: {max(periods_s):.2f} s")
        print(f"file: {reading_bytes:.2f} bytes a reading")
        print(f"summary: {summary_bytes(journal) / values.shape[1]:.2f} bytes a point")
        assert sum(sum(summary.states.values()) for summary in read_summaries(journal)) == len(steps)
    return core_pct < 15 and peak_mb < 200 and not missed and reading_bytes <= 3


if __name__ == "__main__":
    sys.exit(not main(float(sys.argv[1]) if sys.argv[1:] else 300))
