import pytest

from coolward.daemon.alarms import Alarms
from coolward.safety.alarms import Priority, Trouble
from tests.bench import Bench
from tests.plant.sites import shipped


@pytest.fixture
def notes():
    return []


@pytest.fixture
def alarms(notes):
    return Alarms(lambda kind, detail: notes.append((kind, detail["alarm"], detail["priority"])))


def run(bench, alarms, duration_s):
    for _ in range(round(duration_s / bench.site.poll_period_s)):
        bench.poll()
        alarms.update(bench.site, bench.time_s, 0.0, bench.state.troubles, [*bench.silent])


def test_an_alarm_waits_for_its_delay_and_each_step_is_noted_once(alarms, notes):
    site, trouble = shipped("demo"), Trouble("it", Priority.LOW, delay_s=10)
    for time_s, troubles in (0, [trouble]), (9, []), (10, [trouble]), (19, [trouble]):
        alarms.update(site, time_s, 0.0, troubles, [])
    assert (notes, alarms.summary) == ([], 0)
    alarms.update(site, 20, 0.0, [trouble], [])
    alarms.acknowledge("first")
    alarms.acknowledge("second")
    assert (alarms.active[0].acknowledged_by, alarms.summary) == ("first", 1)
    alarms.update(site, 21, 0.0, [], [])
    assert [kind for kind, _, _ in notes] == ["alarm", "alarm acknowledged", "alarm cleared"]


def test_a_dead_device_gives_one_alarm_even_as_it_comes_back(alarms, notes):
    bench = Bench()
    bench.silent = {"crac1"}
    run(bench, alarms, 300)
    assert len(bench.last.alarms) > 2
    bench.silent = set()
    run(bench, alarms, 600)
    assert [note[:2] for note in notes] == [(k, "crac1 does not answer") for k in ("alarm", "alarm cleared")]


def test_heat_is_one_critical_alarm_at_once_whatever_else_is_dead(alarms, notes):
    bench = Bench().set(rack_inlet_1=35)
    bench.poll()
    alarms.update(bench.site, bench.time_s, 0.0, bench.state.troubles, ["crac1"])
    assert notes == [("alarm", "heat limit crossed in hall", "critical")]


@pytest.mark.parametrize("every", [2, 30])
def test_lost_polls_neither_hide_nor_clear_an_alarm(alarms, notes, every):
    site = shipped("demo")
    trouble = Trouble("it", Priority.CRITICAL, site.controls[0].points, 3 * site.poll_period_s)
    for poll in range(100):
        alarms.update(site, poll * site.poll_period_s, 0.0, [trouble], [] if poll % every else ["crac1"])
    assert notes == [("alarm", "it", "critical")]


def test_a_trouble_that_outlasts_a_dead_device_always_has_an_alarm(alarms):
    site = shipped("demo")
    trouble = Trouble("it", Priority.CRITICAL, site.controls[0].points)
    for poll in range(200):
        dead = ["crac1"] if 0 < poll < 10 or poll % 7 == 1 else []
        alarms.update(site, poll * site.poll_period_s, 0.0, [trouble], dead)
        assert alarms.summary == Priority.CRITICAL
    assert [alarm.text for alarm in alarms.active] == ["it"]
