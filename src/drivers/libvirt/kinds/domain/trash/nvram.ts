/**
 * libvirt names a domain's NVRAM file after it, and a rename leaves that file behind. The next domain with the name
 * would boot from it, and delete it. So the file moves with a kept domain. TPM state is stored by UUID, and stays.
 */

import { posix } from 'node:path';
import { trashName } from '../../../../../toolkit/trash.ts';
import { inHome } from '../../../../../util/account.ts';
import { UserError } from '../../../../../util/errors.ts';
import { attributeAt, type Element, find, textAt } from '../../../../../util/xml.ts';
import { probePath } from '../../../api/paths.ts';
import { unlessMissing } from '../../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { isSession } from '../../pool/folder.ts';
import { fileIn, inFolder } from '../../shared/folder-pool.ts';
import type { Host } from '../../shared/lookup.ts';
import { domainsWithNvram } from '../../shared/usage.ts';
import { readVolume } from '../../volume/find.ts';
import { copyExactly, deleteNamed } from '../../volume/trash/copy.ts';
import { scratchName } from '../../volume/trash/names.ts';
import type { DomainStepContext, TrackedDomain } from '../contexts.ts';
import { readOutline } from '../outline.ts';
import { isParked, unparked } from './parking.ts';

export interface Nvram {
  readonly folder: string;
  /** The name of the file while the domain is in service. */
  readonly own: string;
  readonly kept: string;
}

/** Undefined for a session on another machine, whose home folder libvirt does not tell. */
export async function defaultFolder(host: Host): Promise<string | undefined> {
  if (!(await isSession(host))) return '/var/lib/libvirt/qemu/nvram';
  const config = host.client.tunnel ? undefined : process.env.XDG_CONFIG_HOME || inHome('.config');
  return config && posix.join(config, 'libvirt/qemu/nvram');
}

/** Before libvirt 9.2, a definition that leaves the firmware to the host has no path: it follows from the name. */
export function hasImpliedNvram(xml: Element): boolean {
  const nvram = find(xml, 'os/nvram');
  return attributeAt(xml, 'os', 'firmware') === 'efi' && !nvram?.text && !find(nvram, 'source');
}

/** Undefined if it has no NVRAM in a file, or if libvirt does not tell where. */
export async function nvramOf(host: Host, { spec, mark }: TrackedDomain, stored: Element): Promise<Nvram | undefined> {
  const xml = unparked(stored);
  const folder = hasImpliedNvram(xml) && (await defaultFolder(host));
  const path = folder ? `${folder}/${textAt(xml, 'name')}_VARS.fd` : textAt(xml, 'os/nvram');
  if (!path) return undefined;
  const kept = `${trashName(spec.name, mark)}_VARS${posix.extname(path)}`;
  return { folder: posix.dirname(path), own: posix.basename(path), kept };
}

/** The domains that have their NVRAM in this file, whether their definitions say so or their names do. */
export async function usersOfNvram(host: Host, path: string): Promise<DomainHandle[]> {
  const written = (await domainsWithNvram(host, path)).map(({ domain }) => domain);
  const name = /^(.+)_VARS\.fd$/.exec(posix.basename(path))?.[1];
  const namesake = name === undefined ? undefined : await unlessMissing(host.client.call(domains.byName, name));
  const xml = namesake && (await unlessMissing(readOutline(host, namesake)));
  return namesake && xml && hasImpliedNvram(xml) ? [...written, namesake] : written;
}

async function othersWith({ object, ...host }: DomainStepContext, path: string) {
  return (await usersOfNvram(host, path)).filter(({ uuid }) => uuid !== object.id);
}

/** A domain that has never run has no file. The other name is then left free too. */
export async function copyNvram(context: DomainStepContext, { folder }: Nvram, from: string, to: string) {
  const { client, object } = context;
  const [user] = await othersWith(context, `${folder}/${to}`);
  if (user)
    throw new UserError(`the domain "${user.name}" has its NVRAM in ${folder}/${to}`, 'Move that with "virsh edit".');
  if ((await probePath(client, folder)) === 'missing') return;
  const copy = () =>
    inFolder(client, folder, async (pool) => {
      const file = await fileIn(client, pool, from);
      const source = file && (await readVolume(context, file));
      await deleteNamed(context, pool, to);
      if (source) await copyExactly(context, pool, source, { name: to, scratch: scratchName(object) });
    });
  await context.step('copy NVRAM', copy);
}

/** Deletes the one of its two files that `stored` does not use. After the rename, the old name is not its own. */
export async function dropSpareNvram(context: DomainStepContext, stored: Element): Promise<void> {
  const { client, object } = context;
  const nvram = await nvramOf(context, object, stored);
  if (!nvram || textAt(stored, 'name') === trashName(object.spec.name, object.mark)) return;
  const { folder, own, kept } = nvram;
  const spare = isParked(stored) ? own : kept;
  if (own === kept || (await probePath(client, folder)) === 'missing') return;
  if ((await othersWith(context, `${folder}/${spare}`)).length > 0) return;
  const drop = () =>
    inFolder(client, folder, async (pool) => {
      await deleteNamed(context, pool, scratchName(object));
      await deleteNamed(context, pool, spare);
    });
  await context.step('delete spare NVRAM', drop);
}
