/**
 * An instance that is being renamed or moved has autostart off, so that no server starts it or a copy of it. A key in its
 * config keeps what that and the server change, until the update that ends the move puts it back.
 */
import * as z from 'zod';
import { type Mark, type Observation, shortToken } from '../../../../sdk/index.ts';
import { asMap } from '../../../../toolkit/machine/first-boot/documents.ts';
import { isUuid } from '../../../../util/uuid.ts';
import { INSTANCE_ID } from '../nics/unplugged.ts';
import { type Config, compact, MARK_KEY } from '../shared/config.ts';

const KEY = `${MARK_KEY}.moving`;
export const TEMPLATE_KEY = 'volatile.apply_template';
export const META_DATA = 'user.meta-data';

const beforeSchema = z.object({
  autostart: z.string().optional(),
  template: z.string().optional(),
  /** cloud-init's instance id. */
  id: z.string(),
  /** The member that its volumes were on, if they have been detached to go to another. */
  member: z.string().optional(),
  /** Its own meta data, if the id has been added to that for the move. Null is unset. */
  metaData: z.string().nullish(),
});

interface Movable {
  readonly name: string;
  readonly config: Config;
}

export function isMoving({ config }: Pick<Movable, 'config'>): boolean {
  return KEY in config;
}

export function beforeMove({ config }: Movable): z.output<typeof beforeSchema> | undefined {
  try {
    return beforeSchema.parse(JSON.parse(config[KEY] ?? ''));
  } catch {
    return undefined;
  }
}

/** An instance from before LXD had the key goes by its name. */
export function cloudInitId({ name, config }: Movable): string {
  return config[INSTANCE_ID] ?? name;
}

/** The server would delete an ephemeral instance when it stops. The update sets that flag again. */
export function withMoving<I extends Movable>(instance: I): I {
  const { config } = instance;
  const before = { autostart: config['boot.autostart'], template: config[TEMPLATE_KEY], id: cloudInitId(instance) };
  const marked = {
    [KEY]: JSON.stringify(before),
    ...config,
    'boot.autostart': 'false',
  };
  return { ...instance, ephemeral: false, config: marked };
}

/** For an instance that is moving. The first member stays, as the other values do. */
export function withFormerMember<I extends Movable>(instance: I, member: string | undefined): I {
  return { ...instance, config: { ...instance.config, [KEY]: JSON.stringify({ member, ...beforeMove(instance) }) } };
}

const idLine = (id: string) => `instance-id: ${id}\n`;

/** The server adds `user.meta-data` to its own, so an id in there outranks the one that it renews. Undefined if it has one. */
export function metaDataWithId(expanded: Config, id: string): string | undefined {
  const present = expanded[META_DATA] ?? '';
  return asMap(present)?.['instance-id'] === undefined ? `${present}\n${idLine(id)}`.trimStart() : undefined;
}

/** The server renews cloud-init's id in a move of its own. If the run is killed, somebody may start the instance with that. */
export function withIdHeld<I extends Movable & { readonly expanded_config: Config }>(instance: I): I {
  const { config, expanded_config } = instance;
  const before = beforeMove(instance);
  const pinned = before && metaDataWithId(expanded_config, before.id);
  if (!pinned) return instance;
  const marker = JSON.stringify({ ...before, metaData: config[META_DATA] ?? null });
  return { ...instance, config: { ...config, [KEY]: marker, [META_DATA]: pinned } };
}

/** The instance without the traces of a move. The templates of its image still learn of a rename, but not of a copy. */
export function settled<I extends Movable>(instance: I, restoresId = true): I {
  if (!isMoving(instance)) return instance;
  const { config } = instance;
  const { autostart, template, id = '', metaData } = beforeMove(instance) ?? {};
  const isHeld = metaData !== undefined && config[META_DATA]?.endsWith(idLine(id));
  const restored = {
    [KEY]: undefined,
    'boot.autostart': autostart,
    [TEMPLATE_KEY]: template ?? (config[TEMPLATE_KEY] === 'copy' ? undefined : config[TEMPLATE_KEY]),
    ...(isHeld && { [META_DATA]: metaData ?? undefined }),
    ...(restoresId && isUuid(id) && { [INSTANCE_ID]: id }),
  };
  return { ...instance, config: compact({ ...config, ...restored }) };
}

export function unfinishedMoving(instance: Movable): Observation['unfinished'] {
  return isMoving(instance) ? { reason: 'a move has turned its autostart off', restart: false } : undefined;
}

/** The name that an instance or a volume has while another takes its own. */
export function parkingName({ token }: Mark): string {
  return `vmctl-${shortToken(token)}`;
}
