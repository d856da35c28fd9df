import { Composer, type CST, type Document, Lexer, Parser } from 'yaml';
import type { SourceFile } from '../../model/source-location.ts';
import { formatLimit, LIMITS, LimitError } from '../limits.ts';

/** Counts tokens before parsing: counting needs no memory, but parsing needs a few hundred bytes per token. */
function countTokens(file: SourceFile): number {
  let count = 0;
  for (const _ of new Lexer().lex(file.text)) {
    if (++count <= LIMITS.yamlTokens) continue;
    const message = `${file.name} has more than ${formatLimit(LIMITS.yamlTokens)} YAML tokens`;
    throw new LimitError(message, undefined, 'Split it into several *.vmctl.yaml, or repeat resources with for_each.');
  }
  return count;
}

const mostTokensIn = ({ text }: SourceFile) => text.length * 2;

/** Refuses a project whose files have too many tokens together. It counts only once their length makes that possible. */
export class TokenCounter {
  private readonly uncounted: SourceFile[] = [];
  private atMost = 0;

  add(file: SourceFile): void {
    this.uncounted.push(file);
    this.atMost += mostTokensIn(file);
    while (this.atMost > LIMITS.totalYamlTokens) {
      const next = this.uncounted.pop();
      if (!next) {
        const message = `the manifests have more than ${formatLimit(LIMITS.totalYamlTokens)} YAML tokens in all`;
        throw new LimitError(message, undefined, 'Repeat resources with for_each, or split the project.');
      }
      this.atMost -= mostTokensIn(next) - countTokens(next);
    }
  }
}

function* tokensOf(file: SourceFile): Generator<CST.Token> {
  const parser = new Parser();
  let documents = 0;
  const here = () => ({ file, offset: parser.offset - 1, length: 1 });
  for (const lexeme of new Lexer().lex(file.text)) {
    yield* parser.next(lexeme);
    // The stack also holds the document and the scalar that is being read.
    if (parser.stack.length > LIMITS.nesting + 2)
      throw new LimitError(`this is nested more than ${LIMITS.nesting} deep`, here(), 'Look for unclosed brackets.');
    if ((lexeme === '---' || lexeme === '...') && ++documents > LIMITS.yamlDocuments) {
      const message = `a file can have at most ${formatLimit(LIMITS.yamlDocuments)} documents`;
      throw new LimitError(message, here(), 'Put several resources into each.');
    }
  }
  yield* parser.end();
}

/** Runs the library's lexer, parser and composer separately, to refuse an oversized file before it fills the memory. */
export function readDocuments(file: SourceFile): Iterable<Document> {
  if (mostTokensIn(file) > LIMITS.yamlTokens) countTokens(file);
  // The library's check for duplicate keys is quadratic, so parse.ts does its own.
  return new Composer({ uniqueKeys: false, schema: 'core' }).compose(tokensOf(file));
}
