import { divider } from "./divider";
import type { CardDocument } from "./document";
import { button, element, parse, select, withArrowKeys } from "./dom";
import type { Selection } from "./links";
import { type Context, Slot, type View, waiting } from "./view";
import { changeView, DIFFS } from "./views/changes";
import { graphView } from "./views/graph";
import { kernelsView } from "./views/kernels";
import { memoryView } from "./views/memory";
import { passesView } from "./views/passes";
import { profileView, rooflineView } from "./views/profile";
import { rewritesView } from "./views/rewrites";
import { sourceView } from "./views/source";
import { stagePicture, stageText } from "./views/stage";

/** Each tab's title, and what opens beside it. */
const TABS: Record<string, [string, string]> = {
  graph: ["Graph", "text"],
  rewrites: ["Rewrites", ""],
  mlir: ["MLIR", "picture"],
  kernels: ["Kernels", "overlay"],
  assembly: ["Assembly", "source"],
  memory: ["Memory", "source"],
  profile: ["Profile", "source"],
  result: ["Result", ""],
  timing: ["Timing", ""],
  changes: ["Changes", "graph"],
};
const COMPANIONS: [string, string][] = [
  ["source", "Source"],
  ["graph", "Graph"],
  ["overlay", "Graph with kernels"],
  ["text", "Stage as text"],
  ["picture", "Stage as picture"],
  ["kernels", "Kernels"],
  ["assembly", "Assembly"],
  ["memory", "Memory"],
  ["profile", "Profile"],
  ["roofline", "Roofline"],
  ["none", "Nothing"],
];

/** The tabs, the timeline of stages, and the two panes that they fill. */
export class Panes {
  readonly node = element("div", "knok-panes");
  private readonly tabs = withArrowKeys(element("div", "knok-tabs"));
  private readonly choices = element("div", "knok-choices");
  private readonly timeline = withArrowKeys(element("div", "knok-timeline"));
  private readonly about = element("p", "knok-about");
  private readonly lowering = element("div", "knok-lowering");
  private readonly body = element("div", "knok-body");
  private readonly passes = button("Passes", "Show the passes that lead to this stage", () => {
    this.showsPasses = !this.showsPasses;
    this.draw();
  });
  private readonly slots: [Slot, Slot];
  private readonly companions: Record<string, string> = {};
  private readonly divider = divider(this.body);
  tab: string;
  private diff = "ir";
  private stage = "input";
  private showsPasses = false;

  constructor(
    private readonly context: Context,
    private document: CardDocument,
  ) {
    this.tab = document.view in TABS ? document.view : "graph";
    this.slots = [new Slot(context), new Slot(context)];
    this.tabs.role = "tablist";
    this.body.role = "tabpanel";
    for (const [name, [title]] of Object.entries(TABS)) {
      const tab = button(title, "", () => this.go(name, this.stage));
      [tab.role, tab.name] = ["tab", name];
      this.tabs.append(tab);
    }
    for (const { name, label } of document.timeline) {
      const step = button("", name, () => this.go(this.tab, name));
      step.name = step.ariaLabel = name;
      step.append(element("span", "", label));
      this.timeline.append(step);
    }
    this.lowering.append(this.timeline, element("div", "knok-step", this.about, this.passes));
    this.body.append(this.slots[0].node, this.divider, this.slots[1].node);
    this.node.append(
      element("div", "knok-bar-row", this.tabs, this.choices),
      this.lowering,
      this.body,
    );
  }

  update(document: CardDocument): void {
    if (document.target !== this.document.target) {
      for (const slot of this.slots) slot.forget();
    }
    if (document.view !== this.document.view && document.view === "assembly") this.tab = "assembly";
    if (this.tab === "changes" && !document.change) this.tab = "graph";
    this.document = document;
    this.draw();
  }

  light(selection: Selection | undefined, from?: Element): void {
    for (const slot of this.slots) slot.light(selection, !from || !slot.node.contains(from));
  }

  openDiff(kind: string): void {
    this.diff = kind;
    this.go("changes", this.stage);
  }

