import { StateEffect, StateField, type Text } from "@codemirror/state";
import { Decoration, type DecorationSet, EditorView } from "@codemirror/view";
import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { EditorExtensionRegistry, IEditorExtensionRegistry } from "@jupyterlab/codemirror";
import type { Extent } from "../document";
import { isSame, listen, send } from "../events";
import { origins } from "./panel";

const mark = Decoration.mark({ class: "knok-editor-lit" });
const setLit = StateEffect.define<Extent[]>();

function decorations(text: Text, extents: Extent[]): DecorationSet {
  const offset = (line: number, column: number) => text.line(line).from + column;
  const ranges = extents.map(([a, b, c, d]) => [offset(a, b), offset(c, d)] as const);
  const marks = ranges.filter(([from, to]) => from < to).map(([from, to]) => mark.range(from, to));
  return Decoration.set(marks, true);
}

/** An edit ends the highlight, since the card no longer describes the text. */
const lit = StateField.define<DecorationSet>({
  create: () => Decoration.none,
  update(current, { effects, docChanged, newDoc }) {
    const effect = effects.find((own) => own.is(setLit));
    if (effect) return decorations(newDoc, effect.value);
    return docChanged ? Decoration.none : current;
  },
  provide: (field) => EditorView.decorations.from(field),
});

const picker = EditorView.domEventHandlers({
  click({ clientX: x, clientY: y }, view) {
    const cards = view.dom.closest(".jp-CodeCell")?.querySelectorAll(".knok-card") ?? [];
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
    registry.addExtension({
      name: "knok-lab:links",
      factory: () => EditorExtensionRegistry.createImmutableExtension([lit, picker]),
    });
    listen(document, "knok-lit", (sources, card) => {
      const notebook = (origins.get(card) ?? card).closest(".jp-Notebook");
      for (const editor of notebook?.querySelectorAll<HTMLElement>(".jp-CodeCell .cm-editor") ??
        []) {
        const view = EditorView.findFromDOM(editor);
        const lines = view?.state.doc.toJSON() ?? [];
        const own = sources.find(({ source }) => isSame(source, lines));
        if (own) view?.dispatch({ effects: setLit.of(own.extents) });
      }
    });
  },
};
