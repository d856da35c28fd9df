/** The label of a kept object. It is a config key, so that the description stays as it is. */
import type { KeptObject, Mark } from '../../../../sdk/index.ts';
import { referenceTo } from '../../../../sdk/index.ts';
import { isTrashName, parseTrashLabel } from '../../../../toolkit/trash.ts';
import type { JsonObject } from '../../../../util/json.ts';
import { bytesIn, type Config, MARK_KEY, pick } from '../shared/config.ts';
import { type Entity, markOf } from '../shared/entity.ts';
import type { Host } from '../shared/scope.ts';

export const LABEL_KEY = `${MARK_KEY}.kept`;

/** For an image, which several resources may hold, and for a snapshot, whose label is on its parent. */
export const labelKey = ({ token }: Mark) => `${LABEL_KEY}.${token}`;

/** A kept instance also has this key, which `stash.ts` describes. */
export const STASH_KEY = `${MARK_KEY}.stash`;

export function hasStash({ config }: Pick<Entity, 'config'>): boolean {
  return STASH_KEY in config;
}

export function withoutLabel(config: Config): Config {
  return pick(config, (key) => key !== LABEL_KEY);
}

/** Whether it is labelled and renamed, and so no longer in use. */
export function isInTrash({ name, config }: Pick<Entity, 'name' | 'config'>): boolean {
  return isTrashName(name) && LABEL_KEY in config;
}

/** What the label and the mark say, if it has both. `spec` has the other fields that it is found by. */
export function keptObject(id: string, { config }: Entity, spec: JsonObject): KeptObject | undefined {
  const [mark, label] = [markOf({ config }), parseTrashLabel(config[LABEL_KEY])];
  return mark && label && { id, mark, until: label.until, spec: { ...spec, name: label.name, config: {} } };
}

export function projectFieldFor({ client }: Host, project: string | undefined): JsonObject {
  return project === undefined || project === client.project ? {} : { project: { ...referenceTo(project) } };
}

export function sizeField(config: Config): JsonObject {
  const size = bytesIn(config.size);
  return size === undefined ? {} : { size };
}

/** The needs of whatever is stored in a project, and perhaps in a pool. */
export function placeNeeds(project = 'default', pool?: string) {
  return [{ kind: 'lxd.project', id: project }, ...(pool === undefined ? [] : [{ kind: 'lxd.pool', id: pool }])];
}
