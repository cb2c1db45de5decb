import csv
import re
import tomllib
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import pytest

from coolward.site.drafting.addresses import Numbering
from coolward.site.drafting.lists import draft_of_list
from coolward.site.errors import BadInput
from coolward.site.load import load_draft, load_site

REAL = Path(__file__).parents[4] / "shared/data/point-lists"
EDE = """#Engineering-Data-Exchange;;;;;;;
PROJECT_NAME;"Hall 2";;;;;;
#mandatory;mandatory;mandatory;mandatory;mandatory;optional;optional;optional
# keyname;device obj.-instance;object-name;object-type;object-instance;description;commandable;unit-code
a;70;"Supply air";0;1;;N;64
b;70;"Supply setpoint";2;4;;Y;62;;maker's own
c;70;"Night";17;1
d;71;"Supply air";0;1;;N;9999
e;71;"Mode";19;2
"""


@pytest.fixture
def drafted(tmp_path):
    """The draft of a list, and the site that it loads as."""

    def draft(source, url=None, numbering=(), sheet=None):
        if isinstance(source, str):
            (tmp_path / "list.csv").write_text(source, encoding="utf-8")
            source = tmp_path / "list.csv"
        made = draft_of_list(source, url, Numbering(*numbering), sheet)
        (out := tmp_path / "site.toml").write_text(made.text(out, source.name), encoding="utf-8")
        return made, load_draft(out)

    return draft


def addresses(site):
    return {point.name: point.location.address for point in site.points}


def workbook(path, **sheets):
    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(path, "w") as book:
        names = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        links = "".join(
            f'<Relationship Id="{name}" Type="{office}/worksheet" Target="worksheets/{name}.xml"/>' for name in sheets
        )
        root = f'<Relationship Id="r" Type="{office}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{office}"><sheets>{names}</sheets></workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, rows in sheets.items():
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>")
    return path


@pytest.mark.skipif(not REAL.exists(), reason="needs VOLTTRON's sample registries in ../shared/data/point-lists")
@pytest.mark.parametrize("name", ["volttron-bacnet.csv", "volttron-modbus.csv"])
def test_real_registries_keep_every_point(drafted, name):
    _, site = drafted(REAL / name)
    rows = csv.DictReader((REAL / name).read_text().splitlines())
    assert [(point.name, point.location.address.partition(":")[2]) for point in site.points] == [
        (f"device1.{row['Volttron Point Name']}", row.get("Index") or row["Point Address"]) for row in rows
    ]


def test_a_volttron_modbus_row_is_read_as_volttron_reads_it(drafted):
    draft, site = drafted(
        "Volttron Point Name,Units,Modbus Register,Writable,Point Address,Mixed Endian\n"
        "a,F,>f,TRUE,7,TRUE\nb,kW,>H,FALSE,7\nc,On / Off,BOOL,TRUE,7\nd,,BOOL,FALSE,7\ne,,<f,FALSE,9\n"
    )
    assert [(p.location.address, p.location.type, p.location.word_order) for p in site.points] == [
        ("holding:7", "float32", "little"),
        ("input:7", "uint16", "big"),
        ("coil:7", "bool", "big"),
        ("discrete:7", "bool", "big"),
    ]
    assert [name for name, _ in draft.left_out] == ["e (line 6)"]


def test_an_ede_file_gives_each_device_and_says_what_it_left_out(drafted):
    draft, site = drafted(EDE, "bacnet://127.0.0.2:47809/71")
    assert [d.connection.url for d in site.devices] == ["bacnet://127.0.0.1/70", "bacnet://127.0.0.2:47809/71"]
    assert [(p.name, p.location.address, p.unit) for p in site.points] == [
        ("device_70.Supply_air", "analog-input:1", "degF"),
        ("device_70.Supply_setpoint", "analog-value:4", "degC"),
        ("device_71.Supply_air", "analog-input:1", ""),
        ("device_71.Mode", "multi-state-value:2", ""),
    ]
    assert draft.left_out == [("Night (line 7)", "is an object of type 'schedule', not analog, binary or multi-state.")]
    assert any("device_71.Supply_air: the unit '9999' is unknown" in note for note in draft.notes)


