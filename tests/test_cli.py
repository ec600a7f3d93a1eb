"""The commands, as a user runs them."""

import io
import json
import subprocess
import sys
from collections import namedtuple
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from orders import orders, with_faults

from askew import load
from askew._core import registry
from askew.cli import run_command

TABLE, FAULTS = with_faults(orders(1500))
RESULTS = ["askew_score", "askew_p_value", "askew_flag", "askew_reason"]
ScanResult = namedtuple("ScanResult", "input output stdout stderr")


@pytest.fixture(autouse=True)
def write_table(askew):
    TABLE.to_csv("orders.csv", index=False)


def read_cells(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def scan_result(tmp_path_factory):
    """Scan TABLE once. Return the input's cells, the output's cells, standard output and standard error."""
    with (
        chdir(tmp_path_factory.mktemp("scan")),
        redirect_stdout(out := io.StringIO()),
        redirect_stderr(err := io.StringIO()),
    ):
        TABLE.to_csv("orders.csv", index=False)
        assert run_command(["scan", "orders.csv", "-o", "out.csv", "--top", "3"]) == 0
        return ScanResult(read_cells("orders.csv"), read_cells("out.csv"), out.getvalue(), err.getvalue())


def test_scan_output_keeps_input_read_cells(scan_result):
    pd.testing.assert_frame_equal(scan_result.output.drop(columns=RESULTS), scan_result.input)


def test_scan_output_ends_with_result_columns(scan_result):
    assert list(scan_result.output.columns[-4:]) == RESULTS


def test_scan_flags_faults(scan_result):
    assert set(scan_result.output.askew_flag) == {"0", "1"}
    assert (scan_result.output.askew_flag[list(FAULTS)] == "1").all()


def test_scan_explains_exactly_the_flagged_rows(scan_result):
    assert ((scan_result.output.askew_reason != "") == (scan_result.output.askew_flag == "1")).all()


def test_scan_prints_verdict_and_top_row(scan_result):
    index = scan_result.output.askew_score.astype(float).idxmax()
    assert f"{index + 2}   {scan_result.output.order_id[index]}" in scan_result.stdout
    assert "rows stand apart" in scan_result.stdout


def test_scan_prints_column_kinds(scan_result):
    assert "date     ordered, shipped" in scan_result.stderr


def test_standard_streams_match_files(askew, monkeypatch):
    askew("scan orders.csv -o out.csv")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("orders.csv").read_bytes())))
    assert askew("scan - -o -").out == Path("out.csv").read_text()


@pytest.mark.parametrize(
    ("options", "retains_rows"), [("", True), ("--detector gmm --set n_components=2", False)]
)
def test_fit_reports_retained_training_rows(askew, options, retains_rows):
    orders(200, seed=1).to_parquet("clean.parquet")
    stderr = askew(f"fit clean.parquet --clean -o m.askew {options}").err
    assert "up to 200 encoded training rows" in stderr if retains_rows else "encoded" not in stderr


def test_fit_stores_label_column_as_ignored(askew):
    TABLE[:200].assign(fraud=0).to_csv("labeled.csv", index=False)
    askew("fit labeled.csv --label fraud -o m.askew")
    assert load("m.askew").ignore == ["fraud"]


def test_score_applies_decision_rule(askew):
    orders(2000, seed=1).to_parquet("clean.parquet")
    assert "up to 2,000 encoded training rows" in askew("fit clean.parquet --clean -o m.askew").err
    flagged = {}
    for rule in "", "--false-alarm-rate 0.2", "--fdr 0.05":
        askew(f"score m.askew orders.csv -o out.jsonl {rule}")
        flags = pd.read_json("out.jsonl", lines=True).askew_flag
        assert flags[list(FAULTS)].all()
        flagged[rule] = flags.sum() - len(FAULTS)
    assert flagged["--fdr 0.05"] <= 3 < flagged[""] < 35 < 230 < flagged["--false-alarm-rate 0.2"] < 370


def test_scanning_an_earlier_output_gives_the_same_result(askew):
    askew("scan orders.csv -o once.csv")
    askew("scan once.csv -o twice.csv")
    assert Path("twice.csv").read_text() == Path("once.csv").read_text()


def test_detectors_lists_every_name(askew):
    assert all(name in askew("detectors").out for name in registry.DETECTORS)


