from datetime import date, timedelta
from pathlib import Path

import pytest

from coolward.plant import traces
from coolward.plant.traces import DAY_S, HOUR_S, read_load, read_weather
from coolward.site.errors import BadInput

DATA = Path(__file__).parents[3] / "shared/data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public traces are not in ../shared/data")


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "trace.csv").write_text(text)
        return path

    return write


def epw(dry_bulb_c, first=date(2023, 1, 1), per_hour=1):
    rows = ["LOCATION,Nowhere", f"DATA PERIODS,1,{per_hour},Data,Sunday,1/ 1,12/31"]
    for at, value_c in enumerate(dry_bulb_c):
        days, hour = divmod(at // per_hour, 24)
        day = first + timedelta(days)
        rows.append(f"{day.year},{day.month},{day.day},{hour + 1},60,?9,{value_c},-5.0,50")
    return "\n".join(rows)


def test_steady_traces_never_move():
    assert {traces.steady_load(0.4).share(time_s) for time_s in (0, 77, 1e9)} == {0.4}
    assert {traces.steady_weather(20, 9).at(time_s) for time_s in (0, 77, 1e9)} == {(20, 9)}


def test_the_office_load_is_mild_smooth_and_set_by_its_seed():
    one, same, other = ([load.share(at * 600) for at in range(2016)] for load in map(traces.office_load, (1, 1, 2)))
    assert one == same != other
    assert 0.45 <= min(one) < 0.52
    assert 0.68 < max(one) <= 0.75
    assert one[1:] == pytest.approx(one[:-1], abs=0.025)


def test_temperate_weather_has_seasons_and_days():
    winter, summer = traces.temperate_weather(20), traces.temperate_weather(200)
    assert (summer.start_day, summer.file) == (200, None)
    assert summer.at(15 * HOUR_S)[0] > summer.at(3 * HOUR_S)[0] + 8 > winter.at(15 * HOUR_S)[0] + 15
    assert all(dew_c < dry_c for dry_c, dew_c in (winter.at(hour * HOUR_S) for hour in range(9000)))


def test_idle_servers_draw_power_and_the_trace_repeats(file):
    load = read_load(file("mem,cpu_util_percent\n9,0\n9,100\n9,50 %\n"))
    assert [load.level(time_s) for time_s in (0, 5, 10, 20, 25, 30, 40)] == pytest.approx([0, 0.5, 1, 0.5, 0.25, 0, 1])
    assert [load.share(time_s) for time_s in (0, 10, 20)] == pytest.approx([0.3, 1, 0.65])


def test_powers_are_summed_and_their_peak_is_rated_power(file):
    load = read_load(file("Time (s),power[1],power[2],wet bulb\n100,1,1,-9\n115,5,3,-9\n175,2,2,-9\n"))
    for lookup in load.level, load.share:
        assert [lookup(time_s) for time_s in (0, 15, 45, 75, 135)] == pytest.approx([0.25, 1, 0.75, 0.5, 0.25])


def test_a_time_column_sets_the_pace_of_a_cpu_trace(file):
    assert read_load(file("time,cpu_util_percent\n0,0\n300,60\n")).level(150) == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("power\n1\n", "has no header"),
        ("cpu_util_percent\n50\n101\n", "line 3: cpu_util_percent: 101 is over 100"),
        ("time,power\n0,1\n1,-1\n", "line 3: power: -1 is negative"),
        ("time,power\n0,1\n5,1\n5,1\n", "line 4: time: is not after the row before"),
        ("time,power\n0,0\n", "line 1: has no peak"),
    ],
)
def test_a_bad_load_trace_is_refused(file, text, message):
    with pytest.raises(BadInput, match=f"trace.csv: {message}"):
        read_load(file(text))


def test_a_weather_row_holds_the_end_of_its_hour(file):
    weather = read_weather(path := file(epw(range(1, 49))), 1)
    assert (weather.file, weather.start_day) == (path, 1)
    assert [weather.at(hours * HOUR_S) for hours in (0, 1.5, 24, 25)] == [(24, -5), (25.5, -5), (48, -5), (1, -5)]


def test_weather_may_start_in_any_month_and_hold_several_rows_an_hour(file):
    weather = read_weather(file(epw([at / 4 for at in range(1, 193)], date(2024, 2, 28), per_hour=4)), 59)
    assert weather.at(0.25 * HOUR_S)[0] == 24.25


def test_a_short_run_of_missing_weather_is_bridged(file):
    assert read_weather(file(epw([1, *[99.9] * 6, *range(8, 25)])), 0).at(4 * HOUR_S)[0] == pytest.approx(4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (epw([1, *[99.9] * 7, *range(16)]), "line 10: dry bulb: has been missing for over 6 hours"),
        (epw([75] * 24), "line 3: dry bulb: 75 is outside"),
        (epw([1] * 30), "line 32: ends the file in the middle of a day"),
        (epw([1] * 24).replace("1,1,5,60", "1,1,6,60"), "line 7: should be month 1, day 1, hour 5"),
        (epw([1] * 24)[:-10], "line 26: dry bulb: is empty"),
        ("time,power\n0,1\n", "has no header"),
    ],
    ids=["gap", "fahrenheit", "part of a day", "hour left out", "cut short", "not weather"],
)
def test_bad_weather_is_refused(file, text, message):
    with pytest.raises(BadInput, match=f"trace.csv: {message}"):
        read_weather(file(text), 0)


@needs_data
def test_real_load_traces_are_read():
    frontier = read_load(DATA / "load/frontier-15s.csv")
    shares = [frontier.share(time_s) for time_s in range(0, 86400, 15)]
    assert (min(shares), max(shares)) == pytest.approx((5 / 27, 1), abs=0.02)
    assert 0.3 < read_load(DATA / "load/alibaba-day1-10s.csv").share(DAY_S / 2) < 1


@needs_data
@pytest.mark.parametrize("city", ["bologna", "chicago", "phoenix"])
def test_real_weather_is_warmer_in_july_than_in_january(city):
    weather = read_weather(DATA / f"weather/{city}.epw", 10)
    assert weather.at(190.6 * DAY_S)[0] > weather.at(0.6 * DAY_S)[0] + 10
