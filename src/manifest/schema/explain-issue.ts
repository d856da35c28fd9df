import type * as z from 'zod';
import type { Problem } from '../../model/diagnostic.ts';
import { typeName, type Value } from '../../model/value.ts';
import { isRecord, own, type Path } from '../../util/json.ts';
import { suggest } from '../../util/suggest.ts';
import { follow } from './walk.ts';

type Issue = z.core.$ZodIssue;

export interface IssueContext {
  readonly root: z.ZodType;
  name(path: Path): string;
  /** Returns the path of the secret that contains the value at `path`, or is that value. */
  enclosingSecret(path: Path): Path | undefined;
}

const EXPECTED: Readonly<Record<string, string>> = {
  string: 'text',
  int: 'a whole number',
  number: 'a number',
  boolean: 'true or false',
  array: 'a list',
  object: 'a map',
  record: 'a map',
};

const expectedBy = (issue: Issue | undefined) =>
  issue?.code === 'invalid_type' ? (own(EXPECTED, issue.expected) ?? issue.expected) : 'a word';

/** Whether a union's branch, given its issues, at least has the same type as the value. */
function fits([first]: readonly Issue[]): boolean {
  if (!first || first.path.length > 0) return true;
  return first.code !== 'invalid_type' && !(first.code === 'invalid_value' && typeof first.input === 'object');
}

/** Returns the message that follows the field's name, and a remedy if there is a better one than its description. */
function complaintOf(issue: Issue): readonly [complaint: string, remedy?: string] {
  const found = typeName((issue.input ?? null) as Value);
  switch (issue.code) {
    case 'invalid_type': {
      const remedy = issue.expected === 'array' ? 'Write it as [a, b], or as lines that start with "- ".' : undefined;
      return [`must be ${expectedBy(issue)}, not ${found}`, remedy];
    }
    case 'invalid_union':
      return [`must be ${[...new Set(issue.errors.map(([first]) => expectedBy(first)))].join(' or ')}, not ${found}`];
    case 'invalid_value': {
      const given = typeof issue.input === 'object' ? found : JSON.stringify(issue.input);
      return [`cannot be ${given}`, suggest(String(issue.input), issue.values.map(String))];
    }
    case 'invalid_key':
      return ['is not a valid key', issue.issues.flatMap((inner) => complaintOf(inner)[1] ?? [])[0]];
    case 'custom':
      return [issue.message, issue.params?.remedy];
    case 'too_small':
      if (issue.origin === 'number') return [`must be ${issue.inclusive ? 'at least' : 'above'} ${issue.minimum}`];
      if (issue.minimum === 1) return ['cannot be empty'];
      break;
    case 'too_big':
      if (issue.origin === 'number') return [`must be ${issue.inclusive ? 'at most' : 'below'} ${issue.maximum}`];
  }
  return [`is not valid: ${issue.message}`];
}

/** Converts a zod issue for the value at `base` to problems that a user can act on. */
export function explainIssue(issue: Issue, base: Path, context: IssueContext): Problem[] {
  const path = [...base, ...(issue.path as Path)];
  const description = follow(context.root, path).schema?.description;
  if (issue.input === undefined && path.length > 0) {
    const message = `${context.name(path.slice(0, -1))} needs "${path.at(-1)}"`;
    return [{ path, message, remedy: `Add it. ${description ?? ''}`.trim() }];
  }
  const branch = issue.code === 'invalid_union' ? issue.errors.find(fits) : undefined;
  if (branch) return branch.flatMap((inner) => explainIssue(inner, path, context));
  // Use a generic message for a secret: remedies often quote the value, and even the keys of a secret map are secret.
  const secret = context.enclosingSecret(path);
  if (secret) {
    const hint = issue.code === 'invalid_value' ? `Choose from: ${issue.values.join(', ')}.` : description;
    const remedy = `Its value is sensitive, and is not shown. ${hint ?? ''}`.trim();
    return [{ path: secret, message: `${context.name(secret)} is not valid`, remedy }];
  }
  const [complaint, remedy = description ?? 'Run "vmctl explain" with the kind, to see what it takes.'] =
    complaintOf(issue);
  // Someone who wrote a map in place of a word wants more than the words offer, which the description may explain.
  const more = issue.code === 'invalid_value' && isRecord(issue.input) && description ? ` ${description}` : '';
  return [
    { path, message: `${context.name(path)} ${complaint}`, remedy: remedy + more, inKey: issue.code === 'invalid_key' },
  ];
}
