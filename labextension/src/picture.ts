import type { Picture } from "./document";
import { button, element, parse } from "./dom";

const LARGEST_FIT = 1.2;
const SMALLEST_READABLE = 0.7;
const MARGIN = 10;
const ARROWS: Record<string, [number, number]> = {
  ArrowLeft: [40, 0],
  ArrowRight: [-40, 0],
  ArrowUp: [0, 40],
  ArrowDown: [0, -40],
};

function addTips(svg: SVGSVGElement, tips: Record<string, string>): void {
  for (const part of svg.querySelectorAll("[id]")) {
    const tip = tips[part.id.replace("box-", "")];
    part.removeAttribute("id"); // several cards share one page
    if (tip) {
      const title = document.createElementNS(svg.namespaceURI, "title");
      title.textContent = tip;
      part.prepend(title);
    }
  }
}

/** A Graphviz picture. Drag or use the arrow keys to pan; Ctrl-scroll, + and - zoom. */
export function pictureView(picture: Picture): HTMLElement {
  const view = element("div", "knok-picture");
  const svg = parse(picture.svg);
  if (!(svg instanceof SVGSVGElement)) return view;
  addTips(svg, picture.tips ?? {});
  const { width, height } = svg.viewBox.baseVal;
  let [x, y, scale] = [0, 0, 1];
  let moved = false;

  const place = () => {
    Object.assign(svg.style, {
      width: `${width * scale}px`,
      height: `${height * scale}px`,
      transform: `translate(${x}px, ${y}px)`,
    });
  };
  const pan = (right: number, down: number) => {
    [x, y, moved] = [x + right, y + down, true];
    place();
  };
  const zoom = (factor: number, atX = view.clientWidth / 2, atY = view.clientHeight / 2) => {
    const change = Math.min(6, Math.max(0.02, scale * factor)) / scale;
    scale *= change;
    pan((atX - x) * (1 - change), (atY - y) * (1 - change));
  };
  const fit = (smallest: number) => {
    const [across, down] = [view.clientWidth - 2 * MARGIN, view.clientHeight - 2 * MARGIN];
    scale = Math.max(smallest, Math.min(LARGEST_FIT, across / width, down / height));
    x = (view.clientWidth - width * scale) / 2;
    y = Math.max(MARGIN, (view.clientHeight - height * scale) / 2);
    place();
  };

  // A large graph opens readable, at its inputs; Fit shows all of it.
  new ResizeObserver(() => moved || fit(SMALLEST_READABLE)).observe(view);
  view.style.setProperty("--knok-natural", `${height + 2 * MARGIN}px`);
  view.addEventListener("pointerdown", (event) => {
    if (!(event.target instanceof HTMLButtonElement)) view.setPointerCapture(event.pointerId);
  });
  view.addEventListener("pointermove", (event) => {
    if (view.hasPointerCapture(event.pointerId)) pan(event.movementX, event.movementY);
  });
  view.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // plain scrolling belongs to the notebook
    event.preventDefault();
    const { left, top } = view.getBoundingClientRect();
    zoom(Math.exp(-event.deltaY / 400), event.clientX - left, event.clientY - top);
  });
  view.tabIndex = 0;
  view.addEventListener("keydown", (event) => {
    const step = ARROWS[event.key];
    if (step) pan(...step);
    else if (["+", "=", "-"].includes(event.key)) zoom(event.key === "-" ? 0.8 : 1.25);
    else return;
    event.preventDefault();
  });
  const tools = [
    button("−", "Zoom out", () => zoom(0.8)),
    button("+", "Zoom in", () => zoom(1.25)),
    button("Fit", "Show the whole graph", () => fit(0.02)),
  ];
  view.append(svg, element("div", "knok-tools", ...tools));
  return view;
}
