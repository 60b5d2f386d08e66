"""`check` neither cries wolf nor passes a wrong answer."""

import numpy as np
import pytest
from helpers import graph_for, normal

import knok_lab as kl
from knok_lab import f32
from knok_lab.runtime.instance import Instance

SENSITIVE = {
    "cancellation": (lambda x: (kl.exp(x) + 1000) - 1000 - kl.exp(x), (500,)),
    "long product": (lambda x: x @ x.T, (16, 8000)),
    "sum near zero": (lambda x: (x - x.mean()).sum(), (100_000,)),
    "steps": (lambda x: kl.floor(kl.log(kl.exp(kl.round(x * 5)))), (500,)),
    "near ties": (lambda x: kl.argmax(kl.tanh(x * 5), axis=1), (500, 20)),
    "sharp softmax": (lambda x: kl.softmax(x @ x.T * 30), (40, 64)),
}


@pytest.mark.parametrize("dtype", [kl.f16, kl.bf16, kl.f32, kl.f64], ids=str)
def test_rounding_is_not_a_mismatch(dtype):
    for name, (function, shape) in SENSITIVE.items():
        x = normal(*shape, dtype=dtype.dtype)
        report = graph_for(function, x).check(x)
        assert report.passed, f"{name}: {report}"


@pytest.fixture
def miscompile(monkeypatch):
    """Makes the compiled path get one primitive wrong."""

    def plant(op, damage):
        def run(self, arrays):
            from knok_lab.primitives.evaluator import apply_primitive, evaluate

            def apply(node, operands):
                result = apply_primitive(node, operands)
                return damage(result.copy()).astype(result.dtype) if node.op == op else result

            return evaluate(self.flat, arrays, apply)

        monkeypatch.setattr(Instance, "run", run)

    return plant


def test_a_last_place_in_a_rows_sum_may_flip_a_16_bit_rounding(miscompile):
    def loss(a, b):
        return kl.sin(kl.layer_norm(kl.sin(a) * kl.tanh(b) + kl.exp(a) * kl.erf(b))).mean()

    a, b = (normal(256, 1024, seed=seed, dtype=kl.bf16.dtype) for seed in (0, 6))
    miscompile("sum", lambda x: x * np.float32(1 + 2 * f32.eps))
    assert kl.grad(graph_for(loss, a, b), 1).check(a, b).passed


def one_element_off(array):
    array[1, 2] += 0.01
    return array


@pytest.mark.parametrize(
    ("dtype", "damage"),
    [
        (kl.f32, lambda x: x * (1 + 2e-4)),
        (kl.f32, lambda x: x.astype(np.float16)),
        (kl.f32, one_element_off),
        (kl.f32, lambda x: x * np.nan),
        (kl.f64, lambda x: x.astype(np.float32)),
        (kl.f16, lambda x: x * 1.02),
    ],
)
def test_a_wrong_answer_fails_at_its_op_and_line(miscompile, dtype, damage):
    @kl.graph
    def g(x: dtype[8, 64], w: dtype[64, 8]):
        h = kl.tanh(x) @ w
        return kl.sigmoid(h / 8) + h

    miscompile("matmul", damage)
    report = g.check()
    assert not report.passed and "elements differ" in repr(report)
    assert "The first difference comes from matmul, in h." in repr(report)
    assert report.faults[0].node.origin.span.line_text.strip() == "h = kl.tanh(x) @ w"


def test_the_fault_is_found_in_a_long_chain(miscompile):
    @kl.graph
    def g(x: f32[4]):
        for step in range(300):
            x = kl.cos(x) if step == 123 else x + 0.01
        return x

    miscompile("cos", lambda x: x + 0.5)
    assert g.check().faults[0].op == "cos"


def chaos(last, steps=400):
    w = normal(64, 64) / 2

    def iterate(h):
        for _ in range(steps):
            h = kl.tanh(h @ w)
        return last(h)

    return graph_for(iterate, normal(8, 64))


@pytest.mark.parametrize(
    "last",
    [lambda h: h, lambda h: h * 1e-9, lambda h: h.argmax(1), lambda h: h > 0, lambda h: h.sum()],
    ids=["itself", "scaled down", "argmax", "signs", "one number"],
)
def test_a_tolerance_that_anything_would_pass_is_inconclusive(miscompile, last):
    miscompile("matmul", lambda x: np.nextafter(x, 0))
    report = chaos(last).check()
    assert not report.passed and report.verdict == "check inconclusive" and not report.mismatches
    assert report.faults[0].node.origin.span.line_text.strip() == "h = kl.tanh(h @ w)"
    assert 5 < report.faults[0].turn < 400 and "loss of all precision" in repr(report)
    assert chaos(last, steps=5).check().passed


def test_compiled_chaos_in_a_loop_is_inconclusive_on_the_card_too(notebook, capsys):
    notebook.graph(
        """def g(h: f32[8, 64], w: f32[64, 64]):
    return fori_loop(0, 400, lambda i, h: tanh(h @ w), h)""",
        "",
    )
    assert notebook["g"].check().verdict == "check inconclusive"
    assert "matches" not in capsys.readouterr().out


def test_an_argmax_may_differ_at_a_near_tie_and_nowhere_else(miscompile):
    x = np.float32([[3, 1, 2, np.nextafter(np.float32(3), 0)], [0, 1, 2, 9]])
    graph = graph_for(lambda x: kl.exp(x).argmax(1), x)
    miscompile("argmax", lambda _: np.array([3, 3]))
    report = graph.check(x)
    assert report.passed and "in 1 of 2 places, each at a near tie" in repr(report)
    for wrong in ([2, 3], [4, 3], [0, 2]):
        miscompile("argmax", lambda _, wrong=wrong: np.array(wrong))
        assert graph.check(x).verdict == "differs from reference"


def test_nans_that_agree_pass_and_are_traced_to_their_line():
    @kl.graph
    def g(x: f32[2]):
        big = kl.exp(x)
        return big / kl.sum(big)

    report = g.check([1, 100])
    assert report.passed and "The result holds NaN" in repr(report)
    assert [(fault.what, fault.op) for fault in report.faults] == [
        ("infinity", "exp"),
        ("NaN", "divide"),
    ]
    assert "The input x already holds NaN" in repr(g.check([1, np.nan]))
    assert not g.check([1, 2]).details


def test_intermediate_values_by_name():
    @kl.graph
    def g(x: f32[2]):
        h = x + 1
        unused = h * 10  # noqa: F841
        h = h * h
        return -h

    values = g.values([1, 2])
    assert {name: array.tolist() for name, array in values.items()} == {
        "x": [1, 2],
        "h": [2, 3],
        "unused": [20, 30],
        "h.1": [4, 9],
    }
    assert g.check([1, 2])["h"].tolist() == [2, 3]
    with pytest.raises(KeyError, match="Did you mean unused"):
        values["unsed"]
