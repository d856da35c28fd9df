/**
 * A snapshot's config cannot change, and its request cannot carry a mark. But it copies its parent's config, so the mark
 * of a new one is set on the parent just long enough for that. The mark of an imported one stays on the parent.
 */
import { formatMark, type Mark, parseMark } from '../../../../sdk/index.ts';
import { type Config, MARK_KEY, pick } from './config.ts';
import type { Entity } from './entity.ts';

const TAKEN_PREFIX = `${MARK_KEY}.snapshot.`;
const IMPORTED_PREFIX = `${MARK_KEY}.imported.`;

/** Without a date, the parent's snapshots.expiry would apply, and the server would delete the snapshot. */
export const NEVER_EXPIRES = '0001-01-01T00:00:00Z';

export const takenKey = ({ token }: Mark) => TAKEN_PREFIX + token;
export const importedKey = ({ token }: Mark) => IMPORTED_PREFIX + token;

/** Some servers list a snapshot as parent/name. */
export function withShortName(snapshot: Entity): Entity {
  return { ...snapshot, name: snapshot.name.replace(/^.*\//, '') };
}

function marksEndingIn(config: Config, prefix: string, ending: string): Mark[] {
  return Object.entries(config).flatMap(([key, value]) =>
    key.startsWith(prefix) && value.endsWith(` ${ending}`) ? (parseMark(value) ?? []) : [],
  );
}

/** A snapshot also copies the marks of others being taken at the same time, so each mark ends in its snapshot's name. */
export function takersOf({ name, config }: Entity): Mark[] {
  return marksEndingIn(config, TAKEN_PREFIX, name);
}

/** The date keeps the mark from passing to a later snapshot with the same name. */
const dateAndName = ({ name, created_at }: Entity) => `${created_at ?? ''} ${name}`;

export function importerOf(snapshot: Entity, parent: Config): Mark | undefined {
  return marksEndingIn(parent, IMPORTED_PREFIX, dateAndName(snapshot))[0];
}

export function ownerOf(snapshot: Entity, parent: Config): Mark | undefined {
  return importerOf(snapshot, parent) ?? takersOf(snapshot)[0];
}

export function withImporter(parent: Config, snapshot: Entity, mark: Mark): Config {
  const isFormer = (key: string) => key.startsWith(IMPORTED_PREFIX) && parent[key]?.endsWith(` ${snapshot.name}`);
  const value = `${formatMark(mark)} ${dateAndName(snapshot)}`;
  return { ...pick(parent, (key) => !isFormer(key)), [importedKey(mark)]: value };
}
