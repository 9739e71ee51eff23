import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_envs.discrete.formulas import Evaluator, apply, derivative, from_arrays, number, symbol, to_arrays

POINT = {"a": np.array([0.7, -1.3]), "b": np.array([1.1, 0.4])}

# Each is a formula, and the same as a function of NumPy's, which no simplification has touched.
leaves = st.sampled_from("ab").map(lambda name: (symbol(name), operator.itemgetter(name))) | st.sampled_from(
    [0, 1, -1, 2, -0.5]
).map(lambda value: (number(value), lambda _: value))


def joined(name, left, right):
    return apply(name, left[0], right[0]), lambda at: getattr(np, name)(left[1](at), right[1](at))


def raised(base, power):
    return base[0] ** power, lambda at: base[1](at) ** power


def branches(parts):
    return st.builds(joined, st.sampled_from(["add", "subtract", "multiply"]), parts, parts) | st.builds(
        raised, parts, st.integers(0, 5)
    )


@settings(max_examples=200)
@given(st.recursive(leaves, branches, max_leaves=6))
def test_a_stored_polynomial_keeps_its_values_and_has_the_slope_of_a_complex_step(pair):
    formula, plain = from_arrays(**to_arrays(pair[0])), pair[1]
    value, slope = Evaluator([formula, derivative(formula, "a")])(POINT)
    np.testing.assert_allclose(value, plain(POINT), rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(slope, np.imag(plain(POINT | {"a": POINT["a"] + 1e-30j})) * 1e30, rtol=1e-9, atol=1e-12)
