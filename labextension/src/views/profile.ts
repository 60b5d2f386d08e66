import { element } from "../dom";
import { type Context, lazy } from "../view";
import { kernelBadge, shares } from "./kernels";
import { bar, linkedRows } from "./rows";

export const profileView = (context: Context) =>
  lazy(context, "timing each kernel", async () => {
    const profile = await context.profile();
    const share = shares(profile);
    const rows = profile.rows.map(({ numbers, ops, name, time, flops, bytes, lines }) => {
      const [first = 1] = numbers;
      const title = element("span", "", ...numbers.slice(0, 3).map(kernelBadge), name);
      title.title = name;
      const length = bar("knok-time", 0, share.get(first) ?? 0);
      const link = { ops, kernels: numbers };
      return { link, cells: [title, time, length, flops, bytes, lines] };
    });
    const head = ["kernel", "time", "", "GFLOP/s", "GB/s", "lines"];
    const table = linkedRows(context, "knok-profile", head, rows, true);
    const about = element("p", "knok-about", profile.summary);
    return { ...table, node: element("div", "knok-column", about, table.node) };
  });
