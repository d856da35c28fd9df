import { redactOutput } from './redaction.ts';

const KEPT_CHARACTERS = 65_536;

/**
 * Keeps the end of what a program prints. A secret that was cut would not be recognised, so text is dropped in whole
 * lines, and is read only masked. Each stream is assembled by itself, since a chunk of another may arrive in mid-line.
 */
export class OutputTail {
  private lines = '';
  private readonly unfinished = new Map<string, string>();

  readonly add = (chunk: string, stream = 'stdout'): void => {
    const begun = this.unfinished.get(stream) ?? '';
    const end = Math.max(chunk.lastIndexOf('\n'), chunk.lastIndexOf('\r')) + 1;
    // Of an endless line, only the start is kept. Readers show far less of a line than that.
    this.unfinished.set(stream, (end > 0 ? chunk.slice(end) : begun + chunk).slice(0, KEPT_CHARACTERS));
    if (end === 0) return;
    this.lines += begun + chunk.slice(0, end);
    if (this.lines.length < 2 * KEPT_CHARACTERS) return;
    const dropped = this.lines.slice(0, -KEPT_CHARACTERS);
    this.lines = this.lines.slice(Math.max(dropped.lastIndexOf('\n'), dropped.lastIndexOf('\r')) + 1);
  };

  /** For a program that is still running, whose last line may stop in the middle of a secret. */
  wholeLines(): string {
    return redactOutput(this.lines);
  }

  /** For a program that has ended. */
  all(): string {
    return redactOutput(this.lines + [...this.unfinished.values()].filter(Boolean).join('\n'));
  }
}