@pytest.mark.parametrize(
    ("written", "numbering", "address"),
    [
        ("40011,", (40001,), "holding:10"),
        ("30001.0,", (40001,), "input:0"),
        ("410001,", (400001,), "holding:10000"),
        ("11,", (1, "input"), "input:10"),
        ("0x10,Holding Register", (0, "input"), "holding:16"),
        ("Input:3,", (1,), "input:3"),
    ],
)
def test_registers_are_counted_as_the_user_says(drafted, written, numbering, address):
    _, site = drafted(f"Tag,Register,Register type,Data type\nt,{written},S16\n", numbering=numbering)
    assert addresses(site) == {"device1.t": address}


@pytest.mark.parametrize(
    ("number", "numbering", "message"),
    [
        *((number, (), "line 2: .*Give --first-register") for number in ("40001", "400001", "1", "0")),
        ("5", (0,), "Give --area"),
        ("0", (1, "input"), "comes before --first-register 1"),
        ("400001", (40001,), "does not fit --first-register 40001"),
        ("001A", (0, "input"), "is hexadecimal"),
    ],
)
def test_numbering_is_never_guessed(drafted, number, numbering, message):
    with pytest.raises(BadInput, match=message):
        drafted(f"name,address,type\nt,{number},int16\n", numbering=numbering)


@pytest.mark.parametrize("url", ["bacnet://127.0.0.1/5", "modbus+tcp://127.0.0.1/70", "ftp://127.0.0.1"])
def test_a_url_that_does_not_fit_the_list_is_refused(drafted, url):
    with pytest.raises(BadInput, match=r"^--url"):
        drafted(EDE, url)


def test_a_bad_row_is_left_out_and_the_rest_are_kept(drafted):
    draft, site = drafted(
        "name,address,type,scale,gain\nFans\na,input:0,int,1\nb,input:1,int16,x\nc,input:2,int16,0,1,2\nd,input:3,U16\n"
    )
    assert addresses(site) == {"device1.d": "input:3"}
    assert sorted(name[0] for name, _ in draft.left_out) == ["F", "a", "b", "c"]
    assert "These columns were not used: gain." in draft.notes


def test_a_workbook_reads_like_a_csv_file(drafted, tmp_path):
    rows = [["Meter"], ["Name", "Address", "Type", "Scale", "Unit"], ["Power", 30003, "float", 1.125, "kW"]]
    _, site = drafted(workbook(tmp_path / "a.xlsx", Cover=[["Hello"]], Map=rows), numbering=(40001,))
    assert [(p.location.address, p.gain) for p in site.points] == [("input:2", 1.125)]
    two = workbook(tmp_path / "b.xlsx", One=rows, Two=[rows[1], ["Other", "input:1", "int16"]])
    with pytest.raises(BadInput, match="Choose one with --sheet"):
        drafted(two)
    assert addresses(drafted(two, sheet="Two")[1]) == {"device1.Other": "input:1"}
    two.write_text("name,address")
    with pytest.raises(BadInput, match=r"b\.xlsx: is not a workbook"):
        drafted(two)


def test_text_stays_text(drafted, tmp_path):
    nasty = 'x"\\\n[heartbeat]\x7f\x1b\u2028 🌡'
    names = [nasty, "return", "1st", "Température", "a b", "a-b", "???"]
    with (file := tmp_path / "odd\n.csv").open("w", encoding="utf-8") as table:
        rows = ([name, f'nsu=urn:A;s=Hall"\\{n}', nasty, nasty] for n, name in enumerate(names))
        csv.writer(table).writerows([["name", "address", "unit", "description"], *rows])
    _, site = drafted(file)
    assert [name.removeprefix("device1.") for name in addresses(site)] == [
        "x_heartbeat", "point_return", "point_1st", "Température", "a_b", "a_b_2", "point",
    ]  # fmt: skip
    assert site.points[0].location.address == 'nsu=urn:A;s=Hall"\\0'
    assert tomllib.loads(site.file.read_text(encoding="utf-8")).keys() == {"name", "mode", "devices"}


