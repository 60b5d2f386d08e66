"""Arguments and carries are updated in place, and a call that fails leaves no trace.

SEEDS=1000:3000 searches for longer.
"""

import os
import random
import tracemalloc

import numpy as np
import pytest
from helpers import LAYOUTS, graph_for, normal, program_of, run_on_irees_runtime

import knok_lab as kl
from knok_lab import InOut, Out, f16, f32, i32
from knok_lab.frontends.cell import run_cell
from knok_lab.schedule.plan import Copy, Launch, Save, walk

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:24").split(":")))
ROWS, COLUMNS = 4096, 96


def moved_elements(graph):
    """What the plan's steps write in one call, copies and saved values included."""
    plan, total = program_of(graph).plan, 0
    for step, repeats in walk(plan.schedule.steps):
        if isinstance(step, Launch):
            total += repeats * plan.kernels[step.kernel].formula.size
        elif isinstance(step, Copy):
            total += repeats * plan.schedule.buffers[step.source].type.size
        elif isinstance(step, Save):
            parts = 1 if step.starts is None else plan.schedule.buffers[step.starts].type.size
            total += repeats * parts * step.length
    return total


def set_row(m, table, i, row):
    table[i] = row


def set_fixed_row(m, table, i, row):
    table[7] = row


def add_to_row(m, table, i, row):
    table[i] += row


def swap_with_row(m, table, i, row):
    old = table[i] * 1
    table[i] = row
    return old + table[i + 1]


def set_two_rows_then_look_up(m, table, i, row):
    table[i] = row
    table[3:5, 1::2] = 2
    return row[table[i, 0].astype(np.int32) + i]


def set_rows_in_a_loop(m, table, i, row):
    if m is np:
        table[i : i + 3] = row
    else:
        table[...] = m.fori_loop(0, 3, lambda k, t: t.at[i + k.astype(i32)].set(row), table)


def set_row_in_a_branch(m, table, i, row):
    if m is np:
        table[i] = row
    else:
        table[...] = m.cond(i > 0, lambda: table.at[i].set(row), lambda: table)


@pytest.mark.parametrize("dtype", [f32, f16], ids=str)
@pytest.mark.parametrize(
    "change",
    [
        *(set_row, set_fixed_row, add_to_row, swap_with_row),
        *(set_two_rows_then_look_up, set_rows_in_a_loop, set_row_in_a_branch),
    ],
)
def test_writing_a_row_costs_a_row(change, dtype):
    @kl.graph
    def g(table: InOut[dtype[ROWS, COLUMNS]], i: i32, row: dtype[COLUMNS]):
        return change(kl, table, i, row)

    start, row = normal(ROWS, COLUMNS, dtype=dtype), abs(normal(COLUMNS, seed=1, dtype=dtype))
    expected, array, variable = start.copy(), start.copy(), kl.Variable(start)
    returned = change(np, expected, 5, row)
    for table in (array, variable):
        np.testing.assert_array_equal(g(table, 5, row), returned)
        np.testing.assert_array_equal(table, expected)
    assert moved_elements(g) < 20 * COLUMNS
    tracemalloc.start()
    g(array, 5, row), g(variable, 5, row)
    assert tracemalloc.get_traced_memory()[1] < start.nbytes / 8
    tracemalloc.stop()


def test_a_cache_is_written_along_a_later_axis(tmp_path):
    @kl.graph
    def append(cache: InOut[f32[3, 500, 16]], place: i32, new: f32[3, 16]):
        cache[:, place] = new
        cache[:, place + 1] = new * 2

    cache, new = np.memmap(tmp_path / "cache", np.float32, "w+", shape=(3, 500, 16)), normal(3, 16)
    append(cache, 7, new)
    assert (cache[:, 7] == new).all() and (cache[:, 8] == 2 * new).all()
    assert np.count_nonzero(cache) == 2 * new.size and moved_elements(append) < 10 * new.size
    with pytest.raises(kl.RangeError):
        append(cache, 499, new)
    assert not cache[:, 499].any()


@pytest.mark.parametrize("size", [5, 1003, 20_000_003])
@pytest.mark.parametrize("hold", [np.array, kl.Variable])
def test_whole_arguments_are_updated(size, hold):
    @kl.graph
    def g(a: InOut[f32[size]], b: InOut[f32[size]], c: Out[f32[size]]):
        old = a + 0
        c[...] = a[::-1]
        a[...] = b
        b += old

    first, second = np.arange(size, dtype=np.float32), np.ones(size, np.float32)
    a, b, c = hold(first), hold(second), hold(second)
    g(a, b, c)
    for actual, expected in ((a, second), (b, first + 1), (c, first[::-1])):
        assert np.array_equal(actual, expected)


def test_a_short_update_needs_no_memory():
    @kl.graph
    def g(w: InOut[f32[300, 301]], y: Out[f32[300, 301]], x: f32[300, 301]):
        y[...] = kl.softmax(x)
        w -= 0.5 * x

    assert program_of(g).plan.schedule.reserved_bytes == 0


@pytest.mark.parametrize("layout", sorted(LAYOUTS.keys() - {"read-only"}))
def test_a_read_argument_that_overlaps_a_written_one_sees_the_old_values(layout):
    @kl.graph
    def g(y: InOut[f32[50_000]], x: f32[49_999]):
        y[1:] = x * 2

    start = normal(50_000)
    y = LAYOUTS[layout](start)
    g(y, y[:-1])
    assert np.array_equal(y, np.concatenate([start[:1], start[:-1] * 2]))


