import type { Answers } from "../document";
import { button, element } from "../dom";
import { type Light, lights, selectionOf, setLight } from "../links";
import { type Grammar, tokens } from "../syntax";
import type { Context, View } from "../view";
import { Lines } from "./lines";

const FEWEST_LINES_FOR_TICKS = 40;
const MOST_TICKS = 200;

export function coloured(grammar: Grammar, text: string): (string | HTMLElement)[] {
  const parts: (string | HTMLElement)[] = [];
  let position = 0;
  for (const { kind, start, stop } of tokens(grammar, text)) {
    parts.push(
      text.slice(position, start),
      element("span", `knok-${kind}`, text.slice(start, stop)),
    );
    position = stop;
  }
  return [...parts, text.slice(position)];
}

/** Highlighted text whose lines are links. Up and Down move through them. */
export function codeView(context: Context, code: Answers["text"], grammar: Grammar): View {
  const texts = code.text.split("\n");
  let lit: Light[] = [];
  let starts: number[] = []; // of the runs of lit lines
  let cursor = -1;
  const lightOf = (number: number) => lit[code.lines[number] ?? -1];
  const paint = (row: HTMLElement, number: number) => {
    setLight(row, lightOf(number));
    row.classList.toggle("knok-cursor", number === cursor);
    return row;
  };
  const lines = new Lines(texts, (text, number) =>
    paint(element("div", "knok-line", ...coloured(grammar, text)), number),
  );
  const moveTo = (number: number) => {
    cursor = Math.max(0, Math.min(texts.length - 1, number));
    lines.reveal(cursor);
    for (const [place, row] of lines.rows) paint(row, place);
  };
  const choose = (number: number) => {
    cursor = Math.max(0, Math.min(texts.length - 1, number));
    context.select(selectionOf(code.links[code.lines[cursor] ?? -1]), lines.node);
  };
  lines.node.addEventListener("click", ({ target }) => {
    const row = (target as HTMLElement).closest<HTMLElement>("[data-line]");
    if (row && getSelection()?.isCollapsed !== false) choose(Number(row.dataset.line) - 1);
  });
  lines.node.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const from = cursor < 0 ? starts.find((start) => lines.isInSight(start)) : cursor;
    choose(from === undefined ? lines.firstInSight : from + step);
    moveTo(cursor);
  });

  const ticks = element("div", "knok-ticks");
  const count = element("span", "");
  const steppers = [
    button("↑", "Previous match", () =>
      moveTo(starts.findLast((start) => start < cursor) ?? starts.at(-1) ?? 0),
    ),
    button("↓", "Next match", () => moveTo(starts.find((s) => s > cursor) ?? starts[0] ?? 0)),
  ];
  const copy = button("Copy", "Copy the text", () => void navigator.clipboard.writeText(code.text));
  const wrap = button("Wrap", "Wrap long lines", () => {
    wrap.ariaPressed = String(wrap.ariaPressed !== "true");
    lines.setWrapping(wrap.ariaPressed === "true");
  });
  wrap.ariaPressed = "true";
  const tools = element("div", "knok-tools", count, ...steppers, wrap, copy);
  return {
    node: element("div", "knok-fill", lines.node, ticks, tools),
    light(selection, reveal) {
      lit = lights(code.links, selection);
      const numbers = texts.map((_, number) => number).filter(lightOf);
      starts = numbers.filter((number) => !lightOf(number - 1));
      const isRough = numbers.length > 0 && lightOf(numbers[0] ?? 0) === "knok-rough";
      const found = `${numbers.length.toLocaleString("en")} line${numbers.length === 1 ? "" : "s"}`;
      count.textContent = selection ? `${found}${isRough ? " of its kernel" : ""}` : "";
      for (const stepper of steppers) stepper.hidden = starts.length < 2;
      const heights = new Set(numbers.map((n) => Math.floor((n / texts.length) * MOST_TICKS)));
      ticks.replaceChildren(
        ...[...(texts.length > FEWEST_LINES_FOR_TICKS ? heights : [])].map((height) => {
          const tick = element("i", "");
          tick.style.top = `${(height * 100) / MOST_TICKS}%`;
          return tick;
        }),
      );
      if (reveal) cursor = -1;
      if (reveal && numbers.length && !numbers.some((number) => lines.isInSight(number))) {
        lines.reveal(numbers[0] ?? 0);
      }
      for (const [number, row] of lines.rows) paint(row, number);
    },
  };
}
