import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { MainAreaWidget } from "@jupyterlab/apputils";
import { Widget } from "@lumino/widgets";
import { Card } from "../card";
import { nameOf } from "../document";
import { listen, type Shown } from "../events";
import { graphIcon } from "./icon";

/** For each card in a side panel, the cell that it came from. */
export const origins = new Map<HTMLElement, Element>();

/** A panel shows its cell's newest card. */
class SidePanel extends MainAreaWidget {
  private card?: Card;

  constructor(readonly cell: Element) {
    super({ content: new Widget() });
    this.content.addClass("knok-page");
    this.id = `knok-card-${Math.random().toString(36).slice(2)}`;
    this.title.icon = graphIcon;
  }

  display({ document, host, follow }: Shown): void {
    const card = new Card({ ...document, view: this.card?.tab ?? document.view }, host);
    if (this.card) origins.delete(this.card.node);
    this.card = card;
    origins.set(card.node, this.cell);
    this.content.node.replaceChildren(card.node);
    this.title.label = nameOf(document);
    follow((next) => this.card === card && card.update(next));
  }

  override dispose(): void {
    if (this.card) origins.delete(this.card.node);
    this.card = undefined;
    super.dispose();
  }
}

export const panelPlugin: JupyterFrontEndPlugin<void> = {
  id: "knok-lab:panel",
  description: "Opens a card in a panel beside the notebook.",
  autoStart: true,
  activate(app) {
    let panels: SidePanel[] = [];
    const open = () => panels.filter((panel) => !panel.isDisposed);
    // Notebook 7 has room for only the notebook.
    document.body.classList.toggle("knok-has-panels", app.name === "JupyterLab");
    listen(document, "knok-detach", (shown, from) => {
      const [panel, last] = [new SidePanel(from.closest(".jp-Cell") ?? from), open().at(-1)];
      panel.display(shown);
      const place = last ? { mode: "tab-after", ref: last.id } : { mode: "split-right" };
      app.shell.add(panel, "main", place as object);
      panels = [...open(), panel];
    });
    listen(document, "knok-live", (shown, from) => {
      const own = open().filter(({ cell }) => cell.contains(from));
      const named = own.filter(({ title }) => title.label === nameOf(shown.document));
      for (const panel of named.length ? named : own) panel.display(shown);
    });
  },
};
