import sys

import numpy as np
import onnx
import onnx_suite
import pytest
from helpers import normal
from onnx import numpy_helper, parser

import knok_lab as kl
from knok_lab.analysis.ops import Ops
from knok_lab.frontends.onnx.rules import RULES
from knok_lab.views.painter import graph_picture

COMPILED_SHARE = 40  # `python tests/onnx_suite.py` compiles them all


def model(text, opset=18, **weights):
    made = parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]>\n{text}')
    made.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return made


def by_runtime(made, *arrays):
    if sys.version_info >= (3, 15):
        pytest.importorskip("onnxruntime", reason="ONNX Runtime has no build for this Python")
    import onnxruntime

    session = onnxruntime.InferenceSession(made.SerializeToString())
    return session.run(
        None, {own.name: x for own, x in zip(session.get_inputs(), arrays, strict=True)}
    )


def test_onnxs_own_cases_give_no_wrong_answer():
    names = list(onnx_suite.cases())
    outcomes = {
        name: onnx_suite.outcome(name, is_compiled=number % COMPILED_SHARE == 0)
        for number, name in enumerate(names)
    }
    assert {name: why for name, (verdict, why) in outcomes.items() if verdict == "wrong"} == {}
    passed = [name for name, (verdict, _) in outcomes.items() if verdict == "passed"]
    assert len(passed) >= 1300
    tried = {node.op_type for name in passed for node in onnx_suite.cases()[name].model.graph.node}
    assert set(RULES) - tried == set()


@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [
        ("ReduceL2 <keepdims = 0>", [300, 400], 500),
        ("ReduceLogSum <keepdims = 0>", [60_000] * 2, np.log(120_000)),
        ("Softmax", [0] * 70_000, [1 / 70_000] * 70_000),
        ("Softmax", [0] + [-18] * 10**6, [1 / (1 + 1e6 * np.exp(-18))] + [0] * 10**6),
        ("MeanVarianceNormalization <axes = [0]>", [300, 500], [-1, 1]),
    ],
    ids=range(5),
)
def test_f16_does_not_overflow_inside_an_op(op, x, expected):
    shape = "[n]" if np.ndim(expected) else ""
    made = model(f"g (float16[{len(x)}] x) => (float16{shape} y) {{ y = {op} (x) }}")
    kl.assert_close(kl.from_onnx(made)(x), np.float16(expected), atol=0)


def test_a_running_product_multiplies_in_order():
    signature = "(float[2, 4] x) => (float[2, 4] y) <int64 axis = {1}>"
    made = model(f"g {signature} {{ y = CumProd (x, axis) }}", 26)
    x = np.float32([[1e-30, 1e30, 1e30, 1e-30], [0, 1e30, 1e30, 1e30]])
    np.testing.assert_array_equal(kl.from_onnx(made)(x), np.cumprod(x, 1))


IMAGE = "(float[2, 4, 7, 6] x) => (float[a, b, c, d] y)"
OLD_OPS = {
    "softmax over trailing axes": (11, "y = Softmax <axis = 1> (x)"),
    "log softmax": (7, "y = LogSoftmax <axis = 2> (x)"),
    "hardmax": (11, "y = Hardmax <axis = 1> (x)"),
    "nearest upsample": (7, "y = Upsample <scales = [1.0, 1.0, 3.0, 2.5]> (x)"),
    "linear upsample": (9, 'y = Upsample <mode = "linear"> (x, scales)'),
    "nearest resize": (10, "y = Resize (x, scales)"),
    "shrinking resize": (10, "y = Resize (x, halves)"),
    "linear resize": (10, 'y = Resize <mode = "linear"> (x, scales)'),
    "clip": (7, "y = Clip <min = -0.5> (x)"),
    "pad": (7, "y = Pad <pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 2.0> (x)"),
    "slice": (9, "y = Slice <axes = [2], starts = [1], ends = [-1]> (x)"),
    "axes as attributes": (
        7,
        "s = ReduceSum <axes = [1], keepdims = 0> (x) y = Unsqueeze <axes = [0]> (s)",
    ),
    "split": (11, "y, z = Split <axis = 1, split = [1, 3]> (x)"),
    "top k": (9, "y, z = TopK <k = 2, axis = 2> (x)"),
    "dropout": (7, "y = Dropout <ratio = 0.5> (x)"),
    "batch norm": (7, "y = BatchNormalization (x, c, c, c, c)"),
    "prelu": (7, "y = PRelu (x, slope)"),
    "grouped conv": (7, "y = Conv <group = 2, strides = [2, 1], pads = [1, 0, 2, 1]> (x, w, c)"),
    "transposed conv": (
        11,
        "y = ConvTranspose <group = 2, strides = [2, 3], pads = [3, 0, 1, 1]> (x, w, c)",
    ),
    "pool with ceil": (
        10,
        "y = AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], "
        "ceil_mode = 1, count_include_pad = 1> (x)",
    ),
}


