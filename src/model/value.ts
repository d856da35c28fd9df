import { isRecord, mapValues } from '../util/json.ts';
import { concealDerived } from './redaction.ts';

/** A value that only apply will tell. It is distinct from null and from absent, and never reaches state. */
export class Unknown {
  /** Set while the value is exactly one attribute of one resource, also after passing through modules. */
  constructor(readonly origin?: { readonly address: string; readonly attribute: string }) {}
}

export const UNKNOWN = new Unknown();

/** A value that must not be shown or stored in the clear. Whatever is computed from one is one too. */
export class Secret {
  readonly #value: Value;

  constructor(value: Value) {
    this.#value = value instanceof Secret ? value.reveal() : value;
    concealDerived(this.#value);
  }

  reveal(): Value {
    return this.#value;
  }
}

/** For code that looks at a value without passing on what it saw. */
export function revealed(value: Value): Value {
  return value instanceof Secret ? value.reveal() : value;
}

/** A map whose entries are computed when read, so that reading one depends on that one alone. */
export abstract class Lazy {
  /** What to call it in a message. */
  abstract readonly label: string;
  abstract keys(): readonly string[];
  abstract get(key: string): Value | undefined;
}

export type Value = null | boolean | number | string | Unknown | Secret | Lazy | readonly Value[] | ValueMap;
export interface ValueMap {
  readonly [key: string]: Value;
}

export function isList(value: Value | undefined): value is readonly Value[] {
  return Array.isArray(value);
}

export function isMap(value: Value | undefined): value is ValueMap {
  return isRecord(value);
}

export function hasUnknown(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return false;
  if (value instanceof Unknown) return true;
  if (value instanceof Secret) return hasUnknown(value.reveal());
  return (Array.isArray(value) || isRecord(value)) && Object.values(value).some(hasUnknown);
}

export function entriesOf(lazy: Lazy): ValueMap {
  return Object.fromEntries(lazy.keys().map((key) => [key, lazy.get(key) ?? null]));
}

/** Plain data all the way down, apart from unknowns. `onSecret` hears of each secret that was opened. */
export function flatten(value: Value, onSecret: () => void): Value {
  if (value instanceof Secret) {
    onSecret();
    return flatten(value.reveal(), onSecret);
  }
  if (value instanceof Lazy) return flatten(entriesOf(value), onSecret);
  if (isList(value)) return value.map((item) => flatten(item, onSecret));
  return isMap(value) ? mapValues(value, (item) => flatten(item, onSecret)) : value;
}

/** For messages. Names the type and never the content, which may be secret. */
export function typeName(value: Value): string {
  if (value instanceof Secret) return typeName(value.reveal());
  if (value instanceof Lazy) return value.label;
  if (value === null) return 'null';
  if (isList(value)) return 'a list';
  if (typeof value === 'string') return 'text';
  return typeof value === 'object' ? 'a map' : `a ${typeof value}`;
}

/** YAML numbers with a spelling of their own (`1.50`, `007`) are kept as text, and still count as numbers. */
export function asNumber(value: Value): number | undefined {
  if (typeof value === 'number') return value;
  return typeof value === 'string' && /^[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?\n?$/i.test(value)
    ? Number(value)
    : undefined;
}

export function asBoolean(value: Value): boolean | undefined {
  if (typeof value === 'boolean') return value;
  if (typeof value !== 'string') return undefined;
  if (/^(true|yes|on)\n?$/i.test(value)) return true;
  return /^(false|no|off)\n?$/i.test(value) ? false : undefined;
}
