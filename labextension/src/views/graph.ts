import { NotSaved } from "../answers";
import type { Kernel, Profile } from "../document";
import { button, drawn, element } from "../dom";
import { overlap } from "../links";
import { type Context, lazy, type View } from "../view";
import { kernelColour, shares } from "./kernels";
import { FOLD_HANDLES, type Part, PictureView } from "./picture";

const MOST_BADGES = 3;

const bounds = (fold: string) => fold.split("-").map(Number) as [number, number];

function contains(outer: string, inner: string): boolean {
  const [[start, stop], [innerStart, innerStop]] = [bounds(outer), bounds(inner)];
  return start <= innerStart && innerStop <= stop;
}

/** The top right corner of a box. Unlike getBBox, this works outside the page. */
function corner(node: SVGGElement): [number, number] {
  const points = [
    ...(node.querySelector("path")?.getAttribute("d") ?? "").matchAll(/([-\d.]+),([-\d.]+)/g),
  ];
  const [xs, ys] = [points.map((point) => Number(point[1])), points.map((p) => Number(p[2]))];
  return [Math.max(...xs), Math.min(...ys)];
}

function badge(className: string, x: number, y: number, text: string): SVGElement {
  const made = drawn("g", { class: className, transform: `translate(${x} ${y})` });
  made.append(drawn("circle", { r: 7.5 }), drawn("text", { y: 3.2 }, text));
  return made;
}

/** Marks each box with the kernels that hold its ops, coloured by time if that is known. */
function overlay(parts: Part[], kernels: Kernel[], profile?: Profile): void {
  const share = shares(profile);
  for (const { node, mark } of parts) {
    for (const old of node.querySelectorAll(".knok-badge")) old.remove();
    const own = kernels.filter(({ link }) => overlap(link.ops, mark.link?.ops ?? []));
    const heat = own.reduce((most, { number }) => Math.max(most, share.get(number) ?? 0), 0);
    const colour = own[0] && (profile ? "var(--knok-red)" : kernelColour(own[0].number));
    node.style.setProperty("--knok-tint", colour ?? "");
    node.style.setProperty("--knok-strength", colour ? `${profile ? 4 + 50 * heat : 22}%` : "");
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
    const profile = isOn && library.has("profile") ? await library.ask("profile") : undefined;
    view.viewport.node.classList.toggle("knok-overlaid", isOn);
    overlay(view.parts, kernels, profile);
  };
  const draw = async (folds: string[]) => {
    view.show(await library.ask("graph", folds.toSorted().join(",")));
    toggled = folds;
    for (const { node, mark } of view.parts) {
      if (mark.fold && mark.link) node.append(badge("knok-opener", ...corner(node), "+"));
    }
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
  context.events.addEventListener("profiled", () => void attempt(drawOverlay));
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
    return view;
  });
}

export const graphView = (context: Context, startsOverlaid = false) =>
  lazy(context, "drawing", () => explorer(context, startsOverlaid));
