"""Sentinels, text among numbers, clusters, blanks, arithmetic, order and dominant amounts."""

import numpy as np
import pandas as pd
import pytest
from learned_checks import run_learner

import askew
from askew.tables.checks.arithmetic import learn_arithmetic_checks
from askew.tables.checks.clusters import learn_cluster_checks
from askew.tables.checks.extremes import learn_extreme_checks
from askew.tables.checks.invalid_text import learn_text_checks
from askew.tables.checks.missing import learn_conditional_blank_checks, learn_frequent_blank_checks
from askew.tables.checks.order import learn_order_checks, learn_sign_checks
from askew.tables.checks.sentinel import learn_sentinel_checks

ROW_COUNT = 1_000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def readings(rng):
    return pd.DataFrame(rng.normal([20, 45], 3, (ROW_COUNT, 2)).round(1), columns=["temp", "humidity"])


@pytest.fixture
def invoices(rng):
    frame = pd.DataFrame(
        {"quantity": rng.integers(1, 20, ROW_COUNT), "price": rng.lognormal(3, 1, ROW_COUNT).round(2)}
    )
    frame["net"] = (frame.quantity * frame.price).round(2)
    frame["tax"] = (frame.net * rng.choice([0.07, 0.19], ROW_COUNT)).round(2)
    frame["discount"] = (frame.net * rng.uniform(0, 0.1, ROW_COUNT)).round(2)
    return frame.assign(total=(frame.net + frame.tax - frame.discount).round(2))


@pytest.mark.parametrize("code", [-999, 99999, -1, -200, 0])
@pytest.mark.parametrize("cell_count", [3, 50, 300])
def test_sentinel_is_found_at_any_frequency(readings, code, cell_count):
    readings.loc[: cell_count - 1, "humidity"] = code
    (finding,) = run_learner(learn_sentinel_checks, readings)
    assert finding.rows == list(range(cell_count))
    assert finding.violations.masks_cells
    assert finding.message.startswith(f"humidity is {code} in {cell_count} rows")


@pytest.mark.parametrize(("cell_count", "flags_rows"), [(5, True), (70, True), (300, False)])
def test_only_infrequent_sentinels_flag_their_rows(readings, cell_count, flags_rows):
    readings.loc[: cell_count - 1, "temp"] = -999
    (finding,) = run_learner(learn_sentinel_checks, readings)
    assert finding.violations.affects_score == flags_rows


def test_two_sentinels_in_one_column_are_two_issues(readings):
    readings.loc[:39, "temp"] = [998, 999] * 20
    assert [f.violations.cause.detail for f in run_learner(learn_sentinel_checks, readings)] == ["998", "999"]


def test_zero_inflation_and_top_coding_are_no_sentinels(rng):
    frame = pd.DataFrame(
        {
            "claim": (rng.random(ROW_COUNT) < 0.7) * rng.lognormal(5, 1, ROW_COUNT).round(2),
            "age": rng.normal(70, 20, ROW_COUNT).round().clip(1, 99),
        }
    )
    assert run_learner(learn_sentinel_checks, frame) == []


def test_constant_of_one_group_is_no_sentinel():
    states = np.arange(ROW_COUNT) % 25
    frame = pd.DataFrame(
        {"state": [chr(97 + s) * 2 for s in states], "exemption": np.where(states, 100 * states, 24_500)}
    )
    assert run_learner(learn_sentinel_checks, frame) == []


def test_zeros_in_counts_that_start_at_one_are_reported(rng):
    passengers = rng.geometric(0.6, ROW_COUNT)
    passengers[:15] = 0
    (finding,) = run_learner(learn_sentinel_checks, pd.DataFrame({"passengers": passengers}))
    assert finding.rows == list(range(15))
    assert not finding.violations.affects_score


@pytest.mark.parametrize("mean", [0.3, 1.5, 4])
def test_zeros_of_poisson_counts_are_no_sentinels(rng, mean):
    assert run_learner(learn_sentinel_checks, pd.DataFrame({"calls": rng.poisson(mean, ROW_COUNT)})) == []


