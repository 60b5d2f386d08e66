import { ASSEMBLY, type Grammar, MLIR, PYTHON } from "../syntax";
import { type Context, lazy } from "../view";
import { codeView } from "./code";
import { PictureView } from "./picture";

const GRAMMARS: Record<string, Grammar> = { ir: PYTHON, rewrites: PYTHON, assembly: ASSEMBLY };

export const stageText = (context: Context, stage: string) =>
  lazy(context, `lowering to ${stage}`, async () =>
    codeView(context, await context.library.ask("text", stage), GRAMMARS[stage] ?? MLIR),
  );

export const stagePicture = (context: Context, stage: string) =>
  lazy(context, `drawing ${stage}`, async () =>
    new PictureView(context).show(await context.library.ask("picture", stage)),
  );
