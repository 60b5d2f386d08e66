"""knok-lab beside its peers, with ordinary NumPy arrays in and out."""

import argparse
from statistics import geometric_mean

import numpy as np
from peers import CONTENDERS
from rounds import Contenders
from workloads import OTHERS, THIRTEEN, all_cases

import knok_lab as kl
from knok_lab.analysis.roofline import machine_peaks
from knok_lab.schedule.costs import flops

OURS = "knok-lab"


def require_agreement(case, results):
    tolerance = {"float16": 2e-2, "float64": 1e-9}.get(case.dtype, 1e-4)
    ours, *others = (each if isinstance(each, tuple) else (each,) for each in results.values())
    for theirs in others:
        for a, b in zip(ours, theirs, strict=True):
            kl.assert_close(a, b, rtol=tolerance, atol=tolerance * float(np.abs(b).max()))


def peak_shares(case, seconds):
    """Of the FLOP rate and of the bandwidth, counting only the arguments' and results' bytes."""
    function, peaks = case.graph().ir, machine_peaks()
    moved = sum(value.type.nbytes for value in (*function.parameters, *function.results))
    rate = peaks.flops * 4 / max(4, np.dtype(case.dtype).itemsize)
    work = sum(map(flops, function.nodes))
    return f"{work / seconds / rate:.0%}", f"{moved / seconds / peaks.bandwidth(moved):.0%}"


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names have one of these")
    parser.add_argument("--seed", type=int, default=0, help="for the drawn sizes")
    parser.add_argument("--without", action="append", default=[], choices=list(CONTENDERS)[1:])
    options = parser.parse_args()
    print(machine_peaks(), end="\n\n")
    names = [name for name in CONTENDERS if name not in options.without]
    contenders, peers = Contenders({name: CONTENDERS[name] for name in names}), names[1:]
    print_row("Case", "µs", *peers, "FLOPs", "Bytes")
    print_row("---", *["--:"] * (len(peers) + 3))
    groups = {}
    for number, case in enumerate(all_cases(options.seed)):
        if not options.words or any(word in case.name for word in options.words):
            require_agreement(case, contenders.prepare(number, options.seed))
            seconds = contenders.seconds()
            ratios = [seconds[peer] / seconds[OURS] for peer in peers]
            group = (
                "the 13" if case in THIRTEEN else "the next 7" if case in OTHERS else "drawn sizes"
            )
            for title in (group, "all"):
                groups.setdefault(title, []).append(ratios)
            shares = peak_shares(case, seconds[OURS])
            print_row(
                case.name, f"{seconds[OURS] * 1e6:,.1f}", *(f"{r:.2f}" for r in ratios), *shares
            )
    for title, rows in sorted(groups.items(), key=lambda pair: pair[0] == "all"):
        means = (f"**{geometric_mean(column):.2f}**" for column in zip(*rows, strict=True))
        print_row(f"**Geometric mean, {title}**", "", *means, "", "")


if __name__ == "__main__":
    main()
