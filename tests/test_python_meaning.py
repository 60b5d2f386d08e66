"""Python in a graph means what it does in NumPy, or is refused."""

import random
import sys
import textwrap
import threading

import numpy as np
import pytest

import knok_lab as kl
from knok_lab import f32

HEAD = "def g(x: f32[4, 3], y: InOut[f32[4, 3]]):\n"
CENTRE = "def centre(h):\n    h -= h.mean()\n"
LOST = {
    "rows of a written parameter": ("", "for row in y:\n    row *= 2", "row *= 2"),
    "slices of one": ("", "for p in [y[:2], y[2:]]:\n    p -= 0.5", "p -= 0.5"),
    "slices of an input": ("", "for p in [x[:2], x[2:]]:\n    p -= 0.5\nreturn x", "p -= 0.5"),
    "a view of a view": ("", "v = y.T[0].reshape(2, 2)\nv **= 2", "v **= 2"),
    "a helper": (CENTRE, "centre(x)\nreturn x * 2", "h -= h.mean()"),
    "a helper of two steps": (CENTRE + "    h /= h.std()\n", "centre(x)\nreturn x", "h -= "),
    "another name": ("", "h = x + 1\nalias = h\nalias += 1\ny[...] = h", "alias += 1"),
    "in a loop's body": (
        CENTRE + "def step(i, c):\n    centre(c)\n    return c\n",
        "return fori_loop(0, 2, step, x)",
        "h -= h.mean()",
    ),
    "under grad": (
        CENTRE + "def loss(w):\n    centre(w)\n    return sum(w * w)\n",
        "return grad(loss)(x)",
        "h -= h.mean()",
    ),
}


@pytest.mark.parametrize("name", LOST)
def test_a_lost_update_is_refused_at_its_line(notebook, name):
    helpers, body, line = LOST[name]
    with pytest.raises(kl.SourceError, match="this update is lost") as raised:
        notebook.graph(helpers + HEAD + textwrap.indent(body, "    "))
    assert line in raised.value.path[0].line_text


KEPT = {
    "a last step in a loop": "t = x[0]\nfor _ in range(3):\n    y += t\n    t = t + 0\n    t += 1",
    "from a copy": "t = x.copy()\ny += t\nt += 1\ny += x",
    "parts of a parameter": "y[0] += 1\ny[...] *= 2\ny[...] = x\ny[1:, 0] -= x[1:, 1]",
    "a helper that returns it": "def f(h):\n    h *= 2\n    return h\ny[...] = f(x + 1)",
    "items of a list": "p = [x + 1, x + 2]\np[0] += 1\ny[...] = p[0] * p[1]",
}


@pytest.mark.parametrize("name", KEPT)
def test_an_update_that_loses_nothing_gives_numpys_result(notebook, name):
    body = textwrap.indent(KEPT[name], "    ")
    notebook.graph(HEAD + body)
    notebook.run("def plain(x, y):\n" + body)
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    ours, numpys = x * 3, x * 3
    notebook["g"].reference(x, ours)
    notebook["plain"](x.copy(), numpys)
    np.testing.assert_array_equal(ours, numpys)


def test_a_clock_may_start_from_an_input_that_is_read_after_the_loop(notebook):
    notebook.graph("""def g(x: f32, start: f32):
    t = start
    for _ in range(3):
        x = x + t
        t += 1
    return x - start""")
    assert notebook["g"].reference(0, 10) == 23


@pytest.mark.parametrize("size", ["3", "'B'"])
@pytest.mark.parametrize(
    "draw",
    [
        "np.random.rand(3)",
        "np.random.seed(0) or np.random.normal(size=3)",
        "randn(3)",
        "random.random()",
        "random.gauss(0, 1)",
        "noise()",
        "list(map(np.random.rand, [3]))[0]",
        "stats.norm.rvs(size=3)",
        "np.random.default_rng().normal(size=3)",
        "np.random.RandomState(seed=None).rand()",
        "random.Random().random()",
    ],
)
def test_a_draw_from_a_global_generator_is_refused_at_its_line(notebook, draw, size):
    notebook.run(
        "import functools, random\nfrom numpy.random import randn\nfrom scipy import stats"
    )
    notebook.run("noise = functools.partial(np.random.normal, size=3)")
    with pytest.raises(kl.SourceError, match=r"(?s)cannot draw from.*as an argument") as raised:
        notebook.graph(f"def g(x: f32[{size}]):\n    return x + ({draw})")
    assert raised.value.path[0].line == 3
    assert np.random.rand() != np.random.rand()