def test_a_variable_may_be_both_read_and_written():
    @kl.graph
    def g(y: InOut[f32[1000]], x: f32[1000]):
        y += x[::-1]

    start = normal(1000)
    g(variable := kl.Variable(start), variable)
    assert np.array_equal(variable, start + start[::-1])


def test_a_loop_updates_its_carry_in_place():
    def fill(x):
        return kl.fori_loop(0, ROWS, lambda i, t: t.at[i].set(t[i - 1] + x), kl.zeros((ROWS, 8)))

    graph = graph_for(fill, x := np.ones(8, np.float32))
    assert np.array_equal(graph(x), np.arange(1, ROWS + 1)[:, None] * x)
    assert moved_elements(graph) < 5 * ROWS * 8


EXPRESSIONS = (
    *("{x} + {y}", "{x} * 3 - 1", "{x}[::-1] + {y}", "{x}", "{x} - {x}.max(1, keepdims=True)"),
    *("{x}.at[{i}].set({y}[{j}])", "{x}.at[{i}].add({y}[0])", "{x}.at[:, {i}].set({y}[:, {j}])"),
    *("{x}.at[1].set({y}[2] + {x}[1])", "{x}.at[1:].set({x}[:-1])", "{x}.at[::4, 1:3].set(7)"),
    *("{x}.at[ids].set({y}[ids[::-1]])", "{x}.at[ids].add(1)", "{x} + {y} @ {y}.T @ {x} % 5"),
    *(
        "concat([{x}[2:], {y}[:2]])",
        "cumsum({x}, 0).astype(i32)",
        "kept({x}, {y}, {i}.astype(i32))[{k}]",
    ),
    "{x}.reshape(-1).at[{i}].set(9).reshape({x}.shape)",
)


def random_lines(generator, names, indices, depth):
    """Statements that give new values to `names`."""
    lines = []
    for _ in range(generator.randint(1, 4 - depth)):
        x, y = generator.choice(names), generator.choice(names)
        kind = generator.choice(["plain"] * 3 + ["loop", "scan", "branch"] * (depth < 2))
        both, counter = f"p{depth}, q{depth}", f"n{depth}"
        if kind == "plain":
            i, j = generator.choice(indices), generator.choice(indices)
            value = generator.choice(EXPRESSIONS).format(x=x, y=y, i=i, j=j, k=len(lines) % 2)
            lines.append(f"{generator.choice([x, x, y])} = {value}")
            continue

        def body(head, more_indices, tail="", both=both):
            inner = random_lines(generator, both.split(", "), indices + more_indices, depth + 1)
            returned = generator.choice(
                [both, both, f"q{depth}, p{depth}", f"p{depth}, {names[0]}"]
            )
            return [head, *(f"    {line}" for line in inner), f"    return ({returned}){tail}"]

        unpack, steps = f"    {both} = carry", generator.choice([0, 1, 2, 3])
        if kind == "loop":
            head, *rest = body(f"def step({counter}, carry):", [counter])
            lines += [head, unpack, *rest, f"{x}, {y} = fori_loop(0, {steps}, step, ({x}, {y}))"]
        elif kind == "scan":
            head, *rest = body(f"def step(carry, {counter}):", [counter], f", p{depth}")
            call = f"scan(step, ({x}, {y}), ids, reverse={bool(steps % 2)})"
            lines += [head, unpack, *rest, f"({x}, {y}), stack = {call}", f"{y} = {y} + stack[1]"]
        else:
            lines += body(f"def yes({both}):", []) + body(f"def no({both}):", [])
            lines.append(f"{x}, {y} = cond({generator.choice(indices)} > 1, yes, no, {x}, {y})")
    return lines


def random_updates(seed):
    generator = random.Random(seed)
    type = f"i32[{generator.choice([5, 16, 67])}, {generator.choice([5, 32, 203])}]"
    lines = random_lines(generator, ["u", "v", "w"], ["i", "j"], 0)
    ending = [f"a[...] = {generator.choice('uuv')}", f"b[...] = {generator.choice('vvw')}"]
    ending.append(f"return {generator.choice(['c', 'w', 'u[0]'])}, {generator.choice('uvw')}[last]")
    return f"""
@graph(inline=False)
def kept(x: {type}, y: {type}, i: i32):
    return x.at[i].set(y[0]), y
def g(a: InOut[{type}], b: InOut[{type}], c: {type}, i: i32, j: i32, ids: i32[3], last: i32):
    u, v, w = a + 0, b + 0, c + 0
""" + "".join(f"    {line}\n" for line in lines + ending)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_updates_agree_with_the_reference_or_change_nothing(seed):
    print(source := random_updates(seed))
    graph = run_cell(source, {}, "cpu").entry("g")
    shape = graph.ir.parameters[0].type.shape
    a, b, c = np.random.default_rng(seed).integers(-9, 9, (3, *shape), np.int32)
    for hold, i, last in ((np.array, 1, 0), (kl.Variable, 4, 2), (np.array, 3, 999)):
        rest = c.copy(), i, 2, [3, 0, 3], last
        ours, theirs = (hold(a), hold(b)), (a.copy(), b.copy())
        if last < len(a):
            np.testing.assert_equal(graph(*ours, *rest), graph.reference(*theirs, *rest))
        else:
            with pytest.raises(kl.RangeError):
                graph(*ours, *rest)
        np.testing.assert_equal([*map(np.asarray, ours), rest[0]], [*theirs, c])
    instance, arguments = graph.with_inputs((a, b, c, 4, 1, [1, 1, 2], 0), {})
    expected = instance.reference(arguments)
    np.testing.assert_equal(run_on_irees_runtime(instance, arguments), expected)
    np.testing.assert_equal(instance.reference(arguments), expected)
