import { element } from "../dom";
import { type Context, lazy } from "../view";
import { kernelBadge, shares } from "./kernels";
import { PictureView } from "./picture";
import { bar, linkedRows } from "./rows";

export const profileView = (context: Context) =>
  lazy(context, "timing each kernel", async () => {
    const profile = await context.profile();
    const share = shares(profile);
    const rows = profile.rows.map(({ link, name, time, flops, bytes, lines }) => {
      const title = element("span", "", ...link.kernels.slice(0, 3).map(kernelBadge), name);
      title.title = name;
      const length = bar("knok-time", 0, share.get(link.kernels[0] ?? 0) ?? 0);
      return { link, cells: [title, time, length, flops, bytes, lines] };
    });
    const head = ["kernel", "time", "", "GFLOP/s", "GB/s", "lines"];
    const table = linkedRows(context, "knok-profile", head, rows, true);
    const findings = profile.findings.map((text) => element("li", "", text));
    const summary = element("b", "", profile.summary);
    const about = element("div", "knok-findings", summary, element("ul", "", ...findings));
    return { ...table, node: element("div", "knok-column", about, table.node) };
  });

export const rooflineView = (context: Context) =>
  lazy(context, "timing each kernel", async () => {
    const { roofline } = await context.profile();
    if (roofline) return new PictureView(context).show(roofline);
    return { node: element("div", "knok-empty", "The roofline is measured only for the CPU.") };
  });
