"""The files that commands write, and those that they will not."""

import html
import re
import shutil
import sys
from contextlib import chdir

import pytest
from command_line import TABLES, as_json, run

import linkfit as lf
from linkfit.cli.options import InputOptions


@pytest.fixture
def folder(tmp_path):
    shutil.copy(TABLES / "birthwt.csv", tmp_path / "in.csv")
    return tmp_path


def test_one_command_gives_a_report_a_table_and_json(folder, monkeypatch):
    options = "--missing 45 --rows 180 --report out.html --table out.docx --no-points"
    found = as_json(f"fit 'I(low + 1) ~ age' '{folder / 'in.csv'}' {options}", folder)
    assert (folder / "out.docx").read_bytes().startswith(b"PK")
    page = (folder / "out.html").read_text(encoding="utf-8")
    assert str(folder) not in page
    monkeypatch.chdir(folder)
    exec(html.unescape(re.search("<code>(.*)</code>", page, re.S)[1]), names := {})
    assert names["m"].coef.tolist() == [each["estimate"] for each in found["coefficients"]]
    assert found["rows_used"] == 179


@pytest.mark.parametrize(
    ("file", "name"), [("a/b.csv", "a/b.csv"), ("../me/b.csv", "b.csv"), ("/me/*/*.pq", "*/*.pq")]
)
def test_the_script_names_the_file_but_not_its_whereabouts(tmp_path, file, name):
    with chdir(tmp_path):
        assert InputOptions().code(file).endswith(f"data = lf.read({name!r})")


@pytest.mark.parametrize(
    ("line", "name", "words"),
    [
        ("compare 'low ~ 1' 'low ~ age' in.csv --table out.md", "out.md", "Model 2"),
        ("describe in.csv age --table out.tex", "out.tex", "23.2"),
        ("demo --report out.html", "out.html", "lf.datasets.load"),
    ],
)
def test_the_other_commands_write_files_too(folder, line, name, words):
    assert name in run(line, folder)[2]
    assert words in (folder / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("command", ["fit 'low ~ age'", "describe", "compare 'low ~ 1' 'low ~ ui'"])
@pytest.mark.parametrize(
    "name", ["in.csv", "./in.csv", "absent/../in.csv", "~/in.csv", "soft.csv", "hard.csv"]
)
def test_the_input_is_never_written_over(folder, monkeypatch, command, name):
    monkeypatch.setenv("HOME", str(folder))
    (folder / "soft.csv").symlink_to("in.csv")
    (folder / "hard.csv").hardlink_to(folder / "in.csv")
    assert "is the input file" in run(f"{command} in.csv --table {name}", folder)[2]
    assert (folder / "in.csv").read_bytes() == (TABLES / "birthwt.csv").read_bytes()


def test_nor_is_standard_input_or_one_part_of_a_folder(folder, monkeypatch):
    with (folder / "in.csv").open() as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        assert "is the input file" in run("describe - --table in.csv", folder)[2]
    (folder / "parts").mkdir()
    lf.datasets.load("birthwt").to_parquet(folder / "parts/part.parquet")
    (folder / "out.html").symlink_to("parts/part.parquet")
    assert "is the input file" in run("fit 'low ~ age' parts --report out.html", folder)[2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--table out.pdf", "End the name with"),
        ("--report out.docx", "End the name with .html"),
        ("--table out.md --report absent/out.html", "folder does not exist"),
        ("--report .", "it is a folder"),
        ("--table out.html --report ./out.html", "the same file"),
    ],
)
def test_outputs_are_checked_before_the_data_are_read(tmp_path, options, words):
    status, _, err = run(f"fit 'y ~ x' absent.csv {options}", tmp_path)
    assert status == 1
    assert words in err
    assert not list(tmp_path.iterdir())
