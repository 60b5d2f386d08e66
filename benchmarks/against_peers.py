"""knok-lab beside its peers, with ordinary NumPy arrays in and out."""

import argparse
from statistics import geometric_mean

import numpy as np
from peers import CONTENDERS
from released import RELEASE, as_released
from rounds import Contenders
from workloads import OTHERS, THIRTEEN, all_cases

# knok_lab is imported only inside functions, since one contender's process loads the release.
OURS = "knok-lab"
PAUSE = 0.005  # seconds


def require_agreement(case, results):
    import knok_lab as kl

    tolerance = {"float16": 2e-2, "float64": 1e-9}.get(case.dtype, 1e-4)
    ours, *others = (each if isinstance(each, tuple) else (each,) for each in results.values())
    for theirs in others:
        for a, b in zip(ours, theirs, strict=True):
            kl.assert_close(a, b, rtol=tolerance, atol=tolerance * float(np.abs(b).max()))


def peak_shares(case, seconds):
    """Of the FLOP rate and of the bandwidth, counting only the arguments' and results' bytes."""
    from knok_lab.analysis.roofline import machine_peaks
    from knok_lab.schedule.costs import flops

    function, peaks = case.graph().ir, machine_peaks()
    moved = sum(value.type.nbytes for value in (*function.parameters, *function.results))
    rate = peaks.flops * 4 / max(4, np.dtype(case.dtype).itemsize)
    work = sum(map(flops, function.nodes))
    return f"{work / seconds / rate:.0%}", f"{moved / seconds / peaks.bandwidth(moved):.0%}"


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def main():
    from knok_lab.analysis.roofline import machine_peaks

    preparers = {OURS: CONTENDERS[OURS], RELEASE: as_released(CONTENDERS[OURS])} | CONTENDERS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names have one of these")
    parser.add_argument("--seed", type=int, default=0, help="for the drawn sizes")
    parser.add_argument("--without", action="append", default=[], choices=list(preparers)[1:])
    options = parser.parse_args()
    print(machine_peaks(), end="\n\n")
    names = [name for name in preparers if name not in options.without]
    contenders, peers = Contenders({name: preparers[name] for name in names}), names[1:]
    titles = [title for name in ("µs", *peers) for title in (name, "paused")]
    print_row("Case", *titles, "FLOPs", "Bytes")
    print_row("---", *["--:"] * (len(titles) + 2))
    groups = {}
    for number, case in enumerate(all_cases(options.seed)):
        if options.words and not any(word in case.name for word in options.words):
            continue
        require_agreement(case, contenders.prepare(number, options.seed))
        timings = contenders.seconds(), contenders.seconds(PAUSE)
        ratios = [seconds[peer] / seconds[OURS] for peer in peers for seconds in timings]
        group = "the 13" if case in THIRTEEN else "the next 7" if case in OTHERS else "drawn sizes"
        for title in (group, "all"):
            groups.setdefault(title, []).append(ratios)
        ours = (f"{seconds[OURS] * 1e6:,.1f}" for seconds in timings)
        shares = peak_shares(case, timings[0][OURS])
        print_row(case.name, *ours, *(f"{ratio:.2f}" for ratio in ratios), *shares)
    for title, rows in sorted(groups.items(), key=lambda pair: pair[0] == "all"):
        means = (f"**{geometric_mean(column):.2f}**" for column in zip(*rows, strict=True))
        print_row(f"**Geometric mean, {title}**", "", "", *means, "", "")


if __name__ == "__main__":
    main()
