"""`inputs`, `assert_close` and `show`."""

import re

import numpy as np
import pytest
from cases import ALL

import knok_lab as kl
from knok_lab import f32, inputs


@pytest.mark.parametrize("order", "CF")
def test_builders_give_the_same_values_in_either_order(order):
    built = {
        "zeros": (inputs.zeros((2, 3), order=order), [[0, 0, 0], [0, 0, 0]]),
        "ones": (inputs.ones(f32[2, 3], order=order), [[1, 1, 1], [1, 1, 1]]),
        "eye": (inputs.eye((2, 3), order=order), [[1, 0, 0], [0, 1, 0]]),
        "arange": (inputs.arange((2, 3), order=order), [[0, 1, 2], [3, 4, 5]]),
        "scaled": (inputs.arange((2, 2), scale=0.5, order=order), [[0, 0.5], [1, 1.5]]),
        "linspace": (inputs.linspace((1, 5), 0, 1, order=order), [[0, 0.25, 0.5, 0.75, 1]]),
        "custom": (inputs.custom([9, 8, 7, 6, 5, 4], (2, 3), order=order), [[9, 8, 7], [6, 5, 4]]),
        "normal": (inputs.normal((2, 3), order=order), inputs.normal((2, 3)).tolist()),
    }
    for name, (array, expected) in built.items():
        assert array.tolist() == expected and array.dtype == np.float32, name
        assert array.flags[f"{order}_CONTIGUOUS"], name


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_builders_make_every_type(dtype):
    for name in set(inputs.__all__) - {"custom"}:
        array = getattr(inputs, name)(dtype[2, 3])
        assert (array.dtype, array.shape) == (dtype.dtype, (2, 3)), name


def test_random_builders_follow_their_seed_and_their_distribution():
    drawn = inputs.normal(4096, mean=3, std=2, seed=11)
    assert abs(drawn.mean() - 3) < 0.1 and abs(drawn.std() - 2) < 0.1
    assert (drawn == inputs.normal(4096, 3, 2, seed=11)).all()
    assert (drawn != inputs.normal(4096, 3, 2, seed=12)).any()
    assert set(inputs.uniform(kl.i32[500], -1, 3)) == {-1, 0, 1, 2}


def test_a_builder_as_a_default_takes_the_parameters_type():
    @kl.graph
    def g(x: f32["B"], steps: kl.i32["B"] = inputs.arange(scale=2)):
        return x + steps.astype(f32)

    assert g([1, 1, 1]).tolist() == [1, 3, 5]


def failure(*arguments, **options):
    with pytest.raises(AssertionError) as raised:
        kl.assert_close(*arguments, **options)
    return str(raised.value)


COUNTING = inputs.arange((2, 3))


def test_a_mismatch_report():
    assert failure([[0, 1, 2], [4, 5, 6.0]], COUNTING, atol=0.001).splitlines() == [
        "3/6 elements differ. The largest difference is 1, at [1, 0].",
        "First mismatches:",
        "  [1, 0]: got 4.0, expected 3.0",
        "  [1, 1]: got 5.0, expected 4.0",
        "  [1, 2]: got 6.0, expected 5.0",
    ]


def test_comparison_within_a_slice():
    actual = np.float32([[0, 1, 2], [9, 9, 9]])
    kl.assert_close(actual, COUNTING, where=np.s_[0, 0:3])
    assert "1/2 elements differ. The largest difference is 4, at [1, 2]" in failure(
        actual, COUNTING, where=np.s_[:, 2]
    )


def test_nan_infinity_large_integers_and_shapes():
    kl.assert_close([np.nan, np.inf], [np.nan, np.inf])
    assert "at [1]" in failure([5.0, np.nan], [1.0, 1.0], atol=1)
    assert "2/2" in failure([np.inf, 1.0], [-np.inf, np.inf], rtol=1)
    assert "1/1" in failure([2**62 + 1], [2**62])
    assert failure(COUNTING, COUNTING.T) == "The shapes differ: got (2, 3), expected (3, 2)."


def numbers_in(view):
    return re.findall(r"-?\d+\.\d+\*?", repr(view).partition("\n")[2])


def test_any_rank_is_shown_as_labelled_slices():
    text = repr(kl.show(inputs.arange((2, 2, 3))))
    assert text.startswith("f32[2, 2, 3] · min 0.000 · max 11.000 · mean 5.500 · 0 NaN")
    assert "[0, :, :]" in text and "[1, :, :]" in text
    for shape in [(), (0,), (3, 0, 2), (5,), (1, 2, 1, 2, 1, 2)]:
        view = kl.show(inputs.ones(shape))
        assert len(numbers_in(view)) == np.prod(shape) and "<div" in view._repr_html_()


def test_a_slice_filter():
    x = inputs.arange((2, 4))
    assert numbers_in(kl.show(x, where=np.s_[1, 1:3])) == ["5.000", "6.000"]
    assert numbers_in(kl.show(x)[:, -1]) == ["3.000", "7.000"]
    with pytest.raises(kl.RangeError, match="does not fit"):
        kl.show(x)[5]


def test_two_tensors_with_their_mismatches_marked():
    view = kl.show([[0, 1, 2], [3, 9, np.nan]], COUNTING)
    assert [text for text in numbers_in(view) if "*" in text] == ["9.000*", "4.000*", "5.000*"]
    assert "1 NaN" in repr(view) and view._repr_html_().count("2px solid") == 4
    assert "The shapes differ" in repr(kl.show(COUNTING, inputs.arange((2, 2, 3))))


@pytest.mark.parametrize(
    ("layout", "places"),
    [
        ("row", range(16)),
        ("column", [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]),
        ((2, 2), [0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15]),
    ],
)
def test_layouts(layout, places):
    text = repr(kl.show(inputs.zeros((4, 4)), layout=layout))
    assert list(map(int, re.findall(r"@(\d+)", text))) == list(places)


@pytest.mark.parametrize("shape", [(10**6,), (1000, 1000), (100, 100, 100), (10,) * 6])
def test_a_million_elements_add_little_to_a_notebook(shape):
    x = inputs.normal(shape)
    for view in (kl.show(x), kl.show(x, -x)):
        assert len(view._repr_html_()) + len(repr(view)) < 200_000
