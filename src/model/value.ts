import { isRecord, mapValues } from '../util/json.ts';
import { concealDerived } from './redaction.ts';

/** A value that is not known until apply. It is distinct from null and from absent, and never reaches the state. */
export class Unknown {
  /** Set if the value is exactly one attribute of one resource, even if it was passed through modules. */
  constructor(readonly origin?: { readonly address: string; readonly attribute: string }) {}
}

export const UNKNOWN = new Unknown();

/** Stands for an unknown value in output. */
export const NOT_YET_KNOWN = '(known after apply)';

/** A value that must not be shown, or stored in plain text. Any value computed from a secret is also a secret. */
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

/** Unwraps a secret. The caller must not expose the result, or anything computed from it, as a plain value. */
export function revealed(value: Value): Value {
  return value instanceof Secret ? value.reveal() : value;
}

/** A map whose entries are computed when read, so that reading one entry creates no dependency on the others. */
export abstract class Lazy {
  /** Names the map in messages. */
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

/** Unwraps every secret and evaluates every lazy map in `value`; unknowns remain. Calls `onSecret` for each secret. */
export function flatten(value: Value, onSecret: () => void): Value {
  if (value instanceof Secret) {
    onSecret();
    return flatten(value.reveal(), onSecret);
  }
  if (value instanceof Lazy) return flatten(entriesOf(value), onSecret);
  if (isList(value)) return value.map((item) => flatten(item, onSecret));
  return isMap(value) ? mapValues(value, (item) => flatten(item, onSecret)) : value;
}

/** Names a value's type for a message. Never includes the content, which may be secret. */
export function typeName(value: Value): string {
  if (value instanceof Secret) return typeName(value.reveal());
  if (value instanceof Lazy) return value.label;
  if (value === null) return 'null';
  if (isList(value)) return 'a list';
  if (typeof value === 'string') return 'text';
  return typeof value === 'object' ? 'a map' : `a ${typeof value}`;
}

/** Also accepts numeric text, because the parser keeps numbers such as `1.50` and `007` as text to preserve them. */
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