@pytest.mark.parametrize("cell_count", [31, 100, 250])
def test_frequent_text_among_numbers_is_found(readings, cell_count):
    readings["temp"] = ["ERROR"] * cell_count + readings.temp[cell_count:].astype(str).tolist()
    (finding,) = run_learner(learn_text_checks, readings)
    assert finding.rows == list(range(cell_count))
    assert finding.reasons[0] == 'temp is "ERROR", not a number'


def test_frequent_placeholder_word_is_an_issue_without_cells(readings):
    readings["temp"] = ["pending"] * 150 + ["2x.5"] + readings.temp[151:].astype(str).tolist()
    fault, placeholder = run_learner(learn_text_checks, readings)
    assert (fault.rows, len(placeholder.rows), placeholder.violations.lists_cells) == ([150], 150, False)


@pytest.mark.parametrize("factor", [1_000, 0.001])
@pytest.mark.parametrize("cell_count", [20, 300])
def test_values_in_another_unit_are_a_masked_cluster(readings, factor, cell_count):
    readings.loc[: cell_count - 1, "humidity"] *= factor
    (finding,) = run_learner(learn_cluster_checks, readings)
    assert finding.rows == list(range(cell_count))
    assert finding.violations.masks_cells


def test_cluster_that_a_category_explains_is_no_issue(readings):
    readings.loc[:99, "temp"] *= 13
    readings["site"] = ["furnace"] * 100 + ["office"] * 900
    assert run_learner(learn_cluster_checks, readings) == []


def test_cluster_in_several_columns_is_not_masked(readings):
    readings.loc[:99] *= 13
    assert [f.violations.masks_cells for f in run_learner(learn_cluster_checks, readings)] == [False, False]


@pytest.fixture
def shipments(rng):
    statuses = np.array(["shipped", "open"])[np.arange(ROW_COUNT) % 2]
    weights = np.where(statuses == "shipped", rng.uniform(1, 9, ROW_COUNT).round(1), np.nan)
    return pd.DataFrame({"status": statuses, "weight": weights})


def test_blank_in_a_group_that_is_always_filled_is_a_violation(shipments):
    shipments.loc[4, "weight"] = np.nan
    (finding,) = run_learner(learn_conditional_blank_checks, shipments)
    assert finding.reasons == ['weight is empty; it is filled in 499 of the 500 rows with status "shipped"']


def test_value_in_a_group_that_is_always_blank_is_a_violation(shipments):
    shipments.loc[5, "weight"] = 2.5
    (finding,) = run_learner(learn_conditional_blank_checks, shipments)
    assert (finding.rows, finding.violations.cause.detail) == ([5], "filled")


def test_blanks_that_a_group_explains_are_no_issue(shipments):
    assert run_learner(learn_frequent_blank_checks, shipments) == []


def test_columns_that_are_blank_together_are_one_issue(readings):
    readings.loc[:199] = np.nan
    (finding,) = run_learner(learn_frequent_blank_checks, readings.assign(row=np.arange(ROW_COUNT)))
    assert finding.message == "temp and humidity are empty in 200 rows"


def test_broken_product_suggests_the_product(invoices):
    frame = invoices[["quantity", "price", "net"]].copy()
    frame.loc[7] = 3, 2.5, 9.5
    (finding,) = run_learner(learn_arithmetic_checks, frame)
    assert finding.violations.suggestions.tolist() == ["7.5"]
    assert finding.reasons == ["net is 9.5, but quantity × price is 7.5; they are equal in 999 of 1,000 rows"]


def test_extreme_operand_is_blamed_instead_of_the_result(invoices):
    frame = invoices[["quantity", "price", "net"]].copy()
    frame.loc[7] = 300, 20, 60
    (finding,) = run_learner(learn_arithmetic_checks, frame)
    assert (finding.violations.column, finding.violations.suggestions.tolist()) == ("quantity", ["3"])


@pytest.mark.parametrize("cell_count", [1, 300])
def test_broken_signed_sum_is_found_at_any_frequency(invoices, rng, cell_count):
    rows = np.sort(rng.choice(ROW_COUNT, cell_count, replace=False))
    invoices.loc[rows, "total"] += rng.uniform(1, 5, cell_count).round(2)
    findings = run_learner(learn_arithmetic_checks, invoices)
    assert sorted(row for finding in findings for row in finding.rows) == rows.tolist()
    assert findings[0].message.startswith("total differs from net + tax - discount in")


