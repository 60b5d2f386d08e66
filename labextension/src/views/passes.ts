import { element } from "../dom";
import { MLIR } from "../syntax";
import { type Context, lazy, Slot, type View } from "../view";
import { coloured, Lines } from "./code";
import { choiceList } from "./list";

const SIGNS: Record<string, string> = { "+": "knok-added", "-": "knok-removed", "@": "knok-hunk" };

const COLUMNS = 92;

/** Long lines are wrapped, since what changed is often at their end. */
function wrapped(line: string): string[] {
  const indent = `${line.charAt(0)}${" ".repeat(Math.min(24, line.slice(1).search(/\S|$/)) + 4)}`;
  const rows = [];
  let rest = line;
  while (rest.length > COLUMNS) {
    const space = rest.lastIndexOf(" ", COLUMNS);
    const cut = space > COLUMNS / 2 ? space + 1 : COLUMNS;
    rows.push(rest.slice(0, cut));
    rest = indent + rest.slice(cut);
  }
  return [...rows, rest];
}

function diffView(diff: string): View {
  const lines = new Lines(diff.split("\n").flatMap(wrapped), (text) =>
    element("div", `knok-line ${SIGNS[text.charAt(0)] ?? ""}`, ...coloured(MLIR, text)),
  );
  lines.node.classList.add("knok-diff");
  return lines;
}

/** The passes of one of IREE's phases that changed something, and each one's diff. */
export const passesView = (context: Context, stage: string) =>
  lazy(context, `running the passes of ${stage}`, async () => {
    const { library } = context;
    const passes = await library.ask("passes", stage);
    if (!passes.length) return { node: element("div", "knok-empty", "No pass changed anything.") };
    const slot = new Slot(context);
    const choose = (number: number) =>
      slot.show(String(number), () =>
        lazy(context, "comparing", async () => diffView(await library.ask("diff", stage, number))),
      );
    const items = passes.map(({ name, flag, subject, added, removed }) => {
      const title = element("span", "", name.replace(/Pass$/, ""));
      title.title = `${flag || name} on ${subject}`;
      const counts =
        added || removed
          ? [element("ins", "", `+${added}`), element("del", "", `−${removed}`)]
          : [element("ins", "", "moves lines")];
      return [
        title,
        element("small", "", ...counts, subject.replace(/^\S+ @(\w*?_(?=dispatch))?/, "")),
      ];
    });
    choose(0);
    return { node: element("div", "knok-master", choiceList(items, choose).node, slot.node) };
  });
