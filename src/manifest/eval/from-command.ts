/** The value of a variable that has `from: { command: … }`. */
import { ManifestError } from '../../model/diagnostic.ts';
import { conceal } from '../../model/redaction.ts';
import { flatten, hasUnknown, isList, UNKNOWN } from '../../model/value.ts';
import { evaluate } from '../expr/evaluate.ts';
import type { Names } from '../expr/interpreter.ts';
import type { VariableDeclaration } from '../load/declarations.ts';
import { fromText, type GivenValue } from '../load/variable-sources.ts';
import type { Prefetched } from './prefetch.ts';

/** Undefined if it has no command. Unknown where commands are not run, as in `validate`. */
export function fromCommand(
  variable: VariableDeclaration,
  names: Names,
  prefetched: Prefetched | undefined,
): GivenValue | undefined {
  const { name, from } = variable;
  if (!from) return undefined;
  const { command, timeoutMs } = from;
  const words = flatten(evaluate(command, names), () => {});
  if (hasUnknown(words)) {
    if (names.runtime.lenient) return { value: UNKNOWN };
    throw new ManifestError(
      'this command must be known before any resource is planned',
      command.place,
      'Derive it from variables.',
    );
  }
  if (!isList(words) || words.length === 0 || words.some((word) => typeof word === 'object'))
    throw new ManifestError(
      'command must be a list of words',
      command.place,
      'No shell runs it. Write it like [pass, show, db/root].',
    );
  const { files, directory } = names.runtime;
  const { run } = files;
  const output =
    run &&
    prefetched?.get(`variable ${name}`, command.place, () =>
      run({ name, argv: words.map(String), directory, timeoutMs }),
    );
  if (output === undefined) return { value: UNKNOWN };
  const text = output.replace(/\n$/, '');
  if (variable.sensitive) conceal(text);
  if (text.trim() === '')
    throw new ManifestError(
      `the command of variable "${name}" printed nothing`,
      command.place,
      'Run it by hand to see why.',
    );
  return { value: fromText(variable, text, 'the output of its command'), origin: 'its command' };
}
