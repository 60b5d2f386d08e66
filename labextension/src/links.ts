import type { Extent, Link, Mark, Ranges, Source } from "./document";

export interface Selection {
  link: Link;
  /** The box that was clicked, with its title, if it was one of the graph's. */
  mark?: Mark;
  title?: string;
  /** The op that has its value, if that is known. */
  op?: number;
  /** It stands for whole kernels, and not for ops wherever they are. */
  isKernel?: boolean;
  /** It stands for ops all over the graph, which have no one value. */
  isTotal?: boolean;
}

export function overlap(first: Ranges, second: Ranges): boolean {
  let [i, j] = [0, 0];
  while (i < first.length && j < second.length) {
    if ((first[i + 1] as number) <= (second[j] as number)) i += 2;
    else if ((second[j + 1] as number) <= (first[i] as number)) j += 2;
    else return true;
  }
  return false;
}

function matches(link: Link, selection: Selection): boolean {
  const { kernels, ops } = selection.link;
  return selection.isKernel && link.kernels?.length
    ? link.kernels.some((number) => kernels?.includes(number))
    : overlap(link.ops, ops);
}

export type Light = "" | "knok-lit" | "knok-rough";

/** How to light each link. Lines that know only their kernel stand in when no other matches. */
export function lights(links: (Link | undefined)[], selection?: Selection): Light[] {
  const found = links.map((link) => Boolean(link && selection && matches(link, selection)));
  const isExact = (place: number) => !links[place]?.rough || selection?.isKernel;
  const hasExact = found.some((isFound, place) => isFound && isExact(place));
  return found.map((isFound, place) => {
    if (!isFound) return "";
    return isExact(place) ? "knok-lit" : hasExact ? "" : "knok-rough";
  });
}

export function setLight(node: Element, light?: Light): void {
  node.classList.toggle("knok-lit", light === "knok-lit");
  node.classList.toggle("knok-rough", light === "knok-rough");
}

/** What clicking on something with this link selects. */
export function selectionOf(link?: Link): Selection | undefined {
  return link?.ops.length || link?.kernels?.length ? { link, isKernel: link.rough } : undefined;
}

export function holds([line, column, lastLine, stop]: Extent, atLine: number, at: number): boolean {
  const hasStarted = atLine > line || (atLine === line && at >= column);
  return hasStarted && (atLine < lastLine || (atLine === lastLine && at < stop));
}

const size = ([line, column, lastLine, stop]: Extent) => (lastLine - line) * 1e4 + stop - column;

/** The innermost expression at a place or else, as for an assigned name, the line's outermost. */
export function expressionAt(source: Source, line: number, column: number): Selection | undefined {
  const spans = source.spans.toSorted((a, b) => size(a.at) - size(b.at));
  const span =
    spans.find(({ at }) => holds(at, line, column)) ??
    spans.findLast(({ at }) => at[0] === line && at[1] > column);
  return span && { link: { ops: span.ops }, op: span.op };
}

export function litExtents(source: Source, selection?: Selection): Extent[] {
  const ops = selection?.link.ops ?? [];
  return source.spans.filter((span) => overlap(span.ops, ops)).map((span) => span.at);
}
