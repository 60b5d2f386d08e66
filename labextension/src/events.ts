import type { Bundle, CardDocument, Extent, Host, Source } from "./document";

/** How cards and the JupyterLab plugin talk. A widget's card is from another bundle of script. */
export interface Messages {
  /** From a card: what to highlight in the cells with these sources. */
  "knok-lit": { source: Source; extents: Extent[] }[];
  /** From a card: open it again at the side. */
  "knok-detach": Shown;
  /** From a live card: it is in the page now, and is its cell's newest. */
  "knok-live": Shown;
  /** From a card: each line's share of the time, for the cells with these sources. */
  "knok-heat": { source: Source; shares: [number, number][] }[];
  /** From a live card to the saved one before it: what the notebook should now hold. */
  "knok-save": Bundle;
  /** To a card: a click in an editor that has these lines. */
  "knok-pick": { lines: string[]; line: number; column: number };
}

/** What it takes to show a card a second time. */
export interface Shown {
  document: CardDocument;
  host?: Host;
  /** Registers a listener for its later documents. */
  follow(listener: (document: CardDocument) => void): void;
}

export function send<K extends keyof Messages>(to: EventTarget, type: K, detail: Messages[K]) {
  to.dispatchEvent(new CustomEvent(type, { detail, bubbles: type !== "knok-pick" }));
}

export function listen<K extends keyof Messages>(
  at: EventTarget,
  type: K,
  action: (detail: Messages[K], from: HTMLElement) => void,
) {
  at.addEventListener(type, (event) =>
    action((event as CustomEvent).detail, event.target as HTMLElement),
  );
}

/** Whether an editor's lines are still those that were traced. */
export function isSame(source: Source, lines: string[]): boolean {
  return source.lines.every(([number, text]) => lines[number - 1] === text);
}
