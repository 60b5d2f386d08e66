"""compare, sweep and tune. No test depends on which variant is faster."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import normal

import knok_lab as kl
from knok_lab.analysis import contest, tuner
from knok_lab.experiments import sweep as sweeping
from knok_lab.runtime.timing import Samples


def layer(dtype=kl.f32):
    @kl.graph
    def layer(x: dtype["B", 24], w: dtype[24, 24] = kl.inputs.normal()):
        return kl.softmax(x @ w).reshape(-1, 2, 24)

    return layer


def rounds(*medians):
    return contest.Rounds(tuple(Samples((median,)) for median in medians))


def test_a_difference_is_beyond_noise_only_if_the_rounds_agree_and_it_is_not_tiny():
    base = rounds(*[10] * 9)
    assert rounds(*[5] * 8, 11).against(base) == (2, True)
    assert rounds(*[5] * 7, 11, 11).against(base) == (2, False)
    assert not rounds(*[9.9] * 9).against(base)[1]


def test_compare_shows_types_targets_and_edits_side_by_side():
    first = layer().specialize(B=4)
    edited = first.stage().replace("arith.divf", "arith.mulf").resume()
    result = kl.compare(first, first.to("vmvx"), half=layer(kl.f16).specialize(B=4), edited=edited)
    same, other_target, half, wrong = result
    assert [own.name for own in result] == ["layer cpu", "layer vmvx", "half", "edited"]
    assert other_target.error < 1e-5 < half.error < 1e-2 < wrong.error and same.speedup == 1
    assert "f16[4, 24]" in half.diff and "arith.mulf" in wrong.diff and not same.diff
    assert same.kernels == 2 and same.peak_bytes == 2 * 4 * 24 * 4
    assert "middle half" in repr(result) and "<details>" in result._repr_html_()


def test_compare_takes_inputs_and_leaves_them_alone():
    @kl.graph
    def double(x: kl.InOut[kl.f32[4]]):
        x += x

    x = normal(4)
    assert [own.error for own in kl.compare(double, double, inputs=[x])] == [0, 0]
    assert np.array_equal(x, normal(4))
    with pytest.raises(kl.ArgumentError, match="two or more"):
        kl.compare(double)


def test_a_sweep_gives_rows_for_pandas_and_a_failed_point_is_a_row():
    result = kl.sweep(layer(), B=[2, 3], target=["cpu", "nowhere"], progress=False)
    frame = pd.DataFrame(result)
    assert frame[["B", "target"]].values.tolist() == [
        [2, "cpu"],
        [2, "nowhere"],
        [3, "cpu"],
        [3, "nowhere"],
    ]
    assert frame.seconds[0] > 0 and frame.matches[0] and frame.seconds[1:].isna().all()
    assert "unknown target" in frame.error[1] and "reshape" in frame.error[2]
    assert "image/png" in result._repr_html_() and "unknown target" in repr(result)
    with pytest.raises(kl.OptionError, match="unknown axis 'N'"):
        kl.sweep(layer(), N=[1])
    with pytest.raises(kl.LimitError):
        kl.sweep(layer(), B=itertools.count())


def test_interrupting_a_sweep_keeps_the_finished_rows(monkeypatch):
    def measure(point, real=sweeping._measure):
        if point.plan.sizes["B"] == 4:
            raise KeyboardInterrupt
        return real(point)

    monkeypatch.setattr(sweeping, "_measure", measure)
    result = kl.sweep(layer(), B=[2, 4, 6], progress=False)
    assert [row["B"] for row in result] == [2] and "after 1 of 3" in repr(result)


def expect_timings_apart(result):
    assert [row["error"] for row in result] == [None] * 4 and all(row["matches"] for row in result)
    spans = sorted((row["timed_from"], row["timed_until"]) for row in result)
    assert all(a[1] <= b[0] for a, b in itertools.pairwise(spans))


def test_a_sweep_on_threads_and_on_a_dask_cluster():
    grid = {"B": [2, 4], "flags": ["", "--iree-opt-level=O1"], "progress": False}
    with ThreadPoolExecutor(4) as threads:
        expect_timings_apart(kl.sweep(layer(), executor=threads, **grid))
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        expect_timings_apart(kl.sweep(layer(), executor=client.get_executor(), **grid))


def test_tune_remembers_the_winner_for_an_equal_graph(monkeypatch, tmp_path):
    monkeypatch.setenv("KNOK_LAB_CACHE", str(tmp_path))
    graph = layer().specialize(B=6)
    wanted = replace(graph.job({}, {}).instance.program.choices, is_threaded=False)

    def rigged(entries, _):
        return [rounds(*[1 if own.choices == wanted else 2] * 9) for own, _ in entries]

    monkeypatch.setattr(tuner, "contest", rigged)
    tuning = graph.tune(budget=600)
    assert (tuning.winner, tuning.speedup, len(tuning.seconds)) == (wanted, 2, 4)
    for tuned in (graph, layer().specialize(B=6)):
        assert tuned.job({}, {}).instance.program.choices == wanted and tuned.check().passed


def test_tune_stops_at_its_budget():
    tuning = layer().tune(normal(2, 24), budget=0)
    assert (len(tuning.seconds), tuning.untried) == (1, 3) and "did not fit" in repr(tuning)
