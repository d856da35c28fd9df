/** `import --generate`: turns the untracked objects of one host into resource declarations. */

import type * as z from 'zod';
import { present } from '../../../manifest/schema/present.ts';
import { childOf, shapeFor } from '../../../manifest/schema/walk.ts';
import { isReference, nameOf, type Reference } from '../../../model/reference.ts';
import type { Declaration, Kind, Observation } from '../../../sdk/index.ts';
import type { Connection } from '../../../state/records.ts';
import { Interrupted, UserError } from '../../../util/errors.ts';
import { reachable } from '../../../util/graph.ts';
import { append, equal, groupBy, isRecord } from '../../../util/json.ts';
import type { Session } from '../../desired/session.ts';
import { sameHost } from '../../providers/providers.ts';
import type { GeneratedSecrets } from './secrets.ts';

/** Words that cannot be resource keys: built-in names, and CEL's reserved words. */
const RESERVED = `vars locals index each stack self true false null in as break const continue else for function if
  import let loop package namespace return var void while`.split(/\s+/);

interface Untracked extends Declaration {
  readonly kind: Kind;
  readonly observation: Observation;
}

async function listUntracked({ hosts, project, snapshot }: Session, connection: Connection): Promise<Untracked[]> {
  const host = await hosts.context(connection, true);
  const tracked = new Set(
    snapshot.objects.filter((record) => sameHost(record.connection, connection)).map(({ kind, id }) => `${kind} ${id}`),
  );
  const skipOnError = async <T>(what: string, work: () => Promise<T[]>): Promise<T[]> => {
    try {
      return await work();
    } catch (error) {
      if (!(error instanceof UserError) || error instanceof Interrupted) throw error;
      host.notice(`${what} left out: ${error.message}`);
      return [];
    }
  };
  const declare = (kind: Kind, observation: Observation) =>
    skipOnError(`The ${kind.meta.name} ${observation.id} is`, async () => {
      const declaration = kind.adoption?.declare
        ? await kind.adoption.declare(host, observation)
        : { fields: observation.values };
      return declaration ? [{ ...declaration, kind, observation }] : [];
    });
  const lists = project.catalog
    .driver(connection.driver)
    .kinds.filter(({ meta }) => !meta.partOnly)
    .map(async (kind) => {
      const all = await skipOnError(
        `The kind ${kind.meta.name} is`,
        async () => (await kind.read.search?.(host, undefined, {})) ?? [],
      );
      const label = ({ id, values }: Observation) => `${values.name ?? ''} ${id}`;
      all.sort((a, b) => label(a).localeCompare(label(b), 'en', { numeric: true }));
      return (await Promise.all(all.map((observation) => declare(kind, observation)))).flat();
    });
  const existing = (await Promise.all(lists)).flat();
  // Owned parts are declared inside their owner, and get no resource of their own.
  const inline = new Set(existing.flatMap(({ inline = [] }) => inline));
  const parts = new Set(snapshot.objects.filter(({ owner }) => owner).map(({ id }) => id));
  return existing.filter(
    ({ kind, observation: { id } }) => !inline.has(id) && !parts.has(id) && !tracked.has(`${kind.meta.name} ${id}`),
  );
}

/** Derives an unused resource key from the object's name, and adds it to `taken`. */
function claimKey({ kind, observation }: Untracked, taken: Set<string>): string {
  const type = kind.meta.name.replace(/.*\./, '');
  const word = String(observation.values.name ?? '')
    .replace(/\W+/g, '_')
    .replace(/^_|_$/g, '');
  const stem = /^[A-Za-z]/.test(word) ? word : word ? `${type}_${word}` : type;
  let key = taken.has(stem) && stem !== type ? `${stem}_${type}` : stem;
  for (let number = 2; taken.has(key); number++) key = `${stem}_${number}`;
  taken.add(key);
  return key;
}

/** Escapes text so that a manifest does not read it as an expression. */
const literal = (text: string) => text.replaceAll('${{', () => '$${{');

