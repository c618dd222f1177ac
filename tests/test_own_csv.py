"""examples/own_csv.py gives the same model for a table however it was saved, or says what is wrong."""

import runpy
import sys
from pathlib import Path

import pytest

import tinygrad_perceptron as tp

SCRIPT = Path(__file__).parents[1] / "examples" / "own_csv.py"
IRIS = SCRIPT.with_name("iris.csv").read_text("utf-8")
HEADER, *ROWS = IRIS.splitlines()


@pytest.fixture
def train(tmp_path, monkeypatch, capsys):
    def run(text, *arguments, encoding="utf-8"):
        Path("my.csv").write_text(text, encoding)
        monkeypatch.setattr(sys, "argv", [str(SCRIPT), "my.csv", *arguments])
        runpy.run_path(str(SCRIPT))
        return tp.load("output/model.json"), capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


def weights(model):
    return [p.data for p in model.parameters()]


def table(header, rows):
    return "\n".join([header, *rows])


SAME_TABLE = {
    "semicolons and decimal commas": (IRIS.replace(",", ";").replace(".", ","), []),
    "tabs": (IRIS.replace(",", "\t"), []),
    "spaces, quotes and a byte-order mark": (
        "\ufeff" + IRIS.replace(",", " , ").replace("setosa", '"setosa"'),
        [],
    ),
    "no header": ("\n".join(ROWS), []),
    "no header, target by number": ("\n".join(ROWS), ["5"]),
    "capitals": (table(HEADER.upper(), ROWS), ["species"]),
    "a header that is also a class": (IRIS.replace("species", "setosa"), ["setosa"]),
    "trailing separators": (IRIS.replace("\n", ",\n"), ["species"]),
    "trailing separators below the header": (table(HEADER, [row + "," for row in ROWS]), []),
    "a title and a total": (f"Irises\n\n{IRIS}\nTotal,458.6,563.7,179.9,\n", []),
    "row numbers": (table("," + HEADER, [f"{i},{row}" for i, row in enumerate(ROWS)]), []),
    "dates": (table("day," + HEADER, [f"01.01.{1800 + i},{row}" for i, row in enumerate(ROWS)]), []),
    "a dropped column": (table("id," + HEADER, [f"7,{row}" for row in ROWS]), ["--drop", "id"]),
}


@pytest.mark.parametrize(("text", "arguments"), SAME_TABLE.values(), ids=SAME_TABLE)
def test_the_same_table_gives_the_same_model(train, text, arguments):
    model, printed = train(text, *arguments)
    assert "{'setosa': 50, 'versicolor': 50, 'virginica': 50}" in printed
    assert weights(model) == pytest.approx(weights(train(IRIS)[0]))


def test_it_says_what_it_fills_in_and_leaves_out(train):
    rows = [f"plant {i},{['Köln', 'Oslo', ''][i % 3]},{row}" for i, row in enumerate(ROWS)]
    rows[:3] = "a,Oslo,,3.5,1.4,0.2,setosa", "b,Oslo,n/a,3,1.4,0.2,setosa", "c,Oslo,5,3,1.4,0.2,"
    model, printed = train(table("name,site," + HEADER, rows))
    assert model.input_names == ("site_Köln", "site_Oslo", *HEADER.split(",")[:4])
    assert "gaps in 'sepal_length' with the median, in rows: [2, 3]" in printed
    assert "gaps in 'site' with no category, in rows: [7, 10" in printed
    assert "rows with no label: [4]" in printed
    assert "categories: ['name']" in printed


MISTAKES = {
    "row 2, column 'sepal_length' holds '5,100'.*--decimal": (IRIS.replace("5.1,", '"5,100",', 1), []),
    "row 3, column 'sepal_length' holds 'about 4.9'": (IRIS.replace("4.9", "about 4.9", 1), []),
    "row 2, column 'species' holds 'setoas'": (IRIS.replace("setosa", "setoas", 1), []),
    "row 2, column '6' holds 'setosa'.*separator": (IRIS.replace("5.1", "5,1", 1), ["species"]),
    "row 1 may be a header or data": (table("5,3,1,0.2,rose", ROWS), []),
    "no column 'kind' among": (IRIS, ["kind"]),
    "id.*not found": (IRIS, ["--drop", "id"]),
    "several rows": (HEADER, []),
    "no column is left": ("n,y\n1,a\n2,a\n3,b\n4,b\n5,a\n6,b\n7,a", []),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named(train, cause):
    with pytest.raises(SystemExit, match=cause):
        train(MISTAKES[cause][0], *MISTAKES[cause][1])


def test_another_encoding_is_asked_for(train):
    with pytest.raises(SystemExit, match="--encoding"):
        train(IRIS, encoding="utf-16")
    assert train(IRIS, "--encoding", "utf-16", encoding="utf-16")[0].input_names[0] == "sepal_length"
