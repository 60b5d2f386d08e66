import re
from pathlib import Path

import numpy as np
import oracles
import pytest
from helpers import normal
from scipy import special

import knok_lab as kl
from knok_lab.frontends.rust.ops import KNOK_OPS
from knok_lab.ir.types import as_dtype

BUILD = Path(__file__).parent / "fixtures/build.rs"
NEW, OLD = (
    "#[knok_build::graph(backend = Backend::LlvmCpu)]",
    '#[knok::graph(backend = "llvm-cpu")]',
)

x, y, v = normal(2, 3), normal(2, 3, seed=1), normal(3, seed=2)
cube, image, kernel = normal(2, 3, 3), normal(1, 5, 6, 2), normal(2, 2, 1, 4)
n, d = np.int32([7, -7, 7, -7, 1]), np.int32([2, 2, -2, -2, 1])
ids, p, q = np.int32([[2, 0], [1, 1]]), x > 0, y > 0
grey = image[..., :1]
GIVEN = {name: array for name, array in globals().items() if isinstance(array, np.ndarray)}
OPTIONS = "Conv2dOptions::new().padding(1, 0, 0, 0).stride(2, 1).dilation(1, 2).groups(2)"
WINDOWS = np.lib.stride_tricks.sliding_window_view(image[:, :4], (2, 2), (1, 2))[:, ::2, ::2]
WIDE = np.pad(image, ((0, 0), (1, 0), (0, 0), (0, 0)))

SAME = "abs ceil cos exp exp2 expm1 floor rint round sin square reciprocal tan tanh flip isnan"
COMPARISONS = "equal not_equal greater greater_equal less less_equal maximum minimum"
REDUCTIONS = "sum prod mean max amax min amin argmax argmin var std ptp"
CASES = {
    **{f"{op}(x)": getattr(np, op)(x) for op in f"{SAME} zeros_like ones_like transpose".split()},
    **{
        f"{op}(abs(x))": getattr(np, op)(abs(x)) for op in ("log", "log2", "log10", "log1p", "sqrt")
    },
    **{f"{op}(x, v)": getattr(np, op)(x, v) for op in f"{COMPARISONS} inner outer matmul".split()},
    **{f"{op}(x)": getattr(np, op)(x) for op in REDUCTIONS.split()},
    **{f"{op}_axis(x, 1)": getattr(np, op)(x, 1) for op in REDUCTIONS.split()},
    **{f"logical_{op}(p, q)": getattr(np, f"logical_{op}")(p, q) for op in ("and", "or", "xor")},
    **{
        f"{op}(cube, [1, 2, 0])": cube.transpose(1, 2, 0)
        for op in ("permute", "permute_dims", "transpose_axes")
    },
    "logical_not(p)": ~p,
    "all(p)": p.all(),
    "any(p)": p.any(),
    "all_axis(p, 0)": p.all(0),
    "any_axis(p, 1)": p.any(1),
    "relu(-x) * 2.0f32 - y / 1e1": (-x).clip(0) * 2 - y / 10,
    "sigmoid(x)": special.expit(x),
    "softmax(x)": special.softmax(x),
    "softmax_axis(x, 0)": special.softmax(x, 0),
    "pow(x, 3.0)": x**3,
    "full_like(n, 0x10)": np.full_like(n, 16),
    "clip(x, 0.5, -0.5)": np.full_like(x, 0.5),
    "n / d": np.int32([3, -3, -3, 3, 1]),
    "reciprocal(d)": np.int32([0, 0, 0, 0, 1]),
    "sum(n)": np.int32(1),
    "r#where(p, x, 0.0)": np.where(p, x, 0),
    "r#where(p, 1, 2)": np.where(p, np.int32(1), np.int32(2)),
    "tanh(reshape(x))": np.tanh(x).reshape(3, 2),
    "sum_axis(reshape::<T2<f32, 3, 2>>(x), 0)": x.reshape(3, 2).sum(0),
    "broadcast(v)": np.broadcast_to(v, (2, 3)),
    "unsqueeze(x)": x[:, None],
    "squeeze(image)": image[0],
    "slice::<T2<f32, 1, 2>, 2>(x, [1, 1])": x[1:, 1:],
    "pad(x, [1, 0])": np.pad(x, ((1, 0), (0, 2))),
    "gather(x, ids, 1)": x[:, ids],
    "take(x, 1, 2)": x[:, 2],
    "take_along_axis(x, ids, 1)": np.take_along_axis(x, ids, 1),
    "concat(x, y, 1)": np.hstack([x, y]),
    "stack(x, y, 2)": np.stack([x, y], 2),
    "{ let (_, b): (T2<f32, 2, 1>, T2<f32, 2, 2>) = split(x, 1, [1, 2]); b }": x[:, 1:],
    "tile(x, [2, 1])": np.tile(x, (2, 1)),
    "repeat(x, 1, 2)": np.repeat(x, 2, 1),
    "flip_axes(x, [1])": x[:, ::-1],
    "roll(x, 1, 2)": np.roll(x, 2, 1),
    "swapaxes(cube, 0, 2)": cube.swapaxes(0, 2),
    "moveaxis(cube, 0, 2)": np.moveaxis(cube, 0, 2),
    "x.matmul(cube)": x @ cube,
    "dot(v.clone(), v)": v @ v,
    "vecdot(x, y)": np.vecdot(x, y),
    "vecdot_axis(x, y, 0)": np.vecdot(x, y, axis=0),
    "trace(cube)": np.trace(cube, 0, 1, 2),
    "trace_axes(ids, 0, 1)": np.int32(3),
    "diagonal(cube)": cube.diagonal(0, 1, 2),
    "diagonal_axes(kernel, 0, 1)": kernel.diagonal(0, 0, 1),
    "conv2d(grey, kernel)": oracles.conv2d(grey, kernel),
    f"conv2d_options(image, kernel, {OPTIONS})": oracles.conv2d(
        WIDE, kernel, stride=(2, 1), dilation=(1, 2), groups=2
    ),
    "max_pool2d(image)": WINDOWS.max((4, 5)),
    "avg_pool2d(image)": WINDOWS.mean((4, 5)),
    "max_pool2d_options(image, Pool2dOptions::new(1, 2).stride(1, 1).dilation(1, 5))": image[
        :, :, ::5
    ].max(2, keepdims=True),
    "avg_pool2d_options(image, Pool2dOptions::new(6, 1).padding(1, 0, 0, 0))": WIDE.mean(
        1, keepdims=True
    ),
    "arange_to(4)": np.arange(4),
    "arange(1.0, 3.0)": np.float32([1, 2]),
    "arange_step(8, 0, -2)": np.int32([8, 6, 4, 2]),
    "linspace(0.0, 1.0)": np.linspace(0, 1, 5),
    "linspace(9, -3)": np.int32([9, 5, 1, -3]),
    "eye()": np.eye(3, dtype=np.float32),
    "identity()": np.eye(2, dtype=np.int32),
    "{ let flat = reshape(x); let x = 2.0; flat * x }": x.ravel() * 2,
}
FIRST_RELEASE = {
    "sum(x)": x.sum().reshape(1),
    "x - mean(x)": x - x.mean(),
    "argmax(v)": np.float32([v.argmax()]),
    "2.0 * softmax(x)": 2 * special.softmax(x),
    "sum::<1>(x)": x.sum(1),
    "slice::<Tensor2<f32, 2, 2>, 0, 1>(x)": x[:, 1:],
    "take::<0, 2>(v)": v[2:],
}


