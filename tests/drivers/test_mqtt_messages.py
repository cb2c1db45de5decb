import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coolward.drivers.mqtt.latest import Latest
from coolward.site.errors import BadInput
from coolward.site.protocols.mqtt import MqttConnection, Topic
from coolward.site.table import located

WALL = 1_700_000_000  # 2023-11-14T22:13:20Z, when the monotonic clock reads 0
JSON = {"field": "v", "time_field": "t"}


def hear(latest, payload, at=0, *, retained=False, step=0):
    payload = payload if isinstance(payload, bytes) else payload.encode()
    latest.take(payload, retained=retained, now_s=at, wall_s=WALL + at + step)
    return latest.raw, latest.taken_s


def point(**keys):
    return Latest(Topic(address="a", **keys))


@pytest.mark.parametrize(
    ("keys", "payload", "heard"),
    [
        ({}, " 21.5\r\n", (21.5, 0)),
        ({}, "-2e1\0", (-20, 0)),
        ({}, "true", (1, 0)),
        *[({}, f"21.5;{(WALL - 30) * per_s}", (21.5, -30)) for per_s in (1, 1.0, 10**3, 10**6, 10**9)],
        ({}, f"21.5;{WALL + 5}", (21.5, 0)),
        ({"field": "a.1.b"}, '{"a": [0, {"b": "7"}]}', (7, 0)),
        ({"field": "pm2.5"}, '{"pm2.5": 7}', (7, 0)),
        (JSON, '{"v": 7, "t": "2023-11-14T23:13:00+01:00"}', (7, -20)),
    ],
)
def test_a_payload_gives_its_value_and_time(keys, payload, heard):
    assert hear(point(**keys), payload) == heard


@pytest.mark.parametrize(
    ("keys", "payload", "why"),
    [
        *[({}, junk, "not a number") for junk in ("", "21,5", "1_0", "nan", "1e999", b"\xff", "21 C")],
        ({}, "1;", "timestamp"),
        ({}, "1;2;3", "timestamp"),
        ({}, f"1;{WALL + 6}", "future"),
        ({}, '{"v": 1}', "`field`"),
        pytest.param({}, "0" * 70_000, "larger", id="huge"),
        pytest.param(JSON, "[" * 60_000, "not JSON", id="deep"),
        (JSON, '{"v": 1}', "no field 't'"),
        (JSON, '{"v": 1, "t": "2023-11-14T22:13:20"}', "time zone"),
        (JSON, f'{{"v": null, "t": {WALL}}}', "not a number"),
    ],
)
def test_junk_displaces_a_good_value_and_says_why(keys, payload, why):
    latest = point(**keys)
    assert hear(latest, f'{{"v": 1, "t": {WALL - 1}}}' if keys else "1")[0] == 1
    assert math.isnan(hear(latest, payload)[0])
    assert why in latest.problem


@given(st.binary() | st.text('{}[]":,;.-+e019vtTZ', max_size=40), st.sampled_from([{}, JSON, {"field": "0.v"}]))
def test_any_payload_gives_a_number_or_a_reason(payload, keys):
    latest = point(**keys)
    assert math.isfinite(hear(latest, payload)[0]) == (latest.problem is None)


def test_a_retained_message_with_no_timestamp_is_never_a_value():
    latest = point()
    assert math.isnan(hear(latest, "20", retained=True)[0])
    assert "no timestamp" in latest.problem
    hear(latest, "21", 10)
    assert hear(latest, "20", 99, retained=True) == (21, 10)


@pytest.mark.parametrize("step", [0, -100])
def test_a_replay_renews_nothing_even_after_our_clock_steps_back(step):
    latest = point()
    hear(latest, f"21;{WALL}")
    assert hear(latest, f"21;{WALL}", 100, step=step) == (21, 0)
    assert hear(latest, f"20;{WALL - 1}", 100, step=step) == (21, 0)


def test_a_timestamp_from_the_future_neither_ripens_nor_blocks_good_ones():
    latest = point()
    hear(latest, f"20;{WALL + 100}")
    assert hear(latest, f"21;{WALL + 1}", 1) == (21, 1)
    assert hear(latest, f"20;{WALL + 100}", 100, retained=True) == (21, 1)


@pytest.mark.parametrize(
    ("kind", "keys", "said"),
    [
        (Topic, {"address": "a/+/b"}, "wildcard"),
        (Topic, {"address": "a\0"}, "printable"),
        (Topic, {"address": "a", "time_field": "t"}, "`field`"),
        (MqttConnection, {"url": "mqtt://me:hunter2@h"}, "no topic, user name or password"),
        (MqttConnection, {"url": "mqtt://h", "username": "me", "password": "hunter2"}, "where the password is kept"),
        (MqttConnection, {"url": "mqtt://h", "password": {"env": "P"}}, "username"),
        (MqttConnection, {"url": "mqtt://h", "ca_file": "ca.pem"}, "mqtts://"),
    ],
)
def test_wrong_keys_are_refused_without_repeating_a_password(kind, keys, said):
    with pytest.raises(BadInput, match=said) as refusal, located("site.toml"):
        kind.model_validate(keys)
    assert "hunter2" not in str(refusal.value)


def test_keys_survive_json():
    for table in Topic(address="a", **JSON), MqttConnection(url="mqtts://h", username="me", password={"env": "P"}):
        assert {type(table).model_validate_json(table.model_dump_json(by_alias=True))} == {table}
