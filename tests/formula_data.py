"""Simulated data for the tests of formulas, and reference fits on explicit columns."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

ROW_COUNT = 40


def make_data(row_count=ROW_COUNT, seed=0):
    """Return complete rows with floats, integers, text, booleans and dates."""
    generator = np.random.default_rng(seed)
    x, z = generator.uniform(1, 9, row_count), generator.normal(size=row_count)
    return pd.DataFrame(
        {
            "y": 1 + 0.5 * x + z + generator.normal(size=row_count),
            "x": x,
            "z": z,
            "k": generator.integers(1, 60, row_count),
            "g": np.resize(list("abcd"), row_count),
            "flag": generator.random(row_count) < 0.5,
            "date": pd.date_range("2021-01-01", periods=row_count, freq="9D", unit="us"),
        }
    )


def set_missing(data, **rows_by_column):
    """Return a copy of `data` that is missing in the given rows of each column."""
    data = data.astype({"flag": "boolean", "k": "Int64"})
    for name, rows in rows_by_column.items():
        data[name] = data[name].mask(np.isin(np.arange(len(data)), rows))
    return data


def make_design(*columns):
    """Return a float64 matrix of an intercept followed by `columns`."""
    arrays = [np.asarray(column, float) for column in columns]
    return np.column_stack([np.ones(len(arrays[0])), *arrays])


def compute_params(y, *columns):
    """Return the least-squares coefficients of `y` on an intercept and `columns`."""
    return np.linalg.lstsq(make_design(*columns), np.asarray(y, float))[0]


def compute_fitted_values(y, *columns):
    """Return the least-squares fitted values of `y` on an intercept and `columns`."""
    return make_design(*columns) @ compute_params(y, *columns)


def assert_close(actual, expected, rtol=1e-8):
    """Assert equal shapes, equal NaN positions, and close values."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=rtol, atol=1e-9)
