import type { CardDocument, Host } from "./document";
import { button, element, parse } from "./dom";
import { mlirView } from "./mlir";
import { pictureView } from "./picture";
import { rewritesView } from "./rewrites";

const TITLES: Record<string, string> = {
  graph: "Graph",
  rewrites: "Rewrites",
  mlir: "MLIR",
  assembly: "Assembly",
  result: "Result",
  timing: "Timing",
};

function select(label: string, choices: string[], chosen: string): HTMLSelectElement {
  const options = choices.map((choice) => new Option(choice, choice, false, choice === chosen));
  const made = element("select", "", ...options);
  made.ariaLabel = made.title = label;
  return made;
}

const waiting = (text: string) => element("div", "knok-empty", element("i", "knok-spinner"), text);

export class Card {
  readonly node = element("div", "knok-card");
  private readonly header = element("div", "knok-header");
  private readonly tabs = element("div", "knok-tabs");
  private readonly body = element("div", "knok-body");
  private readonly footer = element("div", "knok-footer");
  /** Panes are kept while their content is unchanged, so an update keeps pan, zoom and scroll. */
  private readonly panes = new Map<string, { key: string; node: HTMLElement }>();
  private view: string;
  private stage = "input";

  constructor(
    private document: CardDocument,
    private readonly host: Host,
  ) {
    this.view = document.view;
    this.tabs.role = "tablist";
    this.body.role = "tabpanel";
    this.node.dataset.lmSuppressShortcuts = "true"; // keys here are not notebook commands
    this.node.append(this.header, this.tabs, this.body, this.footer);
    this.update(document);
  }

  update(document: CardDocument): void {
    this.document = document;
    this.drawHeader();
    this.drawView();
    this.footer.replaceChildren(
      ...document.summaries.map((line) => element("div", "knok-summary", line)),
      ...document.notes.map((note) => element("div", "knok-note", note)),
      ...(document.error ? [element("div", "knok-error", document.error)] : []),
    );
  }

  private drawHeader(): void {
    const { signature, targets, target, status, tone, busy, median } = this.document;
    const selector = select("Target", targets, target);
    selector.disabled = busy || !this.host.retarget;
    selector.addEventListener("change", () => void this.host.retarget?.(selector.value));
    const mark = busy ? element("i", "knok-spinner") : { good: "✓ ", bad: "✗ ", plain: "" }[tone];
    const time = element("span", "knok-median", median);
    time.title = "The median time of a call";
    const name = signature.slice(0, signature.indexOf("("));
    this.header.replaceChildren(
      element("span", "knok-signature", element("b", "", name), signature.slice(name.length)),
      element("span", "knok-state", selector, element("span", `knok-${tone}`, mark, status), time),
    );
  }

  private drawView(): void {
    const hadFocus = this.tabs.contains(window.document.activeElement);
    const tabs = Object.entries(TITLES).map(([view, title]) => {
      const tab = button(title, "", () => {
        this.view = view;
        this.drawView();
      });
      tab.role = "tab";
      tab.ariaSelected = String(view === this.view);
      return tab;
    });
    this.tabs.replaceChildren(...tabs, ...(this.view === "mlir" ? [this.stagePicker()] : []));
    if (hadFocus) tabs.find((tab) => tab.ariaSelected === "true")?.focus();
    const panes = this.currentPanes();
    const shown = [...this.body.children];
    if (panes.length !== shown.length || panes.some((pane, place) => pane !== shown[place])) {
      this.body.replaceChildren(...panes);
    }
  }

  private stagePicker(): HTMLElement {
    const picker = select("Stage", this.document.stages, this.stage);
    picker.addEventListener("change", () => {
      this.stage = picker.value;
      this.body.replaceChildren(...this.currentPanes());
    });
    return element("label", "knok-stage", "Stage", picker);
  }

  private pane(name: string, key: string, make: () => HTMLElement): HTMLElement {
    let pane = this.panes.get(name);
    if (pane?.key !== key) {
      pane = { key, node: make() };
      this.panes.set(name, pane);
    }
    return pane.node;
  }

  private currentPanes(): HTMLElement[] {
    const { graph, mlir, rewrites, target, busy, status } = this.document;
    const missing = () => (busy ? waiting(status) : element("div", "knok-empty", status));
    if (this.view === "graph") {
      const picture = this.pane("picture", graph.svg, () => pictureView(graph));
      return [picture, mlir ? this.pane("input", mlir, () => mlirView(mlir)) : missing()];
    }
    if (this.view === "rewrites") {
      const make = () => rewritesView(rewrites, this.host);
      return [rewrites.length ? this.pane("rewrites", "", make) : missing()];
    }
    if (this.view === "mlir") {
      return [this.pane("stage", `${target} ${this.stage}`, () => this.stagePane(this.stage))];
    }
    if (this.view === "assembly") {
      return [this.pane("assembly", target, () => this.stagePane("assembly"))];
    }
    const panel = parse(this.view === "result" ? this.document.result : this.document.timing);
    return [panel ? element("div", "knok-panel", panel) : missing()];
  }

  private stagePane(name: string): HTMLElement {
    const pane = element("div", "knok-split", waiting(`lowering to ${name}`));
    this.host.stage(name).then(
      (stage) =>
        pane.replaceChildren(...(stage.svg ? [pictureView(stage)] : []), mlirView(stage.text)),
      (error: Error) => pane.replaceChildren(element("div", "knok-error", error.message)),
    );
    return pane;
  }
}