  private go(tab: string, stage: string): void {
    [this.tab, this.stage] = [tab, stage];
    this.draw();
  }

  private draw(): void {
    const { tab, stage, document } = this;
    const hasPasses = !["ir", "input", "assembly"].includes(stage);
    const inPasses = tab === "mlir" && hasPasses && this.showsPasses;
    const usual = inPasses ? "" : (TABS[tab]?.[1] ?? "");
    const companion = usual && (this.companions[tab] ?? usual);
    const main = tab === "mlir" ? (inPasses ? "passes" : "text") : tab;

    for (const item of this.tabs.querySelectorAll("button")) {
      item.ariaSelected = String(item.name === tab);
      item.tabIndex = item.name === tab ? 0 : -1;
      item.hidden = item.name === "changes" && !document.change;
    }
    for (const item of this.timeline.querySelectorAll("button")) {
      item.ariaCurrent = item.name === stage ? "step" : null;
      item.tabIndex = item.name === stage ? 0 : -1;
    }
    this.lowering.hidden = tab !== "mlir";
    const about = document.timeline.find(({ name }) => name === stage)?.about ?? "";
    this.about.replaceChildren(element("b", "", stage), ` ${about}`);
    [this.passes.hidden, this.passes.ariaPressed] = [!hasPasses, String(inPasses)];
    this.drawChoices(companion, tab !== "mlir" && ["text", "picture"].includes(companion));

    const [left, right] = this.slots;
    this.fill(left, main);
    right.node.hidden = this.divider.hidden = !companion || companion === "none";
    if (!right.node.hidden) this.fill(right, companion);
    this.body.dataset.view = main;
  }

  private drawChoices(companion: string, offersStages: boolean): void {
    const focused = this.choices.querySelector(":focus")?.ariaLabel;
    const beside = select("Beside", COMPANIONS, companion, (choice) => {
      this.companions[this.tab] = choice;
      this.draw();
    });
    const names = this.document.timeline.map(({ name }): [string, string] => [name, name]);
    const stages = select("Stage", names, this.stage, (stage) => this.go(this.tab, stage));
    const diffs = select("Diff", Object.entries(DIFFS), this.diff, (kind) => this.openDiff(kind));
    this.choices.replaceChildren(
      ...(this.tab === "changes" ? [diffs] : []),
      ...(companion ? ["Beside", beside] : []),
      ...(offersStages ? [stages] : []),
    );
    [diffs, beside, stages].find(({ ariaLabel }) => ariaLabel === focused)?.focus();
  }

  private fill(slot: Slot, name: string): void {
    const { context, stage, document } = this;
    const missing = () => ({
      node: document.busy
        ? waiting(document.status)
        : element("div", "knok-empty", document.status),
    });
    const panel = (markup: string) => {
      const content = parse(markup);
      return content ? { node: element("div", "knok-panel", content) } : missing();
    };
    const rewrites = () =>
      document.rewrites.length
        ? rewritesView(context, document.rewrites, document.firstRewrite)
        : missing();
    const progress = `${document.status} ${document.busy} ${document.summaries.length}`;
    // What else a view depends on, and how to make it.
    const views: Record<string, [string, () => View]> = {
      source: ["", () => sourceView(context)],
      graph: ["", () => graphView(context)],
      overlay: ["", () => graphView(context, true)],
      rewrites: [progress, rewrites],
      text: [stage, () => stageText(context, stage)],
      picture: [stage, () => stagePicture(context, stage)],
      passes: [stage, stage === "rewrites" ? rewrites : () => passesView(context, stage)],
      kernels: ["", () => kernelsView(context)],
      assembly: ["", () => stageText(context, "assembly")],
      memory: ["", () => memoryView(context)],
      profile: ["", () => profileView(context)],
      roofline: ["", () => rooflineView(context)],
      changes: [this.diff, () => changeView(context, this.diff)],
      result: [progress, () => panel(document.result)],
      timing: [progress, () => panel(document.timing)],
    };
    const [detail, make] = views[name] ?? ["", missing];
    slot.show(`${name} ${detail}`, make);
  }
}
