import type { Profile, Ranges, Source } from "./document";

/** The share of a call's time that any set of ops takes. */
export class Heat {
  /** For each op number, the seconds of all the ops before it. */
  private readonly before = [0];

  constructor({ heat = [] }: Profile) {
    let total = 0;
    for (const [op, seconds] of heat) {
      while (this.before.length <= op) this.before.push(total);
      total += seconds;
      this.before.push(total);
    }
  }

  share(ops: Ranges): number {
    const whole = this.before.at(-1) ?? 0;
    let seconds = 0;
    for (const [place, bound] of ops.entries()) {
      seconds += (place % 2 ? 1 : -1) * (this.before[bound] ?? whole);
    }
    return whole && seconds / whole;
  }
}

/** Nothing, for a share too small to matter. */
export const percent = (share: number) => (share < 0.005 ? "" : `${Math.round(100 * share)}%`);

/** All that any of these cover. */
export function union(all: Ranges[]): Ranges {
  const runs = all.flatMap((ops) => ops.flatMap((n, k) => (k % 2 ? [] : [[n, ops[k + 1] ?? n]])));
  const merged: Ranges = [];
  for (const [start = 0, stop = 0] of runs.sort((a, b) => (a[0] ?? 0) - (b[0] ?? 0))) {
    const last = merged.at(-1) ?? -1;
    if (start > last) merged.push(start, stop);
    else merged[merged.length - 1] = Math.max(last, stop);
  }
  return merged;
}

/** Each line's share, with that of the calls on it. */
export function lineShares({ spans }: Source, heat: Heat): [number, number][] {
  const lines = [...Map.groupBy(spans, ({ at }) => at[0])];
  return lines.map(([line, own]) => [line, heat.share(union(own.map(({ ops }) => ops)))]);
}
