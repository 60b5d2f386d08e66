import { LabIcon } from "@jupyterlab/ui-components";
import svgstr from "../../style/icon.svg";

export const graphIcon = new LabIcon({ name: "knok-lab:graph", svgstr });