def test_detectors_lists_settings_of_one(askew):
    assert "n_neighbors" in askew("detectors knn").out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("scan nothing.csv", "no such file"),
        ("scan empty.csv", "is empty"),
        ("scan one.csv", "1 row, too few"),
        ("scan same.csv", "Every column is constant"),
        ("scan orders.csv --ignore totl", "did you mean 'total'"),
        ("scan orders.csv --detector knnn", "did you mean 'KNN'"),
        ("scan orders.csv --detector knn --set k=3", "no setting 'k'"),
        ("scan orders.csv --detector knn --set n_neighbors=zero", "n_neighbors cannot be 'zero'"),
        ("scan orders.csv --set seven", "no equals sign"),
        ("scan orders.csv --fdr 10", "fdr cannot be 10"),
        ("scan orders.csv --fdr 0.1 --false-alarm-rate 0.1", "give one of them"),
        ("scan orders.csv --threads 0", "threads cannot be 0"),
        ("scan orders.csv --seed -1", "cannot be -1"),
        ("scan orders.csv --top many", "--top"),
        ("scan orders.csv --frobnicate", "--frobnicate"),
        ("scan orders.csv -o out.pdf", "Cannot write .pdf"),
        ("scan orders.csv -o old.csv --report nowhere/r.html", "Cannot write nowhere/r.html"),
        ("scan orders.csv -o .", "is a folder"),
        ("scan orders.csv -o ./orders.csv", "also an input"),
        ("scan orders.csv -o link.csv", "also an input"),
        ("scan orders.csv -o a.csv --report a.csv", "also another output"),
        ("scan same.csv -o old.csv --report new.html", "constant"),
        ("fit orders.csv", "--output"),
        ("score old.csv orders.csv", "not an askew model"),
        ("score old.csv orders.csv -o old.csv", "also an input"),
    ],
)
def test_user_error_prints_one_line_and_changes_no_file(askew, command, message):
    for name, content in {
        "empty": "",
        "one": "a,b\n1,2\n",
        "same": "a,b\n" + "1,x\n" * 20,
        "old": "kept",
    }.items():
        Path(f"{name}.csv").write_text(content)
    Path("link.csv").symlink_to("orders.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = askew(command, code=2)
    assert message in result.err
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


HOSTILE = ["=1+1", "+cmd|' /C calc'!A0", "-2+3", "@SUM(A1)", " =1", "\t=1", "x;=1", "\x1b[31m[bold]red"]


@pytest.fixture
def hostile_table():
    frame = orders(400)[["region", "total"]].rename(columns={"total": "=total"})
    frame.loc[: len(HOSTILE) - 1, "region"] = HOSTILE
    frame.loc[9, "=total"] = -5.5
    frame.to_csv("hostile.csv", index=False)
    return frame


def test_terminal_escapes_control_characters(askew, hostile_table):
    stdout = askew("scan hostile.csv --top 400").out
    assert "\x1b" not in stdout
    assert r"\x1b[31m[bold]red" in stdout


def test_csv_output_escapes_formulas_but_not_numbers(askew, hostile_table):
    askew("scan hostile.csv -o out.csv --top 400")
    output = read_cells("out.csv")
    assert list(output.region[:8]) == ["'" + cell for cell in HOSTILE[:6]] + HOSTILE[6:]
    assert '"x;=1"' in Path("out.csv").read_text()
    assert output["'=total"][9] == "-5.5"
    assert output.askew_reason.str.startswith("'=total is").any()


def test_workbook_output_has_no_formula(askew, hostile_table):
    askew("scan hostile.csv -o out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert {cell.data_type for row in sheet.iter_rows() for cell in row} == {"s", "n"}
    assert (sheet["A2"].value, sheet["B11"].value) == ("=1+1", -5.5)


@pytest.mark.parametrize(
    ("name", "read_table"),
    [("out.parquet", pd.read_parquet), ("out.jsonl.gz", lambda path: pd.read_json(path, lines=True))],
)
def test_typed_output_is_not_escaped(askew, hostile_table, name, read_table):
    askew(f"scan hostile.csv -o {name}")
    pd.testing.assert_frame_equal(read_table(name).iloc[:, :2], hostile_table, check_dtype=False)


def test_parquet_and_json_lines_keep_every_cell_exactly(askew):
    records = [
        {"big": 2**62 + i if i % 3 else None, "x": i % 7 / 3, "tags": ["a", str(i % 2)], "zip": f"0{i}"}
        for i in range(30)
    ]
    Path("in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    pyarrow.parquet.write_table(pa.Table.from_pylist(records), "in.parquet")
    for source in "in.jsonl", "in.parquet":
        askew(f"scan {source} -o out.jsonl")
        askew(f"scan {source} -o out.parquet")
        from_json = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
        for written in from_json, pyarrow.parquet.read_table("out.parquet").to_pylist():
            assert [{key: row[key] for key in records[0]} for row in written] == records


@pytest.mark.parametrize(("command", "module"), [("--help", "numpy"), ("scan orders.csv", "torch")])
def test_command_does_not_import_module(command, module):
    arguments = [sys.executable, "-X", "importtime", "-m", "askew", *command.split()]
    log = subprocess.run(arguments, check=True, capture_output=True, text=True).stderr
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "click" in packages
    assert module not in packages


def test_importing_image_libraries_prints_nothing_to_stderr():
    result = subprocess.run(
        [sys.executable, "-m", "askew", "detectors", "gnl"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout[:4], result.stderr) == (0, "GNL:", "")


def test_encoding_option_decodes_the_input(askew):
    TABLE.assign(city="Łódź").to_csv("polish.csv", index=False, encoding="cp1250")
    askew("scan polish.csv --encoding cp1250 -o out.csv")
    assert set(read_cells("out.csv").city) == {"Łódź"}


def test_columns_option_lists_every_column(askew):
    TABLE.assign(
        **{f"copy_{index}": np.random.default_rng(index).normal(size=len(TABLE)) for index in range(9)}
    ).to_csv("wide.csv", index=False)
    lines = [line.split()[:2] for line in askew("scan wide.csv --columns").err.splitlines()]
    assert [line for line in lines if "copy_" in line[0]] == [[f"copy_{i}", "number"] for i in range(9)]
