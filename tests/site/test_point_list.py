import shutil
from pathlib import Path

import pytest

from coolward.site.errors import BadInput
from coolward.site.load import load_draft, load_site

DEMO = Path(__file__).parents[2] / "configs/demo.toml"


@pytest.fixture
def listed(tmp_path):
    """The points that a list gives a second device of the demo site."""

    def points(text):
        file = Path(shutil.copy(DEMO, tmp_path))
        with file.open("a") as site:
            site.write('\n[devices.meter]\nurl = "modbus+tcp://127.0.0.1:15020/2"\npoints = "meter.csv"\n')
        (tmp_path / "meter.csv").write_text(text, encoding="utf-8")
        return [point for point in load_site(file).points if point.device == 1]

    return points


def test_each_row_becomes_a_point_and_empty_cells_take_the_default(listed):
    power, start = listed(
        "Meter 1\n"
        "Name;Address;Type;Scale;Unit;Word order;Invalid;Write only;Description\n"
        "Power;Input:4;FLOAT32;0,5;MW;Little;9999 -1,5;FALSE;Total; \n"
        "start;holding:0;uint16;;;;;TRUE\n"
    )
    assert (power.name, power.location.address, power.location.type, power.location.word_order) == (
        "meter.Power",
        "input:4",
        "float32",
        "little",
    )
    assert (power.gain, power.invalid, power.write_only) == (500, (9999, -1.5), False)
    assert (start.scale, start.unit, start.location.word_order, start.invalid, start.write_only) == (
        1,
        "",
        "big",
        (),
        True,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,adress,type\na,input:0,int16\n", "line 1: 'adress' is not a column here. Did you mean 'address'"),
        ("name,address\na,input:0\n", "line 2.type: is missing"),
        ("name,address,type\n,input:0,int16\n", "line 2: name: is empty"),
        ("name,address,type,scale\na,input:0,int16,1\nTotal,,,1\n", "line 3: address: is empty"),
        ("name,address,type\na,40001,int16\n", "line 2.address: '40001' is not an address"),
        ("name,address,type,scale\na,input:0,int16,x10\n", "line 2: scale: 'x10' is not a number"),
        ("name;address;type;invalid\na;input:0;int16;9999,8888\n", "line 2: invalid: .*Separate codes with spaces"),
    ],
)
def test_a_mistake_is_refused_with_file_and_line(listed, text, message):
    with pytest.raises(BadInput, match=f"meter.csv: {message}"):
        listed(text)


@pytest.mark.parametrize(
    ("url", "written", "address"),
    [
        ("bacnet://127.0.0.1/7", "Analog-Input:3", "analog-input:3"),
        ("opc.tcp://127.0.0.1:4840", "nsu=urn:Hall;s=Supply", "nsu=urn:Hall;s=Supply"),
        ("mqtt://127.0.0.1", "Hall/Supply", "Hall/Supply"),
    ],
)
def test_a_list_serves_every_protocol_and_keeps_case_where_it_matters(tmp_path, url, written, address):
    (tmp_path / "list.csv").write_text(f"name,address,unit\nair,{written},degC\n")
    security = 'security = "none"' * url.startswith("opc")
    (tmp_path / "site.toml").write_text(f'name = "a"\n[devices.a]\nurl = "{url}"\npoints = "list.csv"\n{security}')
    assert [point.location.address for point in load_draft(tmp_path / "site.toml").points] == [address]
