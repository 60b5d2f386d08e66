import { Card } from "./card";
import { type Bundle, MIME_TYPE } from "./document";
import { send } from "./events";

interface Reply {
  id: string;
  answer: string;
  error?: string;
  progress?: string;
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
const [SETTLING_MS, STALLED_MS] = [1000, 3000];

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

/** The selector of the saved output that goes with this widget, in any front end. */
function twinOf(model: Model): string {
  const { key } = model.get("bundle")[MIME_TYPE];
  return `.knok-of-${key}, .knok-saved[data-key="${key}"]`;
}

const rendered = new Set<string>();

export default {
  /** anywidget never renders a widget that took it over two seconds to load, so ask for another. */
  initialize({ model }: { model: Model }) {
    const timer = setTimeout(() => {
      const isWaiting = document.querySelector(twinOf(model))?.checkVisibility();
      if (isWaiting && !rendered.has(twinOf(model))) model.send({ id: "", stalled: true });
    }, STALLED_MS);
    return () => clearTimeout(timer);
  },

  render({ model, el }: { model: Model; el: HTMLElement }) {
    rendered.add(twinOf(model));
    const hider = document.head.appendChild(document.createElement("style"));
    hider.textContent = `${twinOf(model)} { display: none }`;
    const pending = new Map<string, (reply: Partial<Reply>) => void>();
    let isGone = false;
    let showProgress: ((step: string) => void) | undefined;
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
    model.on("msg:custom", (reply) =>
      reply.progress ? showProgress?.(reply.progress) : pending.get(reply.id)?.(reply),
    );
    const { statusChanged, disposed } = model.widget_manager?.kernel ?? {};
    const watch: Listener = (_, status) => /dead|restarting/.test(status) && giveUp();
    statusChanged?.connect(watch);
    disposed?.connect(giveUp);
    model.on("comm:close", giveUp);

    const card = new Card(model.get("bundle")[MIME_TYPE], {
      ask: (question) => ask({ question }),
      retarget: (target) => ask({ target }),
      keepEverything(report) {
        showProgress = report;
        return ask({});
      },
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
    const arrival = new ResizeObserver(() => {
      if (!el.isConnected) return;
      arrival.disconnect();
      send(el, "knok-live", card.shown);
    });
    arrival.observe(card.node);
    keepSaved();
    return () => {
      clearTimeout(timer);
      hider.remove();
      arrival.disconnect();
      statusChanged?.disconnect(watch);
      disposed?.disconnect(giveUp);
      giveUp();
    };
  },
};
