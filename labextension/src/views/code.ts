import type { Answers } from "../document";
import { button, element } from "../dom";
import { type Light, lights, selectionOf, setLight } from "../links";
import { type Grammar, tokens } from "../syntax";
import type { Context, View } from "../view";

const LINE_HEIGHT = 18; // as in code.css
const LINES_PER_BLOCK = 40;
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

/** Any number of lines, of which only those near the viewport are in the page. */
export class Lines {
  readonly node = element("div", "knok-code");
  private readonly sheet = element("div", "knok-sheet");
  private readonly blocks = new Map<number, HTMLElement>();
  private top = 0; // a scroller forgets its place while it is out of the page

  constructor(
    private readonly texts: string[],
    private readonly row: (text: string, number: number) => HTMLElement,
  ) {
    const longest = texts.reduce((most, text) => Math.max(most, text.length), 0);
    this.sheet.style.height = `${texts.length * LINE_HEIGHT}px`;
    this.sheet.style.width = `${longest + 16}ch`;
    this.node.tabIndex = 0;
    this.node.append(this.sheet);
    this.node.addEventListener("scroll", () => {
      this.top = this.node.scrollTop;
      this.draw();
    });
    new ResizeObserver(() => this.scrollTo(this.top)).observe(this.node);
    this.draw();
  }

  private scrollTo(top: number): void {
    this.top = this.node.scrollTop = Math.max(0, top);
    this.draw();
  }

  private draw(): void {
    const height = LINE_HEIGHT * LINES_PER_BLOCK;
    const first = Math.max(0, Math.floor(this.top / height) - 1);
    const last = Math.ceil((this.top + this.node.clientHeight) / height);
    for (const [place, block] of this.blocks) {
      if (place >= first && place <= last) continue;
      block.remove();
      this.blocks.delete(place);
    }
    for (let place = first; place <= last; place++) {
      const start = place * LINES_PER_BLOCK;
      if (this.blocks.has(place) || start >= this.texts.length) continue;
      const rows = this.texts.slice(start, start + LINES_PER_BLOCK).map((text, offset) => {
        const row = this.row(text, start + offset);
        row.dataset.line = String(start + offset + 1);
        return row;
      });
      const block = element("div", "", ...rows);
      block.style.top = `${place * height}px`;
      this.blocks.set(place, block);
      const later = [...this.blocks.keys()].filter((other) => other > place);
      this.sheet.insertBefore(block, this.blocks.get(Math.min(...later)) ?? null);
    }
  }

  get rows(): [number, HTMLElement][] {
    const rows = [...this.sheet.querySelectorAll<HTMLElement>("[data-line]")];
    return rows.map((row) => [Number(row.dataset.line) - 1, row]);
  }

  isInSight(number: number): boolean {
    const offset = number * LINE_HEIGHT - this.top;
    return offset >= 0 && offset < this.node.clientHeight - 4 * LINE_HEIGHT; // above the tools
  }

  reveal(number: number): void {
    if (!this.isInSight(number)) this.scrollTo((number - 4) * LINE_HEIGHT);
  }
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
    choose(cursor + step);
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
  const tools = element("div", "knok-tools", count, ...steppers, copy);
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
        ...[...(texts.length > LINES_PER_BLOCK ? heights : [])].map((height) => {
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
