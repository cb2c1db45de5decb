import pytest

from coolward.site import quantities as q


@pytest.mark.parametrize(
    ("dimension", "inside", "spellings"),
    [
        (q.TEMPERATURE, 25, ["25 degC", "25°C", "25 C", "25 ℃", "25\N{NO-BREAK SPACE}DegC", "77 F", "77 °F", "77 ℉"]),
        (q.DIFFERENCE, 5, ["5 K", "5 degC", "9 degF"]),
        (q.RATE, 20, ["20 K/h", "20 °C/h", "36 F/hr"]),
        (q.POWER, 35.1685, ["35168.5 W", "35.1685 KW", "0.0351685 MW", "10 TR", "10 tons", "10 RT", "120000 BTU/h"]),
        (q.PERCENT, 40, ["40%", "40 %RH", "40 percent"]),
        (q.VOLUME_FLOW, 1, ["3600 m3/h", "1 m³/s", "1000 L/s", "2118.88 cfm", "15850.3 GPM"]),
        (q.PRESSURE, 24.884, ["0.024884 kPa", "0.1 inWC"]),
        (q.DURATION, 90, ["90s", "1.5min", "0.025 h", "90000 ms"]),
    ],
)
def test_spellings_of_one_quantity_agree(dimension, inside, spellings):
    assert [q.quantity(text, dimension) for text in spellings] == pytest.approx([inside] * len(spellings), rel=1e-4)
