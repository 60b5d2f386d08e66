import { Card } from "./card";
import { type Bundle, MIME_TYPE } from "./document";
import { send } from "./events";

interface Reply {
  id: string;
  answer: string;
  error?: string;
}

/** The part of anywidget's model that is used here. */
interface Model {
  get(name: "bundle"): Bundle;
  send(request: object): void;
  on(event: string, listener: (reply: Reply) => void): void;
  /** In JupyterLab, where a model is not told that its kernel has ended. */
  widget_manager?: { kernel?: { statusChanged?: Signal; disposed?: Signal } };
}

type Listener = (kernel: unknown, status: string) => void;
type Signal = Record<"connect" | "disconnect", (listener: Listener) => void>;

const GONE = "The kernel behind this card is gone. Run the cell to see this view.";
const NOT_SAVED =
  "The notebook does not hold this card's changes. Run the cell again to save them.";
const SETTLING_MS = 1000;

/** The saved card, which is the output before the live one. */
const savedBefore = (live: HTMLElement) =>
  live
    .closest(".jp-OutputArea-child")
    ?.previousElementSibling?.querySelector<HTMLElement>(".knok-saved");

/** A notebook that was opened again ignores the kernel's updates, so the extension makes them. */
function save(live: HTMLElement, bundle: Bundle): void {
  const saved = savedBefore(live);
  if (saved) send(saved, "knok-save", bundle);
}

/** Whether there is no extension to do that, and the saved card has fallen behind. */
function isUnsaved(live: HTMLElement, bundle: Bundle): boolean {
  const [saved, { target, answers }] = [savedBefore(live), bundle[MIME_TYPE]];
  const state = `knok-holds-${target}-${Object.keys(answers).length}`;
  return Boolean(saved && !saved.dataset.knokSaves && !saved.classList.contains(state));
}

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
    const { statusChanged, disposed } = model.widget_manager?.kernel ?? {};
    const watch: Listener = (_, status) => /dead|restarting/.test(status) && giveUp();
    statusChanged?.connect(watch);
    disposed?.connect(giveUp);
    model.on("comm:close", giveUp);

    const card = new Card(model.get("bundle")[MIME_TYPE], {
      ask: (question) => ask({ question }),
      retarget: (target) => ask({ target }),
      keepEverything: () => ask({}),
    });
    let timer: number | undefined;
    const keepSaved = () => {
      save(el, model.get("bundle"));
      clearTimeout(timer);
      timer = setTimeout(() => {
        save(el, model.get("bundle")); // at first, this view may not be in the page yet
        if (isUnsaved(el, model.get("bundle"))) card.showError(NOT_SAVED);
      }, SETTLING_MS);
    };
    model.on("change:bundle", () => {
      card.update(model.get("bundle")[MIME_TYPE]);
      keepSaved();
    });
    el.append(card.node);
    keepSaved();
    return () => {
      clearTimeout(timer);
      statusChanged?.disconnect(watch);
      disposed?.disconnect(giveUp);
      giveUp();
    };
  },
};
