/**
 * Copies a volume's file byte for byte, on the host. libvirt's own copy of a qcow2 converts it, which drops its internal
 * snapshots, bitmaps, stamp and compression. So the file becomes the raw base of a scratch overlay, and that is copied.
 */
import { HostError } from '../../../../../util/errors.ts';
import { MiB } from '../../../../../util/units.ts';
import { unlessMissing } from '../../../api/rpc/errors.ts';
import { type PoolHandle, volumes } from '../../../api/rpc/procedures.ts';
import type { Host } from '../../shared/lookup.ts';
import { deleteFile, readBytes, writeBytes } from '../bytes.ts';
import { definition } from '../definition.ts';
import { readVolume, type VolumeFacts } from '../find.ts';

/** Changes with any write to a file. A device shows no time of change, but a later one has another key. */
export function fingerprintOf({ block, key, fileBytes, modifiedAtSeconds }: VolumeFacts): string {
  return block ? key : `${fileBytes} ${modifiedAtSeconds}`;
}

export async function refuseIfChanged(host: Host, before: VolumeFacts): Promise<void> {
  const now = await readVolume(host, before.handle);
  if (now && fingerprintOf(now) === fingerprintOf(before)) return;
  const remedy = 'Stop what uses it, and apply again.';
  throw new HostError(`${before.path} was written to while it was copied`, 'refused', remedy);
}

export async function deleteNamed(host: Host, pool: PoolHandle, name: string): Promise<void> {
  await deleteFile(host, await unlessMissing(host.client.call(volumes.byName, { pool, name })));
}

/** `name` must be free. The copy counts as whole only if this returns. libvirt takes it for raw until a refresh. */
export async function copyExactly(
  host: Host,
  pool: PoolHandle,
  source: VolumeFacts,
  { name, scratch }: { readonly name: string; readonly scratch: string },
): Promise<void> {
  const { client, signal } = host;
  const { block, permissions, path, fileBytes } = source;
  // libvirt rounds sizes up, so it copies the whole mebibytes, and the rest goes through vmctl.
  const bytes = block ? source.capacityBytes : fileBytes - (fileBytes % MiB);
  const xml = definition(name, { bytes, format: 'raw', block, permissions });
  const copyFromOverlay = async () => {
    await deleteNamed(host, pool, scratch);
    const overlay = definition(scratch, { bytes, format: 'qcow2', base: { path, format: 'raw' } });
    const original = await client.call(volumes.create, { pool, xml: overlay, flags: 0 });
    const made = await client.callWithoutTimeout(volumes.copy, { pool, xml, original, flags: 0 }, signal);
    await deleteFile(host, original);
    return made;
  };
  const copy = await (block
    ? client.callWithoutTimeout(volumes.copy, { pool, xml, original: source.handle, flags: 0 }, signal)
    : bytes > 0
      ? copyFromOverlay()
      : client.call(volumes.create, { pool, xml, flags: 0 }));
  if (!block && bytes < fileBytes)
    await writeBytes(host, copy, bytes, await readBytes(host, source.handle, bytes, fileBytes - bytes));

  await refuseIfChanged(host, source);
  const after = await readVolume(host, copy);
  if (block ? (after?.capacityBytes ?? 0) < bytes : after?.fileBytes !== fileBytes)
    throw new HostError(`the copy of ${path} is cut short`, 'refused', 'Check the free space of its pool.');
}
