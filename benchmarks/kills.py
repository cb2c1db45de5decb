"""SIGKILL the daemon and `release` at random moments, over Modbus and BACnet, and look for what was left behind.

    python -m benchmarks.kills [KILLS [SEED]]

Each victim is the real command, forked from a process that has already imported it. Exits with 1 on any fault.
"""

import json
import multiprocessing
import os
import random
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import closing
from pathlib import Path

from coolward import cli
from coolward.history.journal import read_cycles, read_runs
from coolward.site import quantities
from coolward.site.load import load_site
from tests.daemon.rig import FOUND
from tests.plant.sites import CONFIGS
from tests.site.site_files import save
from tests.wired import Tap, demo_over

PRELOADED = ["benchmarks.kills", "coolward.daemon.service", "coolward.policies.onnx"]
PRELOADED += ["coolward.drivers.modbus", "coolward.drivers.bacnet"]
MOMENTS = ["at any time", "in a write", "in the daemon's hand-back", "in release"]
KILLS_A_FOLDER = 10
PATIENCE_S = 30

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
warnings.filterwarnings("ignore", ".* found in sys.modules", RuntimeWarning)  # this module, preloaded on purpose
quantities.conversion("degC")  # builds the registry of units once, for every fork


def command(log, *arguments):
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["coolward", *map(str, arguments)]
    cli.main()


class Trial(Tap):
    """A plant that can kill its client while a write is on the wire."""

    def __init__(self, folder, protocol, chance, tally):
        tables = demo_over(folder, crac1=protocol) | {"poll_period": "0.1s", "control_period": "0.2s"}
        tables["heartbeat"]["timeout"] = "24h"  # so that whatever is restored, coolward restored
        tables["controls"]["fan"]["as_found"] = "90 %"
        tables["devices"]["crac1"] |= {"stale_after": "2s", "timeout": "1s"}
        shutil.copy(CONFIGS / "demo-policy.onnx", folder)
        super().__init__(load_site(save(folder, tables)))
        self.folder, self.state, self.chance, self.tally = folder, folder / "state", chance, tally
        self.journal = self.state / "journal.sqlite"
        self.controls = {self.site.points[control.points[0]].name: at for at, control in enumerate(self.site.controls)}
        self.fuse, self.eased = 0, []

    def _tap_write(self, at, raw, priority=16):
        name, value = self.site.points[at].name, self._value(at, raw)
        if (control := self.controls.get(name)) is not None:
            if value not in (None, FOUND[name]) and self.site.controls[control].sign * (value - self.read(name)) < 0:
                self.eased.append((control, value))
            self.fuse -= 1
            if self.fuse == 0:
                self.process.kill()
                if self.chance.random() < 0.3:
                    return False  # the request was lost with its sender
        return super()._tap_write(at, raw, priority)

    def start(self, *arguments, fuse=0):
        """It is killed at its `fuse`-th write to a setpoint."""
        self.fuse, arguments = fuse, (self.folder / "log", *arguments, "--state", self.state)
        self.process = multiprocessing.get_context("forkserver").Process(target=command, args=arguments, daemon=True)
        self.process.start()

    def wait(self):
        self.process.join(PATIENCE_S)
        assert self.process.exitcode is not None, (self.folder / "log").read_text()[-3000:]
        return self.process.exitcode

    def count(self, moment):
        if self.wait() == -signal.SIGKILL:
            self.tally["kills"] += 1
            self.tally[f"kills {moment}"] += 1
            self.tally["kills with the plant not as found"] += self.is_held()

    def is_held(self):
        return {name: self.read(name) for name in FOUND} != FOUND or bool(self.priorities())

    def kill_one(self, moment):
        self.eased, began_s = [], time.monotonic()
        self.start("run", self.site.file, "--mode", "live", fuse=self.chance.randint(1, 4) * (moment == "in a write"))
        if moment == "at any time":  # from before its journal exists to well into control
            time.sleep(self.chance.uniform(0, 1.2))
        elif moment != "in a write":
            while not self.eased:
                assert time.monotonic() < began_s + PATIENCE_S, (self.folder / "log").read_text()[-3000:]
                time.sleep(0.01)
            time.sleep(self.chance.uniform(0, 0.2))
        if moment == "in the daemon's hand-back":
            self.process.terminate()
            self.fuse = self.chance.randint(1, 2)
        elif moment != "in a write":
            self.process.kill()
        self.count("at any time" if moment == "in release" else moment)
        self.check_journal()

    def check_journal(self):
        """On a copy, so that the next start meets the files as the kill left them."""
        with tempfile.TemporaryDirectory() as scratch:
            for file in self.state.glob(f"{self.journal.name}*"):
                shutil.copy(file, scratch)
            with closing(sqlite3.connect(copy := Path(scratch, self.journal.name))) as db:
                sound = db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            self.tally["damaged journals"] += not sound or any(self.state.glob("*corrupt*"))
            if self.eased:
                cycles = read_cycles(copy, read_runs(copy)[-1].number)
                stored = {(write.control, round(write.value, 4)) for _, decided in cycles for write in decided.writes}
                self.tally["writes that took cooling away"] += len(self.eased)
                self.tally["of those, missing from the journal"] += sum(write not in stored for write in self.eased)

    def release(self):
        if self.journal.exists():
            self.start("release")
            self.tally["failed releases"] += self.wait() != 0
        self.tally["stranded"] += self.is_held() or (self.state / "handback.json").exists()

    def run(self, until_kills):
        while self.tally["kills"] < until_kills:
            self.kill_one(moment := self.chance.choice(MOMENTS))
            if moment == "in release" and self.tally["kills"] < until_kills:
                self.start("release", fuse=self.chance.randint(1, 2))
                self.count(moment)
            if self.chance.random() < 0.7:  # or else the next start finds the record open
                self.release()
        self.release()


def main(kills=200, seed=0):
    multiprocessing.set_forkserver_preload(PRELOADED)
    chance, tally = random.Random(seed), Counter()
    for turn, done in enumerate(range(0, kills, KILLS_A_FOLDER)):
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(Path(folder), ("modbus", "bacnet")[turn % 2], chance, tally)
            with trial.serving():
                trial.run(min(done + KILLS_A_FOLDER, kills))
        print(tally["kills"], "kills", file=sys.stderr)
    print(json.dumps(tally, indent=1, sort_keys=True))
    faults = "stranded", "failed releases", "damaged journals", "of those, missing from the journal"
    return int(any(tally[fault] for fault in faults))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
