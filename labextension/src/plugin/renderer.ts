import type { IRenderMime } from "@jupyterlab/rendermime-interfaces";
import { Widget } from "@lumino/widgets";
import { Card } from "../card";
import { type CardDocument, looksSame, MIME_TYPE } from "../document";
import { element } from "../dom";
import { listen } from "../events";

const answerCount = (document: CardDocument) => Object.keys(document.answers).length;

/** A card with no kernel, or whose cell is running. It is built only while no live card hides it. */
class SavedCard extends Widget implements IRenderMime.IRenderer {
  private model?: IRenderMime.IMimeModel;
  private document?: CardDocument;
  private card?: Card;
  private readonly observer = new ResizeObserver(() => this.draw());

  constructor() {
    super();
    this.addClass("knok-saved");
    this.node.dataset.knokSaves = "true";
    this.observer.observe(this.node);
    listen(this.node, "knok-save", (bundle) => {
      const [saved, live] = [this.document, bundle[MIME_TYPE]];
      if (saved && !(looksSame(live, saved) && answerCount(live) === answerCount(saved))) {
        this.model?.setData({ data: bundle as unknown as IRenderMime.IMimeModel["data"] });
      }
    });
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    this.model = model;
    this.document = model.data[MIME_TYPE] as unknown as CardDocument;
    this.node.dataset.key = this.document.key ?? "";
    this.card = undefined;
    this.node.replaceChildren();
    this.draw();
  }

  private draw(): void {
    if (!this.document || this.card || !this.node.clientWidth) return;
    try {
      // A card that was saved in the middle of its cell will never finish.
      const prompt = this.node.closest(".jp-Cell")?.querySelector(".jp-InputPrompt");
      const busy = this.document.busy && Boolean(prompt?.textContent?.includes("*"));
      this.card = new Card({ ...this.document, busy });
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
