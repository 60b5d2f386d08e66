import type { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { commandsPlugin } from "./commands";
import { editorLinksPlugin } from "./editor";
import { mlirPlugin } from "./language";
import { panelPlugin } from "./panel";

const plugins: JupyterFrontEndPlugin<void>[] = [
  commandsPlugin,
  editorLinksPlugin,
  mlirPlugin,
  panelPlugin,
];

export default plugins;
