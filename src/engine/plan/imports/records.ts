/** The records of objects that vmctl adopts instead of creating. */
import { createHash } from 'node:crypto';
import { isReference } from '../../../model/reference.ts';
import { hasUnknown } from '../../../model/value.ts';
import type { AdoptedPart, Observation } from '../../../sdk/index.ts';
import type { StoredObject } from '../../../state/records.ts';
import { isRecord, type JsonObject } from '../../../util/json.ts';
import type { Desired } from '../../desired/desired.ts';
import { ruleFor } from '../../desired/diff.ts';
import type { Spec } from '../../desired/resource-values.ts';
import { storedMetadata, storedSpec } from '../../desired/stored-form.ts';
import { versionOf } from '../../providers/catalog.ts';
import { hostOf } from '../../providers/providers.ts';
import { withObservation } from '../../records/reconcile-records.ts';
import type { RecordIndex } from '../../records/record-index.ts';

function isNameable(value: unknown): boolean {
  if (!hasUnknown(value)) return true;
  if (isReference(value)) return typeof value.name === 'string';
  return (isRecord(value) || Array.isArray(value)) && Object.values(value).every(isNameable);
}

/** The value without its unknowns. A reference whose target has no id yet is kept by name. */
function knownPartOf(value: unknown): unknown {
  if (!hasUnknown(value)) return value;
  if (isReference(value)) return typeof value.name === 'string' ? { $to: value.name, name: value.name } : undefined;
  if (Array.isArray(value)) return value.filter(isNameable).map(knownPartOf);
  if (!isRecord(value)) return undefined;
  const entries = Object.entries(value).map(([key, item]) => [key, knownPartOf(item)] as const);
  return Object.fromEntries(entries.filter(([, item]) => item !== undefined));
}

/** A key in the form of a UUID. It is derived, not random, so that a saved plan matches when it is made again. */
function keyFor({ address, connection }: Desired, id: string, serial: number): string {
  const digest = createHash('sha256')
    .update(JSON.stringify([hostOf(connection), address, id, serial]))
    .digest('hex');
  return digest.replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, '$1-$2-4$3-8$4-$5');
}

/** A record as if vmctl had created the object. The empty `markedAddress` makes the next apply write its mark. */
export function adoptedRecord(
  desired: Desired,
  found: AdoptedPart,
  records: RecordIndex,
  serial: number,
): StoredObject {
  const { address, owner, kind, dependencies, triggers } = desired;
  const key = keyFor(desired, found.id, serial);
  return {
    ...storedMetadata({ ...desired, triggers: hasUnknown(triggers) ? undefined : triggers }, records),
    // By address only, because its dependencies may be imported later.
    edges: [...dependencies.keys()].sort().map((other) => ({ address: other })),
    key,
    token: found.token ?? key,
    id: found.id,
    address,
    markedAddress: '',
    owner,
    kind: kind.meta.name,
    version: versionOf(kind),
    phase: 'ready',
    everReady: true,
    done: found.done ?? [],
    openCalls: 0,
    notes: found.notes ?? {},
    spec: storedSpec(kind, knownPartOf(desired.spec) as Spec),
    seen: {},
    attributes: {},
  };
}

/**
 * Fields that cannot be read from the host are assumed to match the manifest. The note `adopted` keeps their values at
 * the time of the import, and `assumed` lists those whose values are not known yet.
 */
export function withFirstObservation(record: StoredObject, { kind, spec }: Desired, seen: Observation): StoredObject {
  const unread = Object.keys(spec).filter((field) => ruleFor(kind, field) && seen.values[field] === undefined);
  const assumed = unread.filter((field) => hasUnknown(spec[field]));
  const adopted = Object.fromEntries(unread.map((field) => [field, record.spec[field]]));
  const notes = { ...record.notes, adopted, assumed: assumed.length > 0 ? assumed : undefined };
  return { ...withObservation(record, seen), notes };
}

export function assumedFields({ notes }: StoredObject): readonly string[] {
  return Array.isArray(notes.assumed) ? (notes.assumed as string[]) : [];
}

/** Fills in the assumed fields whose values have become known. Returns undefined if there are none. */
export function withAssumedValues(record: StoredObject, { spec, sensitive }: Desired): StoredObject | undefined {
  const fields = assumedFields(record);
  const stillUnknown = fields.filter((field) => hasUnknown(spec[field]));
  if (stillUnknown.length === fields.length) return undefined;
  const known = fields.filter((field) => !stillUnknown.includes(field));
  const values = Object.fromEntries(known.map((field) => [field, spec[field]])) as JsonObject;
  const adopted = { ...(record.notes.adopted as JsonObject), ...values };
  return {
    ...record,
    spec: { ...record.spec, ...values },
    sensitive: [...new Set([...record.sensitive, ...sensitive])],
    notes: { ...record.notes, adopted, assumed: stillUnknown.length > 0 ? stillUnknown : undefined },
  };
}
