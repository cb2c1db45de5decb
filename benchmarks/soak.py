"""Memory and open files over many cycles with faults: `python benchmarks/soak.py [daemon|cycle] [CYCLES]`.

The demo site runs live, with a fault every simulated 20 minutes and an `ack` after each sample. `daemon` is the real
process over Modbus against `coolward plant`, both much faster than life. `cycle` is quicker: the daemon's cycle,
journal and hand-back record in this process, with no network. Linux only. Exits 1 if memory or open files grow after
the first fifth of the run.
"""

import asyncio
import itertools
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from scale import coolward, free_port, memory_mb

from coolward.controller import Controller
from coolward.daemon.cycle import Cycle
from coolward.daemon.holder import Holder
from coolward.daemon.logs import log_nothing
from coolward.daemon.record import RecordFile
from coolward.daemon.state import StateFolder
from coolward.drivers.simulator import SimulatedLink, SimulatedPoller
from coolward.history.journal import Journal, read_summaries
from coolward.plant.faults import MOST_FAULTS
from coolward.plant.world import World
from coolward.policies.policy import ask, open_policy
from coolward.site.decision import Action
from coolward.site.load import load_site
from coolward.site.site import Mode

CONFIGS = Path(__file__).parents[1] / "configs"
SPEED = 1500
SAMPLES = 10
MOST_GROWTH_MB = 3.0
MOST_MORE_FILES = 2  # a socket or the record may be open at one sample and not at another

FAULTS = [
    'kind = "dead-link", devices = "crac1"',
    'kind = "stuck", points = "rack_inlet_1"',
    'kind = "reboot", devices = "crac1"',
    'kind = "spike", points = "rack_inlet_*", by = "8 K"',
    'kind = "lossy-link", devices = "crac1", loss = "1 %"',
    'kind = "no-value", points = "rack_inlet_2"',
    'kind = "trip", units = "crac1"',
    'kind = "dropout", points = "return_air"',
    'kind = "load-step", to = "95 %"',
    'kind = "override", controls = "fan", value = "90 %"',
]


def write_files(folder: Path) -> tuple[Path, Path]:
    site, faults = folder / "site.toml", folder / "faults.toml"
    text = re.sub(r':15020/1"', f':{free_port()}/1"\ntimeout = "0.05s"', (CONFIGS / "demo.toml").read_text())
    site.write_text(text.replace('"demo-policy', f'"{CONFIGS}/demo-policy') + '[journal]\nfull_rate = "6h"\n')
    schedule = zip(range(1, MOST_FAULTS + 1), itertools.cycle(FAULTS))
    tables = (f'{{ {fault}, start = "{20 * n}min", duration = "2min" }}' for n, fault in schedule)
    faults.write_text(f"faults = [{',\n'.join(tables)}]")
    return site, faults


def cycles(journal: Path) -> int:
    with closing(sqlite3.connect(f"{journal.as_uri()}?mode=ro", uri=True)) as db:
        return db.execute("SELECT coalesce(max(step) + 1, 0) FROM cycles").fetchone()[0]


def daemon(state: StateFolder, marks: range) -> Iterator[int]:
    """Gives its process id as it passes each mark."""
    folder, (site, faults) = state.path, write_files(state.path)
    with (
        coolward("plant", site, "--speed", SPEED, "--faults", faults, log=folder / "plant.log"),
        coolward("run", site, "--speed", SPEED, "--mode", "live", "--state", folder, log=folder / "run.log") as process,
    ):
        for mark in marks:
            while cycles(state.journal) < mark:
                if process.poll() is not None:
                    sys.exit("The daemon died.")
                time.sleep(0.5)
            yield process.pid
            ack = [sys.executable, "-m", "coolward", "ack", "--state", folder]
            subprocess.run(ack, stdout=subprocess.DEVNULL, check=True)


def cycle(state: StateFolder, marks: range) -> Iterator[int]:
    log_nothing()
    file, faults = write_files(state.path)
    site = load_site(file)
    plant, policy = World(faults=faults).plants(site)(), open_policy(site, site.policy)
    poller, link = SimulatedPoller(plant), SimulatedLink(plant, 0)

    async def polls() -> None:
        proposal = None
        for poll in range(marks.step):
            time_s, snapshot = plant.time_s, poller.snapshot()
            steps.run(time_s, time_s, snapshot, proposal, () if poll % 1000 else (Action.ACK,))
            await holder.idle()
            if poll % 100 == 0:  # or the journal would drop rows
                await asyncio.wrap_future(steps.appended)
            proposal = ask(policy, time_s, snapshot) if steps.policy_is_due(time_s) else None
            plant.advance(site.poll_period_s)
        await asyncio.wrap_future(journal.tidy(site.journal))

    with (
        closing(Journal(state.journal, site, Mode.LIVE, "")) as journal,
        closing(RecordFile(state.record)) as record,
        asyncio.Runner() as runner,
    ):
        holder = Holder(site, lambda _: link, record)
        steps = Cycle(site, Controller(site, live=True), holder, journal)
        for _ in marks:
            runner.run(polls())
            yield os.getpid()


def main(way: str = "daemon", total: str = "100000") -> bool:
    with tempfile.TemporaryDirectory() as name:
        state, samples, between = StateFolder(Path(name)), [], int(total) // SAMPLES
        print(f"{'cycles':>8} {'memory, MB':>11} {'open files':>11} {'threads':>8} {'journal, MB':>12}")
        for pid in {"daemon": daemon, "cycle": cycle}[way](state, range(between, int(total) + 1, between)):
            files, threads = (len([*Path(f"/proc/{pid}/{kind}").iterdir()]) for kind in ("fd", "task"))
            samples.append((used_mb := memory_mb(pid, "VmRSS"), files))
            done, journal_mb = cycles(state.journal), state.journal.stat().st_size / 1e6
            print(f"{done:8,} {used_mb:11.1f} {files:11} {threads:8} {journal_mb:12.1f}", flush=True)
        states = sum((Counter(summary.states) for summary in read_summaries(state.journal)), Counter())
        print("summarised cycles:", ", ".join(f"{count:,} in {name}" for name, count in states.most_common()))
    memory, files = zip(*samples[SAMPLES // 5 - 1 :], strict=True)
    return max(memory) - memory[0] <= MOST_GROWTH_MB and max(files) - files[0] <= MOST_MORE_FILES


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
