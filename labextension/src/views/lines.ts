import { element } from "../dom";

const [ROW_HEIGHT, CHARACTER_WIDTH] = [18, 6.93]; // as in code.css
const GUTTER = 62; // pixels for a line's number and the scroll bar
const ROWS_PER_BLOCK = 40;
const FEWEST_COLUMNS = 30;

/** A line as rows of at most this many characters, cut at spaces where there are any. */
function wrapped(line: string, columns: number): string[] {
  const indent = " ".repeat(Math.min(columns / 4, line.search(/[^\s+-]|$/)) + 4);
  const rows = [];
  let rest = line;
  while (rest.length > columns) {
    const space = rest.lastIndexOf(" ", columns);
    const cut = space > columns / 2 ? space + 1 : columns;
    rows.push(rest.slice(0, cut));
    rest = indent + rest.slice(cut);
  }
  return [...rows, rest];
}

/** Any number of lines, wrapped to the pane. Only the rows near the viewport are in the page. */
export class Lines {
  readonly node = element("div", "knok-code");
  private readonly sheet = element("div", "knok-sheet");
  private readonly blocks = new Map<number, HTMLElement>();
  private wrappedRows: [text: string, line: number][] = [];
  private firstRows: number[] = []; // of each line
  private columns = 0;
  private wraps = true;
  private top = 0; // a scroller forgets its place while it is out of the page

  constructor(
    private readonly texts: string[],
    private readonly row: (text: string, number: number) => HTMLElement,
  ) {
    this.node.tabIndex = 0;
    this.node.append(this.sheet);
    this.node.addEventListener("scroll", () => {
      this.top = this.node.scrollTop;
      this.draw();
    });
    new ResizeObserver(() => this.layOut()).observe(this.node);
    this.layOut();
  }

  setWrapping(wraps: boolean): void {
    this.wraps = wraps;
    this.layOut();
  }

  get firstInSight(): number {
    return this.wrappedRows[Math.ceil(this.top / ROW_HEIGHT)]?.[1] ?? 0;
  }

  private layOut(): void {
    const fitting = Math.floor((this.node.offsetWidth - GUTTER) / CHARACTER_WIDTH);
    const isHidden = !this.node.offsetWidth;
    const wanted = this.wraps && !isHidden ? Math.max(FEWEST_COLUMNS, fitting) : Infinity;
    if (wanted !== this.columns && !(isHidden && this.columns)) {
      const line = this.firstInSight;
      this.wrap(wanted);
      this.top = (this.firstRows[line] ?? 0) * ROW_HEIGHT;
    }
    this.scrollTo(this.top);
  }

  private wrap(columns: number): void {
    [this.columns, this.wrappedRows, this.firstRows] = [columns, [], []];
    for (const [number, text] of this.texts.entries()) {
      this.firstRows.push(this.wrappedRows.length);
      for (const row of wrapped(text, columns)) this.wrappedRows.push([row, number]);
    }
    const longest = this.texts.reduce((most, text) => Math.max(most, text.length), 0);
    this.sheet.style.height = `${this.wrappedRows.length * ROW_HEIGHT}px`;
    this.sheet.style.width = columns === Infinity ? `${longest + 16}ch` : "";
    this.sheet.replaceChildren();
    this.blocks.clear();
  }

  private scrollTo(top: number): void {
    this.top = this.node.scrollTop = Math.max(0, top);
    this.draw();
  }

  private draw(): void {
    const height = ROW_HEIGHT * ROWS_PER_BLOCK;
    const first = Math.max(0, Math.floor(this.top / height) - 1);
    const last = Math.ceil((this.top + this.node.clientHeight) / height);
    for (const [place, block] of this.blocks) {
      if (place >= first && place <= last) continue;
      block.remove();
      this.blocks.delete(place);
    }
    for (let place = first; place <= last; place++) {
      const start = place * ROWS_PER_BLOCK;
      if (this.blocks.has(place) || start >= this.wrappedRows.length) continue;
      const rows = this.wrappedRows.slice(start, start + ROWS_PER_BLOCK).map(([text, line], k) => {
        const row = this.row(text, line);
        row.dataset.line = String(line + 1);
        row.classList.toggle("knok-continued", start + k !== this.firstRows[line]);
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
    const offset = (this.firstRows[number] ?? 0) * ROW_HEIGHT - this.top;
    return offset >= 0 && offset < this.node.clientHeight - 4 * ROW_HEIGHT; // above the tools
  }

  reveal(number: number): void {
    if (!this.isInSight(number)) this.scrollTo(((this.firstRows[number] ?? 0) - 4) * ROW_HEIGHT);
  }
}