interface Writer {
  reference(kind: string | undefined, reference: Reference): string;
  /** `keys` lead from the resource to the text. */
  text(keys: readonly string[], text: string): string;
}

/** Returns a value as a user would write it: without defaults, and with references to other generated resources. */
function toManifestValue(schema: z.ZodType | undefined, value: unknown, write: Writer, keys: string[] = []): unknown {
  const shape = schema && shapeFor(schema, value);
  if (isReference(value))
    return write.reference(shape?.role?.type === 'reference' ? shape.role.kind : undefined, value);
  if (Array.isArray(value))
    return value.map((item, at) => toManifestValue(childOf(shape?.core, at), item, write, keys));
  if (!isRecord(value)) {
    const shown = present(schema, value);
    return typeof shown === 'string' ? write.text(keys, shown) : shown;
  }
  // No field is named NUL, so a schema that has a child for it accepts any key.
  const isClosed = shape?.core.def.type === 'object' && childOf(shape.core, '\0') === undefined;
  const entries = Object.entries(value).flatMap(([key, item]) => {
    const child = childOf(shape?.core, key);
    if (item === undefined || item === null || (isClosed && !child)) return [];
    const fallback = isClosed ? child?.safeParse(undefined) : undefined;
    const isEmpty = equal(item, []) || equal(item, {});
    if (fallback?.success && (equal(fallback.data, item) || (isEmpty && fallback.data === undefined))) return [];
    return [[key, toManifestValue(child, item, write, [...keys, key])]];
  });
  return Object.fromEntries(entries);
}

/** By resource key: what a manifest cannot hold. */
export interface LeftOut {
  /** These get no resource, and others refer to them by name or id. */
  readonly objects: Set<string>;
  readonly firstBoot: Set<string>;
}

/** Returns a resource with an `import` key for each untracked object. Adds their keys to `taken`. */
export async function generateResources(
  session: Session,
  connection: Connection,
  taken: Set<string>,
  leftOut: LeftOut,
  secrets: GeneratedSecrets,
): Promise<Map<string, Record<string, unknown>>> {
  for (const name of RESERVED) taken.add(name);
  const untracked = (await listUntracked(session, connection))
    .map((item) => ({ ...item, key: claimKey(item, taken) }))
    .filter(({ key }) => !leftOut.objects.has(key));
  const byId = groupBy(untracked, ({ kind, observation }) => `${kind.meta.name} ${observation.id}`);
  const byName = groupBy(untracked, ({ kind, observation }) => `${kind.meta.name} ${observation.values.name}`);
  const referredTo = new Map<string, string[]>();
  const writeReference =
    (from: string): Writer['reference'] =>
    (kind, reference) => {
      const [target, other] = byId.get(`${kind} ${reference.$to}`) ?? byName.get(`${kind} ${reference.$to}`) ?? [];
      if (target && !other) {
        // An expression would close a cycle. An id does not.
        if (reachable([target.key], (key) => referredTo.get(key) ?? []).has(from))
          return literal(target.observation.id);
        append(referredTo, from, target.key);
        return `\${{ ${target.key} }}`;
      }
      const targetKind = kind === undefined ? undefined : session.project.catalog.kind(kind);
      // Use the id if objects of this kind can share a name.
      return literal(targetKind?.meta.namesRepeat || targetKind?.meta.parent ? reference.$to : nameOf(reference));
    };
  const provider = connection.declared && connection.provider !== connection.driver ? connection.provider : undefined;
  return new Map(
    untracked.map(({ key, kind, observation, fields, firstBoot }) => [
      key,
      {
        kind: kind.meta.name,
        provider,
        import: literal(observation.id),
        ...(toManifestValue(
          kind.meta.schema,
          { ...fields, ...(!leftOut.firstBoot.has(key) && firstBoot) },
          { reference: writeReference(key), text: (keys, text) => secrets.take(key, keys, text) ?? literal(text) },
        ) as object),
      },
    ]),
  );
}
