import type { Change, Difference } from "../document";
import { button, element } from "../dom";
import { MLIR, PYTHON } from "../syntax";
import { type Context, lazy } from "../view";
import { diffView } from "./diff";

export const DIFFS: Record<string, string> = { ir: "IR", plan: "Plan", mlir: "MLIR" };

function difference({ label, before, after, remark, tone }: Difference): HTMLElement {
  const values = before === after ? after : element("b", "", `${before} → ${after}`);
  const made = element("span", "", element("span", "knok-faint", `${label} `), values);
  if (remark) made.append(" ", element("span", `knok-${tone}`, `(${remark})`));
  return made;
}

/** What has changed since the cell's last run, with a button for each diff. */
export function changeSummary({ differences }: Change, open: (kind: string) => void): Node[] {
  const buttons = Object.entries(DIFFS).map(([kind, title]) => {
    const made = button(title, `What changed in the ${title}`, () => open(kind));
    made.name = kind;
    return made;
  });
  return [
    element("b", "knok-changed-key", "Since the last run"),
    ...differences.map(difference),
    element("span", "knok-diffs", element("span", "knok-faint", "Diff"), ...buttons),
  ];
}

export const changeView = (context: Context, kind: string) =>
  lazy(context, "comparing", async () => {
    const diff = await context.library.ask("change", kind);
    if (diff) return diffView(diff, kind === "mlir" ? MLIR : PYTHON);
    return { node: element("div", "knok-empty", `${DIFFS[kind]}: nothing has changed.`) };
  });
