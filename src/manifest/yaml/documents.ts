import { Composer, type CST, type Document, Lexer, Parser } from 'yaml';
import type { SourceFile } from '../../model/source-location.ts';
import { formatLimit, LIMITS, LimitError } from '../limits.ts';

/** Counts tokens before parsing: counting needs no memory, but parsing needs a few hundred bytes per token. */
function refuseTooManyTokens(file: SourceFile): void {
  if (file.text.length * 2 <= LIMITS.yamlTokens) return;
  let count = 0;
  for (const _ of new Lexer().lex(file.text)) {
    if (++count <= LIMITS.yamlTokens) continue;
    const message = `${file.name} has more than ${formatLimit(LIMITS.yamlTokens)} YAML tokens`;
    throw new LimitError(message, undefined, 'Split it into several *.vmctl.yaml, or repeat resources with for_each.');
  }
}

function* tokensOf(file: SourceFile): Generator<CST.Token> {
  const parser = new Parser();
  for (const lexeme of new Lexer().lex(file.text)) {
    yield* parser.next(lexeme);
    // The stack also holds the document and the scalar that is being read.
    if (parser.stack.length <= LIMITS.nesting + 2) continue;
    const place = { file, offset: parser.offset - 1, length: 1 };
    throw new LimitError(`this is nested more than ${LIMITS.nesting} deep`, place, 'Look for unclosed brackets.');
  }
  yield* parser.end();
}

/** Runs the library's lexer, parser and composer separately, to refuse an oversized file before it fills the memory. */
export function readDocuments(file: SourceFile): Document[] {
  refuseTooManyTokens(file);
  // The library's check for duplicate keys is quadratic, so parse.ts does its own.
  return [...new Composer({ uniqueKeys: false, schema: 'core' }).compose(tokensOf(file))];
}
