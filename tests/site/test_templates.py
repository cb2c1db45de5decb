import time

import pytest

from tests.site.site_files import loaded, names, refusal


def sensors(each, address="input:{n+100}"):
    return {"each": each, "device": "crac1", "address": address, "type": "int16", "unit": "degC"}


def meters(each, points):
    return {"devices.m{d}": {"each": each, "url": "modbus+tcp://127.0.0.1:15020/2", "points": points}}


def channels(each):
    return {"p{n}": {"each": each, "address": "input:{n}", "type": "int16"}}


def chain(order):
    return {"derived": {f"d{n}": f"d{n - 1} + 1 kW" if n else "it_power" for n in order}}


def added(site):
    return [(point.name, point.location.start) for point in site.points[10:]]


def test_a_range_keeps_its_leading_zeros_in_names_and_drops_them_in_sums(tmp_path):
    site = loaded(tmp_path, "demo", {"points.t{n}": sensors({"n": "09..11"}, "input:{2*n-1}")})
    assert added(site) == [("t09", 17), ("t10", 19), ("t11", 21)]


def test_two_slots_give_every_pair(tmp_path):
    site = loaded(tmp_path, "demo", {"points.{row}_{n}": sensors({"row": ["a", "b"], "n": [1, 5]})})
    assert [name for name, _ in added(site)] == ["a_1", "a_5", "b_1", "b_5"]


def test_a_template_of_devices_may_hold_a_template_of_points(tmp_path):
    site = loaded(tmp_path, "demo", meters({"d": "1..2"}, channels({"n": "3..4"})))
    assert added(site) == [("m1.p3", 3), ("m1.p4", 4), ("m2.p3", 3), ("m2.p4", 4)]


def test_patterns_match_in_the_order_of_the_file_and_each_name_once(tmp_path):
    site = loaded(tmp_path, "colocation", {"zones.hall.limits.0.points": ["crah1?.supply_air", "crah1*.supply_air"]})
    assert names(site, site.zones[0].limits[0].points) == [f"crah{n}.supply_air" for n in (10, 11, 12, 1)]


@pytest.mark.parametrize(
    ("each", "mend"),
    [
        ("1..2", "Write it like { n ="),
        ({"n": "5..1"}, 'Write it like "1..12"'),
        ({"n": "1-5"}, 'Write it like "1..12"'),
        ({"n": []}, 'Write it like "1..12"'),
        ({"n": [[1, 2]]}, 'Write it like "1..12"'),
        ({"n": ["a"]}, "Give n a range of numbers."),
        ({"m": "1..2"}, "Make each name differ"),
    ],
)
def test_a_faulty_template_is_refused_with_its_mend(tmp_path, each, mend):
    message = refusal(tmp_path, "demo", {"points.t{n}": sensors(each)})
    assert message.startswith("points.t{n}")
    assert mend in message


def test_a_site_at_the_limit_of_points_loads_in_a_few_seconds(tmp_path):
    start_s = time.process_time()
    site = loaded(tmp_path, "demo", {"points.rack_inlet_x{n}": sensors({"n": "1..19990"})})
    assert time.process_time() - start_s < 5
    assert (len(site.points), len(site.zones[0].limits[0].points)) == (20_000, 19_992)


@pytest.mark.parametrize("order", [range(20), range(19, -1, -1)])
def test_a_chain_of_derived_points_at_the_limit_loads_in_either_order(tmp_path, order):
    assert [point.name for point in loaded(tmp_path, "demo", chain(order)).derived] == [f"d{n}" for n in range(20)]


PAST_A_LIMIT = {
    "one point too many": {"points.t{n}": sensors({"n": "1..19991"})},
    "a vast range": {"points.t{n}": sensors({"n": "1..999999999"})},
    "ranges multiplied": {"points.t{n}": sensors({f"n{n}": "1..9999" for n in range(2000)})},
    "nested templates": meters({"d": "1..200"}, channels({"n": "1..15000"})),
    "a large table many times": meters({"d": "1..20000"}, {f"p{n}": {"type": "int16"} for n in range(1000)}),
    "units": {"units.u{n}": {"each": {"n": "1..1000"}, "kind": "crac", "zone": "hall"}},
    "a chain": chain(range(21)),
    "a chain backwards": chain(range(5000, -1, -1)),
    "patterns": {"derived": {f"d{n}": "sum('*_power')" for n in range(1001)}},
    "uses of names": {"points.t{n}": sensors({"n": "1..999"}), "derived": {f"d{n}": "max('t*')" for n in range(999)}},
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_quickly(tmp_path, case):
    start_s = time.process_time()
    assert "limit" in refusal(tmp_path, "demo", PAST_A_LIMIT[case])
    assert time.process_time() - start_s < 5
