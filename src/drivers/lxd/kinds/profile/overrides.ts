import type { CheckContext } from '../../../../sdk/index.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import type { LxdClient } from '../../api/client.ts';
import { uuidOf } from '../instance/read.ts';
import { configOf, type InstanceSpec } from '../instance/schema.ts';
import { usersOf } from '../instance/users.ts';
import { withoutBorrowed } from '../nics/borrowed.ts';
import type { Entity } from '../shared/entity.ts';

type Context = Omit<CheckContext<LxdClient, unknown>, 'spec' | 'changed'>;
type Edited = Readonly<Record<'config' | 'devices', readonly string[]>>;

/**
 * Warns of the edited keys and devices of a profile that an instance of this state overrides, although its manifest does
 * not. `lxc move --storage` does that to the root disk without a word.
 */
export async function warnOfOverrides(context: Context, profile: Entity, edited: Edited): Promise<void> {
  for (const { instance } of await usersOf(context, profile)) {
    const record = recordOf(context, uuidOf(instance));
    if (!record || context.leaving.has(uuidOf(instance))) continue;
    const specs = record.formerSpecs as readonly unknown[] as InstanceSpec[];
    const declared = { config: specs.map(configOf), devices: specs.map(({ devices }) => devices) };
    for (const field of ['config', 'devices'] as const) {
      const isByHand = (name: string) =>
        Object.hasOwn(withoutBorrowed(instance)[field], name) &&
        !declared[field].some((one) => Object.hasOwn(one, name));
      for (const name of edited[field].filter(isByHand))
        context.warn({
          path: [field, name],
          message: `${instance.name} has its own "${name}", which is not from the manifest, so it does not get this change`,
          remedy: `Set it in the ${field} of ${record.mark.address}, or remove it from the instance with lxc.`,
        });
    }
  }
}
