import type { Profile, Total } from "../document";
import { button, element, withArrowKeys } from "../dom";
import { percent, union } from "../heat";
import { type Context, lazy, Slot, type View } from "../view";
import { kernelBadge, shares } from "./kernels";
import { PictureView } from "./picture";
import { bar, linkedRows } from "./rows";
import { timelineView } from "./timeline";

function titled(name: string, ...before: Node[]): HTMLElement {
  const made = element("span", "", ...before, name);
  made.title = name;
  return made;
}

const asNumber = (text: string) => Number(text.replaceAll(",", ""));

function kernelsInOrder(context: Context, profile: Profile): View {
  const share = shares(profile);
  const rows = profile.rows.map(({ link, name, seconds, time, flops, bytes, lines }, place) => {
    const title = titled(name, ...link.kernels.slice(0, 3).map(kernelBadge));
    const length = bar("knok-time", 0, share.get(link.kernels[0] ?? 0) ?? 0);
    const keys = [
      place,
      -seconds,
      -seconds,
      -asNumber(flops),
      -asNumber(bytes),
      parseInt(lines, 10),
    ];
    return { link, cells: [title, time, length, flops, bytes, lines], keys };
  });
  const head = ["kernel", "time", "", "GFLOP/s", "GB/s", "lines"];
  return linkedRows(context, "knok-profile", head, rows, true, 0);
}

function totalsTable(context: Context, kind: string, totals: Total[]): View {
  const largest = totals[0]?.share || 1;
  const rows = totals.map(({ link, name, line, count, seconds, time, share }) => {
    const number = line ? [element("span", "knok-line-number", String(line))] : [];
    const title = titled(name, ...number, ...link.kernels.slice(0, 1).map(kernelBadge));
    const length = bar("knok-time", 0, share / largest);
    return {
      link,
      cells: [title, count > 1 ? `×${count}` : "", time, percent(share), length],
      keys: [line || link.kernels[0] || name, -count, -seconds, -seconds, -seconds],
    };
  });
  const head = [kind, "count", "time", "", ""];
  return linkedRows(context, `knok-totals knok-by-${kind}`, head, rows, kind === "kernel", 2);
}

function findingsView(context: Context, { findings, stakes, rows }: Profile): View {
  const items = findings.map((text, place) => {
    const { time = "", kernels = [] } = stakes?.[place] ?? {};
    const own = rows.filter(({ link }) => link.kernels.some((n) => kernels.includes(n)));
    return { link: { ops: union(own.map(({ link }) => link.ops)), kernels }, cells: [time, text] };
  });
  if (items.length) return linkedRows(context, "knok-findings", ["at stake", ""], items, true);
  return { node: element("div", "knok-empty", "Nothing stands out.") };
}

function roofline(context: Context, profile: Profile): View {
  if (profile.roofline) return new PictureView(context).show(profile.roofline);
  return { node: element("div", "knok-empty", "The roofline is measured only for the CPU.") };
}

/** Its pages by title. A card of 0.1.0 has no totals and no timeline. */
function pages(context: Context, profile: Profile): [string, () => View][] {
  const { totals = {}, timeline } = profile;
  const titles = { line: "Lines", layer: "Layers", op: "Ops", kernel: "Kernels" };
  const found = Object.entries(titles).flatMap(([kind, title]): [string, () => View][] => {
    const own = totals[kind];
    return own?.length ? [[title, () => totalsTable(context, kind, own)]] : [];
  });
  found.push(["In order", () => kernelsInOrder(context, profile)]);
  if (timeline) found.push(["Timeline", () => timelineView(context, profile, timeline)]);
  found.push(["Roofline", () => roofline(context, profile)]);
  return [
    ...found,
    [`Findings (${profile.findings.length})`, () => findingsView(context, profile)],
  ];
}

export const profileView = (context: Context) =>
  lazy(context, "timing each kernel", async () => {
    const profile = await context.profile();
    const slot = new Slot(context);
    const buttons = pages(context, profile).map(([title, make]) => {
      const made = button(title, "", () => {
        for (const other of buttons) other.ariaPressed = String(other === made);
        slot.show(title, make);
      });
      return made;
    });
    buttons[0]?.click();
    const about = element(
      "p",
      "",
      element("b", "", profile.summary),
      ` ${profile.findings[0] ?? ""}`,
    );
    about.title = about.textContent;
    const switcher = withArrowKeys(element("div", "knok-switcher", ...buttons));
    const top = element("div", "knok-overview", about, switcher);
    return { node: element("div", "knok-column", top, slot.node), light: slot.light.bind(slot) };
  });

export const rooflineView = (context: Context) =>
  lazy(context, "timing each kernel", async () => roofline(context, await context.profile()));
