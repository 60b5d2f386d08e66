/** Tokens for the card's code views and for JupyterLab's editor. Earlier kinds win. */
export type Grammar = Record<string, RegExp>;

const NUMBER = /-?\b(?:0x[\dA-Fa-f]+|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)\b/;
const STRING = /"(?:[^"\\]|\\.)*"/;

export const MLIR: Grammar = {
  comment: /\/\/.*/,
  string: STRING,
  value: /[%^][\w.$#-]+/,
  symbol: /@[\w.$]+/,
  type: /(?:tensor|vector|memref)<[^<>]*>|![\w.]+|\b(?:[iuf]\d+|bf16|index)\b/,
  attribute: /#[\w.]+/,
  op: /\b[a-z_]\w*(?:\.\w+)+|\b(?:module|return)\b/,
  number: NUMBER,
};

export const ASSEMBLY: Grammar = {
  comment: /(?:\/\/|# |; ).*/,
  symbol: /^[\w.$]+:|[.$]L\w+/,
  op: /(?<=^\s+)[a-z][\w.]*|\bspirv\.[\w.]+/,
  value: /%\w+|\b[xyz]mm\d+\b/,
  number: NUMBER,
};

export const PYTHON: Grammar = {
  comment: /#.*/,
  string: new RegExp(`${STRING.source}|'[^']*'`),
  type: /\b(?:[iuf]\d+|bf16|bool)\b(?:\[[^\]]*\])?/,
  op: /\b(?:def|graph|call|return|for|in|if|else|elif|lambda|import|from|fn|let)\b/,
  value: /%\d+|\w+(?=\()/,
  number: NUMBER,
};

export interface Token {
  kind: string;
  start: number;
  stop: number;
}

const patterns = new Map<Grammar, RegExp>();

export function tokens(grammar: Grammar, line: string): Token[] {
  const kinds = Object.keys(grammar);
  if (!patterns.has(grammar)) {
    const choices = kinds.map((kind) => `(?<${kind}>${grammar[kind]?.source})`);
    patterns.set(grammar, new RegExp(choices.join("|"), "g"));
  }
  return [...line.matchAll(patterns.get(grammar) as RegExp)].map((match) => ({
    kind: kinds.find((kind) => match.groups?.[kind] !== undefined) ?? "",
    start: match.index,
    stop: match.index + match[0].length,
  }));
}
