import { element } from "../dom";
import type { Grammar } from "../syntax";
import type { View } from "../view";
import { coloured } from "./code";
import { Lines } from "./lines";

const SIGNS: Record<string, string> = { "+": "knok-added", "-": "knok-removed", "@": "knok-hunk" };

export function diffView(diff: string, grammar: Grammar): View {
  const texts = diff.split("\n");
  const lines = new Lines(texts, (text, number) => {
    const sign = SIGNS[texts[number]?.charAt(0) ?? ""] ?? "";
    return element("div", `knok-line ${sign}`, ...coloured(grammar, text));
  });
  lines.node.classList.add("knok-diff");
  return lines;
}
