import numpy as np
import pandas as pd
import pytest

import askew

DAYS = pd.date_range("2023-01-01", periods=400)
NUMBERS = np.random.default_rng(0).integers(100, 900, 400).tolist()
FORMATS = {
    "date": (DAYS.strftime("%Y-%m-%d"), DAYS.strftime("%d %b %Y")),
    "percent": ([f"0.{n}" for n in NUMBERS], [f"0.{n}%" for n in NUMBERS]),
    "unit spelling": ([f"{n} kg" for n in NUMBERS], [f"{n} kilograms" for n in NUMBERS]),
    "unit": ([f"{n} kg" for n in NUMBERS], [f"{n} lbs" for n in NUMBERS]),
    "phone": (
        [f"555-{n}-{i:04}" for i, n in enumerate(NUMBERS)],
        [f"(555) {n} {i:04}" for i, n in enumerate(NUMBERS)],
    ),
    "letter case": (["Oslo", "Bergen"] * 200, ["OSLO", "bergen"] * 200),
}


def make_table(values):
    return pd.DataFrame({"value": list(values), "other": np.random.default_rng(1).normal(size=len(values))})


def list_format_rows(findings):
    return findings.cells.query("kind == 'format'").row.tolist()


@pytest.mark.parametrize("count", [1, 120])
@pytest.mark.parametrize("name", FORMATS)
def test_minority_format_is_one_issue(name, count):
    dominant, other = FORMATS[name]
    findings = askew.Model().scan(make_table([*other[:count], *dominant[count:]]))
    assert list_format_rows(findings) == list(range(count))
    assert findings.issues.query("kind == 'format'").row_count.tolist() == [count]


@pytest.mark.parametrize(
    "values",
    [
        [f"{day.month}/{day.day}/{day.year}" for day in DAYS],
        [f"{day:%B} {day.day}, {day.year}" for day in DAYS],
        [f"{'-' * (n % 2)}${n * n / 100:,.2f}" for n in NUMBERS],
        [f"{n % 30} year{'s' * (n % 30 != 1)}" for n in NUMBERS],
        [f"{n % 40}{'ABCDEF'[n % 6]}" for n in NUMBERS],
        ["18-24", "25-34", "35-64"] * 133 + ["65+"],
    ],
    ids=["unpadded dates", "month names", "signed amounts", "plural units", "seats", "age bands"],
)
def test_variation_within_one_format_is_no_issue(values):
    assert list_format_rows(askew.Model().scan(make_table(values))) == []


def test_other_spelling_of_a_unit_gets_the_dominant_one():
    values = [f"{n} kg" for n in NUMBERS] + ["12.5 Kilos"]
    assert askew.Model().scan(make_table(values)).cells.suggestion.tolist() == ["12.5 kg"]


def test_rare_other_unit_flags_its_row():
    assert askew.Model().scan(make_table([f"{n} kg" for n in NUMBERS] + ["400 lb"])).flags[-1] == 1


def test_other_date_format_changes_no_score():
    dominant, other = map(make_table, FORMATS["date"])
    model = askew.Model().fit(dominant, np.zeros(400))
    np.testing.assert_array_equal(model.decision_function(other), model.decision_function(dominant))


def test_formats_of_clean_training_rows_are_accepted():
    dominant, other = FORMATS["date"]
    frame = make_table([*other[:100], *dominant[100:]])
    assert list_format_rows(askew.Model().fit(frame, np.zeros(400)).judge(frame)) == []


def test_letter_case_of_a_boolean_gets_its_usual_spelling():
    frame = pd.DataFrame({"size": np.arange(300) % 17, "paid": ["yes", "no"] * 149 + ["Yes", "no"]})
    messages = [issue.message for issue in askew.Model().scan(frame).issue_list]
    assert any('paid is "Yes"; 149 rows write it "yes"' in message for message in messages)
