import type { Kernel, Profile } from "../document";
import { element, factTable, scrollWithin } from "../dom";
import { lights, selectionOf, setLight } from "../links";
import { PYTHON } from "../syntax";
import { type Context, lazy, type View } from "../view";
import { coloured } from "./code";
import { choiceList } from "./list";
import { workgroupMap } from "./workgroups";

// From Okabe and Ito's palette, darkened to carry white digits. A number always goes with them.
const COLOURS = ["#0072b2", "#b87400", "#008561", "#b0558a", "#2d8bb8", "#c25400", "#7a7a20"];

export const kernelColour = (number: number) => COLOURS[(number - 1) % COLOURS.length] as string;

export function kernelBadge(number: number): HTMLElement {
  const made = element("span", "knok-number-badge", String(number));
  made.style.background = kernelColour(number);
  return made;
}

/** Each kernel's time as a share of the slowest one's. */
export function shares(profile?: Profile): Map<number, number> {
  const rows = profile?.rows ?? [];
  const longest = rows.reduce((most, { seconds }) => Math.max(most, seconds), 1e-12);
  return new Map(
    rows.flatMap((row) => row.link.kernels.map((n) => [n, row.seconds / longest] as const)),
  );
}

function loopTable({ loops, summed, tiles }: Kernel): HTMLElement {
  const row = (name: string, cell: "th" | "td", values: (string | number)[]) =>
    element("tr", "", element("th", "", name), ...values.map((v) => element(cell, "", String(v))));
  const names = loops.map((_, loop) => `d${loop}${summed.includes(loop) ? " Σ" : ""}`);
  const made = element(
    "table",
    "knok-table",
    row("loop", "th", names),
    row("length", "td", loops),
    ...tiles.map(([level, sizes]) =>
      row(
        `${level} tile`,
        "td",
        sizes.map((size) => size || "·"),
      ),
    ),
  );
  made.title = "Σ marks a loop that is reduced, and · one that is not split at that level";
  return made;
}

/** The loops in Python. Each line is a link to the ops that it computes. */
function loopNest(context: Context, { nest = [], reason }: Kernel, from: HTMLElement): View {
  const rows = nest.map(({ text, link }) => {
    const row = element("div", "knok-line", ...coloured(PYTHON, text));
    row.addEventListener("click", () => context.select(selectionOf(link), from));
    return row;
  });
  const code = element("div", "knok-code", ...rows);
  return {
    node: element("div", "knok-nest", code, element("p", "", reason ?? "")),
    light(selection) {
      const links = nest.map(({ link }) => link);
      const lit = lights(links, selection?.isKernel ? undefined : selection);
      for (const [place, row] of rows.entries()) setLight(row, lit[place]);
    },
  };
}

function details(kernel: Kernel): HTMLElement[] {
  const parts = [factTable(kernel.facts)];
  if (kernel.loops.length) parts.push(loopTable(kernel));
  return [element("div", "", ...parts), ...(kernel.tile.length ? [workgroupMap(kernel)] : [])];
}

function kernelList(context: Context, kernels: Kernel[]): View {
  const detail = element("div", "knok-detail");
  let nest: View | undefined;
  const show = (place: number) => {
    const kernel = kernels[place] as Kernel;
    nest = kernel.nest && loopNest(context, kernel, detail);
    detail.replaceChildren(...(nest ? [nest.node] : []), ...details(kernel));
  };
  const items = kernels.map(({ number, name }) => [kernelBadge(number), name]);
  const list = choiceList(items, (place) => {
    show(place);
    context.select({ link: (kernels[place] as Kernel).link, isKernel: true }, list.node);
  });
  show(0);
  return {
    node: element("div", "knok-master", list.node, detail),
    light(selection, reveal) {
      const lit = lights(
        kernels.map(({ link }) => link),
        selection,
      );
      for (const [place, item] of list.buttons.entries()) setLight(item, lit[place]);
      const first = lit.findIndex(Boolean);
      if (reveal && first >= 0) {
        list.press(first);
        show(first);
        scrollWithin(list.node, list.buttons[first]);
      }
      nest?.light?.(selection, reveal);
    },
  };
}

export const kernelsView = (context: Context) =>
  lazy(context, "compiling", async () => {
    const kernels = await context.library.ask("kernels");
    if (kernels.length) return kernelList(context, kernels);
    return { node: element("div", "knok-empty", "There are no kernels to show.") };
  });
