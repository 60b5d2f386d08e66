"""What users see after a mistake. The messages are in snapshots/errors.txt."""

import traceback

import pytest

import knok_lab as kl

G = "def g(x: f32[2, 3], n: i32[3]):\n    "
CELLS = {
    "syntax": "def g(x: f32[4])\n    return x",
    "indentation": G + "y = x\n      return y",
    "empty cell": "",
    "only a comment": "# soon",
    "no graph": "def g(x):\n    return x",
    "untyped parameter": "def g(x: f32[4], scale):\n    return x",
    "bad size": "def g(x: f32[-1]):\n    return x",
    "rank too high": "def g(x: f32[1, 1, 1, 1, 1, 1, 1]):\n    return x",
    "unknown type": "def g(x: f33[4]):\n    return x",
    "bad default": "def g(x: f32[4] = [1, 2]):\n    return x",
    "matmul": "def g(h: f32[64, 128], w2: f32[256, 10]):\n    return h @ w2",
    "broadcast": G + "return x + x.T",
    "tabs and accents": "def g(größe: f32[2, 3]):\n\té = 1; return größe + größe.T",
    "element types": G + "return x * n",
    "float with integers": G + "return n * 0.5",
    "integer division": G + "return n / 2",
    "integer mean": G + "return mean(n)",
    "declared shape": "def g(x: f32[2, 3]) -> f32[3, 2]:\n    return x",
    "declared type": "def g(x: f32[2]) -> f32[2]:\n    return x > 0",
    "declared count": "def g(x: f32[2]) -> f32[2]:\n    return x, x",
    "no result": G + "y = x",
    "unknown name": G + "return sofmax(x)",
    "unknown method": G + "return x.reshap(6)",
    "unknown argument": G + "return sum(x, dim=1)",
    "unsupported NumPy": G + "return np.sort(x)",
    "math on a tensor": "import math\n" + G + "return math.exp(x)",
    "recursion": G + "return g(x, n)",
    "helper recursion": "def h(x):\n    return h(x)\n" + G + "return h(x)",
    "if": G + "if sum(x) > 0:\n        return x\n    return -x",
    "in a helper": "def h(y):\n    return y @ y\n" + G + "return h(x)",
    "call argument": "def h(y: f32[4]):\n    return y\n" + G + "return h(x)",
    "ambiguous max": G + "return max(x, 0)",
    "axis": G + "return softmax(x, axis=2)",
    "reshape": G + "return x.reshape(4, -1)",
    "assignment": G + "x[0] = 1\n    return x",
    "known index": G + "return x[2]",
    "mask": G + "return x[x > 0]",
    "index at run time": "def g(x: f32[3], ids: i32[2] = [0, 3]):\n    return x[ids]",
    "einsum": G + "return einsum('ij,ij->k', x, x)",
    "conv": "def g(x: f32[1, 8, 8, 3], k: f32[3, 3, 4, 8]):\n    return conv2d(x, k)",
    "Out never written": "def g(x: f32[2], y: Out[f32[2]]):\n    return x",
    "Out partly written": "def g(x: f32[2], y: Out[f32[2]]):\n    y[0] = 1",
    "Out read first": "def g(x: f32[2], y: Out[f32[2]]):\n    y += x",
    "Out rebound": "def g(x: f32[2], y: Out[f32[2]]):\n    y = x + 1",
    "write of another shape": "def g(x: f32[3], y: Out[f32[2]]):\n    y[...] = x",
    "input for a writable": "def h(y: InOut[f32[2, 3]]):\n    y += 1\n" + G + "h(x, name='first')",
    "one tensor written twice": "def h(a: Out[f32], b: Out[f32]):\n    a[...] = b[...] = 1\n"
    + G
    + "z = zeros(())\n    h(z, z)",
    "write in a loop": """def g(y: InOut[f32]):
    def step(i, c):
        y[...] = c
    fori_loop(0, 3, step, 1.0)""",
    "named call": """def h(t: f32[3], i: i32):
    return t[i]
def g(t: f32[3], i: i32 = 2):
    return h(t, i, name='fine') + h(t, i + 1, name='beyond')""",
    "carry changes": G + "return scan(lambda c, row: (c + row, None), 0.0, x)",
    "scan lengths": G + "return scan(lambda c, _: (c, None), 0.0, (x, n))",
    "scan result": G + "return scan(lambda c, _: c, 0.0, x)",
    "branches differ": G + "return cond(n[0] > 0, lambda: x, lambda: x[0])",
    "cond on many": G + "return cond(n > 0, lambda: x, lambda: -x)",
    "gradient of many": G + "return x * 2\nd = grad(g)",
    "gradient by integers": G + "return sum(x)\nd = grad(g, wrt='n')",
    "gradient by nothing": G + "return sum(x)\nd = grad(g, wrt='y')",
    "guessed size": "def g(x: f32['B']):\n    return x.reshape(3, -1)",
}
OPTIONS = [
    *(
        "--taget cpu",
        "--target tpu",
        "--target",
        "--show grahp",
        "--entry h",
        "--dim B",
        "--dim B=2",
    ),
    *("-o 1x", "-o y --no-run", "--flag=--iree-opt-levle=O2", "'unclosed"),
]


def shown_error(notebook, code, options=""):
    with pytest.raises(kl.KnokError) as raised:
        notebook.graph(code, options)
    return "\n".join(raised.value._render_traceback_())


def test_messages(notebook, snapshot):
    shown = {}
    for title, code in CELLS.items():
        notebook.shell.user_ns.pop("g", None)
        shown[title] = shown_error(notebook, code)
    shown |= {options: shown_error(notebook, G + "return x", options) for options in OPTIONS}
    snapshot("snapshots/errors.txt", "".join(f"# {k}\n{text}\n\n" for k, text in shown.items()))


def test_ipython_shows_no_frames(notebook, capsys):
    result = notebook.shell.run_cell(f"%%knok_graph\n{CELLS['matmul']}")
    assert not result.success
    assert capsys.readouterr().out.splitlines() == [
        "ShapeError: cannot multiply f32[64, 128] by f32[256, 10]",
        "  cell line 3 |     return h @ w2",
        "              |            ^^^^^^",
        "  h has 128 columns, but w2 has 256 rows.",
    ]


def test_a_script_sees_its_own_file_and_none_of_the_tracer():
    with pytest.raises(kl.ShapeError, match=r"test_errors.py line \d+ \| +return x @ x") as raised:

        @kl.graph
        def g(x: kl.f32[2, 3]):
            return x @ x

    assert len(traceback.extract_tb(raised.tb)) == 2
