import type { Answers, CardDocument, Host } from "./document";

export class NotSaved extends Error {
  constructor() {
    super("This view was not saved with the card. Run the cell to see it.");
  }
}

function unpack(packed: string): Promise<unknown> {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(text).json();
}

/** Finds each answer in the document or else asks the kernel, and does either only once. */
export class Library {
  private readonly known = new Map<string, Promise<unknown>>();
  private waiting: (() => void)[] = [];

  constructor(
    private document: CardDocument,
    private readonly host?: Host,
  ) {}

  update(document: CardDocument): void {
    if (document.target !== this.document.target) this.known.clear();
    this.document = document;
    for (const wake of this.waiting.splice(0)) wake();
  }

  /** Whether the answer would come without any work in the kernel. */
  has(question: string): boolean {
    return question in this.document.answers || this.known.has(question);
  }

  ask<K extends keyof Answers>(kind: K, ...details: (string | number)[]): Promise<Answers[K]> {
    const question = [kind, ...details].filter((part) => part !== "").join("/");
    let answer = this.known.get(question);
    if (!answer) {
      answer = this.find(question).then(unpack);
      this.known.set(question, answer);
      answer.catch(() => this.known.delete(question));
    }
    return answer as Promise<Answers[K]>;
  }

  private async find(question: string): Promise<string> {
    // A question would slow the cell that is being timed, which may answer it anyway.
    while (this.host && this.document.busy && !(question in this.document.answers)) {
      await new Promise<void>((wake) => this.waiting.push(wake));
    }
    const packed = this.document.answers[question] ?? (await this.host?.ask(question));
    if (packed === undefined) throw new NotSaved();
    return packed;
  }
}
