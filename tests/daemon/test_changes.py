"""What an edited site file or a failing disk may not cost. The demo's crac1 is on BACnet, in process."""

import asyncio
import math
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from pydantic import TypeAdapter
from structlog.testing import capture_logs

from coolward.controller import Controller, Latches
from coolward.daemon import handback, record
from coolward.daemon.cycle import Cycle
from coolward.daemon.holder import Holder
from coolward.daemon.record import RecordFile
from coolward.daemon.station import Station
from coolward.drivers.link import LinkError
from coolward.drivers.simulator import SimulatedLink
from coolward.site.decision import Action, State
from coolward.site.load import load_site
from tests.daemon.bench import Bench
from tests.plant.sites import at
from tests.site.site_files import save
from tests.wired import demo_over


class Edited(Bench):
    """Whose site file can change in all but the order of its points."""

    def __init__(self, folder, runner):
        self._folder, self.tables, self.down = folder, demo_over(folder, crac1="bacnet"), False
        del self.tables["policy"]
        self.device = self.tables["devices"]["crac1"]
        self.device["url"] = "bacnet://127.0.0.1/1"
        for number, name in enumerate(("summary", "spare", "asked"), 90):
            self.tables["points"][name] = {"device": "crac1", "address": f"analog-value:{number}"}
        self.tables["facility"]["alarm_summary"] = "summary"
        super().__init__(self._load(), folder / "handback.json", runner)

    def _load(self):
        return load_site(save(self._folder, self.tables))

    def _link_to(self, wire):
        if self.down:
            raise LinkError("no answer")
        link = SimulatedLink(self.plant, 0)
        link._priority = wire.priority
        return link

    def start(self):
        self.site = self._load()
        self.holder = Holder(self.site, self._link_to, RecordFile(self.record))
        self._cycle = Cycle(self.site, Controller(self.site, live=True), self.holder, self)

    def restart(self):
        stored = TypeAdapter(Latches).dump_json(self._cycle.latches)
        self.start()
        self._cycle.restart(TypeAdapter(Latches).validate_json(stored))

    def reload(self):
        self.site = self._load()
        self._cycle.change(self.site, Controller(self.site, live=True))
        self.call(lambda: self.holder.reload(self.site, self.plant.time_s))

    def call(self, function):
        async def in_loop():
            function()

        self.run(in_loop())

    def announce(self):
        self.call(lambda: self.holder.announce(2, self.plant.time_s))
        self.run(self.holder.idle())

    def spin(self, polls):
        """Without waiting for the disk."""
        for _ in range(polls):
            self.poll(wait=False)
            self.run(self._briefly())

    async def _briefly(self):
        await asyncio.wait([asyncio.create_task(self.holder.idle())], timeout=0.3)

    def slots(self, point):
        return {*self.plant.bms.priorities.get(at(self.plant, point), ())}


@pytest.fixture
def bench(tmp_path):
    with asyncio.Runner() as runner:
        (bench := Edited(tmp_path, runner)).ease()
        yield bench


@pytest.fixture
def stalled(bench, monkeypatch):
    disk = threading.Event()
    monkeypatch.setattr(record, "replace_file", lambda *_: disk.wait(4) and None)
    yield
    disk.set()


def test_h4_a_start_keeps_handing_back_a_control_that_is_no_longer_named(bench):
    bench.until(lambda: bench.setpoints()[0] != bench.found[0], 24, 40)
    del bench.tables["controls"]["supply"]
    bench.restart()
    bench.down = True
    bench.poll()
    assert bench.poll().state.holding
    assert bench.holder.owed == ["supply (dropped)"]
    bench.down = False
    bench.until(lambda: not bench.holder.owed)
    assert not bench.slots("supply_setpoint")


@pytest.mark.parametrize("change", [Edited.reload, Edited.restart])
def test_h2_a_new_priority_leaves_none_on_the_alarm_summary(bench, change):
    bench.announce()
    bench.device["priority"] = 14
    change(bench)
    bench.announce()
    assert bench.slots("summary") == {14}
    bench.run(bench.holder.let_go(1))
    assert not bench.slots("summary")


def test_h5_our_earlier_priority_does_not_mask_the_heartbeat(bench):
    bench.device["priority"] = 14
    bench.reload()
    bench.until(lambda: 14 in bench.slots("watchdog"))
    assert bench.slots("watchdog") == {14}


