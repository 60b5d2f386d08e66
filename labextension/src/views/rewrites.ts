import type { Heading, Picture } from "../document";
import { element } from "../dom";
import { type Context, lazy, Slot, type View } from "../view";
import { choiceList } from "./list";
import { PictureView } from "./picture";

const side = (title: string, picture: Picture) =>
  element("div", "knok-side", element("h4", "", title), new PictureView().show(picture).node);

/** The optimizer's steps in a list, and the chosen one before and after. */
export function rewritesView(context: Context, headings: Heading[]): View {
  const slot = new Slot(context);
  const explanation = element("p", "knok-about");
  const choose = (number: number) => {
    const words = (headings[number]?.explanation ?? "").split("`");
    explanation.replaceChildren(
      ...words.map((text, k) => (k % 2 ? element("code", "", text) : text)),
    );
    slot.show(String(number), () =>
      lazy(context, "drawing", async () => {
        const { before, after } = await context.library.ask("rewrite", number);
        return {
          node: element("div", "knok-change", side("before", before), side("after", after)),
        };
      }),
    );
  };
  const items = headings.map(({ title, place }, number) => [
    number ? `${number}. ${title}` : title,
    element("small", "", place),
  ]);
  choose(0);
  const detail = element("div", "knok-column", explanation, slot.node);
  return { node: element("div", "knok-master", choiceList(items, choose).node, detail) };
}
