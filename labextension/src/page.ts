import { Card } from "./card";
import type { CardDocument, Stage } from "./document";

const saved: { document: CardDocument; stages: Record<string, Stage> } = JSON.parse(
  document.getElementById("knok-data")?.textContent ?? "",
);

async function stage(name: string): Promise<Stage> {
  const found = saved.stages[name];
  if (!found) throw new Error(`The stage ${name} was not saved.`);
  return found;
}

document.body.append(new Card(saved.document, { stage }).node);
