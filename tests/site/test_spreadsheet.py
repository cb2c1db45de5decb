import pytest

from coolward.site.errors import BadInput
from coolward.site.spreadsheet import read_sheet


@pytest.fixture
def read(tmp_path):
    def numbers(text):
        path = tmp_path / "sheet.csv"
        path.write_bytes(text.encode())
        sheet = read_sheet(path, lambda row: "it_power" in row, "the column it_power", most_mb=1)
        return [sheet.number(line, "it_power", cells["it_power"]) for line, cells in sheet.records]

    return numbers


@pytest.mark.parametrize(
    "text",
    [
        "it_power\n1.5\n-2000\n",
        "it_power\n1,5\n-2000",
        "a,it_power\nx,1.5\ny,-2e3\n",
        "\ufeffa;it_power\r\nx;1,5\r\ny;-2.000\r\n",
        "a\tit_power\nx\t1.5\ny\t-2,000\n",
        '"a","it_power"\n"x,\nx","1,5"\n"y","\N{MINUS SIGN}2\N{NO-BREAK SPACE}000"\n',
        'Hall 2, the "east; side\n\n A , IT Power ,\n\nx, 1.5 ,\n,,\ny, -2000,\n',
    ],
)
def test_the_same_table_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == [1.5, -2000]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a,it_power\nx,1.234\n", 1.234),
        ("it_power\n1.234\n", 1.234),
        ("a;it_power\nx;0,125\n", 0.125),
        ("a;it_power\n0,5;1,234\n", 1.234),
        ("a;it_power\n0,5;1.234\n", 1234),
        ("a;it_power\nx;1.234,5\n", 1234.5),
    ],
)
def test_three_digits_after_a_mark_are_read_where_the_file_settles_them(read, text, value):
    assert read(text) == [value]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;it_power\nx;1.234\n", "line 2: it_power: '1.234' could be 1.234 or 1234"),
        ('a,it_power\nx,"1,234"\n', "line 2: it_power: '1,234' could be"),
        ("a;b;it_power\n0.5;0,5;1,234\n", "could be"),
        ("a,it_power\nx,1,5\n", "line 2: '5' lies beyond the last column"),
        ('it_power,a\n1,"open\n2,x\n', "line 2: is not CSV"),
        ('title\na,it_power\n"x\nx",1\n\ny,nan\n', "line 6: it_power: 'nan' is not a number"),
        ("a,it_power\nx,1e999\n", "is not a number"),
        ("a,it_power\nx\n", "line 2: it_power: is empty"),
        ("it_power,IT power\n1,2\n", "line 1: has the column 'it_power' twice"),
        ("it_power\n\n", "has no rows"),
        ("", "has no header.*the column it_power"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused_with_its_place(read, text, message):
    with pytest.raises(BadInput, match=f"sheet.csv: .*{message}"):
        read(text)
