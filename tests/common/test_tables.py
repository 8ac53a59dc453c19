import csv

import pytest

from adefs_d2.common.errors import UserError
from adefs_d2.common.tables import read_table, write_table

SPELLINGS = {
    "plain": 'name,split\n"café, bar",base\n',
    "Excel": '\ufeffname,split\r\n"café, bar",base\r\n,\r\n',
    "old Mac": 'name,split\r"café, bar",base\r',
    "semicolons": "sep=;\nname;split\ncafé, bar;base",
    "tabs": "Name\tSPLIT\ncafé, bar\tbase\t\t\n",
    "title and spaces": '# name,split\nMy classes\n\n name , split\n"café, bar", base \n',
    "repeated heading": 'name,split\nname,split\n"café, bar",base\n',
}
FAULTS = {
    "needs a heading row": b"x" * 200_000,
    "two columns called 'split'": b"name,split,split\n",
    "line 2: more cells": b"name,split\ncar, auto,base\n",
    "line 3: unexpected end": b'name,split\n"car,base\nbus,base\n',
    "Save it as UTF-8": "name,split\ncafé,base".encode("cp1252"),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    (path := tmp_path / "a.csv").write_bytes(text.encode())
    assert [row for _, row in read_table(path, "split")] == [{"name": "café, bar", "split": "base"}]


@pytest.mark.parametrize("reason", FAULTS)
def test_faults_are_named(tmp_path, reason):
    (path := tmp_path / "a.csv").write_bytes(FAULTS[reason])
    with pytest.raises(UserError, match=reason):
        read_table(path, "split")


def test_written_text_is_never_a_formula(tmp_path):
    write_table(path := tmp_path / "a.csv", ["=a", "b"], [[" @x", -1.5], ["<b>,", "+1"]])
    rows = list(csv.reader(path.read_text().splitlines()))
    assert rows == [["'=a", "b"], ["' @x", "-1.5"], ["<b>,", "'+1"]]
