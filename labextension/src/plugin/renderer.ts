import type { IRenderMime } from "@jupyterlab/rendermime-interfaces";
import { Widget } from "@lumino/widgets";
import { Card } from "../card";
import type { CardDocument } from "../document";
import { element } from "../dom";

const MIME_TYPE = "application/vnd.knok-lab.card+json";

/** A saved card. It is built once it shows, which it never does while the live card hides it. */
class SavedCard extends Widget implements IRenderMime.IRenderer {
  private document?: CardDocument;
  private card?: Card;
  private readonly observer = new ResizeObserver(() => this.draw());

  constructor() {
    super();
    this.addClass("knok-saved");
    this.observer.observe(this.node);
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    // With no kernel, a card that was saved in the middle of its cell will never finish.
    const document = model.data[MIME_TYPE] as unknown as CardDocument;
    this.document = { ...document, busy: false };
    this.card = undefined;
    this.node.replaceChildren();
    this.draw();
  }

  private draw(): void {
    if (!this.document || this.card || !this.node.clientWidth) return;
    try {
      this.card = new Card(this.document);
      this.node.replaceChildren(this.card.node);
    } catch (error) {
      this.node.replaceChildren(element("pre", "", String(error)));
    }
  }

  override dispose(): void {
    this.observer.disconnect();
    super.dispose();
  }
}

const extension: IRenderMime.IExtension = {
  id: "knok-lab:renderer",
  description: "Keeps saved cards explorable with no kernel.",
  rank: 40, // before text/html
  // It is safe in untrusted notebooks, since a card builds its page from text and runs no script.
  rendererFactory: { safe: true, mimeTypes: [MIME_TYPE], createRenderer: () => new SavedCard() },
};

export default extension;
