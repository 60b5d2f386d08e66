import type { Mark, Picture } from "../document";
import { ARROW_STEPS, button, download, drawn, element, parse, searchBox } from "../dom";
import { lights, overlap, type Selection, selectionOf, setLight } from "../links";
import type { Context, View } from "../view";
import { Viewport } from "./viewport";

export const FOLD_HANDLES = ".knok-opener, .opened > text";

export interface Part {
  id: number;
  node: SVGGElement;
  mark: Mark;
  text: string;
}

/** A Graphviz picture whose boxes are links. The arrow keys move through them. */
export class PictureView implements View {
  readonly node: HTMLElement;
  readonly viewport = new Viewport();
  /** Above the picture. The graph's view adds to it. */
  readonly bar: HTMLElement;
  parts: Part[] = [];
  private picture?: Picture;
  private readonly search = searchBox("Search", () => this.find());
  private readonly found = element("span", "knok-faint");
  private hits: Part[] = [];
  private current?: Part;

  constructor(private readonly context?: Context) {
    const { search, viewport } = this;
    search.addEventListener("keydown", ({ key }) => {
      const next = this.hits[this.hits.indexOf(this.current as Part) + 1] ?? this.hits[0];
      if (key === "Enter" && next) this.choose(next);
    });
    const save = (kind: "svg" | "dot", type: string) =>
      button(kind.toUpperCase(), `Download as ${kind.toUpperCase()}`, () => {
        const svg = parse(this.picture?.svg ?? "");
        const text = kind === "svg" && svg ? new XMLSerializer().serializeToString(svg) : undefined;
        download(`graph.${kind}`, type, text ?? this.picture?.dot ?? "");
      });
    const zooms = [
      button("−", "Zoom out", () => viewport.zoom(0.8)),
      button("+", "Zoom in", () => viewport.zoom(1.25)),
      button("Fit", "Show the whole picture", () => viewport.showAll()),
    ];
    const saves = [save("svg", "image/svg+xml"), save("dot", "text/vnd.graphviz")];
    const tools = context ? [search, this.found, ...zooms, ...saves] : [this.found, ...zooms];
    this.bar = element("div", "knok-toolbar", ...tools);
    this.node = element("div", "knok-column", this.bar, viewport.node);
    viewport.node.addEventListener("click", ({ target }) => {
      const isHandle = (target as Element).closest(FOLD_HANDLES);
      if (!viewport.node.dataset.dragged && !isHandle) this.choose(this.partAt(target));
    });
    viewport.node.addEventListener("keydown", (event) => {
      const step = ARROW_STEPS[event.key];
      const boxes = this.parts.filter(({ mark }) => mark.link || mark.fold);
      const lit = boxes.find(({ node }) => node.classList.contains("knok-lit"));
      const place = boxes.indexOf((this.current ?? lit) as Part);
      const next = step && !event.shiftKey && boxes[place + step];
      if (!next) return;
      event.preventDefault();
      this.choose(next);
    });
  }

  get chosen(): Part | undefined {
    return this.current;
  }

  partAt(target: EventTarget | null): Part | undefined {
    return this.parts.find(({ node }) => node.contains(target as Node));
  }

  show(picture: Picture): this {
    const svg = parse(picture.svg);
    if (!(svg instanceof SVGSVGElement)) return this;
    this.picture = picture;
    this.bar.hidden = !picture.dot; // a plot needs no search, zoom or DOT
    this.parts = [];
    for (const node of svg.querySelectorAll<SVGGElement>("[id]")) {
      const id = Number(node.id.replace("box-", ""));
      node.removeAttribute("id"); // several cards share one page
      const mark = picture.marks[id];
      if (!mark) continue;
      const text = [...node.querySelectorAll("text")].map((line) => line.textContent).join(" ");
      this.parts.push({ id, node, mark, text });
      if (mark.tip) node.prepend(drawn("title", {}, mark.tip));
    }
    this.parts.sort((a, b) => a.id - b.id);
    this.current = undefined;
    this.viewport.show(svg);
    this.find();
    return this;
  }

  /** Moves the keyboard's place there, and selects nothing. */
  point(part?: Part): void {
    this.current?.node.classList.remove("knok-cursor");
    this.current = part;
    part?.node.classList.add("knok-cursor");
    if (part) this.viewport.reveal([part.node]);
  }

  private choose(part?: Part): void {
    this.point(part);
    const { mark, node } = this.parts.find(({ id }) => id === part?.mark.same) ?? part ?? {};
    const selection = selectionOf(mark?.link);
    const title = node?.querySelector("text")?.textContent ?? "";
    const known = mark?.facts ? { mark, title } : {};
    this.context?.select(selection && { ...selection, ...known }, this.viewport.node);
  }

  private find(): void {
    const word = this.search.value.trim().toLowerCase();
    const has = ({ text, mark }: Part) =>
      `${text} ${mark.words ?? ""}`.toLowerCase().includes(word);
    this.hits = word ? this.parts.filter(has) : [];
    // What an opened hit holds stays bright, as it was while it was folded.
    const opened = this.hits.flatMap(({ mark }) =>
      mark.link ? [] : [mark.fold?.split("-").map(Number) ?? []],
    );
    for (const { node, mark } of this.parts) {
      const isInside = opened.some((fold) => overlap(fold, mark.link?.ops ?? []));
      node.classList.toggle("knok-in-hit", isInside);
    }
    const hits = new Set(this.hits);
    for (const part of this.parts) part.node.classList.toggle("knok-hit", hits.has(part));
    this.viewport.node.classList.toggle("knok-searching", Boolean(word));
    this.found.textContent = word && `${this.hits.length} found`;
    this.viewport.reveal(this.hits.map(({ node }) => node));
  }

  light(selection: Selection | undefined, reveal: boolean): void {
    const lit = lights(
      this.parts.map(({ mark }) => mark.link),
      selection,
    );
    for (const [place, { node }] of this.parts.entries()) setLight(node, lit[place]);
    if (!reveal) return;
    this.point(undefined); // the keys go on from what was selected elsewhere
    this.viewport.reveal(this.parts.filter((_, k) => lit[k]).map(({ node }) => node));
  }
}
