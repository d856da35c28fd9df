/** Adopts an existing volume. It has no mark, so only its content can show that it is the declared one. */

import { closeSync, openSync, readSync } from 'node:fs';
import { basename } from 'node:path';
import type { AdoptionCapability } from '../../../../sdk/index.ts';
import { known, referenceTo } from '../../../../sdk/index.ts';
import { progressMeter } from '../../../../toolkit/images/extents.ts';
import type { ImageSpec } from '../../../../toolkit/images/fields.ts';
import { type Image, obtainImage } from '../../../../toolkit/images/image.ts';
import { UserError } from '../../../../util/errors.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { volumes } from '../../api/rpc/procedures.ts';
import type { Host } from '../shared/lookup.ts';
import type { VolumeNotes } from './contexts.ts';
import type { StorageSpec } from './fields.ts';
import { resolveVolume, type VolumeFacts } from './find.ts';
import { readStamp } from './header.ts';
import { sidecarName } from './trash/names.ts';
import { keptOnHost } from './trash/sidecar.ts';

/** Whether the first `length` bytes of the volume are those of the image. */
async function startsWithImage(
  host: Host & { progress(text: string): void },
  facts: VolumeFacts,
  image: Image,
  length: number,
) {
  const file = openSync(image.path, 'r');
  const meter = progressMeter(length, host.progress);
  let position = 0;
  try {
    const range = { volume: facts.handle, offset: 0, length, flags: 0 };
    for await (const extent of host.client.download(volumes.download, range)) {
      host.signal.throwIfAborted();
      const expected = Buffer.alloc(extent.length);
      position += readSync(file, expected, 0, extent.length, position);
      if (!extent.data?.equals(expected)) return false;
      meter(position);
    }
    return position === length;
  } finally {
    closeSync(file);
  }
}

const factsOf = (host: Host, path: string) => resolveVolume(host, referenceTo(path), undefined);

export const adoption: AdoptionCapability<LibvirtClient, StorageSpec, VolumeNotes> = {
  async adopt(host, found, spec) {
    const facts = await factsOf(host, found.id);
    const kept = (await keptOnHost(host)).find(({ id, notes }) => id === facts.path && !notes?.vacated);
    if (kept)
      throw new UserError(
        `${facts.path} is in the trash of a vmctl state, as ${kept.mark.address}`,
        `Bring it back there with "vmctl apply --restore". Or run "vmctl state rm" there, and delete ${sidecarName(kept)} from its pool.`,
      );
    const [wanted, actual] = [known(spec.format), facts.format === 'iso' ? 'raw' : facts.format];
    // Domains are given the declared format, so a mismatch would make the disk unreadable.
    if (wanted === 'qcow2' && actual !== wanted)
      throw new UserError(`${facts.path} is ${actual}, not qcow2`, `Add "format: ${actual}".`);
    const stamp = facts.format === 'qcow2' && wanted !== 'raw' ? await readStamp(host, facts.handle) : undefined;
    const poolUuid = found.values.pool?.$to;
    const size = facts.block && { createdBytes: facts.capacityBytes };
    return { notes: { format: facts.format, ...(stamp && { stamp }), ...(poolUuid && { poolUuid }), ...size } };
  },

  async verify(host, found, spec) {
    if (spec.source === undefined) return undefined;
    const [facts, image] = await Promise.all([factsOf(host, found.id), obtainImage(spec as ImageSpec, host)]);
    const length = facts.block ? image.fileBytes : Math.min(facts.fileBytes, image.fileBytes);
    if (length > 0 && !(await startsWithImage(host, facts, image, length)))
      return { is: 'different', why: 'its content is not that of its source' };
    if (length < image.fileBytes)
      return { is: 'broken', why: `it holds ${length} of the ${image.fileBytes} bytes of its source` };
    const hasMore = !facts.block && facts.fileBytes > image.fileBytes;
    return hasMore ? { is: 'different', why: 'it is longer than its source' } : { is: 'proved' };
  },

  async declare(host, { id, values }) {
    const { format, backingPath, capacityBytes } = await factsOf(host, id);
    if (!['qcow2', 'raw', 'iso'].includes(format)) return undefined;
    const base = backingPath && referenceTo(backingPath, basename(backingPath));
    const kind = base ? { base } : { format: format === 'qcow2' ? undefined : 'raw' };
    return { fields: { name: values.name, pool: values.pool, size: capacityBytes, ...kind } };
  },
};
