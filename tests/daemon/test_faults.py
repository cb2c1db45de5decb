"""Hand-back and giving way where devices are dead, masked or changed. The demo's crac1 is on BACnet, in process."""

import asyncio
from contextlib import aclosing

import pytest
from structlog.testing import capture_logs

from coolward.daemon import record
from coolward.daemon.clock import Clock
from coolward.daemon.handback import HandBack
from coolward.daemon.poller import Poller
from coolward.daemon.record import Entry, RecordFile, Target, Wire
from coolward.drivers.link import Link, LinkError, Links, Masked, Unanswered
from coolward.drivers.simulator import SimulatedLink
from coolward.site.load import load_site
from coolward.site.protocols.bacnet import BacnetConnection, BacnetObject
from coolward.site.protocols.mqtt import MqttConnection, Topic
from tests.daemon.bench import Bench
from tests.plant.sites import at, plant_of
from tests.site.site_files import save
from tests.wired import demo_over

TIMEOUT_S = 0.02


class Hall:
    """Devices that keep our priority, by number. Its clock moves only when a request times out."""

    def __init__(self, path=None):
        self.file, self.slots, self.freed_at = RecordFile(path), {}, {}
        self.dead, self.masked, self.refused = set(), set(), set()
        self.timeouts = 0

    def wire(self, device, number):
        connection = BacnetConnection(url=f"bacnet://127.0.0.1/{device}")
        location = BacnetObject(address=f"analog-value:{number}")
        self.slots[name := f"{device}.{number}"] = 1
        return Wire(name=name, connection=connection, timeout_s=TIMEOUT_S, location=location, readable=True)

    def hold(self, name, *devices, cools=-1):
        """Point 0 of each is a setpoint, and point 1 its enable."""
        setpoints, enables = ([self.wire(device, number) for device in devices] for number in (0, 1))
        self.file.record.entries[name] = Entry(
            targets={wire.name: Target(wire=wire, witness=wire, ours=[1], cools=cools) for wire in setpoints},
            release=[(wire, 0) for wire in enables],
            claims=enables,
        )

    def hand_back(self):
        return HandBack(self.file, lambda wire: Point(self, wire.name))


class Point(Link):
    def __init__(self, hall, name):
        self.hall, self.name = hall, name

    async def read(self, location):
        if int(self.name.partition(".")[0]) in self.hall.dead:
            began = self.hall.timeouts
            await asyncio.sleep(TIMEOUT_S)
            self.hall.timeouts = max(self.hall.timeouts, began + 1)
            raise Unanswered("no answer")
        return 1

    async def write(self, location, raw, *, read_back):
        await self.read(location)
        if self.name in self.hall.refused:
            raise LinkError("refused")
        self.hall.slots[self.name] = raw
        if self.name in self.hall.masked:
            raise Masked("priority 8 holds it")

    async def relinquish(self, location):
        await self.read(location)
        self.hall.slots.pop(self.name, None)
        self.hall.freed_at.setdefault(self.name, self.hall.timeouts)
        return True


@pytest.fixture
def on_bacnet(tmp_path):
    def site(team=False, **keys):
        tables = demo_over(tmp_path, crac1="bacnet")
        del tables["policy"]
        tables["devices"]["crac1"] |= {"url": "bacnet://127.0.0.1/1"} | keys
        if team:
            tables["points"]["second"] = tables["points"]["fan_setpoint"] | {"address": "analog-value:99"}
            tables["controls"]["fan"]["point"] = ["fan_setpoint", "second"]
        return load_site(save(tmp_path, tables))

    return site


@pytest.fixture
def bench_of(tmp_path):
    with asyncio.Runner() as runner:
        yield lambda site: Bench(site, tmp_path / "handback.json", runner)


def slots(bench, point):
    return {*bench.plant.bms.priorities.get(at(bench.plant, point), ())}


def test_h2_a_missing_secret_costs_only_its_own_entry():
    hall = Hall()
    connection = MqttConnection(url="mqtts://127.0.0.1:1", username="u", password={"env": "COOLWARD_UNSET"})
    locked = Wire(name="x", connection=connection, timeout_s=1, location=Topic(address="x"), readable=True)
    hall.file.record.entries["locked"] = Entry(targets={"x": Target(wire=locked, witness=locked)})
    hall.hold("open", 1)
    links = Links()
    hand_back = HandBack(hall.file, lambda wire: links.to(connection, 1) if wire == locked else Point(hall, wire.name))
    asyncio.run(hand_back.attempt())
    assert "COOLWARD_UNSET" in hand_back.outcomes["locked"]
    assert ([*hall.file.record.entries], hall.slots) == (["locked"], {})


@pytest.mark.parametrize(("fault", "still_open"), [("masked", []), ("refused", ["supply", "fan"])])
def test_h2_a_release_step_that_has_no_effect_leaves_no_priority_behind(fault, still_open):
    hall = Hall()
    hall.hold("supply", 1)
    hall.hold("fan", 1)
    getattr(hall, fault).add("1.1")
    asyncio.run(hall.hand_back().attempt())
    assert ([*hall.file.record.entries], hall.slots) == (still_open, {})


