"""How the names in a hypothesis are matched to coefficients."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

NAMES = [
    *("a", "b", "a-b", "I(x ** 2)", "I(g == 'p q')", "I(x if a else b)", "f(a,b)", "f(a, b)"),
    *("g[T.p q]", "g[T.pq]", "C(g, Sum)[S.p, q]:np.log(x + 1)", "cut(x, 2)[T.(1, 2]]", "a "),
]


def fit_with_names(names):
    values = np.random.default_rng(0).normal(size=(30, len(names) + 1))
    return lw.OLS(values[:, 0], pd.DataFrame(values[:, 1:], columns=names)).fit()


@pytest.mark.parametrize(
    ("text", "name"),
    [
        *((name, name) for name in NAMES),
        ("I(x**2)", "I(x ** 2)"),
        ("I ( x  **2 )", "I(x ** 2)"),
        ("I(g=='p q')", "I(g == 'p q')"),
        ("I(x  if a  else b)", "I(x if a else b)"),
        ("C(g,Sum)[S.p, q] : np.log(x+1)", "C(g, Sum)[S.p, q]:np.log(x + 1)"),
        ("cut(x,2)[T.(1, 2]]", "cut(x, 2)[T.(1, 2]]"),
    ],
)
def test_name_matches_with_any_spacing_in_calls(text, name):
    fit = fit_with_names(NAMES)
    for hypothesis in f"{text}=0", {text: 0}:
        assert_allclose(fit.t_test(hypothesis).effect, fit.params[name])


def test_spaced_difference_is_not_read_as_hyphenated_name():
    fit = fit_with_names(NAMES[:3])
    assert_allclose(fit.t_test("a - b = 0").effect, fit.params["a"] - fit.params["b"])


@pytest.mark.parametrize("text", ["I(g=='pq')", "g[T.p  q]", "I(xifaelseb)", "cut(x,2)[T.(1,2]]"])
def test_spacing_in_quoted_text_and_levels_must_match(text):
    with pytest.raises(ValueError, match="Cannot read"):
        fit_with_names(NAMES).t_test(text)


@pytest.mark.parametrize(("names", "text"), [(NAMES, "f(a , b)"), (["score", "score"], "score")])
def test_ambiguous_name_raises(names, text):
    with pytest.raises(ValueError, match="ambiguous"):
        fit_with_names(names).t_test(text)


@pytest.mark.parametrize("hypothesis", ["unknown = 0", {"unknown": 0}])
def test_error_states_that_list_of_names_is_truncated(hypothesis):
    with pytest.raises(ValueError, match="'x19' and 5 more"):
        fit_with_names([f"x{j}" for j in range(25)]).t_test(hypothesis)


def test_get_robustcov_results_keeps_labels():
    model = lw.ols("foodexp ~ income", lw.datasets.engel())
    actual = model.fit().get_robustcov_results("HC3").bse
    pd.testing.assert_series_equal(actual, model.fit(cov_type="HC3").bse)
