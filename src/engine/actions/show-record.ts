/** `vmctl state show`. */
import { present } from '../../manifest/schema/present.ts';
import { withhold } from '../../manifest/schema/secret-fields.ts';
import { childOf } from '../../manifest/schema/walk.ts';
import { normaliseAddress } from '../../model/address.ts';
import { SENSITIVE } from '../../model/redaction.ts';
import type { Value } from '../../model/value.ts';
import type { DriverEntry, Kind } from '../../sdk/index.ts';
import { type Snapshot, type StoredObject, statusOf } from '../../state/records.ts';
import { UserError } from '../../util/errors.ts';
import { type JsonObject, mapValues } from '../../util/json.ts';
import { suggest } from '../../util/suggest.ts';
import { ruleFor } from '../desired/diff.ts';
import { Catalog } from '../providers/catalog.ts';
import type { ActionContext } from './context.ts';
import { recordsWithin } from './find-records.ts';

/** Returns the record at exactly this address, or else the only one within it. */
function chooseRecord(snapshot: Snapshot, typed: string): StoredObject {
  const records = recordsWithin(snapshot, typed);
  const exact = records.findLast(({ address, deposed }) => address === normaliseAddress(typed) && !deposed);
  const chosen = exact ?? (records.length === 1 ? records[0] : undefined);
  if (chosen) return chosen;
  const addresses = records.map(({ address }) => address);
  throw new UserError(`${typed} stands for several objects`, suggest('', addresses));
}

/** Returns undefined for a kind that this vmctl does not know. Its record can still be shown. */
async function kindOf({ kind, connection }: StoredObject, drivers: readonly DriverEntry[]): Promise<Kind | undefined> {
  const catalog = new Catalog(drivers);
  try {
    await catalog.load([connection.driver]);
    return catalog.kind(kind);
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}

function maskedValues(record: StoredObject, kind: Kind | undefined, readable: boolean) {
  const sensitive = [...record.sensitive, ...(kind?.meta.secretAttributes ?? [])];
  // A field that is derived from a secret is a secret too.
  const isSensitive = (field: string) =>
    [field, ...((kind && ruleFor(kind, field)?.from) ?? [])].some((name) => sensitive.includes(name));
  const masked = (fields: JsonObject) =>
    mapValues(fields, (value, name) => {
      if (isSensitive(name)) return SENSITIVE;
      const schema = kind && childOf(kind.meta.schema, name);
      return withhold(schema, name, readable ? present(schema, value) : (value as Value), SENSITIVE);
    });
  return { attributes: masked(record.attributes), applied: masked(record.spec) };
}

/**
 * Returns what is recorded of one object, with its secrets masked.
 * With `readable`, values are written as in a manifest: sizes with units, and references by name.
 */
export async function describeRecord(context: ActionContext, address: string, { readable }: { readable: boolean }) {
  const record = chooseRecord(await context.withStore((store) => store.read()), address);
  const { connection, lifecycle } = record;
  return {
    address: record.address,
    kind: record.kind,
    status: statusOf(record),
    id: record.id ?? null,
    provider: connection.provider,
    endpoint: connection.endpoint,
    step: record.intent?.step,
    ...maskedValues(record, await kindOf(record, context.drivers), readable),
    depends_on: record.edges.map((edge) => edge.address),
    lifecycle: { protect: lifecycle.protect, retain: lifecycle.retain, create_before_destroy: lifecycle.createFirst },
  };
}