def test_another_thread_may_draw_while_a_graph_is_traced():
    drawn = []

    @kl.graph
    def g(x: f32):
        thread = threading.Thread(target=lambda: drawn.extend([random.random(), np.random.rand()]))
        thread.start()
        thread.join()
        return x + random.Random(0).random()

    assert len(drawn) == 2 and g.reference(0) == np.float32(random.Random(0).random())


SURROUNDINGS = """
import dataclasses, enum, functools, itertools, threading, typing
import settings
from settings import scaled

factor = 2.0
rng = np.random.default_rng(0)
counter, calls = iter([1, 2, 3]), []
class Base:
    offset = 1.0
    def get(self): return self.offset * factor
class Config(Base):
    __slots__ = ()
    table = np.array([5.0])
    def get(self): return super().get() + 1
    def __call__(self): return factor
    twice = property(lambda self: 2 * factor)
    @classmethod
    def first(cls): return cls.table[0]
    @staticmethod
    def static(): return factor
    def unused(self): return never_defined
@dataclasses.dataclass(frozen=True)
class Options:
    rate: float = 3.0
    lock: object = dataclasses.field(default_factory=threading.Lock)
    def value(self): return dataclasses.replace(self, rate=self.rate * factor).rate
class Pair(typing.NamedTuple):
    w: np.ndarray
    def total(self): return self.w.sum() * factor
class Mode(enum.Enum):
    FAST = 7
config, options, pair = Config(), Options(), Pair(np.ones(3))
bound = config.get
def times(a): return a[0] * factor
partial = functools.partial(times, Config.table)
by_name = {"f": lambda: factor}
"""
CHANGES = """
factor = Base.offset = settings.SCALE = settings.nested.SHIFT = -1.0
Config.table[:] = pair.w[:] = 0
Config.get = Config.static = None
rng.random(5)
"""
READS = {
    "Base.offset": 1,
    "config.table[0] + isinstance(config, Base)": 6,
    "config.get()": 3,
    "Config().get()": 3,
    "bound()": 3,
    "config()": 2,
    "config.twice": 4,
    "Config.first() + Config.static()": 7,
    "options.value() + Options().rate": 9,
    "pair.total()": 6,
    "Mode.FAST.value": 7,
    "partial()": 10,
    "by_name['f']()": 2,
    "settings.SCALE + settings.nested.SHIFT": 12,
    "getattr(settings, 'SCA' + 'LE')": 4,
    "scaled(2) + settings.scaled(1)": 12,
    "rng.random()": np.random.default_rng(0).random(),
    "next(counter)": 1,
    "calls.append(1) or len(calls)": 1,
}


@pytest.mark.parametrize("read", READS)
def test_every_size_sees_what_the_first_one_saw(notebook, read, tmp_path, monkeypatch):
    (tmp_path / "settings").mkdir()
    (tmp_path / "settings/nested.py").write_text("SHIFT = 8.0")
    module = "from . import nested\nSCALE = 4.0\ndef scaled(x): return x * SCALE"
    (tmp_path / "settings/__init__.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)
    notebook.run(SURROUNDINGS)
    del sys.modules["settings"], sys.modules["settings.nested"]
    notebook.graph(f"def g(x: f64['B']):\n    return x + ({read})")
    notebook.run(CHANGES)
    for size in (8, 1, 3):
        assert notebook["g"].reference(np.zeros(size)).tolist() == [READS[read]] * size


@pytest.mark.parametrize("start", ["", "from __future__ import annotations"])
def test_annotations_take_sizes_from_a_loop_or_an_enclosing_function(start, tmp_path):
    code = f"""{start}
import knok_lab as kl
graphs = []
for n in (1, 2):
    @kl.graph
    def in_a_loop(x: kl.f32[n]) -> kl.f32[n]: return -x
    graphs.append(in_a_loop)
def make(rows):
    for columns in (3, 4):
        @kl.graph(target="vmvx")
        def inner(x: kl.f32[rows, columns]) -> kl.f32[columns]: return later(x)
        graphs.append(inner)
make(5)
def later(x): return x.sum(0)
"""
    exec(code, names := {"__name__": "script"})
    shapes = [graph.ir.parameters[0].type.shape for graph in names["graphs"]]
    assert shapes == [(1,), (2,), (5, 3), (5, 4)]
