import { StateEffect, type StateEffectType, StateField, type Text } from "@codemirror/state";
import { Decoration, type DecorationSet, EditorView } from "@codemirror/view";
import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { EditorExtensionRegistry, IEditorExtensionRegistry } from "@jupyterlab/codemirror";
import type { Extent, Source } from "../document";
import { isSame, listen, send } from "../events";
import { percent } from "../heat";
import { origins } from "./panel";

const mark = Decoration.mark({ class: "knok-editor-lit" });
const setLit = StateEffect.define<Extent[]>();

function decorations(text: Text, extents: Extent[]): DecorationSet {
  const offset = (line: number, column: number) => text.line(line).from + column;
  const ranges = extents.map(([a, b, c, d]) => [offset(a, b), offset(c, d)] as const);
  const marks = ranges.filter(([from, to]) => from < to).map(([from, to]) => mark.range(from, to));
  return Decoration.set(marks, true);
}

/** An edit ends the marks, since the card no longer describes the text. */
const marksFrom = <T>(set: StateEffectType<T>, make: (text: Text, value: T) => DecorationSet) =>
  StateField.define<DecorationSet>({
    create: () => Decoration.none,
    update(current, { effects, docChanged, newDoc }) {
      const effect = effects.find((own) => own.is(set));
      if (effect) return make(newDoc, effect.value);
      return docChanged ? Decoration.none : current;
    },
    provide: (field) => EditorView.decorations.from(field),
  });

/** The editors of a card's notebook that still hold one of these sources. */
function* editorsOf<T extends { source: Source }>(card: HTMLElement, items: T[]) {
  const notebook = (origins.get(card) ?? card).closest(".jp-Notebook");
  for (const editor of notebook?.querySelectorAll<HTMLElement>(".jp-CodeCell .cm-editor") ?? []) {
    const view = EditorView.findFromDOM(editor);
    const lines = view?.state.doc.toJSON() ?? [];
    const own = items.find(({ source }) => isSame(source, lines));
    if (view && own) yield [view, own] as const;
  }
}

const setHeat = StateEffect.define<[number, number][]>();

function heatMarks(text: Text, shares: [number, number][]): DecorationSet {
  const marks = shares
    .filter(([, share]) => percent(share))
    .map(([line, share]) => {
      const attributes = {
        "data-share": percent(share),
        style: `--knok-share: ${Math.sqrt(share)}`,
      };
      return Decoration.line({ class: "knok-editor-hot", attributes }).range(text.line(line).from);
    });
  return Decoration.set(marks, true);
}

const picker = EditorView.domEventHandlers({
  click({ clientX: x, clientY: y }, view) {
    const cell = view.dom.closest(".jp-CodeCell");
    const beside = [...origins.keys()].filter((card) => origins.get(card) === cell);
    const cards = [...(cell?.querySelectorAll(".knok-card") ?? []), ...beside];
    const caret = view.posAtCoords({ x, y });
    if (caret === null || !view.state.selection.main.empty) return;
    const line = view.state.doc.lineAt(caret);
    // The caret goes to the nearer side of the character that was clicked.
    const isAfter = caret > line.from && x < (view.coordsAtPos(caret)?.left ?? x);
    const place = { line: line.number, column: caret - line.from - Number(isAfter) };
    for (const card of cards) send(card, "knok-pick", { lines: view.state.doc.toJSON(), ...place });
  },
});

export const editorLinksPlugin: JupyterFrontEndPlugin<void> = {
  id: "knok-lab:editor",
  description: "Links the expressions in a cell's editor with its card.",
  autoStart: true,
  requires: [IEditorExtensionRegistry],
  activate(_, registry: IEditorExtensionRegistry) {
    const extensions = [marksFrom(setLit, decorations), marksFrom(setHeat, heatMarks), picker];
    registry.addExtension({
      name: "knok-lab:links",
      factory: () => EditorExtensionRegistry.createImmutableExtension(extensions),
    });
    listen(document, "knok-lit", (items, card) => {
      for (const [view, { extents }] of editorsOf(card, items)) {
        view.dispatch({ effects: setLit.of(extents) });
      }
    });
    listen(document, "knok-heat", (items, card) => {
      for (const [view, { shares }] of editorsOf(card, items)) {
        view.dispatch({ effects: setHeat.of(shares) });
      }
    });
  },
};
