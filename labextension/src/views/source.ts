import type { Extent, Source } from "../document";
import { ARROW_STEPS, element, scrollWithin } from "../dom";
import { lineShares, percent } from "../heat";
import { expressionAt, holds, litExtents, overlap } from "../links";
import { PYTHON, tokens } from "../syntax";
import { type Context, lazy, type View } from "../view";

interface Piece {
  source: Source;
  line: number;
  column: number;
  node: HTMLElement;
}

/** A line cut wherever a token or an expression starts or stops. */
function pieces(source: Source, line: number, text: string): Piece[] {
  const found = tokens(PYTHON, text);
  const cuts = new Set([0, text.length - text.trimStart().length, text.length]);
  for (const { start, stop } of found) cuts.add(start).add(stop);
  for (const { at } of source.spans) {
    if (at[0] === line) cuts.add(at[1]);
    if (at[2] === line) cuts.add(at[3]);
  }
  const columns = [...cuts].sort((a, b) => a - b);
  return columns.slice(0, -1).map((column, place) => {
    const kind = found.find(({ start, stop }) => start <= column && column < stop)?.kind;
    const part = text.slice(column, columns[place + 1]);
    return { source, line, column, node: element("span", kind ? `knok-${kind}` : "", part) };
  });
}

function showHeat(rows: Map<number, HTMLElement>, shares: [number, number][]): void {
  const byLine = new Map(shares);
  for (const [line, row] of rows) {
    const share = byLine.get(line) ?? 0;
    const cell = element("i", "knok-heat", percent(share));
    cell.style.setProperty("--knok-share", String(Math.sqrt(share)));
    row.prepend(cell);
    row.classList.add("knok-profiled");
  }
}

function sourcesView(context: Context, sources: Source[]): View {
  const node = element("div", "knok-code knok-source");
  const all: Piece[] = [];
  for (const source of sources) {
    if (sources.length > 1 || source.label !== "cell") node.append(element("h4", "", source.label));
    const rows = new Map<number, HTMLElement>();
    void context.heat.then((heat) => showHeat(rows, lineShares(source, heat)));
    for (const [line, text] of source.lines) {
      const own = pieces(source, line, text);
      const row = element("div", "knok-line", ...own.map((piece) => piece.node));
      row.dataset.line = String(line);
      node.append(row);
      rows.set(line, row);
      all.push(...own);
    }
  }
  node.tabIndex = 0;
  node.addEventListener("click", ({ target }) => {
    const piece = all.find((own) => own.node === target);
    context.select(piece && expressionAt(piece.source, piece.line, piece.column), node);
  });
  // The arrow keys go through the expressions in the order that they ran.
  const spans = sources.flatMap((source) => source.spans);
  spans.sort((a, b) => (a.ops[1] ?? 0) - (b.ops[1] ?? 0));
  node.addEventListener("keydown", (event) => {
    const step = ARROW_STEPS[event.key];
    const ops = context.selection?.link.ops ?? [];
    const exact = spans.findIndex((span) => span.ops === ops);
    const place = exact < 0 ? spans.findIndex((span) => overlap(span.ops, ops)) : exact;
    const span = step && spans[place + step];
    if (!span) return;
    event.preventDefault();
    context.select({ link: { ops: span.ops }, op: span.op });
  });
  return {
    node,
    light(selection, reveal) {
      const extents = new Map<Source, Extent[]>(sources.map((s) => [s, litExtents(s, selection)]));
      for (const { source, line, column, node: own } of all) {
        const isLit = extents.get(source)?.some((extent) => holds(extent, line, column));
        own.classList.toggle("knok-lit", Boolean(isLit));
      }
      if (reveal) scrollWithin(node, node.querySelector(".knok-lit"));
    },
  };
}

export const sourceView = (context: Context) =>
  lazy(context, "reading the source", async () => {
    const sources = await context.library.ask("source");
    if (!sources.length) return { node: element("div", "knok-empty", "This graph has no source.") };
    return sourcesView(context, sources);
  });