def test_suggestions_do_nothing_until_a_person_finishes_them(drafted):
    draft, site = drafted(
        "name,address,type,unit,access\nSupplyAirTempSetPoint,holding:0,int16,C,RW\nSAT,input:0,int16,deg F\n"
        "Rack 1,input:1,int16,C\nRack high limit,holding:1,int16,C\nUPS load,input:2,int16,kW\nRack 2,input:3,int16,A\n"
        "Watchdog,holding:2,uint16\nRoom setpoint,holding:3,int16,C\nReturn setpoint,holding:4,int16,C\n"
    )
    roles = [point.suggested_role for point in draft.points["device1"]]
    assert roles[:6] == ["supply_temperature setpoint", "supply_temperature", "inlet", "", "it_power", ""]
    assert (site.zones, site.units, site.controls, site.heartbeat) == ((), (), (), None)
    with pytest.raises(BadInput, match=r"is a draft.*Still to add: \[zones\].*\[units\].*\[controls\]"):
        load_site(site.file)

    head, start, tail = site.file.read_text().partition("# [zones.hall]")
    text = head + "\n".join(line.removeprefix("# ") for line in (start + tail).splitlines())
    assert text.count("# An alternative") == 2
    text = re.sub(r"(?m)^#.*", "", text)
    site.file.write_text(text)
    with pytest.raises(BadInput, match=r"zones\.hall|heartbeat"):
        load_draft(site.file)
    for answer in "600", "120", "27", "crac", "14", "24", "0.5", "device1.Watchdog", "60":
        text = text.replace('"?', f'"{answer}', 1)
    site.file.write_text(text)
    assert [control.name for control in load_site(site.file).controls] == ["device1_supply_temperature"]
    assert load_site(site.file).heartbeat.timeout_s == 60


def test_overlapping_registers_are_noted_and_bits_are_not(drafted):
    draft, _ = drafted("name,address,type\na,input:12,float\nb,input:13,U16\nc,input:1.0,bit\nd,input:1.1,bit\n")
    (note,) = [note for note in draft.notes if "overlap" in note]
    assert "a (float32 at input:12) and b (uint16 at input:13)" in note


@pytest.mark.parametrize("unit", ["", "kW"])
def test_a_source_with_no_units_is_noted(drafted, unit):
    draft, _ = drafted(f"name,address,type,unit\na,input:0,U16,{unit}\n")
    assert any("gives no units" in note for note in draft.notes) == (not unit)


def test_a_windows_file_is_refused_in_excels_words(drafted, tmp_path):
    (file := tmp_path / "list.CSV").write_text("name,address,type,unit\na,input:0,S16,°C\n", encoding="cp1252")
    with pytest.raises(BadInput, match='Excel, save it as "CSV UTF-8"'):
        drafted(file)


def test_ranges_and_fractions_are_read_and_what_is_doubtful_is_left_out_by_line(drafted):
    rows = "a,30011-30012,float,1/10\nb,30013-30014,S16\nc,30015,S16,x10\nd,3OO16,S16\ne,input:x,S16\n"
    draft, site = drafted(f"name,address,type,scale\n{rows}", numbering=(40001,))
    assert [(point.location.address, point.scale) for point in site.points] == [("input:10", 0.1)]
    why = dict(draft.left_out)
    assert "does not fit int16" in why["b (line 3)"]
    assert "'x10' is ambiguous" in why["c (line 4)"]
    assert "--first-register 40001, write it like 40011" in why["d (line 5)"]
    assert "is not an address" in why["e (line 6)"]
