import { Card } from "./card";
import type { CardDocument, Change, Stage } from "./document";

interface Saved {
  document: CardDocument;
  stages: Record<string, Stage>;
  rewrites: Change[];
}

const saved: Saved = JSON.parse(document.getElementById("knok-data")?.textContent ?? "");

async function required<T>(found: T | undefined): Promise<T> {
  if (!found) throw new Error("This part was not saved.");
  return found;
}

const card = new Card(saved.document, {
  stage: (name) => required(saved.stages[name]),
  rewrite: (number) => required(saved.rewrites[number]),
});
document.body.append(card.node);
