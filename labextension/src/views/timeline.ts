import type { Link, Profile, Timeline } from "../document";
import { button, element } from "../dom";
import { union } from "../heat";
import { lights, setLight } from "../links";
import type { Context, View } from "../view";
import { kernelColour } from "./kernels";

const [ZOOM_STEP, LARGEST_ZOOM] = [3, 729];

const timeText = (seconds: number) =>
  seconds < 1e-3 ? `${(seconds * 1e6).toPrecision(3)} µs` : `${(seconds * 1e3).toPrecision(3)} ms`;

/** One call: a track for each thread, with a bar for each kernel that it worked on. */
export function timelineView(
  context: Context,
  { rows, totals }: Profile,
  timeline: Timeline,
): View {
  const end = timeline.events.reduce((most, [, start, time]) => Math.max(most, start + time), 0);
  const byNumber = new Map(rows.flatMap((row) => row.link.kernels.map((n) => [n, row] as const)));
  const groups = totals?.kernel ?? []; // equal kernels get one colour
  const groupOf = new Map(groups.flatMap(({ link }, k) => link.kernels.map((n) => [n, k + 1])));
  const tracks = timeline.threads.map((name) =>
    element("div", "knok-track", element("span", "", name)),
  );
  const links: Link[] = [];
  const bars = timeline.events.map(([thread, start, seconds, kernels]) => {
    const own = kernels.flatMap((number) => byNumber.get(number) ?? []);
    const link = { ops: union(own.map((row) => row.link.ops)), kernels };
    const bar = element("i", "", own[0]?.name.replace(/^.*: /, "") ?? "");
    bar.title = `${own.map(({ name }) => name).join(", ")}\n${timeText(seconds)}`;
    [bar.style.left, bar.style.width] = [`${(100 * start) / end}%`, `${(100 * seconds) / end}%`];
    bar.style.background = kernelColour(groupOf.get(kernels[0] ?? 0) ?? 1);
    bar.addEventListener("click", () => context.select({ link, isKernel: true }, scroller));
    tracks[thread]?.append(bar);
    links.push(link);
    return bar;
  });
  const sheet = element("div", "", ...tracks);
  const scroller = element("div", "knok-tracks", sheet);
  let zoom = 1;
  const zoomBy = (factor: number) => {
    const middle = (scroller.scrollLeft + scroller.clientWidth / 2) / scroller.scrollWidth;
    zoom = Math.min(LARGEST_ZOOM, Math.max(1, zoom * factor));
    sheet.style.width = `${100 * zoom}%`;
    scroller.scrollLeft = middle * scroller.scrollWidth - scroller.clientWidth / 2;
  };
  const tools = element(
    "div",
    "knok-toolbar",
    element("span", "knok-faint", `0 to ${timeText(end)}. ${timeline.remark}`),
    button("−", "Zoom out", () => zoomBy(1 / ZOOM_STEP)),
    button("+", "Zoom in", () => zoomBy(ZOOM_STEP)),
  );
  return {
    node: element("div", "knok-column", tools, scroller),
    light(selection) {
      const lit = lights(links, selection);
      for (const [place, bar] of bars.entries()) setLight(bar, lit[place]);
      scroller.classList.toggle("knok-has-selection", lit.some(Boolean));
    },
  };
}
