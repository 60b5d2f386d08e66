import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { MainAreaWidget } from "@jupyterlab/apputils";
import { Widget } from "@lumino/widgets";
import { Card } from "../card";
import { listen } from "../events";
import { graphIcon } from "./icon";

/** For each detached card, the card in the notebook that it came from. */
export const origins = new WeakMap<HTMLElement, HTMLElement>();

export const panelPlugin: JupyterFrontEndPlugin<void> = {
  id: "knok-lab:panel",
  description: "Opens a card in a panel beside the notebook.",
  autoStart: true,
  activate(app) {
    let last: MainAreaWidget | undefined;
    document.body.classList.add("knok-has-plugin");
    listen(document, "knok-detach", ({ document: shown, host, follow }, from) => {
      const card = new Card(shown, host);
      const content = new Widget();
      content.addClass("knok-page");
      content.node.append(card.node);
      origins.set(card.node, from);
      const panel = new MainAreaWidget({ content });
      panel.id = `knok-card-${Math.random().toString(36).slice(2)}`;
      panel.title.label = shown.signature.slice(0, shown.signature.indexOf("("));
      panel.title.icon = graphIcon;
      follow((next) => panel.isDisposed || card.update(next));
      const place = last?.isAttached
        ? { mode: "tab-after", ref: last.id }
        : { mode: "split-right" };
      app.shell.add(panel, "main", place as object);
      last = panel;
    });
  },
};
