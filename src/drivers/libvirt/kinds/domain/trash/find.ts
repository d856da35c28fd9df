/** For `state recover`: the kept domains of a host, with their inline disks and seeds. */

import { posix } from 'node:path';
import { instanceAddress, type KeptObject, referenceTo } from '../../../../../sdk/index.ts';
import { isTrashName } from '../../../../../toolkit/trash.ts';
import { attributeAt, type Element } from '../../../../../util/xml.ts';
import { unlessMissing } from '../../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { type Host, listing } from '../../shared/lookup.ts';
import { markIn } from '../../shared/mark.ts';
import { findFile } from '../../volume/files.ts';
import { tokenIn } from '../../volume/find.ts';
import { assessFiles } from '../../volume/trash/capability.ts';
import { filesOf } from '../adoption.ts';
import { readOutline } from '../outline.ts';
import { FIRST_BOOT } from '../schema.ts';
import { type Identity, managed } from '../xml/identity.ts';
import { labelIn, unparked } from './parking.ts';

async function partOf(
  host: Host,
  { mark, until }: Pick<KeptObject, 'mark' | 'until'>,
  { role, name, device }: Identity & { readonly device: Element },
): Promise<KeptObject | undefined> {
  const found = await Promise.all((await filesOf(host, device)).map((path) => findFile(host, path)));
  const files = found.filter((file) => typeof file === 'object');
  const own = files.at(-1);
  if (!own) return undefined;
  // The drive of an ignition or a combustion has that word as its serial.
  const field = FIRST_BOOT.find((one) => device.children.some(({ text }) => text === one)) ?? 'cloud_init';
  const key = role === 'seed' ? field : instanceAddress('disks', name);
  const format = files.length > 1 ? own.format : (attributeAt(device, 'driver', 'type') ?? 'raw');
  return {
    ...{ kind: role === 'seed' ? 'libvirt.seed' : 'libvirt.disk', id: own.path, owner: mark.address, until },
    mark: { ...mark, address: `${mark.address}.${key}`, token: tokenIn(own.handle.name) ?? `${key} ${mark.token}` },
    spec: role === 'seed' ? {} : { format },
    notes: { pool: own.handle.pool },
    ...(await assessFiles(host, files)),
  };
}

async function keptAs(host: Host, domain: DomainHandle): Promise<KeptObject[]> {
  if (!isTrashName(domain.name)) return [];
  const stored = await unlessMissing(readOutline(host, domain));
  const [label, mark] = [stored && labelIn(stored), stored && markIn(stored)];
  if (!stored || !label || !mark) return [];
  const xml = unparked(stored);
  const { name, until } = label;
  const owned = managed(xml, 'disk', 'own', 'seed');
  const parts = await Promise.all(owned.map((drive) => partOf(host, { mark, until }, drive)));
  const drives = owned.flatMap(({ role, name }, at) => {
    const id = parts[at]?.id;
    return id ? { role, name, volume: referenceTo(id, posix.basename(id)) } : [];
  });
  // The names are enough for an update to remove what the manifest has dropped.
  const named = (tag: string, role: Identity['role']) => managed(xml, tag, role).map(({ name }) => ({ name }));
  const disks = drives.flatMap(({ role, name, volume }) => (role === 'own' ? { name, owned: true, volume } : []));
  const seed = drives.find(({ role }) => role === 'seed')?.volume;
  const spec = {
    ...{ name, running: false, disks: [...disks, ...named('disk', 'vol')], interfaces: named('interface', 'nic') },
    ...(seed && { seed }),
  };
  const found = parts.filter((part) => part !== undefined);
  const needs = found.map(({ kind = '', id }) => ({ kind, id }));
  return [{ id: domain.uuid, mark, until, spec, needs }, ...found];
}

export async function findKept(host: Host): Promise<KeptObject[]> {
  const { all } = await listing(host, domains);
  return (await Promise.all(all.map((domain) => keptAs(host, domain)))).flat();
}
