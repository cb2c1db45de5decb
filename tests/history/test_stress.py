"""A writer in another process, which is killed or runs out of disk."""

import subprocess
import sys
from pathlib import Path

from coolward.history.journal import read_cycles, read_events, read_runs, read_summaries
from tests.history.steps import bits, demo, noisy, query

PRELUDE = """
import os, resource, sys
from pathlib import Path
from coolward.history.journal import Journal
from coolward.site.journal import Retention
from coolward.site.load import load_site
from coolward.site.site import Mode
from tests.history.steps import noisy
path, site = Path(sys.argv[1], "journal.sqlite"), load_site(Path(sys.argv[1], "site.toml"))
"""
KILLED = """
import random, signal, threading
for life in range(int(sys.argv[2])):
    if child := os.fork():
        os.waitpid(child, 0)
        continue
    kill = threading.Timer(random.uniform(0, 0.02), os.kill, (os.getpid(), signal.SIGKILL))
    if life % 5 == 0:  # while it opens the file
        kill.start()
    journal = Journal(path, site, Mode.LIVE, "")
    assert not journal.set_aside
    for step, (inputs, decision) in enumerate(noisy(site, 10**6, 60.0)):
        if step == life % 5 * 4 > 0:
            kill.start()
        journal.tidy(Retention().model_copy(update={"full_rate_s": 900}))
        if journal.append(inputs, decision, inputs.time_s, durable=True).result():
            os.write(1, b"%d %d\\n" % (journal._run, step))
"""
FULL = """
def room(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
room(0)
journal = Journal(path, site, Mode.LIVE, "")
journal.note(1.0, "alarm", {"text": "hot"})
for step, (inputs, decision) in enumerate(noisy(site, 60)):
    room(0 if step < 5 else 200_000 if step < 50 else resource.RLIM_INFINITY)
    if journal.append(inputs, decision, inputs.time_s, durable=True).result():
        print(step)
    else:
        assert journal.error
journal.close()
"""


def run(script, *arguments):
    command = [sys.executable, "-c", PRELUDE + script, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=80, cwd=Path(__file__).parents[2], check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_g5_sigkill_amid_writing_and_housekeeping_loses_no_durable_row(tmp_path):
    site, path = demo(tmp_path, 100), tmp_path / "journal.sqlite"
    promised = {tuple(map(int, line.split())) for line in run(KILLED, tmp_path, 20)}
    assert query(path, "PRAGMA integrity_check") == [("ok",)]
    kept = [(s.run, step) for s in read_summaries(path) for step in range(s.first_step, s.last_step + 1)]
    assert kept
    originals = [bits(inputs) for inputs, _ in noisy(site, max(step for _, step in promised) + 2, 60.0)]
    for number, *_ in read_runs(path):
        for inputs, _ in read_cycles(path, number):
            kept.append((number, step := round(inputs.time_s / 60)))
            assert bits(inputs) == originals[step]
    assert promised <= set(kept)
    assert len(kept) == len(set(kept))


def test_a_disk_that_is_full_at_the_start_and_again_later_leaves_gaps_and_loses_no_event(tmp_path):
    site, path = demo(tmp_path, 1000), tmp_path / "journal.sqlite"
    stored, steps = [*map(int, run(FULL, tmp_path))], [*noisy(site, 60)]
    assert [bits(inputs) for inputs, _ in read_cycles(path)] == [bits(steps[at][0]) for at in stored]
    gaps = query(path, "SELECT first_step, last_step FROM gaps")
    assert (gaps[0], gaps[-1][1]) == ((0, 4), 49)
    assert sorted(stored + [at for first, last in gaps for at in range(first, last + 1)]) == [*range(60)]
    assert [*read_events(path)] == [(1.0, "alarm", {"text": "hot"})]
