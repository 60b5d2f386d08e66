import { Library } from "./answers";
import {
  type CardDocument,
  type Host,
  looksSame,
  nameOf,
  type Profile,
  type Ranges,
} from "./document";
import { button, element, select } from "./dom";
import { isSame, listen, type Shown, send } from "./events";
import { Heat, lineShares } from "./heat";
import { expressionAt, litExtents, type Selection } from "./links";
import { Panes } from "./panes";
import type { Context } from "./view";
import { changeSummary } from "./views/changes";
import { inspector } from "./views/inspector";

const FORMAT = 1;
const SETTLING_MS = 60; // to draw the source first, which would otherwise slow what is timed
const MARKS = { good: "✓ ", bad: "✗ ", plain: "" };

export class Card implements Context {
  readonly node = element("div", "knok-card");
  readonly library: Library;
  selection?: Selection;
  private profiled = Promise.withResolvers<Heat>();
  private readonly changes = element("div", "knok-changes");
  private readonly header = element("div", "knok-header");
  private readonly progress = element("span", "knok-faint");
  private readonly footer = element("div", "knok-footer");
  private readonly inspector = inspector(this);
  private readonly panes: Panes;
  private readonly followers: ((document: CardDocument) => void)[] = [];
  /** What the kernel has been asked to do, and has not finished. */
  private request?: { target?: string };

  constructor(
    private document: CardDocument,
    private readonly host?: Host,
  ) {
    if (document.format > FORMAT) throw new Error("This card needs a newer knok-lab.");
    this.library = new Library(document, host);
    this.panes = new Panes(this, document);
    this.node.tabIndex = -1;
    this.node.append(this.header, this.changes, this.panes.node, this.inspector.node, this.footer);
    this.node.addEventListener("keydown", (event) => this.takeKey(event));
    listen(this.node, "knok-pick", async ({ lines, line, column }) => {
      const source = (await this.sources()).find((own) => isSame(own, lines));
      if (source) this.select(expressionAt(source, line, column));
    });
    this.draw();
    void this.fitHeight();
    if (this.library.has("profile")) void this.profile();
  }

  get heat(): Promise<Heat> {
    return this.profiled.promise;
  }

  get changed(): Ranges {
    return this.document.change?.ops ?? [];
  }

  get tab(): string {
    return this.panes.tab;
  }

  get shown(): Shown {
    const { document, host } = this;
    return { document, host, follow: (listener) => this.followers.push(listener) };
  }

  /** Plain keys are the card's, and not notebook commands. Ctrl+S and Shift+Enter go on. */
  private takeKey(event: KeyboardEvent): void {
    const { key, ctrlKey, metaKey, altKey, shiftKey } = event;
    if (ctrlKey || metaKey || altKey || (shiftKey && key === "Enter")) return;
    event.stopPropagation();
    if (key !== "Escape") return;
    if (this.selection) this.select(undefined);
    else this.fillWindow(false);
  }

  /** As a popover, since a notebook clips whatever else is in it. */
  private fillWindow(fills: boolean): void {
    this.node.popover = fills ? "manual" : null;
    if (fills) this.node.showPopover();
    this.drawHeader();
    this.node.focus();
  }

  update(document: CardDocument): void {
    if (document.target !== this.document.target && this.selection?.link.kernels?.length) {
      this.select(undefined); // the other target has other kernels
    }
    if (document.target !== this.document.target) this.profiled = Promise.withResolvers();
    const isUnchanged = looksSame(document, this.document);
    this.document = document;
    this.library.update(document);
    if (!isUnchanged) this.draw();
    for (const follower of this.followers) follower(document);
  }

  showError(error: string): void {
    this.update({ ...this.document, error });
  }

  private draw(): void {
    const { document } = this;
    this.drawHeader();
    const open = (kind: string) => this.panes.openDiff(kind);
    this.changes.replaceChildren(...(document.change ? changeSummary(document.change, open) : []));
    this.panes.update(document);
    this.footer.replaceChildren(
      ...document.summaries.map((line) => element("div", "knok-summary", line)),
      ...document.notes.map((note) => element("div", "knok-note", note)),
      ...(document.error ? [element("div", "knok-error", document.error)] : []),
    );
  }

  /** Until the kernel answers, the header goes on showing the old target with its own result. */
  private async ask(request: { target?: string }, answer?: Promise<unknown>): Promise<void> {
    this.request = request;
    this.drawHeader();
    await answer?.catch((error: Error) => this.showError(error.message));
    this.request = undefined;
    this.progress.replaceChildren();
    this.drawHeader();
  }

  select(selection: Selection | undefined, from?: Element): void {
    this.selection = selection;
    this.panes.light(selection, from);
    void this.inspector.show(selection);
    void this.sources().then((sources) => {
      const lit = sources.map((source) => ({
        source,
        extents: litExtents(source, this.selection),
      }));
      send(this.node, "knok-lit", lit);
    });
  }

  async profile(): Promise<Profile> {
    const sources = await this.sources();
    await new Promise((done) => setTimeout(done, SETTLING_MS));
    const profile = await this.library.ask("profile");
    const heat = new Heat(profile);
    this.profiled.resolve(heat);
    const shares = sources.map((source) => ({ source, shares: lineShares(source, heat) }));
    send(this.node, "knok-heat", shares);
    return profile;
  }

  private sources() {
    return this.library.ask("source").catch(() => []);
  }

  /** A small graph gets a short card. */
  private async fitHeight(): Promise<void> {
    const picture = await this.library.ask("graph").catch(() => undefined);
    const height = /height="(\d+)/.exec(picture?.svg ?? "")?.[1];
    if (height) this.node.style.setProperty("--knok-natural", `${Number(height) + 60}px`);
  }

  private drawHeader(): void {
    const { document, host, node, request } = this;
    const { signature, targets, target, status, tone, busy, median } = document;
    const choices = targets.map((name): [string, string] => [name, name]);
    const selector = select("Target", choices, target, (name) => {
      void this.ask({ target: name }, host?.retarget(name));
    });
    selector.disabled = busy || !host || Boolean(request);
    const isWaiting = request?.target && request.target !== target;
    const waiting = `waiting for the kernel to try ${request?.target}`;
    const next = isWaiting ? element("span", "", element("i", "knok-spinner"), waiting) : "";
    const mark = busy ? element("i", "knok-spinner") : MARKS[tone];
    const time = element("span", "knok-median", median);
    time.title = "The median time of a call";
    const keep = button("Keep all", "Compute every view, and keep them in the notebook", () => {
      void this.ask(
        {},
        host?.keepEverything((step) => this.progress.replaceChildren(step)),
      );
    });
    if (request && !request.target) keep.prepend(element("i", "knok-spinner"));
    keep.disabled = Boolean(request);
    keep.hidden = busy || !host;
    const detach = button("◨", "Open in side panel", () => send(node, "knok-detach", this.shown));
    [detach.className, detach.ariaLabel] = ["knok-detach", detach.title];
    const fill = node.popover
      ? button("Close", "Back to the notebook (Esc)", () => this.fillWindow(false))
      : button("⤢", "Fill the window", () => this.fillWindow(true));
    [fill.className, fill.ariaLabel] = ["knok-fill-window", fill.title];
    const name = nameOf(document);
    const verdict = element("span", `knok-${tone}`, mark, status);
    this.header.replaceChildren(
      element("span", "knok-signature", element("b", "", name), signature.slice(name.length)),
      element(
        "span",
        "knok-state",
        selector,
        verdict,
        time,
        next,
        this.progress,
        keep,
        detach,
        fill,
      ),
    );
  }
}
