import { element } from "../dom";

const LARGEST_FIT = 1.2;
const SMALLEST_READABLE = 0.95;
const MARGIN = 10;
const DRAG_PIXELS = 4;
const ARROWS: Record<string, [number, number]> = {
  ArrowLeft: [40, 0],
  ArrowRight: [-40, 0],
  ArrowUp: [0, 40],
  ArrowDown: [0, -40],
};

/** Shows an SVG. Drag or use Shift with the arrow keys to pan; Ctrl-scroll, + and - zoom. */
export class Viewport {
  readonly node = element("div", "knok-picture");
  private svg?: SVGSVGElement;
  private x = 0;
  private y = 0;
  private scale = 1;
  private hasMoved = false;
  private wanted?: Element[]; // to reveal once there is room

  constructor() {
    const { node } = this;
    node.tabIndex = 0;
    new ResizeObserver(() => {
      // A large graph opens readable, at its inputs; Fit shows all of it.
      if (!this.hasMoved) this.fit(SMALLEST_READABLE);
      if (this.wanted) this.reveal(this.wanted);
    }).observe(node);
    let pressed: PointerEvent | undefined;
    node.addEventListener("pointerdown", (event) => {
      pressed = event;
    });
    node.addEventListener("pointermove", (event) => {
      if (!pressed || !event.buttons) return;
      const [right, down] = [event.clientX - pressed.clientX, event.clientY - pressed.clientY];
      // Captured, the pointer no longer clicks a box, so a mere tremor must not capture it.
      if (!node.hasPointerCapture(event.pointerId) && Math.hypot(right, down) < DRAG_PIXELS) return;
      node.setPointerCapture(event.pointerId);
      node.dataset.dragged = "true";
      pressed = event;
      this.pan(right, down);
    });
    node.addEventListener("pointerup", () => {
      pressed = undefined;
      setTimeout(() => delete node.dataset.dragged);
    });
    node.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return; // plain scrolling belongs to the notebook
      event.preventDefault();
      const { left, top } = node.getBoundingClientRect();
      this.zoom(Math.exp(-event.deltaY / 400), event.clientX - left, event.clientY - top);
    });
    node.addEventListener("keydown", (event) => {
      const step = event.shiftKey && ARROWS[event.key];
      if (step) this.pan(...step);
      else if (["+", "=", "-"].includes(event.key)) this.zoom(event.key === "-" ? 0.8 : 1.25);
      else return;
      event.preventDefault();
    });
  }

  show(svg: SVGSVGElement): void {
    this.svg = svg;
    this.node.replaceChildren(svg);
    if (this.hasMoved) this.place();
    else this.fit(SMALLEST_READABLE);
  }

  private place(): void {
    if (!this.svg) return;
    const { width, height } = this.svg.viewBox.baseVal;
    Object.assign(this.svg.style, {
      width: `${width * this.scale}px`,
      height: `${height * this.scale}px`,
      transform: `translate(${this.x}px, ${this.y}px)`,
    });
  }

  pan(right: number, down: number): void {
    [this.x, this.y, this.hasMoved] = [this.x + right, this.y + down, true];
    this.place();
  }

  zoom(factor: number, atX = this.node.clientWidth / 2, atY = this.node.clientHeight / 2): void {
    const change = Math.min(6, Math.max(0.02, this.scale * factor)) / this.scale;
    this.scale *= change;
    this.pan((atX - this.x) * (1 - change), (atY - this.y) * (1 - change));
  }

  showAll(): void {
    this.fit(0.02);
    this.hasMoved = true;
  }

  private fit(smallest: number): void {
    if (!this.svg) return;
    const { width, height } = this.svg.viewBox.baseVal;
    const { clientWidth, clientHeight } = this.node;
    const fitting = Math.min(
      (clientWidth - 2 * MARGIN) / width,
      (clientHeight - 2 * MARGIN) / height,
    );
    this.scale = Math.max(smallest, Math.min(LARGEST_FIT, fitting));
    this.x = (clientWidth - width * this.scale) / 2;
    this.y = Math.max(MARGIN, (clientHeight - height * this.scale) / 2);
    this.place();
    const first = this.svg.querySelector(".node:not(.input, .weight)");
    if (first && clientWidth && fitting < smallest) {
      const box = first.getBoundingClientRect();
      const offset =
        this.node.getBoundingClientRect().left + clientWidth / 2 - box.x - box.width / 2;
      const slack = Math.max(0, MARGIN - this.x);
      this.x += Math.max(-slack, Math.min(slack, offset));
      this.place();
    }
  }

  /** Pans to the first of the parts, unless one of them is in sight. */
  reveal(parts: Element[]): void {
    if (!this.hasMoved) this.fit(SMALLEST_READABLE);
    const frame = this.node.getBoundingClientRect();
    this.wanted = frame.width ? undefined : parts;
    const boxes = parts.map((part) => part.getBoundingClientRect());
    const isInSight = (box: DOMRect) =>
      box.left >= frame.left &&
      box.right <= frame.right &&
      box.top >= frame.top &&
      box.bottom <= frame.bottom;
    const [box] = boxes;
    if (!frame.width || !box || boxes.some(isInSight)) return;
    const down = Math.max(MARGIN, (frame.height - box.height) / 2) + frame.top - box.top;
    this.pan(frame.left + (frame.width - box.width) / 2 - box.left, down);
  }
}
