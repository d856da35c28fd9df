/** `import --generate`: the manifest for what already runs on a host. */
import type * as z from 'zod';
import { present } from '../../manifest/schema/present.ts';
import { childOf, shapeFor } from '../../manifest/schema/walk.ts';
import { isReference, nameOf, type Reference } from '../../model/reference.ts';
import type { Declaration, Kind, Observation } from '../../sdk/index.ts';
import type { Connection } from '../../state/records.ts';
import { Interrupted, UserError } from '../../util/errors.ts';
import { equal, groupBy, isRecord } from '../../util/json.ts';
import type { Session } from '../desired/session.ts';
import { sameHost } from '../providers/providers.ts';

/** Built-in names, and the words that CEL keeps for itself. */
const RESERVED = `vars locals index each stack self true false null in as break const continue else for function if
  import let loop package namespace return var void while`.split(/\s+/);

interface Existing extends Declaration {
  readonly kind: Kind;
  readonly found: Observation;
}

async function listExisting({ hosts, project, snapshot }: Session, connection: Connection): Promise<Existing[]> {
  const host = await hosts.context(connection, true);
  const tracked = new Set(
    snapshot.objects.filter((object) => sameHost(object.connection, connection)).map(({ kind, id }) => `${kind} ${id}`),
  );
  const orNothing = async <T>(what: string, work: () => Promise<T[]>): Promise<T[]> => {
    try {
      return await work();
    } catch (error) {
      if (!(error instanceof UserError) || error instanceof Interrupted) throw error;
      host.notice(`${what} left out: ${error.message}`);
      return [];
    }
  };
  const declare = (kind: Kind, found: Observation) =>
    orNothing(`The ${kind.meta.name} ${found.id} is`, async () => {
      const declaration = kind.adoption?.declare ? await kind.adoption?.declare(host, found) : { fields: found.values };
      return declaration ? [{ ...declaration, kind, found }] : [];
    });
  const lists = project.catalog
    .driver(connection.driver)
    .kinds.filter(({ meta }) => !meta.partOnly)
    .map(async (kind) => {
      const all = await orNothing(
        `The kind ${kind.meta.name} is`,
        async () => (await kind.read.search?.(host, undefined, {})) ?? [],
      );
      const label = ({ id, values }: Observation) => `${values.name ?? ''} ${id}`;
      all.sort((a, b) => label(a).localeCompare(label(b), 'en', { numeric: true }));
      return (await Promise.all(all.map((found) => declare(kind, found)))).flat();
    });
  const existing = (await Promise.all(lists)).flat();
  const inline = new Set(existing.flatMap(({ inline = [] }) => inline));
  const parts = new Set(snapshot.objects.filter(({ owner }) => owner).map(({ id }) => id));
  return existing.filter(
    ({ kind, found: { id } }) => !inline.has(id) && !parts.has(id) && !tracked.has(`${kind.meta.name} ${id}`),
  );
}

function freeKey({ kind, found }: Existing, taken: Set<string>): string {
  const type = kind.meta.name.replace(/.*\./, '');
  const word = String(found.values.name ?? '')
    .replace(/\W+/g, '_')
    .replace(/^_|_$/g, '');
  const stem = /^[A-Za-z]/.test(word) ? word : word ? `${type}_${word}` : type;
  let key = taken.has(stem) && stem !== type ? `${stem}_${type}` : stem;
  for (let number = 2; taken.has(key); number++) key = `${stem}_${number}`;
  taken.add(key);
  return key;
}

const literal = (text: string) => text.replaceAll('${{', () => '$${{');

type Refer = (kind: string | undefined, reference: Reference) => string;

/** As a user would write it: without defaults, and with references for what the manifest declares too. */
function written(schema: z.ZodType | undefined, value: unknown, refer: Refer): unknown {
  const shape = schema && shapeFor(schema, value);
  if (isReference(value)) return refer(shape?.role?.type === 'reference' ? shape.role.kind : undefined, value);
  if (Array.isArray(value)) return value.map((item, at) => written(childOf(shape?.core, at), item, refer));
  if (!isRecord(value)) {
    const shown = present(schema, value);
    return typeof shown === 'string' ? literal(shown) : shown;
  }
  const isClosed = shape?.core.def.type === 'object' && childOf(shape.core, '\0') === undefined;
  const entries = Object.entries(value).flatMap(([key, item]) => {
    const child = childOf(shape?.core, key);
    if (item === undefined || item === null || (isClosed && !child)) return [];
    const fallback = isClosed ? child?.safeParse(undefined) : undefined;
    const isEmpty = equal(item, []) || equal(item, {});
    if (fallback?.success && (equal(fallback.data, item) || (isEmpty && fallback.data === undefined))) return [];
    return [[key, written(child, item, refer)]];
  });
  return Object.fromEntries(entries);
}

/** Resources with an `import` key for all that the state does not track. `taken` gains their keys. */
export async function generateResources(
  session: Session,
  connection: Connection,
  taken: Set<string>,
): Promise<Map<string, Record<string, unknown>>> {
  for (const name of RESERVED) taken.add(name);
  const existing = (await listExisting(session, connection)).map((item) => ({ ...item, key: freeKey(item, taken) }));
  const byId = groupBy(existing, ({ kind, found }) => `${kind.meta.name} ${found.id}`);
  const byName = groupBy(existing, ({ kind, found }) => `${kind.meta.name} ${found.values.name}`);
  const refer: Refer = (kind, reference) => {
    const [target, other] = byId.get(`${kind} ${reference.$to}`) ?? byName.get(`${kind} ${reference.$to}`) ?? [];
    if (target && !other) return `\${{ ${target.key} }}`;
    const targetKind = kind === undefined ? undefined : session.project.catalog.kind(kind);
    // Where a name may mean several objects, only the id is safe.
    return literal(targetKind?.meta.namesRepeat || targetKind?.meta.parent ? reference.$to : nameOf(reference));
  };
  const provider = connection.declared && connection.provider !== connection.driver ? connection.provider : undefined;
  return new Map(
    existing.map(({ key, kind, found, fields }) => [
      key,
      {
        kind: kind.meta.name,
        provider,
        import: literal(found.id),
        ...(written(kind.meta.schema, fields, refer) as object),
      },
    ]),
  );
}
