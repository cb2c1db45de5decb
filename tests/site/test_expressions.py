from math import nan

import pytest

from coolward.site import quantities as q
from coolward.site.formula import evaluate
from tests.site.site_files import loaded, refusal


@pytest.fixture
def worth(tmp_path):
    """Dimension and value of an expression in a shipped site. Points that are not given are unreadable."""

    def work_out(text, name="gpu", **readings):
        site = loaded(tmp_path, name, {"derived.result": text})
        values = [readings.get(point.name.replace(".", "_"), nan) for point in site.points]
        for point in site.derived:
            values.append(evaluate(point.formula, values))
        at = site.point_names.index("result")
        return site.derived[at - len(site.points)].dimension, pytest.approx(values[at], rel=1e-3, nan_ok=True)

    return work_out


@pytest.mark.parametrize(
    ("text", "dimension", "value"),
    [
        ("it_power + 500 W", q.POWER, 300.5),
        ("sum('busway_*') / 2", q.POWER, 150),
        ("-busway_a + 2 * busway_b", q.POWER, 300),
        ("10 % * it_power", q.POWER, 30),
        ("busway_a / busway_b", q.PLAIN, 0.5),
        ("busway_a / (busway_b - 200 kW)", q.PLAIN, nan),
        ("abs(cdu1.supply - room_air)", q.DIFFERENCE, 5),
        ("room_air + 2 K", q.TEMPERATURE, 27),
        ("min(room_air, -4 degF)", q.TEMPERATURE, -20),
        ("max(room_air, cdu1.supply)", q.TEMPERATURE, 25),
        ("mean(room_air, cdu1.supply)", q.TEMPERATURE, 22.5),
        ("dewpoint(room_air, room_humidity)", q.TEMPERATURE, 13.86),
        ("room_air == 77°F", q.PLAIN, 1),
        ("room_air > 24 degC and\n not room_humidity >= 60 %", q.PLAIN, 1),
        ("busway_a != 100 kW or 0", q.PLAIN, 0),
    ],
)
def test_an_expression_has_a_value_and_a_dimension(worth, text, dimension, value):
    found = worth(text, busway_a=100, busway_b=200, room_air=25, room_humidity=50, cdu1_supply=20)
    assert found == (dimension, value)


def test_volts_times_amps_is_kilowatts(worth):
    assert worth("bus_volts * load_amps", "telecom", bus_volts=54, load_amps=200) == (q.POWER, 10.8)


@pytest.mark.parametrize("text", ["it_power", *(f"{name}('busway_*')" for name in ("sum", "mean", "min", "max"))])
@pytest.mark.parametrize("left", ["busway_a", "busway_b"])
def test_a_missing_meter_makes_a_total_unknown_and_never_smaller(worth, text, left):
    assert worth(text, **{left: 100}) == (q.POWER, nan)


@pytest.mark.parametrize(
    ("fire", "leak", "either", "both"),
    [(1, nan, 1, nan), (nan, 1, 1, nan), (0, nan, nan, 0), (nan, 0, nan, 0), (nan, nan, nan, nan), (0, 2, 1, 0)],
)
def test_logic_is_settled_by_the_inputs_that_can_be_read(worth, fire, leak, either, both):
    assert worth("fire or leak", fire=fire, leak=leak) == (q.PLAIN, either)
    assert worth("fire and leak", fire=fire, leak=leak) == (q.PLAIN, both)


@pytest.mark.parametrize("text", ["not fire", "fire == 0", "fire != 1", "room_air < 30 degC"])
def test_a_test_of_an_unreadable_point_is_unknown(worth, text):
    assert worth(text) == (q.PLAIN, nan)


REFUSED = {
    "is not allowed": [
        *("it_power ** 2", "it_power % it_power", "[it_power]", "it_power[0]", "lambda: 1", "1 if fire else 0"),
        *("0 < fire < 2", "True", "'fire'", "f'{fire}'", "max()", "max(fire, key=leak)", "fire.real()", "(x := 1)"),
    ],
    "is not an expression": ["", "fire or", "fire = 1", "import os", "fire; leak", "fire\0"],
    "there is no function": ["print(fire)", "round(it_power)"],
    "there is no point": ["smoke", "fire.__class__", "sum('ups_*')"],
    "is not a unit": ["3 bananas"],
    "the units clash": [
        *("it_power + room_air", "room_air > 27", "room_air + room_air", "2 * room_air", "not it_power"),
        *("fire or room_air", "dewpoint(room_humidity, room_air)", "abs(fire, leak)", "sum('inlet_*')"),
    ],
    "depends on itself: result -> result": ["result + 1", "sum('res*')"],
    "Split it": ["fire + " * 200 + "fire", "-" * 900 + "fire"],
}


@pytest.mark.parametrize(
    ("text", "problem"),
    [(text, problem) for problem in REFUSED for text in REFUSED[problem]],
    ids=lambda text: ascii(text[:30]),
)
def test_anything_but_points_quantities_and_listed_functions_is_refused(tmp_path, text, problem):
    message = refusal(tmp_path, "gpu", {"derived.result": text})
    assert message.startswith("derived.result: ")
    assert problem in message


def test_a_cycle_is_refused_with_its_path(tmp_path):
    assert "a -> b -> c -> a" in refusal(tmp_path, "demo", {"derived": {"a": "b", "b": "c + 1", "c": "a"}})