def test_category_to_which_a_formula_does_not_apply_is_exempt(invoices):
    currencies = np.where(np.arange(ROW_COUNT) < 40, "EUR", "GBP")
    frame = pd.DataFrame({"currency": currencies, "original": invoices.total, "billed": invoices.total})
    frame.loc[[*range(40), 500], "billed"] *= 0.85
    (finding,) = run_learner(learn_arithmetic_checks, frame)
    assert (finding.rows, finding.violations.affects_score) == ([500], True)


def test_rounding_and_refunds_break_no_formula(invoices):
    invoices.loc[:49, ["quantity", "net", "tax", "discount", "total"]] *= -1
    assert run_learner(learn_arithmetic_checks, invoices) == []


def test_wrong_sign_breaks_an_equality(invoices):
    frame = pd.DataFrame({"original": invoices.total, "billed": invoices.total})
    frame.loc[3, "billed"] *= -1
    (finding,) = run_learner(learn_arithmetic_checks, frame)
    assert (finding.violations.column, finding.rows) == ("billed", [3])


def test_small_counts_satisfy_no_formula_by_chance(rng):
    frame = pd.DataFrame(rng.poisson(0.7, (300, 12))).add_prefix("count_")
    assert run_learner(learn_arithmetic_checks, frame) == []


@pytest.mark.parametrize("cell_count", [1, 100])
def test_date_before_its_predecessor_is_a_violation(rng, cell_count):
    ordered = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, ROW_COUNT), "D")
    delays = rng.integers(1, 9, ROW_COUNT)
    delays[:cell_count] *= -1
    frame = pd.DataFrame({"ordered": ordered, "shipped": ordered + pd.to_timedelta(delays, "D")})
    (finding,) = run_learner(learn_order_checks, frame)
    assert finding.rows == list(range(cell_count))
    assert finding.message.startswith("shipped is before ordered")


def test_part_larger_than_its_whole_is_a_violation(rng):
    limits = rng.uniform(100, 900, ROW_COUNT).round()
    frame = pd.DataFrame({"limit": limits, "used": (limits * rng.random(ROW_COUNT)).round()})
    frame.loc[9, "used"] = frame.limit[9] + 60
    (finding,) = run_learner(learn_order_checks, frame)
    assert finding.rows == [9]


def test_correlated_measurements_have_no_order(rng):
    first = rng.normal(50, 10, 5_000)
    frame = pd.DataFrame({"first": first, "second": first + rng.normal(5, 2, 5_000)})
    assert run_learner(learn_order_checks, frame) == []


def test_opposite_signs_are_a_violation(invoices):
    frame = invoices[["quantity", "total"]].copy()
    frame.loc[:99] *= -1
    frame.loc[500, "total"] *= -1
    findings = [f for f in run_learner(learn_order_checks, frame) if f.violations.cause.detail == "sign"]
    assert [finding.rows for finding in findings] == [[500]]


def test_refunds_are_one_issue_without_flags(invoices):
    invoices.loc[:79, "price"] *= -1
    (finding,) = run_learner(learn_sign_checks, invoices)
    assert finding.message == "price is negative in 80 rows"
    assert not finding.violations.affects_score


def test_column_that_crosses_zero_has_no_sign_issue(rng):
    assert run_learner(learn_sign_checks, pd.DataFrame({"temp": rng.normal(8, 6, ROW_COUNT)})) == []


def test_amount_that_dominates_a_sparse_column_is_a_violation(rng):
    costs = (rng.random(4_000) < 0.02) * rng.lognormal(8, 1, 4_000).round()
    costs[3] = 7e6
    (finding,) = run_learner(learn_extreme_checks, pd.DataFrame({"cost": costs}))
    assert finding.rows == [3]


def test_reason_prints_a_32_bit_float_as_it_was_written():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"net": rng.uniform(10, 90, 500).round(2), "tax": rng.uniform(1, 9, 500).round(2)})
    frame["gross"] = frame.net + frame.tax
    frame.loc[7] = 50.0, 5.0, 45.23
    assert askew.Model().scan(frame.astype(np.float32)).reasons[0].startswith("gross is 45.23, but")
