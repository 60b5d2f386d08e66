import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { ILauncher } from "@jupyterlab/launcher";
import { INotebookTracker, type NotebookPanel } from "@jupyterlab/notebook";
import { graphIcon } from "./icon";

const [INSERT, CREATE] = ["knok-lab:insert-graph-cell", "knok-lab:create-notebook"];
const LOAD = "%load_ext knok_lab";
const EXAMPLE = `%%knok_graph
def layer(x: f32[64, 128], w: f32[128, 256], b: f32[256]):
    h = x @ w + b
    return relu(h)`;

/** Below the active cell or, if that is empty, in its place. */
function insertGraphCell({ content: notebook }: NotebookPanel): void {
  const shared = notebook.model?.sharedModel;
  if (!shared) return;
  const active = notebook.activeCellIndex;
  const isLoaded = shared.cells.some((cell) => cell.getSource().includes(LOAD));
  const isEmpty = shared.cells[active]?.getSource() === "";
  const cells = [...(isLoaded ? [] : [LOAD]), EXAMPLE].map((source) => ({
    cell_type: "code",
    source,
    metadata: { trusted: true },
  }));
  shared.transact(() => {
    shared.insertCells(active + 1, cells);
    if (isEmpty) shared.deleteCell(active);
  });
  notebook.activeCellIndex = active + (isEmpty ? 0 : 1);
}

export const commandsPlugin: JupyterFrontEndPlugin<void> = {
  id: "knok-lab:commands",
  description: "Starts a notebook with a graph, and inserts graph cells.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ILauncher, ICommandPalette],
  activate(
    { commands, contextMenu },
    notebooks: INotebookTracker,
    launcher: ILauncher | null,
    palette: ICommandPalette | null,
  ) {
    commands.addCommand(INSERT, {
      label: "Insert Graph Cell",
      isEnabled: () => notebooks.currentWidget !== null,
      execute: () => notebooks.currentWidget && insertGraphCell(notebooks.currentWidget),
    });
    commands.addCommand(CREATE, {
      label: ({ isPalette }) => (isPalette ? "New Tensor Graph Notebook" : "Tensor Graph"),
      caption: "A notebook that starts with a knok-lab graph",
      icon: ({ isPalette }) => (isPalette ? undefined : graphIcon),
      async execute({ cwd }) {
        const place = { kernelName: "python3", ...(cwd === undefined ? {} : { cwd }) };
        const panel: NotebookPanel = await commands.execute("notebook:create-new", place);
        await panel.context.ready;
        insertGraphCell(panel);
        return panel;
      },
    });
    launcher?.add({ command: CREATE, category: "Notebook", rank: 10 });
    palette?.addItem({ command: INSERT, category: "knok-lab" });
    palette?.addItem({ command: CREATE, category: "knok-lab", args: { isPalette: true } });
    contextMenu.addItem({ command: INSERT, selector: ".jp-Notebook .jp-Cell", rank: 12 });
  },
};
