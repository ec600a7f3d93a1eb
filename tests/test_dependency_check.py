import numpy as np
import pandas as pd
import pytest

import askew
from askew.model.model import serialize_model
from askew.tables.checks.dependency_search import count_groups
from askew.tables.checks.hashing import Codes

CITIES = [
    "Aberdeen",
    "Bristol",
    "Cardiff",
    "Dundee",
    "Exeter",
    "Falkirk",
    "Glasgow",
    "Halifax",
    "Ipswich",
    "Jarrow",
    "Kendal",
    "Lincoln",
]


def make_addresses(row_count=600, seed=0):
    """Two postal codes for each city, and three cities for each region."""
    rng = np.random.default_rng(seed)
    codes = rng.permutation(row_count) % 24
    return pd.DataFrame(
        {
            "zip": [f"{10_007 + 311 * code}" for code in codes],
            "city": [CITIES[code // 2] for code in codes],
            "region": [["north", "east", "south", "west"][code // 6] for code in codes],
            "amount": rng.normal(100, 5, row_count).round(2),
        }
    )


def replace_cell(frame, row, column):
    """Put another valid value into a cell, and return the correct one."""
    correct = frame.loc[row, column]
    frame.loc[row, column] = frame[column][frame.region != frame.region[row]].iloc[0]
    return correct


def list_cells(findings):
    cells = findings.cells[findings.cells.kind == "dependency"]
    return list(zip(cells.row, cells.column, strict=True))


@pytest.mark.parametrize("column", ["zip", "city", "region"])
def test_only_the_wrong_cell_is_blamed(column):
    frame = make_addresses()
    replace_cell(frame, 100, column)
    findings = askew.Model().scan(frame)
    assert list_cells(findings) == [(100, column)]
    assert findings.flags[100] == 1


def test_suggestion_and_reason_give_the_majority_value():
    frame = make_addresses()[["zip", "city", "amount"]].assign(region=lambda frame: frame.city)
    correct = replace_cell(frame, 100, "city")
    findings = askew.Model().scan(frame.drop(columns="region"))
    assert findings.cells.suggestion.tolist() == [correct]
    expected = f'24 of the 25 rows with zip "{frame.zip[100]}" have city "{correct}"'
    assert findings.reasons[0].startswith(f'city is "{frame.city[100]}"; {expected}')


def test_dependency_is_found_in_sorted_rows():
    frame = make_addresses().sort_values("zip", ignore_index=True)
    replace_cell(frame, 100, "city")
    assert list_cells(askew.Model().scan(frame)) == [(100, "city")]


@pytest.mark.parametrize("fraction", [0.001, 0.03, 0.06, 0.3])
def test_errors_are_one_issue_at_any_frequency(fraction):
    frame, rng = make_addresses(2400)[["zip", "city", "amount"]], np.random.default_rng(1)
    rows = np.sort(rng.choice(2400, round(2400 * fraction), replace=False))
    frame.loc[rows, "city"] = [rng.choice([c for c in CITIES if c != city]) for city in frame.city[rows]]
    findings = askew.Model().scan(frame)
    assert list_cells(findings) == [(row, "city") for row in rows]
    assert findings.issues.query("kind == 'dependency'").row_count.tolist() == [len(rows)]


def test_strong_association_is_no_dependency():
    rng = np.random.default_rng(0)
    is_smoker = rng.random(2000) < 0.4
    coughs = is_smoker ^ (rng.random(2000) < 0.08)
    frame = pd.DataFrame({"smoker": is_smoker, "cough": coughs, "age": rng.normal(50, 9, 2000)})
    assert list_cells(askew.Model().scan(frame)) == []


def test_subgroup_with_its_own_values_is_exempt():
    frame = make_addresses(2400).assign(customer="private")
    frame.loc[:39, ["customer", "city"]] = "army", "Field Post"
    assert list_cells(askew.Model().scan(frame.drop(columns="region"))) == []


def test_blank_dependent_gets_a_suggestion():
    frame = make_addresses()
    correct = frame.city[:90].tolist()
    frame.loc[:89, "city"] = None
    assert askew.Model().scan(frame).cells.query("column == 'city'").suggestion.tolist() == correct


def test_saved_model_flags_a_new_row(tmp_path):
    askew.Model().fit(make_addresses(), np.zeros(600)).save(tmp_path / "model.askew")
    frame = make_addresses(seed=1)
    correct = replace_cell(frame, 7, "city")
    findings = askew.load(tmp_path / "model.askew").judge(frame.iloc[[7]])
    assert findings.cells[["column", "suggestion", "kind"]].to_numpy().tolist() == [
        ["city", correct, "dependency"]
    ]


def test_model_file_holds_no_identifier_of_a_dependency():
    frame = make_addresses().assign(email=lambda frame: frame.zip + "@example.org")
    content = serialize_model(askew.Model().fit(frame))
    assert not any(value.encode() in content for value in frame.email.unique())


def test_group_counts_match_hand_computed_values():
    determinant = Codes(np.array([0, 0, 0, 1, 1, -1, 2], np.int32), np.arange(3), np.array([3, 2, 1]), None)
    dependent = Codes(np.array([1, 0, 1, 1, 0, 0, -1], np.int32), np.arange(2), np.array([3, 3]), None)
    groups = count_groups(determinant, dependent)
    assert [array.tolist() for array in groups] == [[0, 1], [3, 2], [1, 0], [2, 1], [1, 1]]
