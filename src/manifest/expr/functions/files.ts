import { createHash } from 'node:crypto';
import { isAbsolute, join } from 'node:path';
import { RE2JS } from 're2js';
import { Unknown, type Value } from '../../../model/value.ts';
import { codeOf, remedyOf } from '../../../util/errors.ts';
import { decodeText, readableStart, whyUnreadable } from '../../project-files.ts';
import { type Call, type Topic, UNDECIDED } from './definition.ts';

const STEPS_PER_LISTING = 50;

function pathOf(call: Call): string {
  return call.caller.runtime.pathFrom(call.caller.directory, call.text(0));
}

function bytesOf(call: Call): Buffer {
  const { runtime } = call.caller;
  try {
    return runtime.read(pathOf(call));
  } catch (error) {
    // Validation does not require a file outside the project, such as a public key, to exist.
    if (runtime.lenient && (isAbsolute(call.text(0)) || call.text(0).startsWith('~/'))) throw UNDECIDED;
    const remedy = remedyOf(error) ?? 'Paths start at the folder of the file that holds them.';
    return call.fail(whyUnreadable(error), remedy, call.text(0));
  }
}

function textOf(call: Call): string {
  const bytes = bytesOf(call);
  const text = decodeText(bytes);
  if (text !== undefined) return text;
  const problem = `line ${readableStart(bytes).split('\n').length} of the file is not UTF-8`;
  return call.fail(problem, 'Save it as UTF-8, or use filebase64 for bytes.', call.text(0));
}

function fileExists(call: Call): boolean {
  try {
    call.caller.runtime.read(pathOf(call));
    return true;
  } catch (error) {
    return !['ENOENT', 'ENOTDIR', 'EISDIR'].includes(codeOf(error) ?? '');
  }
}

function fileSet(call: Call): string[] {
  const root = pathOf(call);
  const found = new Set<string>();
  const entries = (path: string) => {
    call.caller.spend(STEPS_PER_LISTING);
    try {
      return call.caller.runtime.files.list(join(root, path));
    } catch {
      return undefined;
    }
  };
  const walk = (path: string, [segment, ...rest]: readonly string[]): void => {
    const names = entries(path);
    if (segment === undefined && !names) found.add(path);
    if (segment === undefined || !names) return;
    const shown = names.filter((name) => segment.startsWith('.') || !name.startsWith('.'));
    if (segment === '**') {
      walk(path, rest.length > 0 ? rest : ['*']);
      for (const name of shown) walk(join(path, name), [segment, ...rest]);
      return;
    }
    const pattern = RE2JS.compile(segment.replace(/[^*?]+|./g, (run) => WILDCARDS.get(run) ?? RE2JS.quote(run)));
    for (const name of shown) if (pattern.matches(name)) walk(join(path, name), rest);
  };
  if (!entries('')) call.fail('there is no such folder', 'Give the folder first, then the pattern.', call.text(0));
  walk(
    '',
    call
      .text(1)
      .split('/')
      .filter((segment) => segment !== '' && segment !== '.'),
  );
  return [...found].sort();
}

const WILDCARDS = new Map([
  ['*', '.*'],
  ['?', '.'],
]);

function environment(call: Call): Value {
  const { files, lenient } = call.caller.runtime;
  const value = files.env(call.text(0));
  if (value !== undefined || call.values.length > 1) return value ?? call.value(1);
  if (lenient) throw UNDECIDED;
  return call.fail('this variable is not set', 'Export it, or give a fallback: env(name, fallback).', call.text(0));
}

/** The files that the examples below are tested with. */
export const EXAMPLE_FILES: Readonly<Record<string, string>> = {
  'motd.txt': 'Welcome\n',
  'conf/hosts.tpl': '${{ names.map(n, "host " + n).join("\\n") }}\n',
};

export const files: Topic = {
  title: 'Files and environment',
  functions: {
    file: {
      parameters: 'path',
      description: 'The text of a file, with LF line ends and no byte-order mark. `~/` is your home.',
      examples: [['file("motd.txt")', 'Welcome\n']],
      call: textOf,
    },
    template: {
      parameters: 'path, names?',
      description: 'The text of a file, with its `${{ }}` filled in. It sees what the caller sees, and `names`.',
      examples: [['template("conf/hosts.tpl", {"names": ["a", "b"]})', 'host a\nhost b\n']],
      aliases: ['templatefile'],
      shallow: true,
      eager: true,
      call: (call) => {
        call.inspect(call.value(0));
        const names = call.value(1);
        const parts = call.caller.runtime.template(pathOf(call), () => textOf(call));
        return call.caller.render(parts, names instanceof Unknown ? names : call.map(1, names ?? {}));
      },
    },
    filebase64: {
      parameters: 'path',
      description: 'The exact bytes of a file, in base64.',
      examples: [['filebase64("motd.txt")', 'V2VsY29tZQo=']],
      call: (call) => bytesOf(call).toString('base64'),
    },
    filesha256: {
      parameters: 'path',
      description: 'The SHA-256 of the exact bytes of a file.',
      examples: [['filesha256("motd.txt") == sha256("Welcome\\n")', true]],
      call: (call) => createHash('sha256').update(bytesOf(call)).digest('hex'),
    },
    fileexists: {
      parameters: 'path',
      description: 'Whether there is such a file.',
      examples: [['[fileexists("motd.txt"), fileexists("none")]', [true, false]]],
      call: fileExists,
    },
    fileset: {
      parameters: 'folder, pattern',
      description: 'The sorted paths of the files that match `*`, `?` and `**`, relative to the folder.',
      examples: [['fileset(".", "**/*.t??")', ['conf/hosts.tpl', 'motd.txt']]],
      call: fileSet,
    },
    abspath: {
      parameters: 'path',
      description: 'A path made absolute, with `~` expanded. It differs between machines.',
      examples: [['abspath("/srv/a/../b")', '/srv/b']],
      aliases: ['pathexpand'],
      call: pathOf,
    },
    env: {
      parameters: 'name, fallback?',
      description: 'An environment variable. Wrap a secret one in `sensitive(…)`.',
      examples: [['env("NO_SUCH_NAME", "lab")', 'lab']],
      shallow: true,
      call: environment,
    },
  },
};
