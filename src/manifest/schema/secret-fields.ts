/** The values that are secret because of the field that they are in, however they got there. */
import type * as z from 'zod';
import { credentialsInUrl, isSuspectName, maskPrivateKeys, maskUrls } from '../../model/credential-forms.ts';
import { concealCredential, concealField, redactData } from '../../model/redaction.ts';
import { isList, isMap, Secret, type Value } from '../../model/value.ts';
import { mapValues } from '../../util/json.ts';
import type { Entries, Node } from '../yaml/node.ts';
import { childOf, shapeFor, shapeOf } from './walk.ts';

export function isSecretField(schema: z.ZodType | undefined): boolean {
  return schema !== undefined && shapeOf(schema).role?.type === 'secret';
}

/** Registers what is secret in the text of one field, so that messages mask it and a state that stores it is sealed. */
export function concealWritten(schema: z.ZodType, text: string): void {
  if (isSecretField(schema)) concealField(text);
  else if (text.includes('://')) concealCredential(credentialsInUrl(text));
}

/** Returns the literal values that a manifest gives to secret fields. */
export function writtenSecrets(schema: z.ZodType | undefined, entries: Entries): Node[] {
  const within = (field: z.ZodType | undefined, node: Node): Node[] => {
    if (!field) return [];
    if (node.type === 'map') return writtenSecrets(shapeFor(field, {}).core, node.entries);
    if (node.type === 'list') return node.items.flatMap((item) => within(childOf(shapeFor(field, []).core, 0), item));
    return node.type === 'literal' && node.value !== null && isSecretField(field) ? [node] : [];
  };
  return [...entries].flatMap(([key, { value }]) => within(childOf(schema, key), value));
}

type Scalar = string | number;

/** `isSuspect` says that the scalar is under a key that is named like a credential. */
type Replace = (scalar: Scalar, schema: z.ZodType | undefined, isSuspect: boolean) => Value;

function mapScalars(schema: z.ZodType | undefined, value: Value, isSuspect: boolean, replace: Replace): Value {
  if (typeof value === 'string' || typeof value === 'number') return replace(value, schema, isSuspect);
  if (!isList(value) && !isMap(value)) return value;
  const core = schema && shapeFor(schema, value).core;
  return isList(value)
    ? value.map((item) => mapScalars(childOf(core, 0), item, isSuspect, replace))
    : mapValues(value, (item, key) => mapScalars(childOf(core, key), item, isSuspect || isSuspectName(key), replace));
}

/** For an expression that reads a field: whatever it computes from a secret field is a secret too. */
export function withSecretFields(schema: z.ZodType | undefined, value: Value): Value {
  return mapScalars(schema, value, false, (scalar, field) => {
    if (!isSecretField(field)) return scalar;
    concealField(String(scalar));
    return new Secret(scalar);
  });
}

/**
 * Returns what may be shown of the value of `key`. Secret fields, and those that are named like a credential, become
 * `hidden`. Other text is masked here, because it may later be cut, indented or split into lines.
 */
export function withhold(schema: z.ZodType | undefined, key: string, value: Value, hidden: Value): Value {
  return mapScalars(schema, value, isSuspectName(key), (scalar, field, isSuspect) => {
    if (isSuspect || isSecretField(field)) return hidden;
    return typeof scalar === 'string' ? maskUrls(maskPrivateKeys(redactData(scalar))) : scalar;
  });
}
