import { element } from "./dom";

const TOKENS = {
  comment: /\/\/.*/,
  string: /"(?:[^"\\]|\\.)*"/,
  value: /[%^][\w.$#-]+/,
  symbol: /@[\w.$]+/,
  type: /(?:tensor|vector|memref)<[^<>]*>|![\w.]+|\b(?:[iuf]\d+|bf16|index)\b/,
  attribute: /#[\w.]+/,
  op: /\b[a-z_]\w*(?:\.\w+)+|\b(?:module|return)\b|(?<=^\t)[a-z]\w*/,
  number: /-?\b(?:0x[\dA-Fa-f]+|\d+(?:\.\d+(?:[eE][-+]?\d+)?)?)\b/,
};
const PATTERN = new RegExp(
  Object.entries(TOKENS)
    .map(([name, token]) => `(?<${name}>${token.source})`)
    .join("|"),
  "g",
);
const LONGEST_LINE = 2000; // a late stage holds the whole binary on one line
const LINES_PER_BLOCK = 100;

function highlight(line: string): HTMLElement {
  const text = line.length > LONGEST_LINE ? `${line.slice(0, LONGEST_LINE)} …` : line;
  const row = element("div", "knok-line");
  let position = 0;
  for (const match of text.matchAll(PATTERN)) {
    const kind = Object.keys(TOKENS).find((name) => match.groups?.[name] !== undefined);
    row.append(text.slice(position, match.index), element("span", `knok-${kind}`, match[0]));
    position = match.index + match[0].length;
  }
  row.append(text.slice(position) || (position ? "" : " "));
  return row;
}

/** Highlighted MLIR. Blocks past the first are coloured when they scroll into view. */
export function mlirView(text: string): HTMLElement {
  const view = element("div", "knok-code");
  view.tabIndex = 0;
  const colour = (block: Element) =>
    block.replaceChildren(...(block.textContent ?? "").split("\n").map(highlight));
  const observer = new IntersectionObserver(
    (entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        observer.unobserve(target);
        colour(target);
      }
    },
    { root: view, rootMargin: "400px" },
  );
  const lines = text.trimEnd().split("\n");
  for (let start = 0; start < lines.length; start += LINES_PER_BLOCK) {
    const block = element("div", "", lines.slice(start, start + LINES_PER_BLOCK).join("\n"));
    view.append(block);
    if (start) observer.observe(block);
    else colour(block);
  }
  return view;
}
