"""Every format, read back by an independent reader: text is still text, and numbers are numbers."""

import csv
import io
import os
import shutil
import stat
import subprocess
from html.parser import HTMLParser

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import linkfit as lf
from linkfit.display import text_width
from linkfit.errors import WriteError
from linkfit.files import write_atomic
from linkfit.present.tables.table import FORMATS

ASCII = [
    "<script>",
    "=1+1",
    "a_b & 5%",
    "$x$",
    "[red]",
    "*a*|b\\",
    "@x -- ~^#{}",
    "- 1. `q`",
    "&lt;",
]
HOSTILE = [*ASCII, "体重", "Длина", "می\u200cشود"]  # fmt: skip


def hostile_table(names):
    rng = np.random.default_rng(1)
    data = {"y": rng.normal(size=5 * len(names)), "g": pd.Categorical(names * 5, names)}
    fit = lf.lm("y ~ g", data)
    return lf.table(
        [fit] * 2, names=names[:2], labels={"g": names[2]}, title=" ".join(names), notes=names
    )


@pytest.fixture(scope="module")
def hostile():
    return hostile_table(HOSTILE)


@pytest.fixture(scope="module")
def fit():
    return lf.glm("low ~ lwt + factor(race)", lf.datasets.load("birthwt"), "binomial")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data.strip())


def sheet_of(table):
    return openpyxl.load_workbook(io.BytesIO(table.render(".xlsx"))).active


def lines_of(table):
    return list(csv.reader(io.StringIO(table.render(".csv").decode("utf-8-sig"))))


def test_html_keeps_text(hostile):
    page = Page(hostile.render(".html").decode())
    assert "script" not in page.tags
    assert all(page.texts.count(name) >= 2 for name in HOSTILE)  # a row and a footnote
    assert "mathjax_ignore" in hostile._repr_html_()


def test_markdown_keeps_text(hostile):
    page = Page(MarkdownIt().enable(["table", "strikethrough"]).render(hostile.markdown()))
    assert page.tags == {"p", "strong", "table", "thead", "tbody", "tr", "th", "td"}
    assert all(page.texts.count(name) >= 2 for name in HOSTILE)
    assert r"\$x\$" in hostile.markdown()


def test_word_keeps_text(hostile):
    document = docx.Document(io.BytesIO(hostile.render(".docx")))
    assert set(HOSTILE) <= {cell.text for cell in document.tables[0].columns[0].cells}
    assert set(HOSTILE) <= {paragraph.text for paragraph in document.paragraphs}


def test_excel_keeps_text(hostile):
    cells = [cell for row in sheet_of(hostile).iter_rows() for cell in row]
    assert {cell.data_type for cell in cells} == {"s", "n"}
    assert set(HOSTILE) <= {cell.value for cell in cells}


def test_csv_holds_no_formula(hostile):
    texts = {cell for line in lines_of(hostile) for cell in line}
    assert {f"'{name}" if name[0] in "=@-" else name for name in HOSTILE} <= texts
    assert not any(text.startswith(("=", "@", "+")) for text in texts)


def test_a_terminal_keeps_text_in_line(hostile):
    assert all(name in repr(hostile) for name in HOSTILE)
    lines = repr(lf.table(pd.DataFrame({"name": HOSTILE, "x": 1.5}))).splitlines()
    assert len({text_width(line) for line in lines if "1.50" in line}) == 1


@pytest.mark.parametrize("suffix", FORMATS)
def test_control_characters_are_written_out(suffix):
    table = lf.table(pd.DataFrame({"a\x1b[31m": ["b\x00\n\ud7ff\u202e"]}), title="\x07")
    content = table.render(suffix)
    if suffix == ".docx":
        content = docx.Document(io.BytesIO(content)).tables[0].cell(1, 0).text.encode()
    elif suffix == ".xlsx":
        content = sheet_of(table)["A3"].value.encode()
    assert b"x00" in content
    assert not set(content.decode()) & set("\x1b\x00\x07\u202e")


def test_latex_escapes():
    source = hostile_table(ASCII).latex()
    for text in r"a\_b \& 5\%", r"\$x\$", "{[}red{]}", r"\textless{}script", r"\textbackslash{}":
        assert text in source


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles(tmp_path):
    hostile_table(ASCII).save(tmp_path / "short.tex")
    long = pd.DataFrame({"[a]": ASCII * 9, "delta_aic": 1.0, "x": [-np.inf, -1e-9, np.nan] * 27})
    lf.table(long, title="[b]", notes=ASCII).save(tmp_path / "long.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx,longtable}"
        r"\begin{document}\input{short}\input{long}\end{document}"
    )
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def typeset(table, folder):
    """The text that pdfLaTeX sets, with no packages but those that the table asks for."""
    source = table.save(folder / "table.tex").read_text(encoding="utf-8")
    packages = source.partition("% Needs ")[2].partition(".")[0]
    (folder / "paper.tex").write_text(
        rf"\documentclass{{article}}{packages}\begin{{document}}\input{{table}}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    run = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
    assert run.returncode == 0, run.stdout
    assert b"Missing character" not in (folder / "paper.log").read_bytes()
    return subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=folder, encoding="utf-8")


needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler"
)


