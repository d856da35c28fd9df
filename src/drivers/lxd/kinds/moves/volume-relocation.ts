/** Moves a custom volume to another server. */
import { known, type Mark, type RelocationCapability, referencesIn } from '../../../../sdk/index.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import { UserError } from '../../../../util/errors.ts';
import type { LxdClient, Waiting } from '../../api/client.ts';
import { Refusal } from '../../api/errors.ts';
import { migrate } from '../../api/migration.ts';
import { type Instance, uuidOf } from '../instance/read.ts';
import { pick } from '../shared/config.ts';
import { memberOf, withMark } from '../shared/entity.ts';
import { poolLocks } from '../shared/locks.ts';
import { type Host, idOf, nameIn, plannedName, projectOf } from '../shared/scope.ts';
import { type Spec, type VolumeNotes, volumes } from '../volume/entries.ts';
import { bytesOf, whereItIs } from '../volume/find.ts';
import { volumeUsers } from '../volume/users.ts';
import { lostBackups, refuseMisplaced, roomIn, unverified, verifySnapshots } from './transfer.ts';

type At = Host & { readonly spec: Spec };

async function read({ spec, ...host }: At) {
  const entity = await volumes.findByName(host, spec);
  if (!entity) throw new UserError('it has gone from its place', 'Apply again.');
  const users = await volumeUsers(host, entity, projectOf(host, spec), nameIn(spec.pool));
  const route = volumes.routeTo(host, { ...spec, target: memberOf(entity) });
  return { entity, route, users: users.map(({ instance }) => instance) };
}

/** Changes whenever one of them is started. */
const startsOf = (users: readonly Instance[]) => users.map(({ last_used_at }) => String(last_used_at)).join();

export function refuseWriters(users: readonly Instance[]): void {
  const writer = users.find(({ status }) => status !== 'Stopped');
  if (writer) throw new Refusal(`the instance ${writer.name} is using it`, undefined, 'Stop that, and apply again.');
}

/** Copies it with its snapshots, and verifies the copy. */
export async function migrateVolume(source: At, target: At & Required<Waiting>, mark: Mark): Promise<void> {
  const { entity, route, users } = await read(source);
  refuseWriters(users);
  const { description, content_type, config } = entity;
  // Newer servers give each volume a UUID of its own.
  const kept = pick(config, (key) => key !== 'volatile.uuid');
  const body = { name: target.spec.name, type: 'custom', description, content_type, config: withMark(kept, mark) };
  await migrate(
    { client: source.client, route, body: { name: entity.name } },
    {
      client: target.client,
      route: volumes.collectionOf(target, target.spec),
      body: { ...body, source: { type: 'migration', mode: 'push' } },
    },
    target,
    await bytesOf(source, route, entity),
  );
  await verifySnapshots(source, route, target, volumes.routeTo(target, target.spec));
  if (startsOf((await read(source)).users) !== startsOf(users)) throw unverified('an instance has used it meanwhile');
}

export const volumeRelocation: RelocationCapability<LxdClient, Spec, VolumeNotes> = {
  localNotes: ['unmarked', 'member'],

  async assess(context) {
    const { source, spec, isCarried, refuse } = context;
    if ('foundAs' in source.seen) return refuseMisplaced(context);
    const { entity, route, users } = await read({ ...source, spec: (await whereItIs(source, source.object)).spec });
    for (const problem of await lostBackups(source, route)) refuse(problem);
    for (const user of isCarried ? [] : users) {
      const specs = recordOf(source, uuidOf(user), 'lxd.instance')?.formerSpecs;
      // The engine has an instance that declares it let go first, and the check of the delete reports all others.
      if (!specs || referencesIn(specs).some(({ $to }) => $to === source.id)) continue;
      refuse({
        path: [],
        message: `the instance ${user.name} has it from a profile or by hand, so the two cannot move as one`,
        remedy: 'List it in the devices of that instance, or detach it, and apply that first.',
      });
    }
    const bytes = await bytesOf(source, route, entity);
    return { impact: 'none', room: await roomIn(context, plannedName(spec.pool), known(spec.target), bytes) };
  },

  async copy(context) {
    const { source, spec, object } = context;
    const from = { ...source, spec: (await whereItIs(source, source.object)).spec };
    const work = async () => {
      await migrateVolume(from, context, object.mark);
      return idOf(context, projectOf(context, spec), nameIn(spec.pool), spec.name);
    };
    await context.make('copy', work, poolLocks(context, nameIn(spec.pool)));
  },
};