@pytest.mark.parametrize("name", OLD_OPS)
def test_old_opsets_mean_what_they_do_in_onnx_runtime(name):
    opset, nodes = OLD_OPS[name]
    weights = {"scales": np.float32([1, 1, 2, 1.5]), "halves": np.float32([1, 1, 0.6, 0.7])}
    weights |= {"c": normal(4) ** 2, "w": normal(4, 2, 3, 2), "slope": normal(4, 1, 1)}
    made, x = model(f"g {IMAGE} {{ {nodes} }}", opset, **weights), normal(2, 4, 7, 6)
    kl.assert_close(kl.from_onnx(made).reference(x), by_runtime(made, x)[0], atol=1e-5)


def test_recurrent_ops_follow_each_sequences_length_both_ways():
    text = """g (float[5, 3, 2] x, int32[3] n) => (float[a, b, c, d] y, float[b, c, d] h) {
        y, h = LSTM <hidden_size = 4, direction = "bidirectional"> (x, w, r, bias, n) }"""
    made = model(text, w=normal(2, 16, 2), r=normal(2, 16, 4, seed=1), bias=normal(2, 32, seed=2))
    given = normal(5, 3, 2), np.int32([5, 1, 3])
    for result, expected in zip(kl.from_onnx(made)(*given), by_runtime(made, *given), strict=True):
        kl.assert_close(result, expected, atol=1e-5)


