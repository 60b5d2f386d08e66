import { element } from "./dom";

const [NARROWEST, KEY_STEP] = [0.15, 0.05];

/** The line between two panes. Dragging it, or the arrow keys on it, share out their width. */
export function divider(panes: HTMLElement): HTMLElement {
  const node = element("div", "knok-divider");
  [node.role, node.ariaLabel, node.tabIndex] = ["separator", "Resize the panes", 0];
  const shareAt = (x: number) => {
    const { left, width } = panes.getBoundingClientRect();
    return (x - left) / width;
  };
  const moveTo = (share: number) => {
    const left = Math.min(1 - NARROWEST, Math.max(NARROWEST, share));
    panes.style.setProperty("--knok-left", `${left / (1 - left)}fr`);
    node.ariaValueNow = String(Math.round(100 * left));
  };
  node.addEventListener("pointerdown", (event) => {
    event.preventDefault(); // or else the drag selects text
    node.setPointerCapture(event.pointerId);
  });
  node.addEventListener("pointermove", ({ pointerId, clientX }) => {
    if (node.hasPointerCapture(pointerId)) moveTo(shareAt(clientX));
  });
  node.addEventListener("keydown", ({ key }) => {
    const step = { ArrowLeft: -KEY_STEP, ArrowRight: KEY_STEP }[key];
    if (step) moveTo(shareAt(node.getBoundingClientRect().left) + step);
  });
  return node;
}