def rust_type(array):
    return f"Tensor{array.ndim}<{', '.join(map(str, (as_dtype(array.dtype), *array.shape)))}>"


@pytest.mark.parametrize(
    ("attribute", "cases"), [(NEW, CASES), (OLD, FIRST_RELEASE)], ids=["0.3", "0.1"]
)
def test_each_op_has_knoks_meaning(attribute, cases):
    parameters = ", ".join(f"{name}: {rust_type(array)}" for name, array in GIVEN.items())
    wanted = {body: np.asarray(a) for body, a in cases.items()}
    wanted |= {body: a.astype("f4") for body, a in wanted.items() if body.startswith("conv2d")}
    graphs = kl.from_knok(
        "\n".join(
            f"{attribute}\nfn g{number}({parameters}) -> {rust_type(expected)} {{ {body} }}"
            for number, (body, expected) in enumerate(wanted.items())
        )
    )
    for graph, (body, expected) in zip(graphs.values(), wanted.items(), strict=True):
        result = graph.reference(*GIVEN.values())
        np.testing.assert_allclose(result, expected, 1e-5, 1e-6, err_msg=body, strict=True)


def test_the_table_covers_every_op():
    assert set(KNOK_OPS) - set(re.findall(r"\w+", " ".join(CASES))) == set()


def classify(images, w):
    h = images.reshape(4, 8)
    for layer in (1, 2, 3):
        h = (h @ w / np.sqrt(layer)).clip(0) + h
    return special.softmax(h, 1)


@pytest.mark.parametrize(
    "change", [str, lambda t: "\ufeff" + t.replace("\n", "\r\n").replace("    ", "\t")]
)
def test_a_whole_build_script(change):
    graphs, given = kl.from_knok(change(BUILD.read_text("utf-8"))), (normal(4, 2, 4), normal(8, 8))
    assert list(graphs) == ["classify"]
    scores, best = graphs["classify"](*given)
    kl.assert_close(scores, classify(*given), atol=1e-5)
    assert best.tolist() == scores.argmax(1).tolist()
    relu = next(node for node in graphs["classify"].ir.nodes if node.origin.op == "relu")
    assert [span.text[:7] for span in relu.origin.path] == ["relu(ma", "block(h"]


