import { Card } from "./card";
import type { CardDocument } from "./document";

interface Reply {
  id: string;
  answer: string;
  error?: string;
}

/** The part of anywidget's model that is used here. */
interface Model {
  get(name: "document"): CardDocument;
  send(request: object): void;
  on(event: string, listener: (reply: Reply) => void): void;
  /** In JupyterLab, where a model is not told that its kernel has ended. */
  widget_manager?: { kernel?: { statusChanged?: StatusSignal } };
}

type StatusListener = (kernel: unknown, status: string) => void;
type StatusSignal = Record<"connect" | "disconnect", (listener: StatusListener) => void>;

const GONE = "The kernel behind this card is gone. Run the cell to see this view.";

export default {
  render({ model, el }: { model: Model; el: HTMLElement }) {
    const pending = new Map<string, (reply: Partial<Reply>) => void>();
    let isGone = false;
    const ask = (request: object) =>
      new Promise<string>((resolve, reject) => {
        if (isGone) return reject(new Error(GONE));
        const id = Math.random().toString(36);
        pending.set(id, ({ answer = "", error }) => {
          pending.delete(id);
          if (error) reject(new Error(error));
          else resolve(answer);
        });
        try {
          model.send({ id, ...request });
        } catch {
          giveUp();
        }
      });
    const giveUp = () => {
      isGone = true;
      for (const settle of pending.values()) settle({ error: GONE });
    };
    model.on("msg:custom", (reply) => pending.get(reply.id)?.(reply));
    const statusChanged = model.widget_manager?.kernel?.statusChanged;
    const watch: StatusListener = (_, status) => /dead|restarting/.test(status) && giveUp();
    statusChanged?.connect(watch);
    model.on("comm:close", giveUp);

    const card = new Card(model.get("document"), {
      ask: (question) => ask({ question }),
      // A failure arrives in the next document.
      retarget: (target) => ask({ target }).catch(() => undefined),
      keepEverything: () => ask({}),
    });
    model.on("change:document", () => card.update(model.get("document")));
    el.append(card.node);
    return () => {
      statusChanged?.disconnect(watch);
      giveUp();
    };
  },
};
