"""The Bonferroni correction counts only the rows that have a studentized residual."""

from numpy.testing import assert_allclose
from oracles import simulate_borderline_outlier

import leastwise as lw


def test_diagnose_does_not_count_rows_of_leverage_one():
    """Row 0 is an outlier after correction for the 20 tested rows, but not for all 40."""
    expected_pvalue = 0.035
    y, x = simulate_borderline_outlier(expected_pvalue)

    report = lw.OLS(y, x).fit().diagnose()

    assert_allclose(report.findings.loc["outliers", "pvalue"], expected_pvalue, rtol=1e-10)
    assert report.details.loc["outliers", "concerned"] == [0]
