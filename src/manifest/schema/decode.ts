import { isAbsolute, normalize, relative, resolve } from 'node:path';
import * as z from 'zod';
import type { Problem } from '../../model/diagnostic.ts';
import type { ReferenceRole, Role } from '../../model/field-types.ts';
import type { PublicPath } from '../../model/public-path.ts';
import { isReference } from '../../model/reference.ts';
import type { Value, ValueMap } from '../../model/value.ts';
import { asBoolean, asNumber, entriesOf, isList, isMap, Lazy, Secret, UNKNOWN, Unknown } from '../../model/value.ts';
import { expandHome } from '../../util/directories.ts';
import { isRecord, own, type Path } from '../../util/json.ts';
import { suggest } from '../../util/suggest.ts';
import { explainIssue } from './explain-issue.ts';
import { publicPathsIn } from './public-paths.ts';
import { concealWritten, isSecretField } from './secret-fields.ts';
import { childOf, follow, shapeFor, shapeOf } from './walk.ts';

export interface DecodeOptions {
  /** Names the whole map in messages. */
  readonly what: string;
  /** Relative paths start here. */
  readonly directory: string;
  /** The project's folder. */
  readonly root: string;
  /** Other keys that are allowed beside the top-level fields. Used only for suggestions. */
  readonly neighbours?: readonly string[];
  report(problem: Problem): void;
  /** Whether the value at `path` is written as this word, with no quotes. */
  isBare?(path: Path, word: string): boolean;
  resolveReference?(value: Value, role: ReferenceRole, siblings: ValueMap, path: Path): unknown;
}

export interface Decoded {
  /** In the schema's output form, with an `Unknown` in place of each value that is unknown or invalid. */
  readonly value: Record<string, unknown>;
  /** The top-level fields that hold a secret. */
  readonly sensitive: string[];
  readonly publicPaths: PublicPath[];
}

/** Unknowns inside a reference do not count, because the reference can be validated without them. */
function containsUnknown(value: unknown): boolean {
  if (value instanceof Unknown) return true;
  return (Array.isArray(value) || isRecord(value)) && !isReference(value) && Object.values(value).some(containsUnknown);
}

function isSpellingOf(choice: unknown, value: string | number | boolean): boolean {
  if (typeof choice === 'boolean') return asBoolean(value) === choice;
  return String(choice).toLowerCase() === String(value).toLowerCase();
}

function coerceScalar(core: z.ZodType, value: string | number | boolean): unknown {
  if (core instanceof z.ZodUnion) {
    // Keep the value as written if any branch accepts it. Otherwise use the first coercion that is accepted.
    const spellings = [
      value,
      ...(core.options as z.ZodType[]).map((option) => coerceScalar(shapeOf(option).core, value)),
    ];
    return spellings.find((spelling) => core.safeParse(spelling).success) ?? value;
  }
  if (core instanceof z.ZodLiteral) return [...core.values].find((choice) => isSpellingOf(choice, value)) ?? value;
  if (core instanceof z.ZodNumber) return asNumber(value) ?? value;
  if (core instanceof z.ZodBoolean) return asBoolean(value) ?? value;
  if (core instanceof z.ZodEnum) return core.options.find((choice) => isSpellingOf(choice, value)) ?? value;
  return core.def.type === 'string' ? String(value) : value;
}

/** Names a character that no platform can store. Free-form data is exempt, since it is stored with escapes. */
function flawIn(text: string, role: Role | undefined): string | undefined {
  if (/\p{Cs}/u.test(text)) return 'half of a surrogate pair, which UTF-8 cannot encode';
  const isPath = role?.type === 'path' || role?.type === 'projectPath';
  return isPath && text.includes('\0') ? 'a NUL character, which no path can have' : undefined;
}

class Decoder {
  readonly sensitive = new Set<string>();
  private readonly secretPaths: Path[] = [];

  constructor(
    private readonly root: z.ZodType,
    private readonly options: DecodeOptions,
  ) {}

  /** Prepares a value for the schema: drops nulls, coerces scalars, and resolves references and paths. */
  normalise(schema: z.ZodType, given: Value, path: Path, siblings: ValueMap): unknown {
    if (given instanceof Secret) {
      // A secret field is hidden by its schema and never stored, so it does not make its neighbours sensitive.
      if (!isSecretField(schema)) this.sensitive.add(String(path[0]));
      this.secretPaths.push(path);
      return this.normalise(schema, given.reveal(), path, siblings);
    }
    const { core, role } = shapeFor(schema, given);
    if (given === null) return undefined;
    if (role?.type === 'reference') return this.options.resolveReference?.(given, role, siblings, path);
    if (given instanceof Unknown) return given;
    if (given instanceof Lazy) {
      if (core instanceof z.ZodRecord || core instanceof z.ZodUnknown)
        return this.normalise(schema, entriesOf(given), path, {});
      const remedy = `Pick one of its attributes: ${given.keys().join(', ')}.`;
      this.options.report({ path, message: `${this.name(path)} cannot take ${given.label} as a whole`, remedy });
      return UNKNOWN;
    }
    // Free-form data, such as cloud-config, keeps its nulls.
    const free = childOf(core, 0) === undefined && !(core instanceof z.ZodObject);
    const child = (key: string | number, item: Value, beside: ValueMap) =>
      this.normalise(childOf(core, key) ?? FREE_FORM, item, [...path, key], beside) ?? (free ? null : undefined);
    if (isList(given)) return given.map((item, at) => child(at, item, siblings)).filter((item) => item !== undefined);
    if (isMap(given)) {
      const entries = Object.entries(given).filter(([key]) => this.isKnownKey(core, key, path));
      return Object.fromEntries(
        entries.map(([key, item]) => [key, child(key, item, given)]).filter(([, item]) => item !== undefined),
      );
    }
    // The consumer of free-form data, such as cloud-init, reads YAML 1.1, so an unquoted `no` must mean false.
    const flag = core instanceof z.ZodUnknown && typeof given === 'string' ? asBoolean(given) : undefined;
    if (flag !== undefined && this.options.isBare?.(path, String(given))) return flag;
    const scalar = coerceScalar(core, given as string | number | boolean);
    if (typeof scalar === 'string') concealWritten(schema, scalar);
    const flaw = typeof scalar === 'string' && !(core instanceof z.ZodUnknown) && flawIn(scalar, role);
    if (flaw) {
      const at = this.enclosingSecret(path) ?? path;
      this.options.report({ path: at, message: `${this.name(at)} holds ${flaw}`, remedy: 'Remove it.' });
      return UNKNOWN;
    }
    if (role?.type === 'projectPath') return this.portable(String(scalar));
    return role?.type === 'path' ? this.absolute(String(scalar)) : scalar;
  }

