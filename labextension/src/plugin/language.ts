import { LanguageSupport, StreamLanguage } from "@codemirror/language";
import { Compartment, EditorState, Prec } from "@codemirror/state";
import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import {
  EditorExtensionRegistry,
  IEditorExtensionRegistry,
  IEditorLanguageRegistry,
} from "@jupyterlab/codemirror";
import { MLIR, type Token, tokens } from "../syntax";
import { graphIcon } from "./icon";

const MIME_TYPE = "text/x-mlir";
const STYLES: Record<string, string> = {
  value: "variableName.special",
  symbol: "variableName.definition",
  type: "propertyName",
  attribute: "meta",
  op: "keyword",
};

const mlir = StreamLanguage.define<{ line: Token[] }>({
  name: "mlir",
  startState: () => ({ line: [] }),
  languageData: { commentTokens: { line: "//" } },
  token(stream, state) {
    if (stream.sol() && stream.match(/^%%.*/)) return "meta";
    if (stream.sol()) state.line = tokens(MLIR, stream.string);
    const next = state.line.find(({ stop }) => stop > stream.pos);
    const isInside = next !== undefined && next.start <= stream.pos;
    stream.pos = (isInside ? next.stop : next?.start) ?? stream.string.length;
    return isInside ? (STYLES[next.kind] ?? next.kind) : null;
  },
});

const isMlirCell = (text: string) => /^%%knok_mlir\b/.test(text);

/** Outranks the notebook's own language while the cell starts with the magic. */
function cellLanguage(source: string) {
  const compartment = new Compartment();
  const choose = (isMlir: boolean) => (isMlir ? mlir : []);
  return [
    Prec.highest(compartment.of(choose(isMlirCell(source)))),
    EditorState.transactionExtender.of(({ startState, newDoc }) => {
      const wanted = isMlirCell(newDoc.line(1).text);
      if (wanted === (compartment.get(startState) === mlir)) return null;
      return { effects: compartment.reconfigure(choose(wanted)) };
    }),
  ];
}

export const mlirPlugin: JupyterFrontEndPlugin<void> = {
  id: "knok-lab:mlir",
  description: "Highlights MLIR in .mlir files and in %%knok_mlir cells.",
  autoStart: true,
  requires: [IEditorLanguageRegistry, IEditorExtensionRegistry],
  activate(app, languages: IEditorLanguageRegistry, extensions: IEditorExtensionRegistry) {
    const names = { name: "mlir", displayName: "MLIR" };
    const support = new LanguageSupport(mlir);
    languages.addLanguage({ ...names, mime: MIME_TYPE, extensions: ["mlir"], support });
    const file = { extensions: [".mlir"], mimeTypes: [MIME_TYPE], icon: graphIcon };
    app.docRegistry.addFileType({ ...names, ...file });
    extensions.addExtension({
      name: "knok-lab:mlir-cells",
      factory: ({ model }) =>
        EditorExtensionRegistry.createImmutableExtension(
          cellLanguage(model.sharedModel.getSource()),
        ),
    });
  },
};
