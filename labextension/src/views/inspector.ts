import type { Fact, Mark } from "../document";
import { button, element, factTable, parse } from "../dom";
import { overlap, type Selection } from "../links";
import { type Context, failure, waiting } from "../view";
import { kernelBadge } from "./kernels";

const LOST = "The compiler kept no location for this, so its whole kernel is shown.";

async function ofKernels(context: Context, { link }: Selection): Promise<Node[]> {
  if (!link.rough) return []; // it was chosen where it is described
  const kernels = await context.library.ask("kernels");
  const own = kernels.filter(({ number }) => link.kernels?.includes(number)).slice(0, 4);
  const titles = own.map(({ number, name }) => element("div", "", kernelBadge(number), name));
  return [element("div", "", ...titles, element("p", "knok-faint", LOST))];
}

/** The box of the graph, as it first shows, that is this very selection or else holds it. */
async function boxOf(context: Context, { link, mark }: Selection): Promise<[Mark?, boolean?]> {
  if (mark) return [mark, true];
  const marks = Object.values((await context.library.ask("graph")).marks);
  const box = marks.find((own) => own.facts && overlap(own.link?.ops ?? [], link.ops));
  const own = box?.link?.ops ?? [];
  return [box, own.length > 0 && own.every((bound, place) => bound === link.ops[place])];
}

async function ofOps(context: Context, selection: Selection): Promise<Node[]> {
  const { library } = context;
  const [box, isWhole] = await boxOf(context, selection);
  const { ops } = selection.link;
  const number = (isWhole ? box?.op : undefined) ?? selection.op ?? (ops[1] ?? 1) - 1;
  const heading = element("h4", "", selection.title ?? "");
  const [facts, value] = [
    element("div", ""),
    element("div", "knok-value-view", waiting("evaluating")),
  ];
  const list = (rows: Fact[] = []) => facts.replaceChildren(heading, factTable(rows));
  if (isWhole) list(box?.facts);
  library.ask("op", number).then(
    (answer) => {
      heading.textContent ||= answer.title;
      if (!isWhole) list(answer.facts);
      const tables = answer.values.flatMap((markup, place) => [
        element("h4", "", answer.labels?.[place] ?? "Value"),
        parse(markup) ?? "",
      ]);
      value.replaceChildren(...tables, element("p", "knok-faint", answer.remark));
    },
    (error: Error) => {
      list(box?.facts);
      value.replaceChildren(failure(error));
    },
  );
  return [facts, value];
}

/** Describes what is selected: an op with its value, or a kernel. */
export function inspector(context: Context) {
  const node = element("div", "knok-inspector");
  node.ariaLive = "polite";
  const close = button("×", "Clear the selection (Esc)", () => context.select(undefined));
  return {
    node,
    async show(selection?: Selection) {
      const describe = selection?.isKernel ? ofKernels : ofOps;
      const single = selection?.isTotal ? undefined : selection;
      const parts = single && (await describe(context, single).catch((e) => [failure(e)]));
      if (selection === context.selection)
        node.replaceChildren(...(parts?.length ? [...parts, close] : []));
    },
  };
}
