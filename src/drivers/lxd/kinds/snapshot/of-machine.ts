/** The primitives of `vmctl snapshot`. */

import type { SnapshotCapability } from '../../../../sdk/index.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import { isTrashName } from '../../../../toolkit/trash.ts';
import { UserError } from '../../../../util/errors.ts';
import { tolerating } from '../../../../util/tolerate.ts';
import type { LxdClient } from '../../api/client.ts';
import { isRefusal, unlessMissing } from '../../api/errors.ts';
import { below } from '../../api/route.ts';
import type { InstanceNotes } from '../instance/contexts.ts';
import { InstanceHandle } from '../instance/handle.ts';
import { type LocatedInstance, locateOrThrow } from '../instance/read.ts';
import type { InstanceSpec } from '../instance/schema.ts';
import { INSTANCE_ID } from '../nics/unplugged.ts';
import { compact, MARK_KEY, pick } from '../shared/config.ts';
import { devicesReply, isRoot, type RawDevices, rootPool } from '../shared/devices.ts';
import { creationOf, entitySchema, retryWrite } from '../shared/entity.ts';
import { type Host, idOf, isTrue } from '../shared/scope.ts';
import { withShortName } from '../shared/snapshot-marks.ts';
import { revivedBy } from './revived.ts';
import { takeSnapshot } from './take.ts';

const snapshotSchema = entitySchema.extend({ devices: devicesReply, expanded_devices: devicesReply });

/** The keys that say whose the instance and its snapshots are. A snapshot has them as they were when it was taken. */
const isBookkeeping = (key: string) => key === MARK_KEY || /^user\.vmctl\.(snapshot|imported|kept|stash)\b/.test(key);

/** The oldest comes first. */
async function snapshotsIn({ client }: Host, { route }: LocatedInstance) {
  const all = await client.list(below(route, 'snapshots'), snapshotSchema);
  return all
    .map((one) => ({
      ...one,
      name: withShortName(one).name,
      createdAt: Date.parse(creationOf(one) ?? '') || undefined,
    }))
    .sort((a, b) => (a.createdAt ?? 0) - (b.createdAt ?? 0));
}

function refuseIfDeclared(host: Host, { route, instance }: LocatedInstance, name: string, what: string): void {
  const record = recordOf(host, idOf(host, route.project, instance.name, name), 'lxd.snapshot');
  if (!record) return;
  const { address } = record.mark;
  throw new UserError(
    `${what} the snapshot "${name}", which is the resource ${address}`,
    record.kept ? `Delete that with "vmctl trash empty '${address}'".` : 'Remove that from the manifest first.',
  );
}

function attachedVolumes(devices: RawDevices): string[] {
  return Object.keys(devices).filter(
    (name) => devices[name]?.type === 'disk' && devices[name].source && !isRoot(devices[name]),
  );
}

/** The server would restore the disk first, and only then fail on a device. */
async function refuseMissing({ client }: Host, { route: { project } }: LocatedInstance, devices: RawDevices) {
  if (!rootPool(devices))
    throw new UserError(
      'the snapshot has no root disk of its own, and no profile gives one',
      'Add such a profile first.',
    );
  for (const [name, { type, network, pool, source }] of Object.entries(devices)) {
    const isVolume = type === 'disk' && pool && source && !source.includes('/');
    const path = network ? ['networks', network] : isVolume && ['storage-pools', pool, 'volumes', 'custom', source];
    if (!path || (await client.find({ path, project }, entitySchema))) continue;
    throw new UserError(
      `the device "${name}" of the snapshot needs the ${network ? 'network' : 'volume'} "${network ?? source}", which has gone`,
      'Make one of that name first. It can go again after the next apply.',
    );
  }
}

/** ZFS goes back only to its latest snapshot. The server deletes the later ones if it is allowed to. */
async function laterOnesLost(host: Host, located: LocatedInstance, later: readonly string[]): Promise<string[]> {
  const { route, instance } = located;
  if (later.length === 0) return [];
  const path = ['storage-pools', rootPool(instance.expanded_devices) ?? ''];
  const read = (path: string[]) =>
    tolerating(isRefusal, host.client.get({ path, project: route.project }, entitySchema));
  const pool = await read(path);
  if (pool?.driver !== 'zfs') return [];
  const volume = await read([...path, 'volumes', instance.type, instance.name]);
  if (!isTrue(volume?.config['zfs.remove_snapshots'] ?? pool.config['volume.zfs.remove_snapshots']))
    throw new UserError(
      'ZFS can go back only to the latest snapshot',
      `Delete the later ones first: ${later.join(', ')}.`,
    );
  for (const name of later) refuseIfDeclared(host, located, name, 'ZFS would delete');
  return [`ZFS deletes the later snapshots: ${later.join(', ')}`];
}

export const snapshots: SnapshotCapability<LxdClient, InstanceSpec, InstanceNotes> = {
  async list(host, object) {
    const all = await snapshotsIn(host, await locateOrThrow(host, object));
    return all.flatMap(({ name, createdAt }) => (isTrashName(name) ? [] : { name, createdAt }));
  },

  async check(host, object, action, name) {
    const located = await locateOrThrow(host, object);
    const { instance } = located;
    if (action === 'delete') {
      refuseIfDeclared(host, located, name, 'this would delete');
      return [];
    }
    const leftOut = attachedVolumes(instance.expanded_devices).map((one) => `the disk "${one}" is not in the snapshot`);
    if (action === 'create') {
      if (isTrashName(name)) throw new UserError('such names are for snapshots in the trash', 'Choose another name.');
      return leftOut;
    }
    if (instance.ephemeral)
      throw new UserError('it is ephemeral, so stopping it for a revert would delete it', 'Remove ephemeral first.');
    const all = await snapshotsIn(host, located);
    const at = all.findIndex((one) => one.name === name);
    await refuseMissing(host, located, all[at]?.expanded_devices ?? {});
    const later = all.slice(at + 1).map((one) => one.name);
    return [
      ...leftOut,
      ...(object.spec.files?.length ? ['its files go back too, and a plan does not notice that'] : []),
      ...(await laterOnesLost(host, located, later)),
    ];
  },

  async create(context, name) {
    const handle = await InstanceHandle.get(context);
    await handle.heavyStep('snapshot', () => takeSnapshot(context, handle, name));
    // A container writes through the host's kernel, and the server freezes it where a snapshot is not atomic.
    return { quiesced: !handle.isVm };
  },

  async revert(context, name) {
    const handle = await InstanceHandle.get(context);
    const { route, instance } = handle;
    const snapshot = await context.client.get(below(route, 'snapshots', name), snapshotSchema);
    await context.note({ revived: revivedBy(snapshot, instance, context.spec.devices, context.object.notes.revived) });
    await handle.heavyStep('revert', () => retryWrite(context, 'PUT', route, { restore: name }));
    // LXD renews cloud-init's id if the NICs differ from those before the revert. The disk goes with the snapshot's id.
    const keys = compact({ ...pick(instance.config, isBookkeeping), [INSTANCE_ID]: snapshot.config[INSTANCE_ID] });
    await handle.edit('keep its marks', (now) => ({
      ...now,
      config: { ...pick(now.config, (key) => !isBookkeeping(key)), ...keys },
    }));
  },

  async delete(context, name) {
    const handle = await InstanceHandle.get(context);
    const route = below(handle.route, 'snapshots', name);
    await handle.heavyStep('delete snapshot', () => unlessMissing(retryWrite(context, 'DELETE', route)));
  },
};
