import { Card } from "./card";
import type { CardDocument, Change, Stage } from "./document";

interface Reply extends Stage, Change {
  id: string;
  error?: string;
}

/** The part of anywidget's model that is used here. */
interface Model {
  get(name: "document"): CardDocument;
  send(request: object): void;
  on(event: string, listener: (reply: Reply) => void): void;
  off(event: string, listener: (reply: Reply) => void): void;
}

function ask(model: Model, request: object): Promise<Reply> {
  const id = Math.random().toString(36);
  return new Promise((resolve, reject) => {
    const listen = (reply: Reply) => {
      if (reply.id !== id) return;
      model.off("msg:custom", listen);
      if (reply.error) reject(new Error(reply.error));
      else resolve(reply);
    };
    model.on("msg:custom", listen);
    model.send({ id, ...request });
  });
}

export default {
  render({ model, el }: { model: Model; el: HTMLElement }) {
    const card = new Card(model.get("document"), {
      stage: (stage) => ask(model, { stage }),
      rewrite: (rewrite) => ask(model, { rewrite }),
      // A failure arrives in the next document.
      retarget: (target) => ask(model, { target }).catch(() => undefined),
    });
    model.on("change:document", () => card.update(model.get("document")));
    el.append(card.node);
  },
};