  private absolute(text: string): string {
    if (text === '' || /^[a-z][a-z\d+.-]+:\/\//i.test(text)) return text;
    return text.startsWith('~/') ? expandHome(text) : resolve(this.options.directory, text);
  }

  private portable(text: string): string {
    if (text === '') return text;
    if (isAbsolute(text) || text.startsWith('~/')) return normalize(text);
    return relative(this.options.root, resolve(this.options.directory, text)) || '.';
  }

  private isKnownKey(core: z.ZodType, key: string, path: Path): boolean {
    if (!(core instanceof z.ZodObject) || childOf(core, key)) return true;
    const secret = this.enclosingSecret(path);
    if (secret) {
      const remedy = `Choose from: ${Object.keys(core.shape).join(', ')}.`;
      this.options.report({ path: secret, message: `${this.name(secret)} holds a key that is not allowed`, remedy });
      return false;
    }
    const choices = [...Object.keys(core.shape), ...((path.length === 0 && this.options.neighbours) || [])];
    const message = `${this.name(path)} has no field "${key}"`;
    this.options.report({ path: [...path, key], inKey: true, message, remedy: suggest(key, choices) });
    return false;
  }

  /** Returns the path of the secret that contains the value at `path`, or is that value. */
  private enclosingSecret(path: Path): Path | undefined {
    return this.secretPaths.find((secret) => secret.every((key, at) => key === path[at]));
  }

  private name(path: Path): string {
    return follow(this.root, path).text || this.options.what;
  }

  /** Applies the schema to a value without unknowns. A value with unknowns is parsed child by child instead. */
  parse(schema: z.ZodType, value: unknown, path: Path): unknown {
    if (value instanceof Unknown) return value;
    const { core, transformed } = shapeFor(schema, value);
    if (!containsUnknown(value)) {
      const result = schema.safeParse(value, { reportInput: true });
      if (result.success) return result.data;
      const issues =
        core === shapeFor(schema, undefined).core ? undefined : core.safeParse(value, { reportInput: true });
      const context = {
        root: this.root,
        name: (at: Path) => this.name(at),
        enclosingSecret: (at: Path) => this.enclosingSecret(at),
      };
      for (const issue of (issues?.error ?? result.error).issues)
        for (const problem of explainIssue(issue, path, context)) this.options.report(problem);
      // At the top level, carry on, so that the resource's valid fields can still be checked further.
      if (path.length > 0) return UNKNOWN;
    }
    const child = (key: string | number, item: unknown) =>
      this.parse(childOf(core, key) ?? FREE_FORM, item, [...path, key]);
    let parsed: unknown = value;
    if (Array.isArray(value)) parsed = value.map((item, at) => child(at, item));
    else if (isRecord(value)) {
      const keys = Object.keys(core instanceof z.ZodObject ? { ...core.shape, ...value } : value);
      const entries = keys.map((key) => [key, child(key, own(value, key))]);
      parsed = Object.fromEntries(entries.filter(([, item]) => item !== undefined));
    }
    return transformed ? UNKNOWN : parsed;
  }
}

const FREE_FORM = z.unknown();

const defaultPaths = new WeakMap<z.ZodType, [string, string][]>();

function findDefaultPaths(schema: z.ZodType): [string, string][] {
  const shape: Record<string, z.ZodType> = schema instanceof z.ZodObject ? schema.shape : {};
  return Object.entries(shape).flatMap(([name, field]): [string, string][] =>
    field instanceof z.ZodDefault && shapeOf(field).role?.type === 'projectPath'
      ? [[name, String(field.def.defaultValue)]]
      : [],
  );
}

/** Fills in default paths before decoding, so that they start at the manifest's folder as written paths do. */
function withDefaultPaths(schema: z.ZodType, fields: ValueMap): ValueMap {
  const paths = defaultPaths.get(schema) ?? findDefaultPaths(schema);
  defaultPaths.set(schema, paths);
  return { ...fields, ...Object.fromEntries(paths.map(([name, path]) => [name, fields[name] ?? path])) };
}

/** Checks and normalises a map of fields whose values may be partly unknown. Every problem is reported. */
export function decode(schema: z.ZodType, fields: ValueMap, options: DecodeOptions): Decoded {
  const decoder = new Decoder(schema, options);
  const value = decoder.parse(schema, decoder.normalise(schema, withDefaultPaths(schema, fields), [], {}), []);
  const sensitive = [...decoder.sensitive];
  const publicPaths = sensitive.flatMap((field) => publicPathsIn(schema, field, fields[field] ?? null));
  return { value: isRecord(value) ? value : {}, sensitive, publicPaths };
}
