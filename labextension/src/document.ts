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
  timeline: Step[];
  /** By question: JSON of one of the `Answers`, gzipped and in base64. */
  answers: Record<string, string>;
  /** The whole graph's change, then each of the optimizer's steps. */
  rewrites: Heading[];
  summaries: string[];
  /** HTML, like `timing`. The static card shows the same markup. */
  result: string;
  timing: string;
  notes: string[];
  error: string;
  /** A card of 0.1.0 lacks the rest. Both of a card's outputs have its `key`. */
  key?: string;
  firstRewrite?: number;
  change?: Change | null;
}

/** Since the cell's last run. `ops` are those that are new or changed. */
export interface Change {
  differences: Difference[];
  ops: Ranges;
}

export interface Difference {
  label: string;
  before: string;
  after: string;
  remark: string;
  tone: CardDocument["tone"];
}

export const nameOf = ({ signature }: CardDocument) => signature.slice(0, signature.indexOf("("));

export const MIME_TYPE = "application/vnd.knok-lab.card+json";

/** The data of a card's saved output. */
export interface Bundle {
  [MIME_TYPE]: CardDocument;
  "text/html": string;
  "text/plain": string;
}

/** Whether two documents show the same, whichever answers they carry. */
export const looksSame = (first: CardDocument, second: CardDocument) =>
  (Object.keys(first) as (keyof CardDocument)[]).every(
    (key) => key === "answers" || isEqual(first[key], second[key]),
  );

/** Saving a notebook sorts the keys of its JSON. */
function isEqual(first: unknown, second: unknown): boolean {
  if (!(first instanceof Object && second instanceof Object)) return first === second;
  const entries = Object.entries(first);
  return (
    entries.length === Object.keys(second).length &&
    entries.every(([key, value]) => isEqual(value, second[key as keyof object]))
  );
}

/** What `knok_lab/card/explorer.py` answers, by the first part of a question like `text/flow`. */
export interface Answers {
  /** Followed by the toggled folds, sorted and joined by commas. */
  graph: Picture;
  source: Source[];
  op: { title: string; facts: Fact[]; values: string[]; labels?: string[]; remark: string };
  rewrite: { before: Picture; after: Picture };
  /** `lines` gives each line's place in `links`. */
  text: { text: string; lines: number[]; links: Link[] };
  picture: Picture;
  passes: Pass[];
  diff: string;
  /** Followed by `ir`, `plan` or `mlir`: a diff with the cell's last run. */
  change: string;
  kernels: Kernel[];
  memory: Memory;
  profile: Profile;
}

export type Fact = [string, string];

/** Op numbers, as the starts and stops of their runs in turn. */
export type Ranges = number[];

/** What a box or a line stands for. A rough one has lost its location, and knows its kernel. */
export interface Link {
  ops: Ranges;
  kernels?: number[];
  rough?: boolean;
}

export interface Step {
  name: string;
  label: string;
  about: string;
}

export interface Heading {
  title: string;
  place: string;
  explanation: string;
}

export interface Picture {
  svg: string;
  dot: string;
  /** By the number in a box's or a cluster's id. */
  marks: Record<string, Mark>;
}

export interface Mark {
  link?: Link;
  /** The op whose value the box has. */
  op?: number;
  facts?: Fact[];
  tip?: string;
  fold?: string;
  /** What else a search finds, such as the names inside a fold. */
  words?: string;
  /** A box that this one only repeats. */
  same?: number;
}

/** A line and a column where it starts, and the same where it stops. Lines count from 1. */
export type Extent = [number, number, number, number];

export interface Source {
  label: string;
  lines: [number, string][];
  /** `op` has the expression's value. */
  spans: { at: Extent; ops: Ranges; op?: number }[];
}

export interface Pass {
  name: string;
  flag: string;
  subject: string;
  added: number;
  removed: number;
  /** What it changed. */
  link?: Link;
}

export interface Kernel {
  number: number;
  name: string;
  link: Link;
  facts: Fact[];
  loops: number[];
  summed: number[];
  tiles: [string, number[]][];
  /** Of the output, and of the part of it that one workgroup computes. */
  shape: number[];
  tile: number[];
  /** For a kernel of a plan: its loops, and why its result is not computed where it is read. */
  nest?: { text: string; link: Link }[];
  reason?: string;
}

export interface Memory {
  buffers: {
    name: string;
    type: string;
    role: "argument" | "temporary" | "result";
    bytes: number;
    size: string;
    first: number;
    last: number;
    link: Link;
  }[];
  omitted: number;
  /** For each step: its kernel, and the bytes that are live. */
  steps: number[];
  live: number[];
  peak: string;
  temporary: string;
  results: string;
}

export interface Profile {
  summary: string;
  findings: string[];
  /** Only for the CPU. */
  roofline: Picture | null;
  rows: {
    link: Required<Omit<Link, "rough">>;
    name: string;
    seconds: number;
    time: string;
    flops: string;
    bytes: string;
    lines: string;
  }[];
  /** A card of 0.1.0 lacks the rest. There is a stake for each finding. */
  stakes?: { time: string; kernels: number[] }[];
  /** By `line`, `layer`, `op` and `kernel`, the slowest first. */
  totals?: Record<string, Total[]>;
  heat?: [op: number, seconds: number][];
  timeline?: Timeline;
}

export interface Total {
  link: Required<Omit<Link, "rough">>;
  name: string;
  line: number;
  count: number;
  seconds: number;
  time: string;
  share: number;
}

export interface Timeline {
  threads: string[];
  events: [thread: number, start: number, seconds: number, kernels: number[]][];
  remark: string;
}

/** A live kernel. A saved card has none. */
export interface Host {
  ask(question: string): Promise<string>;
  retarget(target: string): Promise<unknown>;
  keepEverything(report: (step: string) => void): Promise<unknown>;
}
