import type { Memory } from "../document";
import { element } from "../dom";
import { type Context, lazy } from "../view";
import { bar, linkedRows } from "./rows";

const MOST_LABELS = 24;

/** The bytes that are live while each kernel runs, as columns over the lifetimes. */
function liveChart({ live, steps }: Memory): HTMLElement {
  const peak = live.reduce((most, bytes) => Math.max(most, bytes), 1);
  const columns = live.map((bytes, step) => {
    const fill = element("i", bytes === peak ? "knok-peak" : "");
    fill.style.height = `${(30 * bytes) / peak}px`;
    const label = live.length <= MOST_LABELS && steps[step] ? String(steps[step]) : "";
    const column = element("span", "", fill, label);
    column.title = `${bytes.toLocaleString("en")} bytes are live during kernel ${steps[step]}`;
    return column;
  });
  return element("span", "knok-live", ...columns);
}

export const memoryView = (context: Context) =>
  lazy(context, "compiling", async () => {
    const memory = await context.library.ask("memory");
    const count = memory.live.length;
    const rows = memory.buffers.map(({ name, type, size, role, first, last, link }) => {
      const lifetime = bar(`knok-${role}`, (first - 1) / count, last / count);
      lifetime.title = role;
      return { link, cells: [name, element("code", "", type), size, lifetime] };
    });
    const head = ["tensor", "type", "size", liveChart(memory)];
    const table = linkedRows(context, "knok-memory", head, rows, false);
    const key = (role: string) => element("span", `knok-key knok-${role}`, role);
    const about = element(
      "p",
      "knok-about",
      element("b", "", `The peak is ${memory.peak}`),
      ` beyond the arguments. A call reserves ${memory.temporary} for temporaries and `,
      `${memory.results} for results. `,
      memory.omitted ? `${memory.omitted} smaller tensors are not listed. ` : "",
      element("span", "knok-keys", ...["argument", "temporary", "result"].map(key)),
    );
    return { ...table, node: element("div", "knok-column", about, table.node) };
  });
