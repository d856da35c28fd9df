/**
 * An instance that is being renamed or moved has autostart off, so that no server starts it or a copy of it. A key in its
 * config keeps what that and the server change, until the update that ends the move puts it back.
 */
import * as z from 'zod';
import { type Mark, type Observation, shortToken } from '../../../../sdk/index.ts';
import { isUuid } from '../../../../util/uuid.ts';
import { INSTANCE_ID } from '../nics/unplugged.ts';
import { type Config, compact, MARK_KEY } from '../shared/config.ts';

const KEY = `${MARK_KEY}.moving`;
export const TEMPLATE_KEY = 'volatile.apply_template';

const beforeSchema = z.object({
  autostart: z.string().optional(),
  template: z.string().optional(),
  /** cloud-init's instance id. */
  id: z.string(),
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
  const marked = { [KEY]: JSON.stringify(before), ...config, 'boot.autostart': 'false' };
  return { ...instance, ephemeral: false, config: marked };
}

/** The instance without the traces of a move. The templates of its image still learn of a rename, but not of a copy. */
export function settled<I extends Movable>(instance: I, restoresId = true): I {
  if (!isMoving(instance)) return instance;
  const { config } = instance;
  const { autostart, template, id = '' } = beforeMove(instance) ?? {};
  const restored = {
    [KEY]: undefined,
    'boot.autostart': autostart,
    [TEMPLATE_KEY]: template ?? (config[TEMPLATE_KEY] === 'copy' ? undefined : config[TEMPLATE_KEY]),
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
