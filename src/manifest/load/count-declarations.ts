import { CST, Lexer } from 'yaml';
import type { SourceFile } from '../../model/source-location.ts';
import { LIMITS, tooManyInstances } from '../limits.ts';

/** Returns an upper bound, far more cheaply than lexing: every resource has a `kind`, or gets it from an alias. */
function maxResourcesIn({ text }: SourceFile): number {
  return text.match(/kind|\*/g)?.length ?? 0;
}

/** Calls `found` with the offset and length of each key of the top-level `resources`, in block or flow style. */
function findResourceKeys(text: string, found: (offset: number, length: number) => void): void {
  let columns: number[] = [];
  let [offset, column, flowDepth, keyOffset] = [0, 0, 0, 0];
  let [key, section] = ['', ''];
  let previous: CST.TokenType | null = 'newline';
  for (const token of new Lexer().lex(text)) {
    const type: CST.TokenType | null = previous === 'scalar' ? null : CST.tokenType(token);
    if (type === 'doc-start' || type === 'doc-end') columns = [];
    else if (type === 'flow-map-start' || type === 'flow-seq-start') flowDepth++;
    else if (type === 'flow-map-end' || type === 'flow-seq-end') flowDepth--;
    else if (type === null || type === 'double-quoted-scalar' || type === 'single-quoted-scalar')
      [key, keyOffset] = [token, offset];
    else if (type === 'map-value-ind') {
      if (flowDepth === 0) columns = [...columns.filter((outer) => outer < column), column];
      const level = columns.length + flowDepth;
      if (level === 1) section = key.replace(/["']/g, '');
      else if (level === 2 && section === 'resources' && key !== '<<') found(keyOffset, key.length);
    }
    // These three token types are markers from the lexer, and take up no source text.
    if (type !== 'scalar' && type !== 'doc-mode' && type !== 'flow-error-end') offset += token.length;
    if (token.endsWith('\n')) column = 0;
    else if (type === 'space' && text[offset - token.length - 1] === '\n') column = token.length;
    previous = type;
  }
}

/** Refuses a project that declares too many resources before it is parsed, which takes far more time and memory. */
export class DeclarationCounter {
  private readonly uncounted: SourceFile[] = [];
  private atMost = 0;
  private count = 0;

  add(file: SourceFile): void {
    this.uncounted.push(file);
    this.atMost += maxResourcesIn(file);
    if (this.atMost <= LIMITS.instances) return;
    for (const file of this.uncounted.splice(0)) {
      findResourceKeys(file.text, (offset, length) => {
        if (++this.count > LIMITS.instances) throw tooManyInstances({ file, offset, length });
      });
    }
  }
}
