import { Library } from "./answers";
import type { CardDocument, Host, Profile } from "./document";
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
    this.update(document);
    void this.fitHeight();
  }

  update(document: CardDocument): void {
    if (document.target !== this.document.target && this.selection?.link.kernels?.length) {
      this.select(undefined); // the other target has other kernels
    }
    this.document = document;
    this.library.update(document);
    this.drawHeader();
    this.panes.update(document);
    this.footer.replaceChildren(
      ...document.summaries.map((line) => element("div", "knok-summary", line)),
      ...document.notes.map((note) => element("div", "knok-note", note)),
      ...(document.error ? [element("div", "knok-error", document.error)] : []),
    );
    for (const follower of this.followers) follower(document);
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
    const { document, host, node } = this;
    const { signature, targets, target, status, tone, busy, median } = document;
    const choices = targets.map((name): [string, string] => [name, name]);
    const selector = select("Target", choices, target, (name) => void host?.retarget(name));
    selector.disabled = busy || !host;
    const mark = busy ? element("i", "knok-spinner") : MARKS[tone];
    const time = element("span", "knok-median", median);
    time.title = "The median time of a call";
    const keep = button("Keep all", "Compute every view, and keep them in the notebook", () => {
      keep.replaceChildren(element("i", "knok-spinner"), "Keep all");
      host?.keepEverything().then(
        () => this.drawHeader(),
        (error: Error) => this.update({ ...this.document, error: error.message }),
      );
    });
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
      element("span", "knok-state", selector, verdict, time, keep, detach),
    );
  }
}
