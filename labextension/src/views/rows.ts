import type { Link } from "../document";
import { button, element, scrollWithin, withArrowKeys } from "../dom";
import { lights, setLight } from "../links";
import type { Context, View } from "../view";

export interface Row {
  cells: (string | Node)[];
  link: Link;
}

/** A table whose rows are links, to ops or, if they name kernels and `areKernels`, to those. */
export function linkedRows(
  context: Context,
  className: string,
  head: (string | Node)[],
  rows: Row[],
  areKernels: boolean,
): View {
  const cells = (contents: (string | Node)[]) => contents.map((cell) => element("span", "", cell));
  const buttons = rows.map(({ cells: contents, link }) => {
    const row = button("", "", () =>
      context.select(link.ops.length ? { link, isKernel: areKernels } : undefined, node),
    );
    row.append(...cells(contents));
    return row;
  });
  const header = element("div", "", ...cells(head));
  const node = withArrowKeys(element("div", `knok-rows ${className}`, header, ...buttons));
  return {
    node,
    light(selection, reveal) {
      const lit = lights(
        rows.map(({ link }) => link),
        selection,
      );
      for (const [place, row] of buttons.entries()) setLight(row, lit[place]);
      if (reveal) scrollWithin(node, buttons[lit.findIndex(Boolean)]);
    },
  };
}

/** A bar from `start` to `stop`, both as shares of the cell's width. */
export function bar(className: string, start: number, stop: number): HTMLElement {
  const made = element("i", `knok-bar ${className}`);
  made.style.marginLeft = `${100 * start}%`;
  made.style.width = `${100 * (stop - start)}%`;
  return made;
}
