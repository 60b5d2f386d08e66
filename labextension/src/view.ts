import { type Library, NotSaved } from "./answers";
import type { Profile, Ranges } from "./document";
import { element } from "./dom";
import type { Heat } from "./heat";
import type { Selection } from "./links";

export interface View {
  node: HTMLElement;
  /** `reveal` asks the view to bring what it lights into sight. */
  light?(selection: Selection | undefined, reveal: boolean): void;
}

/** What a view has of its card. */
export interface Context {
  library: Library;
  selection?: Selection;
  select(selection: Selection | undefined, from?: Element): void;
  profile(): Promise<Profile>;
  /** It comes once the kernels have been timed, which nothing does unasked. */
  heat: Promise<Heat>;
  /** The ops that are new or changed since the cell's last run. */
  changed: Ranges;
}

export const waiting = (text: string) =>
  element("div", "knok-empty", element("i", "knok-spinner"), text);

export function failure(error: Error): HTMLElement {
  return element("div", error instanceof NotSaved ? "knok-empty" : "knok-error", error.message);
}

/** A spinner, and then the view or what went wrong with it. */
export function lazy(context: Context, doing: string, make: () => Promise<View>): View {
  const node = element("div", "knok-fill", waiting(doing));
  let made: View | undefined;
  make().then(
    (view) => {
      made = view;
      node.replaceChildren(view.node);
      view.light?.(context.selection, true);
    },
    (error: Error) => node.replaceChildren(failure(error)),
  );
  return { node, light: (selection, reveal) => made?.light?.(selection, reveal) };
}

/** Holds one view at a time, and keeps the others as they were left. */
export class Slot implements View {
  readonly node = element("div", "knok-fill");
  private readonly views = new Map<string, View>();
  private current?: View;

  constructor(private readonly context: Context) {}

  show(key: string, make: () => View): void {
    const view = this.views.get(key) ?? make();
    this.views.set(key, view);
    if (view === this.current) return;
    this.current = view;
    this.node.replaceChildren(view.node);
    view.light?.(this.context.selection, true);
  }

  forget(): void {
    this.views.clear();
  }

  light(selection: Selection | undefined, reveal: boolean): void {
    this.current?.light?.(selection, reveal);
  }
}
