"""Each replacement for a slower library function gives that function's result."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from orders import orders
from scipy import stats

import askew
from askew._core.calibration import Calibration
from askew._numeric.gaussian import MAX_DIRECT_SIZE, Gaussian
from askew._numeric.kernels.curves import interpolate_values
from askew._numeric.kernels.decimals import count_decimals
from askew._numeric.normal import compute_normal_probabilities, compute_normal_quantiles
from askew._numeric.tails import compute_positive_quantile, interpolate_quantiles
from askew.cli import run_command
from askew.io.limits import compute_chunk_size
from askew.io.parsing.cells import MIN_SORTED_ROWS, Cells
from askew.io.request_body import FlatRecordDecoder
from askew.tables.checks.groups import sort_within_groups
from askew.tables.checks.hashing import MISSING_KEY, encode_keys, find_keys
from askew.tables.checks.key_gains import MIN_KEY_Z_SCORE, _convert_to_z_scores
from askew.tables.checks.table import build_check_table
from askew.tables.columns import Encoder

KEYS = st.lists(st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1), max_size=150)
NUMBERS = st.floats(-1e6, 1e6).map(lambda value: round(value, 3))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@given(KEYS, st.booleans())
def test_key_codes_match_pandas(values, skips_missing):
    keys = np.array(values, np.int64)
    expected, distinct = pd.factorize(pd.arrays.IntegerArray(keys, (keys == MISSING_KEY) & skips_missing))
    codes = encode_keys(keys, skips_missing=skips_missing)
    assert codes.values.tolist() == expected.tolist()
    assert codes.keys.tolist() == distinct.tolist()
    assert codes.counts.tolist() == [values.count(key) for key in distinct]
    assert codes.first_rows.tolist() == [values.index(key) for key in distinct]


@given(KEYS, KEYS)
def test_key_search_matches_list_index(stored, queries):
    stored = sorted(set(stored))
    expected = [stored.index(key) if key in stored else -1 for key in [*queries, *stored]]
    assert find_keys(np.array(stored, np.int64), np.array([*queries, *stored], np.int64)).tolist() == expected


@given(st.lists(NUMBERS, min_size=1, max_size=50, unique=True), st.lists(NUMBERS, max_size=100))
def test_interpolation_matches_numpy(knots, values):
    knots, values = np.sort(knots), np.array([*values, *knots, np.inf, -np.inf])
    assert_allclose(
        interpolate_values(values, knots, np.sin(knots)), np.interp(values, knots, np.sin(knots)), atol=1e-12
    )
    assert np.isnan(interpolate_values(np.array([np.nan]), knots, knots)).all()


@given(st.lists(NUMBERS, min_size=1, max_size=40), st.floats(0, 1))
def test_interpolated_quantile_matches_numpy(values, probability):
    actual = interpolate_quantiles(np.sort(values), probability)
    assert_allclose(actual, [np.quantile(values, probability)], atol=1e-8)


def test_positive_quantile_ignores_other_values():
    X = np.array([[0, -1], [3, np.nan], [1, 0], [np.nan, -2], [2, 0]])
    assert compute_positive_quantile(X, 0.5, default=7).tolist() == [2, 7]


@pytest.mark.parametrize(
    ("values", "expected"),
    [([3, 40], 0), ([0.25, 1.5], 2), ([1 / 3], 7), ([0.5] * 99 + [0.123], 1), ([0.5] * 9 + [0.123], 3)],
)
def test_decimal_count_tolerates_few_exceptions(values, expected):
    assert count_decimals(np.array(values, float), 6, 1e-9) == expected


@pytest.mark.parametrize("group_count", [3, 200])
def test_values_are_sorted_within_large_and_small_groups(rng, group_count):
    groups, values = rng.integers(group_count, size=300), rng.normal(size=300)
    assert_array_equal(
        sort_within_groups(groups, values, group_count)[0][:-1], values[np.lexsort((values, groups))]
    )


def test_normal_distribution_matches_scipy():
    z_scores = np.linspace(-5, 5, 21)
    assert_allclose(compute_normal_probabilities(z_scores), stats.norm.cdf(z_scores), rtol=1e-9)
    assert_allclose(compute_normal_quantiles(stats.norm.cdf(z_scores)), z_scores, atol=1e-9)


@pytest.mark.parametrize(("between", "within"), [(1, 100), (3, 50), (30, 1000), (500, 9000)])
def test_f_test_threshold_is_near_its_p_value(between, within):
    f_statistics = stats.f.isf([1e-4, 1e-6], between, within)
    weak, strong = _convert_to_z_scores(f_statistics, np.array(between), np.array(within))
    assert weak < MIN_KEY_Z_SCORE < strong


def test_precision_inverts_the_regularized_covariance(rng):
    Z = rng.normal(size=(4000, feature_count := 2 * MAX_DIRECT_SIZE + 5)).cumsum(axis=1)
    covariance = np.cov(Z.T, bias=True)
    ridge = 0.1 + covariance.diagonal().mean() * (feature_count / len(Z)) ** 3
    expected = np.linalg.inv(covariance + ridge * np.eye(feature_count))
    assert_allclose(Gaussian(Z, np.arange(feature_count), 0.1).precision, expected, atol=1e-9)


def test_imputation_does_not_depend_on_earlier_rows(rng):
    Z = rng.normal(size=(300, 6)).cumsum(axis=1)
    gaussian, incomplete = Gaussian(Z, np.arange(6), 0.01), np.where(rng.random(Z.shape) < 0.4, np.nan, Z)
    alone = np.concatenate([gaussian.impute_missing(row[None]) for row in incomplete])
    assert_allclose(gaussian.impute_missing(incomplete), alone, atol=1e-12)


@pytest.mark.parametrize("max_p_value", [1e-6, 1e-4, 0.01, 0.04, 0.5])
@pytest.mark.parametrize("fit_calibration", [Calibration.from_normal, Calibration.from_bulk])
def test_selected_p_values_are_all_those_within_the_bound(rng, fit_calibration, max_p_value):
    calibration, scores = fit_calibration(rng.poisson(3, 5000) * 1.0), np.arange(0, 200, 0.25)
    p_values = calibration.compute_p_values(scores)
    assert_array_equal(calibration.select_p_values(scores, max_p_value), p_values[p_values <= max_p_value])


def test_selected_rows_keep_their_masks_and_values():
    frame = pd.DataFrame({"size": np.arange(40) * 1.5, "color": ["red", "blue"] * 20})
    table = build_check_table(Encoder(frame, {}, [], False), frame, is_training=True)
    keys = table["color"].keys
    part = (
        table.mask_cells("size", np.array([2])).mask_cells("color", np.array([5])).take(np.array([2, 5, 6]))
    )
    assert_array_equal(part["size"].numbers, [np.nan, 7.5, 9])
    assert_array_equal(part["size"].unmasked.numbers, [3, 7.5, 9])
    assert part["color"].keys.tolist() == [keys[2], MISSING_KEY, keys[6]]


def test_reason_names_a_second_fault_beside_a_broken_formula():
    model, rows = askew.Model().fit(orders(), np.zeros(3000)), orders(2, seed=1)
    rows = rows.assign(department="books", price=[14.0, 160.0], quantity=2, total=[84.0, 960.0])
    alone, both = model.reasons(rows)
    assert alone.startswith("total is 84, but price × quantity is 28")
    assert ". " not in alone
    assert "total is 960, but" in both
    assert "price is 160" in both


@pytest.mark.parametrize("options", [[], ["--report", "report.html"]])
def test_long_table_lists_its_top_rows_with_or_without_a_report(tmp_path, monkeypatch, capsys, options):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(compute_chunk_size(2) + 2000, 2)), columns=[*"ab"]
    )
    frame.to_csv("rows.csv", index=False)
    askew.Model().fit(frame[:2000], np.zeros(2000)).save("model.askew")
    assert run_command(["score", "model.askew", "rows.csv", "-o", "out.csv", "--top", "3", *options]) == 0
    scored, printed = pd.read_csv("out.csv"), capsys.readouterr().out
    listed = [
        line.split()[0] for line in printed.partition("most unusual")[2].splitlines() if " yes " in line
    ]
    assert listed == [str(row + 2) for row in scored.askew_score.nlargest(3).index]
    assert f"{scored.askew_flag.sum() - 3:,} more flagged" in printed


def test_default_fit_imports_no_part_of_scipy():
    program = "import askew, orders, sys; askew.Model().scan(orders.orders(300)); print(*sys.modules)"
    command = [sys.executable, "-c", f"import sys; sys.path[:0] = {sys.path!r}; {program}"]
    modules = subprocess.check_output(command, text=True).split()
    assert "askew.tables.auto.detector" in modules
    assert not {"scipy.special", "scipy.sparse", "sklearn"} & set(modules)


def test_groups_may_hold_numpy_integers(rng):
    X = rng.normal(size=(100, 3))
    expected = askew.Auto(groups=(0, 0, 1)).fit(X).train_scores_
    assert_array_equal(askew.Auto(groups=tuple(np.array([0, 0, 1]))).fit(X).train_scores_, expected)


def test_subnormal_knots_give_finite_values():
    knots = np.array([0, 4e-320])
    assert interpolate_values(np.array([1e-320]), knots, np.array([0.0, 4.0])) == pytest.approx([1], rel=1e-3)


@pytest.mark.parametrize(
    ("names", "body", "expected"),
    [
        (
            ["a", "b c"],
            b'[{"b c": "x", "a": 1.5, "other": [1]}, {"a": null, "b c": 2}]',
            [[1.5, None], ["x", 2]],
        ),
        (["a", "b"], b'[{"a": 1}]', None),
        (["a"], b'[{"a": NaN}]', None),
        (['5" disk'], b'[{"5\\" disk": 1}]', None),
    ],
)
def test_flat_records_are_decoded_or_left_to_the_general_parser(names, body, expected):
    assert FlatRecordDecoder(names).decode_columns(body) == expected


@pytest.mark.parametrize("last", ["A99999", f"A{MIN_SORTED_ROWS - 1:05}", "A00003"])
def test_sorted_column_has_the_codes_of_any_other(last):
    series = pd.Series([*(f"A{index:05}" for index in range(MIN_SORTED_ROWS)), last])
    cells, (codes, distinct) = Cells(series), pd.factorize(series)
    assert cells.codes.tolist() == codes.tolist()
    assert cells.distinct_values.to_pylist() == distinct.tolist()
