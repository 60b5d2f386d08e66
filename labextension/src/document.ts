/** What `knok_lab/views/card.py` sends, and saves in notebooks. */
export interface CardDocument {
  format: 1;
  signature: string;
  target: string;
  targets: string[];
  view: string;
  status: string;
  tone: "good" | "bad" | "plain";
  busy: boolean;
  median: string;
  graph: Picture;
  mlir: string;
  stages: string[];
  /** The whole graph's change, then each of the optimizer's steps. */
  rewrites: Heading[];
  summaries: string[];
  /** HTML, like `timing`. The static card shows the same markup. */
  result: string;
  timing: string;
  notes: string[];
  error: string;
}

export interface Picture {
  svg: string;
  /** By box: the source line that made it. */
  tips?: Record<string, string>;
}

export interface Stage extends Picture {
  text: string;
}

export interface Heading {
  title: string;
  place: string;
  explanation: string;
}

export interface Change {
  before: Picture;
  after: Picture;
}

/** What the card asks of whoever shows it. A saved page cannot change its target. */
export interface Host {
  stage(name: string): Promise<Stage>;
  rewrite(number: number): Promise<Change>;
  retarget?(target: string): Promise<unknown>;
}
