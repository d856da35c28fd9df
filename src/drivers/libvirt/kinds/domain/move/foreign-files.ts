/** Checks the files that a move does not copy: the target must have them already. */

import { posix } from 'node:path';
import { hasUnknown, referenceTo } from '../../../../../sdk/index.ts';
import { UserError } from '../../../../../util/errors.ts';
import { tolerating } from '../../../../../util/tolerate.ts';
import { type Lack, lacksFile } from '../../shared/host-lacks.ts';
import type { Host } from '../../shared/lookup.ts';
import { resolveVolume, type VolumeFacts } from '../../volume/find.ts';
import { isSameFile } from '../../volume/move/shared-storage.ts';
import type { FileInUse } from './media.ts';

/** Such a name is that of one device, on whichever host it is seen. */
const WORLDWIDE_PATH = /^\/dev\/(disk\/by-id\/(wwn-|scsi-3|nvme-eui\.|dm-uuid-)|disk\/by-path\/ip-.*-iscsi-)/;

const unlessAbsent = (found: Promise<VolumeFacts>) => tolerating((error) => error instanceof UserError, found);

/** `path` may be POOL/NAME. Undefined unless a pool has it. */
export function volumeAt(host: Host, path: string): Promise<VolumeFacts | undefined> {
  const [volume, pool] = path.startsWith('/') ? [path] : [posix.basename(path), referenceTo(posix.dirname(path))];
  return unlessAbsent(resolveVolume(host, referenceTo(volume), pool));
}

/** What is wrong with the file that the domain would use on the target. Undefined for one that the plan makes. */
export async function lackOfFile(source: Host, target: Host, file: FileInUse): Promise<Lack | undefined> {
  const { what, path, isWritten, destination } = file;
  if (destination === 'dropped' || (destination !== 'same path' && 'carried' in destination)) return undefined;
  const named = destination === 'same path' ? undefined : destination;
  if (named && (named.volume.address !== undefined || hasUnknown(named)) && !isWritten) return undefined;
  const here = await volumeAt(source, path);
  const lookUp = () => (named ? unlessAbsent(resolveVolume(target, named.volume, named.pool)) : volumeAt(target, path));
  const there = hasUnknown(named) ? undefined : await lookUp();
  const pathThere = there?.path ?? (!named || named.volume.$to === path ? path : undefined);
  const isMissing = !there && (!pathThere?.startsWith('/') || (await lacksFile(target, pathThere)));
  if (isWritten) {
    if (!isMissing && pathThere === path && WORLDWIDE_PATH.test(path)) return undefined;
    if (here && there && (await isSameFile(source, here, target, there))) return undefined;
    const why = isMissing ? 'the target lacks' : 'is not known to be the same file on the target';
    return {
      message: `its ${what} is ${path}, which ${isMissing ? `${why}, and which a move does not copy` : why}`,
      remedy:
        'Import it as a libvirt.volume and give it to the machine, so that it moves along. Or detach it first. Shared storage must be in a pool on both hosts.',
    };
  }
  const remedy = 'Put a copy there, declare it as a libvirt.volume, or take it from the machine first.';
  if (isMissing) return { message: `its ${what} is ${path}, which the target lacks`, remedy };
  if (!here || !there || here.capacityBytes === there.capacityBytes) return undefined;
  return { message: `its ${what} is ${path}, and ${there.path} on the target has another size`, remedy };
}