def test_h2_a_new_priority_leaves_none_on_a_loops_requests(bench):
    def request():
        holder, point = bench.holder, at(bench.plant, "asked")
        holder._wires[point] = record.wire(bench.site, point)
        bench.run(holder._sync())
        site, holder._site = holder._site, SimpleNamespace(**vars(bench.site) | {"loops": [SimpleNamespace(name="a")]})
        holder._mark_hot = lambda: None
        bench.run(holder._request(0, point, 1))
        holder._site = site

    request()
    bench.device["priority"] = 14
    with pytest.MonkeyPatch.context() as patch:  # the demo has no loop to name the point
        patch.setattr("coolward.daemon.holder.set_apart", lambda *_: None)
        bench.reload()
    request()
    assert bench.slots("asked") == {14}
    bench.run(bench.holder.let_go(1))
    assert not bench.slots("asked")


def test_h4_a_summary_that_moved_across_a_restart_is_handed_back_at_both_points(bench):
    bench.announce()
    bench.tables["facility"]["alarm_summary"] = "spare"
    bench.restart()
    bench.announce()
    assert bench.slots("spare")
    bench.run(bench.holder.let_go(1))
    assert not bench.slots("summary") | bench.slots("spare")


@pytest.mark.parametrize("name", ["fan", "fans"])
def test_g5_protect_does_not_wait_for_the_disk_after_a_reload(bench, stalled, name):
    bench.tables["controls"][name] = bench.tables["controls"].pop("fan")
    bench.reload()
    for point in "rack_inlet_1", "rack_inlet_2":
        bench.force(point, 35)
    bench.spin(3)
    assert bench.setpoints() == [14, 100]


def test_h2_a_stalled_disk_does_not_stop_the_retries(bench, stalled):
    bench._cycle.state, bench.down = bench._cycle.state._replace(release=Action.FORCE_RELEASE), True
    bench.spin(1)
    bench.down = False
    bench.spin(3)
    assert not bench.slots("supply_setpoint") | bench.slots("fan_setpoint")


def test_h2_a_stalled_disk_does_not_stop_a_shutdown(bench, stalled, monkeypatch):
    for module in handback, record:
        monkeypatch.setattr(module, "LAST_WAIT_S", 0.01, raising=False)
    with closing(bench.holder.file):
        bench.run(asyncio.wait_for(bench.holder.let_go(0.1), 2))
    assert {thread.daemon for thread in threading.enumerate() if thread.name.startswith("record")} == {True}


@pytest.mark.parametrize("change", [Edited.reload, Edited.restart])
def test_s7_an_override_outlasts_a_change_of_name(bench, change):
    bench.until(lambda: bench.plant.time_s > 600)
    bench.plant.write(at(bench.plant, "fan_setpoint"), 77, 8)
    bench.until(lambda: bench._cycle.latches.overridden == ("fan",))
    bench.tables["controls"]["fans"] = bench.tables["controls"].pop("fan")
    change(bench)
    assert bench._cycle.latches.overridden == ("fans",)


@pytest.mark.parametrize("change", [Edited.reload, Edited.restart])
@pytest.mark.parametrize(("cause", "state"), [("LIMIT_CROSSED", State.PROTECT), ("MODEL_ERROR", State.FALLBACK)])
def test_m3_the_latch_of_a_renamed_zone_waits_for_ack(bench, change, cause, state):
    bench._cycle.restart(Latches(trips=((cause, "hall", ""),)))
    bench.poll()
    bench.tables["zones"]["room"] = bench.tables["zones"].pop("hall")
    bench.tables["units"]["crac1"]["zone"] = "room"
    change(bench)
    bench.poll()
    assert bench.poll(16, 100).zones == (state,)
    bench.call(lambda: bench._cycle.run(bench.plant.time_s + 1, 0, bench._poller.snapshot(), None, (Action.ACK,)))
    assert all(trip.clears_s < math.inf for trip in bench._cycle.state.trips)
    bench.until(lambda: bench.poll().state is State.POLICY)


def test_h1_a_record_that_cannot_be_written_is_logged_once_and_is_an_alarm(bench, monkeypatch):
    def troubles():
        station, well = Station.__new__(Station), SimpleNamespace(error=None)
        station.setup, station._cycle, station._file = bench, bench._cycle, bench.holder.file
        station.book, station.standing = SimpleNamespace(journal=well), well
        return [trouble.text for trouble in station._troubles() if "record" in trouble.text]

    bench.restart()
    with monkeypatch.context() as patch, capture_logs() as logs:
        patch.setattr(record, "replace_file", lambda *_: OSError("the disk is full"))
        bench.down = True
        for _ in range(6):
            bench.poll()
    assert [line["error"] for line in logs if "error" in line] == ["the disk is full"]
    assert troubles() == ["the hand-back record cannot be written"]
    bench.poll()
    assert troubles() == []
