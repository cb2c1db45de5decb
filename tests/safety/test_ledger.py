"""S7: telling a person's change from every other kind."""

from coolward.site.decision import Action, State
from tests.bench import Bench

SUPPLY = TEAM = 0


def held(site="demo", **options):
    bench = Bench(site, **options)
    bench.run(300)
    return bench


def test_s7_an_override_is_left_alone_even_in_protect_until_it_is_acknowledged():
    bench = held(fan_setpoint=85).set(supply_setpoint=17)
    assert bench.poll().overridden == (SUPPLY,)
    assert "supply was changed by someone else; `ack` takes it back" in bench.last.alarms
    assert "supply" not in bench.period((14.0, 85.0))
    assert bench.set(rack_inlet_1=30).poll().state is State.PROTECT
    assert bench.writes() == {"fan": 100}
    bench.poll(actions=(Action.ACK,))
    assert bench.writes() == {"supply": 14}


def test_s7_the_guard_plans_around_an_override():
    bench = held(fan_setpoint=70, rack_inlet_1=19).set(supply_setpoint=22)
    bench.poll()
    assert [*bench.writes()] == ["fan"]


def test_s7_putting_back_the_value_before_ours_is_an_override():
    bench = held()
    bench.period((16.5, 100.0))
    assert bench.set(supply_setpoint=16).poll().overridden == (SUPPLY,)


def test_s7_a_change_after_a_reboot_is_no_override():
    bench = held()
    bench.silent = {"crac1"}
    bench.run(10)
    bench.silent = set()
    assert bench.set(supply_setpoint=17).run(60)[-1].overridden == ()


def test_s7_a_change_after_the_watchdog_expired_is_no_override():
    bench = held("gpu")
    timer = bench.site.point_names.index("doors.bms_timer")
    bench.poll(lapsed=(timer,))
    assert bench.set({"doors.setpoint": 20}).poll().overridden == ()


def test_s7_our_write_spreading_through_a_team_is_no_override():
    bench = held("colocation", obeys=False)
    bench.poll(bench.wishing(team=27))
    assert bench.writes() == {"team": 27}
    for first in range(1, 13, 3):
        bench.set({f"crah{n}.setpoint_actual": 27 for n in range(first, first + 3)})
        assert bench.poll().overridden == ()
    bench.run(300)
    assert bench.set({"crah7.setpoint_actual": 24}).poll().overridden == (TEAM,)


def test_s7_switching_a_unit_to_local_is_an_override():
    bench = held("colocation")
    bench.set({"crah1.remote": 1}).run(300)
    assert bench.last.overridden == ()
    assert bench.set({"crah1.remote": 0}).poll().overridden == (0, 1)


def test_s7_a_distribution_unit_that_keeps_off_the_dew_point_is_neither_an_override_nor_fought():
    bench = held("gpu").set(room_air=15, room_humidity=100)
    assert bench.period(bench.wishing(cdu1_water=16))["cdu1_water"] == 17.5
    bench.set({"cdu1.setpoint_actual": 18})
    assert "cdu1_water" not in bench.writes(*bench.run(600, bench.wishing(cdu1_water=16)))
    assert bench.last.overridden == ()


def test_s7_a_change_during_hands_off_is_an_override_where_no_watchdog_could_have_made_it():
    bench = held("colocation")
    bench.set({"bms.fire": 1}).run(300)
    bench.set({f"crah{n}.setpoint_actual": 23 for n in range(1, 13)}).run(300)
    assert bench.set({"bms.fire": 0}).run(1200)[-1].overridden == (TEAM,)


def test_s7_a_write_of_ours_that_shows_after_the_next_is_no_override():
    bench = Bench("gpu", obeys=False, room_humidity=20)
    bench.run(60)
    eased = bench.writes(bench.poll(bench.wishing(cdu1_water=38)))["cdu1_water"]
    assert bench.writes(bench.set(inlet_01=35).poll())["cdu1_water"] < 28 < eased
    assert bench.set({"cdu1.setpoint_actual": eased}).poll().overridden == ()
