import { NotSaved } from "../answers";
import type { Kernel } from "../document";
import { button, drawn, element } from "../dom";
import { type Heat, percent } from "../heat";
import { overlap } from "../links";
import { type Context, lazy, type View } from "../view";
import { kernelColour } from "./kernels";
import { FOLD_HANDLES, type Part, PictureView } from "./picture";

const MOST_BADGES = 3;

const bounds = (fold: string) => fold.split("-").map(Number) as [number, number];

function contains(outer: string, inner: string): boolean {
  const [[start, stop], [innerStart, innerStop]] = [bounds(outer), bounds(inner)];
  return start <= innerStart && innerStop <= stop;
}

/** A top corner of a box: by default, the right one. Unlike getBBox, this works outside the page. */
function corner(node: SVGGElement, side = Math.max): [number, number] {
  const points = [
    ...(node.querySelector("path")?.getAttribute("d") ?? "").matchAll(/([-\d.]+),([-\d.]+)/g),
  ];
  const [xs, ys] = [points.map((point) => Number(point[1])), points.map((p) => Number(p[2]))];
  return [side(...xs), Math.min(...ys)];
}

function badge(className: string, x: number, y: number, text: string): SVGElement {
  const made = drawn("g", { class: className, transform: `translate(${x} ${y})` });
  made.append(drawn("circle", { r: 7.5 }), drawn("text", { y: 3.2 }, text));
  return made;
}

/** Marks each box with the kernels that hold its ops. */
function overlay(parts: Part[], kernels: Kernel[]): void {
  for (const { node, mark } of parts) {
    for (const old of node.querySelectorAll(".knok-badge")) old.remove();
    const own = kernels.filter(({ link }) => overlap(link.ops, mark.link?.ops ?? []));
    node.style.setProperty("--knok-kernel-tint", own[0] ? kernelColour(own[0].number) : "");
    const [x, y] = corner(node);
    const shown = own.slice(0, own.length > MOST_BADGES ? MOST_BADGES - 1 : MOST_BADGES);
    const labels = shown.map(({ number }) => [String(number), kernelColour(number)]);
    if (shown.length < own.length) labels.push(["…", "#666"]);
    for (const [place, [label = "", fill = ""]] of labels.entries()) {
      const made = badge("knok-badge", x + 1, y + 16 * (place + (mark.fold ? 1 : 0)) + 2, label);
      made.style.setProperty("--knok-kernel", fill);
      node.append(made);
    }
  }
}

/** Colours each box, folded or not, by its share of the time. */
function showHeat(parts: Part[], heat: Heat): void {
  for (const { node, mark } of parts) {
    const share = heat.share(mark.link?.ops ?? []);
    if (!percent(share) || node.classList.contains("knok-hot")) continue;
    node.classList.add("knok-hot");
    node.style.setProperty("--knok-strength", `${8 + 42 * share}%`);
    const [x, y] = corner(node, Math.min);
    node.append(drawn("text", { class: "knok-share", x: x - 3, y: y + 14 }, percent(share)));
  }
}

/** The graph as written. Its calls and repeats open in place, and its kernels can be overlaid. */
function explorer(context: Context, startsOverlaid: boolean): Promise<View> {
  const { library } = context;
  const view = new PictureView(context);
  const problem = element("div", "knok-toast");
  let toggled: string[] = [];

  const attempt = async (work: () => Promise<unknown>) => {
    problem.replaceChildren(element("i", "knok-spinner"));
    await work().then(
      () => problem.replaceChildren(),
      (error: Error) => problem.replaceChildren(error.message),
    );
  };
  const drawOverlay = async () => {
    const isOn = toggle.ariaPressed === "true";
    const kernels = isOn ? await library.ask("kernels") : [];
    view.viewport.node.classList.toggle("knok-overlaid", isOn);
    overlay(view.parts, kernels);
  };
  const draw = async (folds: string[]) => {
    view.show(await library.ask("graph", folds.toSorted().join(",")));
    toggled = folds;
    for (const { node, mark } of view.parts) {
      if (mark.fold && mark.link) node.append(badge("knok-opener", ...corner(node), "+"));
      node.classList.toggle("knok-changed", overlap(mark.link?.ops ?? [], context.changed));
    }
    void context.heat.then((heat) => showHeat(view.parts, heat));
    view.light(context.selection, false);
  };
  const flip = ({ mark: { fold } }: Part) =>
    attempt(async () => {
      if (!fold) return;
      const others = toggled.filter((other) => !contains(fold, other));
      const own = toggled.includes(fold) ? [] : [fold];
      await draw([...others, ...own]).catch((error) => {
        if (!(error instanceof NotSaved)) throw error;
        // A saved card has pictures with one fold open at a time.
        return draw([...others.filter((other) => contains(other, fold)), ...own]);
      });
      const flipped = view.parts.find(({ mark }) => mark.fold === fold);
      if (flipped) view.point(flipped);
      await drawOverlay();
    });

  const toggle = button("Kernels", "Show which ops share a kernel", () => {
    toggle.ariaPressed = String(toggle.ariaPressed !== "true");
    void attempt(drawOverlay);
  });
  toggle.ariaPressed = String(startsOverlaid);
  view.bar.prepend(toggle);
  view.node.append(problem);
  const { node } = view.viewport;
  node.addEventListener("click", ({ target, detail }) => {
    const part = view.partAt(target);
    const isHandle = (target as Element).closest(FOLD_HANDLES);
    if (part && (isHandle ? detail < 2 : detail === 2 && part.mark.link)) void flip(part);
  });
  node.addEventListener("keydown", ({ key }) => {
    if (key === "Enter" && view.chosen) void flip(view.chosen);
  });
  return draw([]).then(() => {
    if (startsOverlaid) void attempt(drawOverlay);
    view.viewport.reveal([...node.querySelectorAll(".knok-changed")]);
    return view;
  });
}

export const graphView = (context: Context, startsOverlaid = false) =>
  lazy(context, "drawing", () => explorer(context, startsOverlaid));
