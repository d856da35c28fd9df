/** Snapshots of a server's root disk. They hold neither its memory, nor its settings, nor its other volumes. */
import { nameOf, type SnapshotCapability } from '../../../../../../sdk/index.ts';
import { shortList } from '../../../../../../toolkit/checks.ts';
import { recordOf } from '../../../../../../toolkit/records.ts';
import { UserError } from '../../../../../../util/errors.ts';
import type { OpenStackClient } from '../../../../api/client.ts';
import { fetchExisting, type Host } from '../../../../api/collection.ts';
import { type Server, servers } from '../../collections.ts';
import { idleServer, isBusy } from '../actions.ts';
import type { Notes } from '../contexts.ts';
import type { Spec } from '../schema.ts';
import { attachedVolumes, rootVolumeOf } from '../volumes.ts';
import { bootVolume, deleteCopies } from './boot-volume.ts';
import { imagesGoingWith, localDisk } from './local-disk.ts';
import type { RootDisk, Snapshot } from './root-disk.ts';

/** The statuses in which Nova does each. */
const POSSIBLE = {
  create: ['ACTIVE', 'SHUTOFF', 'PAUSED', 'SUSPENDED'],
  revert: ['ACTIVE', 'SHUTOFF', 'ERROR'],
};

async function rootDiskOf(host: Host, server: Server): Promise<RootDisk> {
  const root = await rootVolumeOf(host, server);
  return root ? bootVolume(host, server, root.$to) : localDisk(host, server);
}

/** The snapshots that are deleted with a server. A boot volume that outlives it, or that the state tracks, has its own. */
export async function snapshotsGoingWith(host: Host, server: Server): Promise<{ disk: RootDisk; all: Snapshot[] }> {
  const disk = await rootDiskOf(host, server);
  const root = (await rootVolumeOf(host, server))?.$to;
  const attachment = server['os-extended-volumes:volumes_attached'].find(({ id }) => id === root);
  if (root && (recordOf(host, root) || !attachment?.delete_on_termination)) return { disk, all: [] };
  const images = root ? undefined : await imagesGoingWith(host, server.id);
  const goes = ({ id, isOurs }: Snapshot) => images?.some((image) => image.id === id) ?? isOurs;
  return { disk, all: (await disk.list()).filter(goes) };
}

async function named(disk: RootDisk, name: string): Promise<Snapshot | undefined> {
  const all = (await disk.list()).filter((one) => one.name === name && one.isWhole);
  if (all.length <= 1) return all[0];
  const ids = all.map(({ id }) => id).join(', ');
  throw new UserError(`${all.length} of its snapshots are named "${name}": ${ids}`, 'Rename or delete all but one.');
}

export const serverSnapshots: SnapshotCapability<OpenStackClient, Spec, Notes> = {
  async list(host, { id }) {
    const all = await (await rootDiskOf(host, await fetchExisting(host, servers, id))).list();
    return all
      .filter(({ isWhole }) => isWhole)
      .map(({ name, createdAt }) => ({ name, createdAt }))
      .sort((a, b) => a.createdAt - b.createdAt);
  },

  async check(host, { id }, action, name) {
    const server = await fetchExisting(host, servers, id);
    const disk = await rootDiskOf(host, server);
    const found = await named(disk, name);
    if (action === 'delete') return found?.isOurs ? [] : ['vmctl did not make it, and others may use it'];
    if (!isBusy(server) && !POSSIBLE[action].includes(server.status))
      throw new UserError(
        `Nova cannot ${action === 'create' ? 'take a snapshot of' : 'rebuild'} a server that is ${server.status}`,
        'Bring it to ACTIVE or SHUTOFF first, as "vmctl start" does for one that is paused, suspended or shelved.',
      );
    if (server.locked && action === 'revert') throw new UserError('it is locked', 'Run "openstack server unlock".');
    const root = await rootVolumeOf(host, server);
    const others = (await attachedVolumes(host, server)).filter(({ $to }) => $to !== root?.$to).map(nameOf);
    const leftOut = `the snapshot leaves out the volume${others.length > 1 ? 's' : ''} ${shortList(others)}, which a revert does not change`;
    return [...(others.length > 0 ? [leftOut] : []), ...(await disk.check(action))];
  },

  async create(context, name) {
    let quiesced = false;
    await context.step('snapshot', async () => {
      const disk = await rootDiskOf(context, await idleServer(context, context.id));
      // An interrupted run may have begun it.
      const begun = (await disk.list()).filter((one) => one.isOurs && one.name === name);
      for (const { id } of begun.filter(({ isWhole }) => !isWhole)) await disk.delete(id);
      if (!begun.some(({ isWhole }) => isWhole)) quiesced = await disk.create(name);
    });
    return { quiesced };
  },

  async revert(context, name) {
    await deleteCopies(context, context.id);
    const disk = await rootDiskOf(context, await idleServer(context, context.id));
    const found = await named(disk, name);
    if (!found) throw new UserError(`the snapshot "${name}" has gone`, 'See "vmctl snapshot list".');
    await disk.revert(context, found.id);
  },

  async delete(context, name) {
    await deleteCopies(context, context.id);
    const disk = await rootDiskOf(context, await fetchExisting(context, servers, context.id));
    const found = await named(disk, name);
    if (found) await context.step('delete snapshot', () => disk.delete(found.id));
  },
};