@pytest.mark.parametrize("op", ["Atan", "Asin", "Acos", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"])
def test_functions_that_are_formulas_keep_their_digits(op):
    sizes = np.array([0, 1e-20, 1e-4, 0.3, 0.999, 1, 1.001, 7, 700, 1e12, 1e300, np.inf, np.nan])
    x = np.concatenate([sizes, -sizes])
    graph = kl.from_onnx(model(f"g (double[26] x) => (double[26] y) {{ y = {op} (x) }}"))
    with np.errstate(all="ignore"):
        expected = getattr(np, op.lower().replace("a", "arc", op[0] == "A"))(x)
    kl.assert_close(graph.reference(x), expected, rtol=1e-14, atol=0)


def classifier():
    """As PyTorch exports it: module paths, a named batch, and arithmetic on shapes."""
    made = model(
        """classifier (float[batch, 3, 8, 8] images, float[4, 3, 3, 3] w)
            => (float[batch, 5] scores) {
            a = Conv <pads = [1, 1, 1, 1]> (images, w, bias)
            hidden = Relu (a)
            pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (hidden)
            shape = Shape (pooled)
            count = Gather (shape, zero)
            counts = Unsqueeze <axes = [0]> (count)
            goal = Concat <axis = 0> (counts, rest)
            rows = Reshape (pooled, goal)
            scores = Gemm <transB = 1> (rows, dense)
        }""",
        opset=11,
        w=normal(4, 3, 3, 3),
        bias=normal(4),
        dense=normal(5, 64) / 8,
        zero=np.array(0),
        rest=np.array([-1]),
    )
    modules = ["/features/first"] * 2 + ["/features"] + ["/head"] * 6
    for node, module in zip(made.graph.node, modules, strict=True):
        node.name = f"{module}/{node.op_type}"
    return made


def test_an_exported_model_is_a_graph_like_any_other():
    made = classifier()
    before, graph = made.SerializeToString(), kl.from_onnx(made)
    assert made.SerializeToString() == before
    assert str(graph.definition.signature) == 'classifier(images: f32["batch", 3, 8, 8])'
    for batch in (1, 3):
        x = normal(batch, 3, 8, 8)
        kl.assert_close(graph(images=x), by_runtime(made, x)[0], atol=1e-4)
    fixed = graph.specialize(batch=3)
    assert fixed.check().passed and fixed.values(x)["hidden"].shape == (3, 4, 8, 8)
    assert not {"Shape", "Gather", "Concat"} & {node.origin.op for node in fixed.ir.walk()}
    assert [n.attributes["name"] for n in fixed.ir.nodes if n.op == "call"] == ["features", "head"]
    assert ">features<" in graph_picture(Ops(fixed.ir)).as_document()["svg"]
    assert any("features/first: " in kernel.name for kernel in fixed.profile().kernels)

    @kl.graph
    def total(x: kl.f32[3, 3, 8, 8]):
        return kl.sum(graph(x))

    step = normal(3, 3, 8, 8, seed=1) * 1e-3
    slope = (total.reference(x + step) - total.reference(x - step)) / 2
    assert np.vdot(kl.grad(total).reference(x), step) == pytest.approx(slope, rel=0.05)


def test_an_input_that_decides_a_shape_is_specialized():
    text = "g (float[6] x, int64[2] shape) => (float[a, b] y) { y = Reshape (x, shape) }"
    graph, x = kl.from_onnx(model(text)), normal(6)
    for shape in ([2, 3], [3, -1], [2, 3]):
        assert np.array_equal(graph(x, np.array(shape)), x.reshape(shape))
    fixed = graph.specialize(shape=[1, 6])
    assert fixed(x).shape == kl.Engine().run(fixed.compile(), x).shape == (1, 6)
    with pytest.raises(kl.ArgumentError, match="the value of shape decides a shape"):
        graph.check()


def test_all_that_is_unsupported_is_in_one_error():
    text = """g (float[2, 2] x, string[1] words, int64[2, 2] places) => (float[a] y) {
        a = Det (x)
        b = Relu <leak = 0.1> (x)
        c = ScatterND <reduction = "mul"> (x, places, x)
        d = Cast <to = 17> (x)
        e = Det (x)
        y = Reshape (x, places)
    }"""
    with pytest.raises(kl.SourceError) as caught:
        kl.from_onnx(model(text, 19))
    assert caught.value.hint.splitlines() == [
        "- the element type STRING, at words",
        "- the op Det, at a, e",
        "- Relu's attribute leak, at b",
        "- ScatterND with reduction='mul', at c",
        "- the element type FLOAT8E4M3FN, at d",
        "- a shape that depends on the data in places, at y",
    ]


def test_an_error_names_its_node():
    made = model("g (float[3] x, int64[1] i) => (float[1] y) { y = Gather (x, i) }")
    made.graph.node[0].name = "look/up"
    with pytest.raises(kl.RangeError, match=r"\(look/up\) \| y = Gather\(x, i\)"):
        kl.from_onnx(made)(normal(3), [3])


def test_external_data_and_damaged_files(tmp_path):
    (folder := tmp_path / "größe models").mkdir()
    path, x = folder / "my net.onnx", normal(1, 3, 8, 8)
    onnx.save(classifier(), path, save_as_external_data=True, location="wéights", size_threshold=0)
    kl.assert_close(kl.from_onnx(path).reference(x), by_runtime(classifier(), x)[0], atol=1e-4)

    def refusal():
        with pytest.raises(kl.SourceError) as caught:
            kl.from_onnx(str(path))
        return str(caught.value)

    data = (folder / "wéights").read_bytes()
    (folder / "wéights").write_bytes(data[:-9])
    assert "cannot be read" in refusal()
    (folder / "wéights").rename(tmp_path / "elsewhere")
    assert "'wéights', is missing" in refusal()
    outside = onnx.load(path, load_external_data=False)
    for location in ("../elsewhere", str(tmp_path / "elsewhere")):
        outside.graph.initializer[0].external_data[0].value = location
        path.write_bytes(outside.SerializeToString())
        assert "outside the model's folder" in refusal()
    whole = classifier().SerializeToString()
    for content in (whole[:700], b"", b"def g(x): pass\n"):
        path.write_bytes(content)
        assert "ONNX model" in refusal()


def test_nodes_that_the_converter_adds_stay_in_their_module():
    made = model(
        """g (float[2, 3, 4] x, int64[2, 3, 4] attention_mask) => (float[2, 3, 4] y) {
            kept = Cast <to = 1> (attention_mask)
            scores = Mul (x, kept)
            weights = Softmax <axis = 1> (scores)
            y = Mul (weights, x)
        }""",
        opset=11,
    )
    for node in made.graph.node:
        node.name = f"/attention/{node.output[0]}"
    graph = kl.from_onnx(made)
    assert [node.attributes["name"] for node in graph.ir.nodes] == ["attention"]
    assert set(graph.values()["kept"].flat) == {0, 1}  # a generated mask
