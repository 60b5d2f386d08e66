import type { Pass } from "../document";
import { element, searchBox } from "../dom";
import { lights, type Selection } from "../links";
import { MLIR } from "../syntax";
import { type Context, lazy, Slot, type View } from "../view";
import { diffView } from "./diff";
import { choiceList } from "./list";

function item({ name, flag, subject, added, removed }: Pass): Node[] {
  const title = element("span", "", name.replace(/Pass$/, ""));
  title.title = `${flag || name} on ${subject}`;
  const counts =
    added || removed
      ? [element("ins", "", `+${added}`), element("del", "", `−${removed}`)]
      : [element("ins", "", "moves lines")];
  const place = subject.replace(/^\S+ @(\w*?_(?=dispatch))?/, "");
  return [title, element("small", "", ...counts, place)];
}

function passList(context: Context, stage: string, passes: Pass[]): View {
  const slot = new Slot(context);
  let chosen = 0;
  const choose = (number: number) => {
    chosen = number;
    slot.show(String(number), () =>
      lazy(context, "comparing", async () =>
        diffView(await context.library.ask("diff", stage, number), MLIR),
      ),
    );
  };
  const list = choiceList(passes.map(item), choose);
  const count = element("small", "knok-faint");
  /** A card of 0.1.0 does not know what its passes changed. */
  const knowsLinks = passes.some(({ link }) => link);

  const filter = (selection?: Selection) => {
    const links = passes.map(({ link }) => link);
    const isFiltered = selection && knowsLinks;
    const lit = links.map((link) => lights([link], selection)[0]);
    const word = search.value.trim().toLowerCase();
    const shown = passes.map(
      ({ name, flag, subject }, place) =>
        `${name} ${flag} ${subject}`.toLowerCase().includes(word) && (!isFiltered || lit[place]),
    );
    for (const [place, made] of list.buttons.entries()) made.hidden = !shown[place];
    const found = `${shown.filter(Boolean).length} of ${passes.length}`;
    count.textContent = isFiltered ? `${found} changed the selection` : `${found} passes`;
    const first = shown[chosen] ? chosen : shown.findIndex(Boolean);
    slot.node.style.visibility = first < 0 ? "hidden" : "";
    if (first < 0) return;
    list.press(first);
    choose(first);
  };
  const search = searchBox("Search the passes", () => filter(context.selection));
  const tools = element("div", "knok-filter", search, count);
  const side = element("div", "knok-column", tools, list.node);
  return { node: element("div", "knok-master", side, slot.node), light: filter };
}

/** The passes of one of IREE's phases that changed something, and each one's diff. */
export const passesView = (context: Context, stage: string) =>
  lazy(context, `running the passes of ${stage}`, async () => {
    const passes = await context.library.ask("passes", stage);
    if (passes.length) return passList(context, stage, passes);
    return { node: element("div", "knok-empty", "No pass changed anything.") };
  });
