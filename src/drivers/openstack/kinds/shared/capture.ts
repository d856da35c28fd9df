/** What an image and a volume share when they are copied from a server's disk. */

import * as z from 'zod';
import {
  capturedFrom,
  type ExpandTools,
  hasUnknown,
  isReference,
  known,
  nameOf,
  type Planned,
  type Reference,
  reference,
} from '../../../../sdk/index.ts';
import { reportingAt } from '../../../../toolkit/checks.ts';
import { UserError } from '../../../../util/errors.ts';
import { isUuidLike } from '../../../../util/uuid.ts';
import { fetchExisting, type Host } from '../../api/collection.ts';
import { idleVolume, type Volume, volumes } from '../cinder/collection.ts';
import { type Server, servers } from '../nova/collections.ts';
import { idleServer, isBusy } from '../nova/server/actions.ts';
import { attachedVolumes, rootVolumeOf } from '../nova/server/volumes.ts';
import type { Check } from './contexts.ts';
import { checkReference, idOf } from './references.ts';

export const captureFields = {
  from_machine: reference('openstack.server')
    .optional()
    .describe(
      'A server to copy a disk of, once it is ready. It may be running. The copy does not depend on it afterwards.',
    ),
  from_disk: z
    .string()
    .optional()
    .describe('With from_machine: the name or id of one of its volumes. Defaults to root, its root disk.'),
};

export interface CaptureSpec {
  from_machine?: Reference;
  from_disk?: string;
}

export const captureRules = { from_machine: capturedFrom, from_disk: capturedFrom };

/** `rival` is the field that fills it in another way. */
export function checkCaptureFields<Spec extends Planned<CaptureSpec>>(
  spec: Spec,
  rival: keyof Spec & string,
  { refuse, target }: ExpandTools,
): void {
  if (spec.from_machine === undefined && spec.from_disk !== undefined)
    refuse({ path: ['from_disk'], message: 'from_disk needs from_machine', remedy: 'Add it, or remove from_disk.' });
  if (spec.from_machine !== undefined && spec[rival] !== undefined)
    refuse({ path: [rival], message: `${rival} cannot be used with from_machine`, remedy: 'Keep one.' });
  const declared = target(spec.from_machine)?.spec.volumes;
  if (!Array.isArray(declared) || isRoot(spec.from_disk) || typeof spec.from_disk !== 'string') return;
  const names = declared.map((volume) =>
    isReference(volume) && volume.address ? target(volume)?.spec.name : undefined,
  );
  // A volume that is not declared may go by a name or an id that the manifest does not show.
  if (names.every((name) => typeof name === 'string') && !names.includes(spec.from_disk) && !isUuidLike(spec.from_disk))
    refuse({
      path: ['from_disk'],
      message: `the server has no disk "${spec.from_disk}"`,
      remedy: `Choose from: ${['root', ...names].join(', ')}.`,
    });
}

export const isRoot = (disk: unknown) => disk === undefined || disk === 'root';

/** Undefined stands for a root disk on the server's host. */
async function volumeNamed(host: Host, server: Server, disk: string | undefined): Promise<Volume | undefined> {
  const all = isRoot(disk) ? [] : await attachedVolumes(host, server);
  const [found, other] = isRoot(disk)
    ? [await rootVolumeOf(host, server)]
    : all.filter(({ $to, name }) => disk === $to || disk === name);
  if (other) throw new UserError(`several of its volumes are named "${disk}"`, 'Give the id of one.');
  if (found || isRoot(disk)) return found && fetchExisting(host, volumes, found.$to);
  const choices = ['root', ...all.map(nameOf)].join(', ');
  throw new UserError(`the server ${server.name} has no disk "${disk}"`, `Choose from: ${choices}.`);
}

/** Checks a server that the manifest does not declare, and returns the volume to be copied if there is one. */
export async function checkCapture(context: Host & Pick<Check<CaptureSpec>, 'spec' | 'refuse'>) {
  const { from_machine, from_disk } = context.spec;
  if (!isReference(from_machine) || from_machine.address || hasUnknown(from_disk)) return undefined;
  const server = await checkReference(context, servers, from_machine, ['from_machine']);
  if (!server) return undefined;
  const volume = await reportingAt(context, ['from_disk'], () => volumeNamed(context, server, known(from_disk)));
  if (!volume && !isBusy(server) && !['ACTIVE', 'SHUTOFF', 'PAUSED', 'SUSPENDED'].includes(server.status))
    context.refuse({
      path: ['from_machine'],
      message: `Nova cannot copy a server that is ${server.status}`,
      remedy: 'Bring it to ACTIVE or SHUTOFF first.',
    });
  return { isLocal: !!server.image && isRoot(from_disk), volume };
}

/** Waits for the server and its disk to be idle. Without `volume`, the disk is on the server's host. */
export async function captureSource(host: Host, machine: Reference, disk: string | undefined) {
  const server = await idleServer(host, await idOf(host, servers, machine));
  const named = await volumeNamed(host, server, disk);
  const volume = named && (await idleVolume(host, named.id));
  if (volume && server.status !== 'SHUTOFF')
    host.notice(
      `Cinder freezes no file system, so the copy of ${volume.name || volume.id} is as a power cut of ${server.name} would leave it.`,
    );
  return { server, volume };
}
