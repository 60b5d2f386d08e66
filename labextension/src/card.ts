import { Library } from "./answers";
import { type CardDocument, type Host, looksSame, type Profile } from "./document";
import { button, element, select } from "./dom";
import { isSame, listen, send } from "./events";
import { expressionAt, litExtents, type Selection } from "./links";
import { Panes } from "./panes";
import type { Context } from "./view";
import { inspector } from "./views/inspector";

const FORMAT = 1;
const MARKS = { good: "✓ ", bad: "✗ ", plain: "" };

export class Card implements Context {
  readonly node = element("div", "knok-card");
  readonly events = new EventTarget();
  readonly library: Library;
  selection?: Selection;
  private readonly header = element("div", "knok-header");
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
    this.node.dataset.lmSuppressShortcuts = "true"; // keys here are not notebook commands
    this.node.append(this.header, this.panes.node, this.inspector.node, this.footer);
    this.node.addEventListener("keydown", ({ key }) => {
      if (key === "Escape") this.select(undefined);
    });
    listen(this.node, "knok-pick", async ({ lines, line, column }) => {
      const source = (await this.sources()).find((own) => isSame(own, lines));
      if (source) this.select(expressionAt(source, line, column));
    });
    this.draw();
    void this.fitHeight();
  }

  update(document: CardDocument): void {
    if (document.target !== this.document.target && this.selection?.link.kernels?.length) {
      this.select(undefined); // the other target has other kernels
    }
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
    const profile = await this.library.ask("profile");
    this.events.dispatchEvent(new Event("profiled"));
    return profile;
  }

  private sources() {
    return this.library.ask("source").catch(() => []);
  }

  /** A small graph gets a short card. */
  private async fitHeight(): Promise<void> {
    const picture = await this.library.ask("graph").catch(() => undefined);
    const height = /height="(\d+)/.exec(picture?.svg ?? "")?.[1];
    if (height) this.node.style.setProperty("--knok-natural", `${Number(height) + 50}px`);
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
      void this.ask({}, host?.keepEverything());
    });
    if (request && !request.target) keep.prepend(element("i", "knok-spinner"));
    keep.disabled = Boolean(request);
    keep.hidden = busy || !host;
    const follow = (listener: (document: CardDocument) => void) => this.followers.push(listener);
    const detach = button("◨", "Open in side panel", () =>
      send(node, "knok-detach", { document, host, follow }),
    );
    [detach.className, detach.ariaLabel] = ["knok-detach", detach.title];
    const name = signature.slice(0, signature.indexOf("("));
    const verdict = element("span", `knok-${tone}`, mark, status);
    this.header.replaceChildren(
      element("span", "knok-signature", element("b", "", name), signature.slice(name.length)),
      element("span", "knok-state", selector, verdict, time, next, keep, detach),
    );
  }
}
