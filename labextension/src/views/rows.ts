import type { Link } from "../document";
import { button, element, scrollWithin, withArrowKeys } from "../dom";
import { lights, setLight } from "../links";
import type { Context, View } from "../view";

export interface Row {
  cells: (string | Node)[];
  link: Link;
  /** For each column, what to sort by. The least comes first. */
  keys?: (string | number)[];
}

function compare(first?: string | number, second?: string | number): number {
  if (typeof first === "number" && typeof second === "number") return first - second || 0;
  return String(first).localeCompare(String(second), "en", { numeric: true });
}

/** A click on a heading sorts the rows by that column, and a second click the other way. */
function makeSortable(header: HTMLElement, rows: Map<HTMLElement, Row>, first: number): void {
  const cells = [...header.children] as HTMLElement[];
  const sort = (column: number) => {
    const sign = cells[column]?.dataset.sign === "1" ? -1 : 1;
    for (const [place, cell] of cells.entries())
      cell.dataset.sign = place === column ? String(sign) : "";
    const sorted = [...rows].sort(
      ([, a], [, b]) => sign * compare(a.keys?.[column], b.keys?.[column]),
    );
    header.after(...sorted.map(([node]) => node));
  };
  for (const [column, cell] of cells.entries()) {
    const title = cell.textContent;
    if (title) cell.replaceChildren(button(title, `Sort by ${title}`, () => sort(column)));
  }
  sort(first);
}

/** A table whose rows are links, to ops or, if they name kernels and `areKernels`, to those. */
export function linkedRows(
  context: Context,
  className: string,
  head: (string | Node)[],
  rows: Row[],
  areKernels: boolean,
  sortedBy?: number,
): View {
  const cells = (contents: (string | Node)[]) => contents.map((cell) => element("span", "", cell));
  const buttons = rows.map(({ cells: contents, link }) => {
    const row = button("", "", () =>
      context.select(
        link.ops.length
          ? { link, isKernel: areKernels, isTotal: sortedBy !== undefined }
          : undefined,
        node,
      ),
    );
    row.append(...cells(contents));
    return row;
  });
  const header = element("div", "", ...cells(head));
  const node = withArrowKeys(element("div", `knok-rows ${className}`, header, ...buttons));
  if (sortedBy !== undefined) {
    makeSortable(header, new Map(buttons.map((made, k) => [made, rows[k] as Row])), sortedBy);
  }
  return {
    node,
    light(selection, reveal) {
      const lit = lights(
        rows.map(({ link }) => link),
        selection,
      );
      for (const [place, row] of buttons.entries()) setLight(row, lit[place]);
      if (reveal) scrollWithin(node, node.querySelector(".knok-lit, .knok-rough"));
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