def test_h2_the_dead_cost_the_living_one_timeout_between_them():
    hall = Hall()
    hall.dead = {1, 2, 3, 4, 5}
    for device in 1, 2, 3:
        hall.hold(f"dead {device}", device)
    hall.hold("team", 4, 5, 6, cools=1)
    hall.hold("live", 7)
    hand_back = hall.hand_back()
    asyncio.run(hand_back.attempt())
    assert hall.freed_at["7.0"] == 0  # it adds cooling
    assert hall.freed_at["6.0"] == 1  # it takes cooling away (G4)
    assert (hall.freed_at["7.1"], hall.slots["6.1"]) == (1, 1)
    asyncio.run(hand_back.attempt())
    assert (hall.timeouts, hall.slots["6.1"]) == (2, 0)


def test_h2_what_was_closed_is_saved_though_time_runs_out(tmp_path):
    hall = Hall(tmp_path / "handback.json")
    hall.hold("quick", 1)
    hall.hold("stuck", 2)

    class Stuck(Point):
        async def write(self, location, raw, *, read_back):
            if self.name == "2.1":
                await asyncio.Event().wait()

    async def run():
        await hall.file.save()
        await HandBack(hall.file, lambda wire: Stuck(hall, wire.name)).finish(0.1)

    asyncio.run(run())
    assert [*RecordFile(tmp_path / "handback.json").record.entries] == ["stuck"]


@pytest.mark.parametrize("priority", [10, 14])
def test_h4_a_changed_priority_leaves_neither_behind(bench_of, on_bacnet, priority):
    bench, down = bench_of(on_bacnet()), True

    class AtItsPriority(SimulatedLink):
        def __init__(self, wire):
            super().__init__(bench.plant, 0)
            self._priority = wire.connection.priority

        async def relinquish(self, location):
            if down:
                raise LinkError("refused")
            return await super().relinquish(location)

    bench.ease()
    bench.site = on_bacnet(priority=priority)
    bench.start()
    bench.holder._link_to = AtItsPriority
    bench.until(lambda: priority in slots(bench, "watchdog"))
    down = False
    bench.until(lambda: bench.setpoints()[0] == 15, 15, 100)
    bench.run(bench.holder.let_go(1))
    assert [slots(bench, point) for point in ("supply_setpoint", "fan_setpoint", "watchdog")] == [set()] * 3
    assert not bench.record.exists()


def test_h4_steps_that_the_site_file_has_gained_join_an_open_record(bench_of, on_bacnet, monkeypatch):
    bench = bench_of(on_bacnet())
    bench.ease()
    old, new = (Hall().wire(1, number) for number in (50, 51))
    bench.holder.file.record.entries["fan"].release = [(old, 0)]
    monkeypatch.setattr(record, "entry", lambda *_: Entry(commit=[(new, 1)], release=[(new, 0)]))
    bench.run(bench.holder._take_over())
    entry = RecordFile(bench.record).record.entries["fan"]
    assert (entry.commit, entry.release) == ([(new, 1)], [(old, 0), (new, 0)])


@pytest.mark.parametrize("first", ["follows", "fails"])
def test_s7_we_relinquish_beneath_an_override_at_our_own_value(bench_of, on_bacnet, monkeypatch, first):
    bench = bench_of(site := on_bacnet(team=True))
    bench.until(lambda: bench.setpoints()[1] < 100, 16, 40)
    bench.plant.write(at(bench.plant, "second"), bench.setpoints()[1], 8)
    if first == "fails":
        link_to = bench.holder._link_to

        def failing(wire):
            if wire.name == "fan_setpoint":
                raise LinkError("no answer")
            return link_to(wire)

        monkeypatch.setattr(bench.holder, "_link_to", failing)
    bench.run(bench.holder._give_way([control.name for control in site.controls].index("fan")))
    assert (slots(bench, "fan_setpoint"), slots(bench, "second")) == ({12}, {8})


def test_a_drivers_own_fault_is_its_devices_failure_logged_once(on_bacnet, monkeypatch):
    plant, polls = plant_of(on_bacnet()), []

    class Faulty(SimulatedLink):
        async def poll(self):
            polls.append(self)
            raise IndexError("out of range")

    async def run():
        async with aclosing(Links()) as links:
            poller = Poller(plant.site, Clock(1), links)
            for time_s in range(0, 600, 100):
                monkeypatch.setattr(Clock, "now_s", lambda _, time_s=time_s: time_s)
                await poller.snapshot()
                await asyncio.sleep(0)

    monkeypatch.setattr(Links, "open", lambda *_: Faulty(plant, 0))
    with capture_logs() as logs:
        asyncio.run(run())
    assert len(polls) > 2
    assert [line["error"] for line in logs] == ["IndexError('out of range')"]
