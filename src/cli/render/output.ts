import type { WriteStream } from 'node:tty';
import { redact, redactData, redactJson } from '../../model/redaction.ts';
import { fold } from './fold.ts';

const CODES = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33, magenta: 35, cyan: 36 } as const;
export type Style = keyof typeof CODES;

export interface Painter {
  paint(style: Style, text: string): string;
}

// biome-ignore lint/suspicious/noControlCharactersInRegex: a colour starts with one
const COLOUR = /(\x1b\[\d+m)/;

/** Masks secrets, and removes control sequences except colours, so that a host's text cannot control the terminal. */
function sanitise(text: string): string {
  const pieces = text.split(COLOUR).map((piece, at) => (at % 2 === 0 ? redact(piece) : piece));
  // biome-ignore lint/suspicious/noControlCharactersInRegex: these are what is being removed
  return pieces.join('').replace(/\x1b(?!\[\d+m)|[\0-\x08\x0b-\x1a\x1c-\x1f\x7f-\x9f]/g, '');
}

/** Standard output or standard error. */
export class Output implements Painter {
  readonly colour: boolean;
  readonly isTerminal: boolean;
  private footer: readonly string[] = [];

  constructor(
    private readonly stream: WriteStream,
    wantColour: boolean,
  ) {
    const { NO_COLOR, FORCE_COLOR, TERM } = process.env;
    this.isTerminal = stream.isTTY === true && TERM !== 'dumb';
    this.colour = wantColour && !NO_COLOR && (this.isTerminal || (!!FORCE_COLOR && FORCE_COLOR !== '0'));
  }

  paint(style: Style, text: string): string {
    return this.colour ? `\x1b[${CODES[style]}m${text}\x1b[0m` : text;
  }

  /** A log is never folded, so that a search finds each message on one line. */
  get columns(): number {
    return this.isTerminal ? this.stream.columns || 80 : Number.POSITIVE_INFINITY;
  }

  /** Prints text for people without folding it, so that it can be copied. */
  line(text: string): void {
    this.aboveFooter(sanitise(text));
  }

  /** Prints sentences, folded to the terminal's width. Masking comes first, since it would miss a folded secret. */
  prose(text: string): void {
    this.aboveFooter(fold(sanitise(text), this.columns));
  }

  private aboveFooter(text: string): void {
    const { footer } = this;
    this.setFooter([]);
    this.verbatim(text);
    this.setFooter(footer);
  }

  /** Sets the lines that stay at the bottom of a terminal, below whatever else is printed. Each must fit its width. */
  setFooter(lines: readonly string[]): void {
    const erase = this.footer.length > 0 ? `\r\x1b[${this.footer.length}A\x1b[J` : '';
    const text = erase + lines.map((line) => `${sanitise(line)}\n`).join('');
    this.footer = lines;
    if (text && this.stream.writable) this.stream.write(text);
  }

  /** Prints text for programs. Secrets are masked, and nothing else is changed. */
  raw(text: string): void {
    this.verbatim(redactData(text));
  }

  /** Prints text with no masking. Use it only for what the user asked to see. */
  verbatim(text: string): void {
    if (this.stream.writable) this.stream.write(`${text}\n`);
  }

  json(value: unknown): void {
    this.verbatim(JSON.stringify(redactJson(value), undefined, 2));
  }

  jsonLine(value: unknown): void {
    this.verbatim(JSON.stringify(redactJson(value)));
  }
}
