import type { WriteStream } from 'node:tty';
import { redact, redactJson } from '../../model/redaction.ts';
import { printable } from '../../util/printable.ts';
import { fold } from './fold.ts';

const CODES = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33, magenta: 35, cyan: 36 } as const;
export type Style = keyof typeof CODES;

export interface Painter {
  readonly columns?: number;
  paint(style: Style, text: string): string;
}

export const PLAIN: Painter = { paint: (_, text) => text };

/** `paint` signs its colours with this, so that a name or a host's message cannot bring its own. */
const SIGNATURE = Math.random().toString(36).slice(2);
const COLOUR = new RegExp(`(\x1b\\[\\d+m)${SIGNATURE}`);

const colourCode = (code: number) => `\x1b[${code}m${SIGNATURE}`;

/** Masks secrets, and escapes whatever could control the terminal, except the colours that `paint` added. */
function sanitise(text: string): string {
  return text
    .split(COLOUR)
    .map((piece, at) => (at % 2 === 0 ? printable(redact(piece)) : piece))
    .join('');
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
    return this.colour ? colourCode(CODES[style]) + text + colourCode(0) : text;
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
    this.write(`${text}\n`);
    this.setFooter(footer);
  }

  /** Sets the lines that stay at the bottom of a terminal, below whatever else is printed. Each must fit its width. */
  setFooter(lines: readonly string[]): void {
    const erase = this.footer.length > 0 ? `\r\x1b[${this.footer.length}A\x1b[J` : '';
    const text = erase + lines.map((line) => `${sanitise(line)}\n`).join('');
    this.footer = lines;
    this.write(text);
  }

  private write(text: string): void {
    if (text && this.stream.writable) this.stream.write(text);
  }

  /** Prints text with no masking. Use it only for what the user asked to see. A pipe or a file gets it exactly. */
  verbatim(text: string): void {
    this.write(`${this.stream.isTTY ? printable(text) : text}\n`);
  }

  /** Prints data that programs act on, such as outputs. It is not masked, so the caller leaves out the secrets. */
  exactJson(value: unknown): void {
    this.verbatim(printable(JSON.stringify(value, undefined, 2)));
  }

  /** Prints a report, with secrets masked. */
  json(value: unknown): void {
    this.exactJson(redactJson(value));
  }

  jsonLine(value: unknown): void {
    this.verbatim(printable(JSON.stringify(redactJson(value))));
  }
}
