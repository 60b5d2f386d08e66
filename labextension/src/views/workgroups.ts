import type { Kernel } from "../document";
import { drawn, element } from "../dom";

const SIDE = 200;
const SHORTEST_SIDE = 48;
const MOST_CELLS = 32; // along a side

/** The output cut into the parts that the workgroups compute, along its last two divided axes. */
export function workgroupMap({ shape, tile }: Kernel): HTMLElement {
  const counts = shape.map((size, axis) => Math.ceil(size / (tile[axis] ?? size)));
  const total = counts.reduce((product, count) => product * count, 1);
  const ranked = shape.map((_, axis) => axis).reverse();
  ranked.sort((a, b) => Number(counts[b] !== 1) - Number(counts[a] !== 1));
  const [across = 0, down = -1] = ranked.slice(0, 2).sort((a, b) => b - a);
  const along = (axis: number) => {
    const [step, cells] = [tile[axis] ?? 1, Math.min(counts[axis] ?? 1, MOST_CELLS)];
    return { step, cells, size: Math.min(shape[axis] ?? 1, cells * step) };
  };
  const [columns, rows] = [along(across), along(down)];
  const longest = Math.max(columns.size, rows.size);
  const side = ({ size, cells }: typeof rows) =>
    Math.min(SIDE, Math.max(SHORTEST_SIDE, (SIDE * size) / longest, cells * 13));
  const [width, height] = [side(columns), side(rows)];
  const svg = drawn("svg", { width: width + 2, height: height + 2, class: "knok-workgroups" });
  for (let row = 0; row < rows.cells; row++) {
    for (let column = 0; column < columns.cells; column++) {
      const cells: Record<number, number> = { [down]: row, [across]: column };
      const number = counts.reduce((sum, count, axis) => sum * count + (cells[axis] ?? 0), 0);
      const ranges = shape.map((size, axis) => {
        const start = (cells[axis] ?? 0) * (tile[axis] ?? size);
        return [start, Math.min(size, start + (tile[axis] ?? size))] as const;
      });
      const [left, right] = (ranges[across] ?? [0, 1]).map((at) => (at * width) / columns.size);
      const [top, bottom] = (ranges[down] ?? [0, 1]).map((at) => (at * height) / rows.size);
      const [x = 0, y = 0, w, h] = [
        left,
        top,
        (right ?? 0) - (left ?? 0),
        (bottom ?? 0) - (top ?? 0),
      ];
      const shade = (row + column) % 2 ? "knok-odd" : "";
      const cell = drawn("rect", { x: x + 1, y: y + 1, width: w, height: h, class: shade });
      const part = ranges.map((range) => range.join(":")).join(", ");
      cell.append(drawn("title", {}, `workgroup ${number} computes [${part}]`));
      svg.append(cell);
      if (w >= 6.5 * String(number).length + 2 && h >= 11) {
        svg.append(drawn("text", { x: x + 1 + w / 2, y: y + 4.5 + h / 2 }, String(number)));
      }
    }
  }
  const shown = rows.cells * columns.cells;
  const summary =
    total === 1
      ? `One workgroup computes all of [${shape.join(", ")}].`
      : `${total.toLocaleString("en")} workgroups each compute [${tile.join(", ")}] of [${shape.join(", ")}].`;
  const rest = shown < total ? ` ${shown.toLocaleString("en")} are drawn.` : "";
  return element("figure", "", svg, element("figcaption", "", summary + rest));
}