def test_a_cell_may_call_graphs_and_keeps_its_backend(notebook):
    notebook.graph("def double(x: f32[2]): return x * 2")
    notebook.graph(f"""{OLD}
fn pair(x: Tensor1<f32, 2>) -> (Tensor1<f32, 2>, Tensor1<f32, 2>) {{ (x, double(x)) }}
#[knok::graph(backends = [backend("metal-spirv", driver = "metal"), backend("llvm-cpu")])]
fn both(x: Tensor1<f32, 2>) -> Tensor1<f32, 2> {{ let (a, b) = pair(x); a + b }}
#[knok_build::graph(backend = Backend::Cuda)]
fn far(x: T1<f32, 2>) -> T1<f32, 2> {{ x }}""")
    assert (
        notebook["both"].reference([1, 2]).tolist() == [3, 6] and notebook["far"].target == "cuda"
    )
    notebook.graph(f"{NEW}\nfn g(x: T0<f32>) -> T0<f32> {{ x }}", "-q -t vmvx")
    assert notebook["g"].target == "vmvx"


@pytest.mark.parametrize(
    ("body", "culprit", "message"),
    [
        ("if true { x } else { x }", "if true { x } else { x }", "if expression is not supported"),
        ('println!("é"); x', 'println!("é")', "macro invocation is not supported"),
        ("let f = |y| y; x", "|y| y", "closure expression"),
        ("x.relu()", "relu", r"Write relu\(x\)"),
        ("rellu(x)", "rellu", "Did you mean relu"),
        ("matmul(x.clone(), x)", "matmul(x.clone(), x)", "x has 3 columns, but x has 2 rows"),
        ("let y: T1<f32, 2> = sum_axis(x, 0); x", "sum_axis(x, 0)", "T1<f32, 3>, but T1<f32, 2>"),
        ("transpose(x)", "transpose(x)", "T2<f32, 3, 2>, but T2<f32, 2, 3> is declared"),
        ("sum(reshape(x))", "reshape(x)", "type of reshape's result is not known"),
        ("softmax(x, 1)", "softmax(x, 1)", r"Write softmax\(value\)"),
        ("x = x + 1.0; x", "x", "cannot assign"),
        ("for _ in 0..9_000_000_000 { } x", "0..9_000_000_000", "limit of 150,000"),
        ("again(x)", "again(x)", "again uses itself"),
        ("x;", "x;", "no tensor"),
        ("relu(x", "", "syntax error"),
    ],
)
def test_other_rust_is_refused_at_its_span(body, culprit, message):
    text = f"{NEW}\nfn g(x: T2<f32, 2, 3>) -> T2<f32, 2, 3> {{ {body} }}"
    with pytest.raises(kl.KnokError, match=message) as caught:
        kl.from_knok(text + "\nfn again<T>(x: T) -> T { again(x) }")
    assert caught.value.path[0].text == culprit


def test_the_way_back_holds_weights_and_only_mlirs_own_dialects(tmp_path):
    table, w = normal(5, 4), normal(4, 4, seed=1)

    @kl.graph
    def type(ids: kl.i32[3], loop: kl.f32):
        return kl.softmax(kl.asarray(table)[ids] @ w)[:, ::2] * loop

    exported = type.export_knok(tmp_path / "my models")
    assert (
        exported.entry
        == f"""knok_build::compile_mlir_models!(
    type_ {{
        path: "{tmp_path}/my models/type_.mlir",
        function: "knok.type_",
        backend: Backend::LlvmCpu,
        inputs: [ids: T1<i32, 3>, loop_: T0<f32>],
        outputs: [T2<f32, 3, 2>, T0<i32>], // the last is i32::MAX unless an index was out of range
    }},
);"""
    )
    assert not re.search(r"iree|util\.|stream\.", exported.path.read_text())
    result, status = kl.from_mlir(exported.path)([4, 0, 1], 2)
    kl.assert_close(result, type.reference([4, 0, 1], 2))
    assert status == 2**31 - 1

    @kl.graph
    def totals(x: kl.f32[3]):
        return kl.cumsum(x)

    with pytest.raises(kl.CompileError, match=r"cumsum needs .* which knok cannot read"):
        totals.export_knok(tmp_path)

    @kl.graph
    def chosen(x: kl.f32[2]):
        return kl.cond(x[0] > 0, lambda: x + 1, lambda: x) * 2

    assert kl.from_mlir(chosen.export_knok(tmp_path).path)([1, 2]).tolist() == [4, 6]