@needs_latex
def test_pdflatex_compiles_any_character(tmp_path):
    every = "".join(map(chr, [*range(0x500), *range(0x1E00, 0x2300), *range(0xFB00, 0xFB07)]))
    names = [every[at : at + 6] for at in range(0, len(every), 6)]
    names += [base + chr(mark) for base in "i\\{%η²" for mark in range(0x300, 0x332)]
    table = lf.table(pd.DataFrame({"«þ»": names}), title="„ð“ Αθήνα 体", notes=["Ħ", *HOSTILE])
    assert "Compile with XeLaTeX or LuaLaTeX" in " ".join(typeset(table, tmp_path).split())


@needs_latex
def test_pdflatex_sets_european_letters_and_names_what_it_cannot(tmp_path):
    european = "".join(map(chr, range(0xA0, 0x180))) + "ȘțΑΩαωήϊ„“‹›€‰Nguyễn"  # noqa: RUF001
    names = [european[at : at + 10] for at in range(0, len(european), 10)]
    text = typeset(lf.table(pd.DataFrame({"name": [*names, "χ ≥ 1⅓"]})), tmp_path)
    assert "U+" not in text
    assert "χ≥11" in text.replace(" ", "") and " 1 1" in text
    chinese = lf.table(pd.DataFrame({"name": ["体重"]}))
    assert "[U+4F53][U+91CD]" in typeset(chinese, tmp_path)
    assert r"\ifdefined\Umathchar 体重\else" in chinese.latex()


def wide(columns):
    return lf.table(pd.DataFrame(np.ones((1, columns))).add_prefix("c"))


def test_word_takes_63_columns():
    assert len(docx.Document(io.BytesIO(wide(63).render(".docx"))).tables[0].columns) == 63
    with pytest.raises(lf.LimitError, match=r"more than 63 columns.*\.xlsx"):
        wide(64).render(".docx")


def test_excel_loses_no_column():
    assert sheet_of(wide(16_384))["XFD2"].value == 1
    with pytest.raises(lf.LimitError, match=r"more than 16,384 columns.*\.csv"):
        wide(16_385).render(".xlsx")


def test_excel_loses_no_row(monkeypatch):
    monkeypatch.setattr("linkfit.present.tables.spreadsheets.MOST_ROWS", 4)
    frame = pd.DataFrame({"x": [1, 2, 3]})
    assert sheet_of(lf.table(frame)).max_row == 4
    with pytest.raises(lf.LimitError, match="more than 4 rows"):
        lf.table(frame, notes=["The fifth row."]).render(".xlsx")


@pytest.mark.parametrize("text", ["a" * 32_767, "\N{GRINNING FACE}" * 16_383 + "a"], ids=len)
def test_excel_cuts_no_text_short(text):
    assert sheet_of(lf.table(pd.DataFrame({"x": [text]})))["A2"].value == text
    with pytest.raises(lf.LimitError, match="more than 32,767 characters"):
        lf.table(pd.DataFrame({"x": [text + "b"]})).render(".xlsx")


def test_spreadsheets_keep_every_digit(fit):
    table, names = lf.table(fit), ["estimate", "conf_low", "conf_high", "p_value"]
    expected = fit.tidy(exponentiate=True)[names].to_numpy()
    read = pd.read_csv(io.BytesIO(table.render(".csv")), index_col=0)
    assert list(read.columns) == ["Odds ratio", "95% CI low", "95% CI high", "p"]
    np.testing.assert_allclose(read.loc[["Intercept", "lwt", "race: 2", "race: 3"]], expected)
    rows = {row[0].value: row[1:] for row in sheet_of(table).iter_rows()}
    found = [[cell.value for cell in rows[name]] for name in ("Intercept", "lwt", "2", "3")]
    np.testing.assert_allclose(found, expected, rtol=1e-15)
    assert [cell.number_format for cell in rows["lwt"]] == ["0.000", "0.000", "0.000", ".000"]


def test_spreadsheets_split_means_and_counts():
    data = lf.datasets.load("birthwt")
    lines = {line[0]: line[1:3] for line in lines_of(lf.table(lf.describe(data, ["age", "ht"])))}
    assert list(map(float, lines["age, mean (SD)"])) == pytest.approx(
        [data.age.mean(), data.age.std()]
    )
    assert list(map(float, lines["ht, n (%): 1"])) == pytest.approx([12, 12 / 189])


@pytest.mark.parametrize("suffix", FORMATS)
def test_save_leaves_one_file(fit, tmp_path, suffix):
    path = tmp_path / f"table{suffix.upper()}"
    lf.table(fit).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.stat().st_size > 300


def test_bad_destinations_are_named(fit, tmp_path):
    table = lf.table(fit)
    with pytest.raises(lf.OptionError, match=r"'table\.pdf'.*\.docx"):
        table.save(tmp_path / "table.pdf")
    with pytest.raises(WriteError, match=r"no folder .*absent"):
        table.save(tmp_path / "absent" / "table.md")
    with pytest.raises(WriteError, match="is a folder"):
        write_atomic(tmp_path, "text")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("error", "cause"), [(OSError(28, "No space left"), "No space"), (PermissionError(), "denied")]
)
def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch, error, cause):
    def fail(_):
        raise error

    path = write_atomic(tmp_path / "table.md", "old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(WriteError, match=cause):
        write_atomic(path, "new")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.skipif(os.name != "posix", reason="needs modes and links")
def test_a_private_file_behind_a_link_stays_so(tmp_path):
    path, link = write_atomic(tmp_path / "private", "old"), tmp_path / "link"
    path.chmod(0o600)
    link.symlink_to(path)
    write_atomic(link, "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)
