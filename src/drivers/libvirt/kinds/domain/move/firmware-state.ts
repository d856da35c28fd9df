/** Copies a domain's NVRAM and TPM state, which libvirt keeps in files outside any pool. */
import { posix } from 'node:path';
import { HostError, UserError } from '../../../../../util/errors.ts';
import { attributeAt, type Element, find, findAll, textAt } from '../../../../../util/xml.ts';
import { probePath } from '../../../api/paths.ts';
import { type DomainHandle, type PoolHandle, pools, volumes } from '../../../api/rpc/procedures.ts';
import { isSession } from '../../pool/folder.ts';
import { inFolder } from '../../shared/folder-pool.ts';
import type { Host } from '../../shared/lookup.ts';
import { readBytes, writeBytes } from '../../volume/bytes.ts';
import { definition } from '../../volume/definition.ts';
import { deleteNamed } from '../../volume/trash/copy.ts';
import { defaultFolder, hasImpliedNvram } from '../trash/nvram.ts';
import { readDefinition } from '../xml/definition.ts';
import type { DomainCopyContext } from './contexts.ts';

const UNDEFINE_TPM = 1 << 5;

/** One file, or without `name` all in the folder. */
export interface Store {
  readonly what: 'NVRAM' | 'TPM state';
  readonly folder: string;
  readonly name?: string;
}

export const pathOf = ({ folder, name = '' }: Store) => posix.join(folder, name);

async function qemuFolder(host: Host, what: Store['what']): Promise<string> {
  const nvram = await defaultFolder(host);
  if (nvram) return posix.dirname(nvram);
  throw new UserError(
    `libvirt does not tell where a session on another machine has its ${what}`,
    'Run vmctl on that machine, or use its system daemon.',
  );
}

async function nvramStore(host: Host, xml: Element): Promise<Store | undefined> {
  const nvram = find(xml, 'os/nvram');
  const path = hasImpliedNvram(xml)
    ? `${await qemuFolder(host, 'NVRAM')}/nvram/${textAt(xml, 'name')}_VARS.fd`
    : nvram?.text || attributeAt(nvram, 'source', 'file');
  if (attributeAt(nvram, 'source', 'dev'))
    throw new UserError('its NVRAM is on a device, which a move does not copy', 'Put it in a file with "virsh edit".');
  return path ? { what: 'NVRAM', folder: posix.dirname(path), name: posix.basename(path) } : undefined;
}

async function tpmStore(host: Host, xml: Element): Promise<Store | undefined> {
  const backends = findAll(xml, 'devices/tpm/backend');
  if (backends.some((backend) => backend.attributes.type !== 'emulator' || find(backend, 'source')))
    throw new UserError(
      'its TPM is a device of the host, or keeps its state in a place of its own',
      'Its keys cannot move. Remove the TPM first, once the guest can do without them.',
    );
  if (!backends[0]) return undefined;
  const root = (await isSession(host)) ? await qemuFolder(host, 'TPM state') : '/var/lib/libvirt';
  const version = backends[0].attributes.version === '1.2' ? 'tpm1.2' : 'tpm2';
  return { what: 'TPM state', folder: `${root}/swtpm/${textAt(xml, 'uuid')}/${version}` };
}

/** Where this host has the state of a domain with this definition. Throws if it is out of reach. */
export async function storesOf(host: Host, xml: Element): Promise<Store[]> {
  return [await nvramStore(host, xml), await tpmStore(host, xml)].filter((store) => store !== undefined);
}

const exists = async ({ client }: Host, path: string) => (await probePath(client, path)) !== 'missing';

/** What is there may be another domain's, or the source's own on shared storage. The copy would delete it with itself. */
export async function refuseIfTaken(target: Host, xml: Element): Promise<void> {
  for (const store of await storesOf(target, xml))
    if (await exists(target, pathOf(store)))
      throw new UserError(
        `the target already has ${pathOf(store)}, where its ${store.what} must go`,
        'Remove it there, if nothing needs it. The hosts must not share that folder.',
      );
}

/** A domain that has never run has no files. */
async function readStore(host: Host, store: Store): Promise<Map<string, Buffer>> {
  const files = new Map<string, Buffer>();
  if (!(await exists(host, pathOf(store)))) return files;
  await inFolder(host.client, store.folder, async (pool) => {
    const all = await host.client.call(pools.volumes, { pool, wanted: 1, flags: 0 });
    // swtpm writes a new state to a file with this prefix, and renames it.
    for (const volume of all.filter(({ name }) => (store.name ? name === store.name : !/^(\.lock$|TMP)/.test(name))))
      files.set(volume.name, await readBytes(host, volume, 0, 0));
  });
  if (store.name && files.size === 0) throw new UserError(`libvirt cannot read ${pathOf(store)}`, 'Check that file.');
  return files;
}

function writeStore(host: Host, { folder, name: only }: Store, files: ReadonlyMap<string, Buffer>): Promise<void> {
  const write = async (pool: PoolHandle) => {
    for (const [formerName, data] of files) {
      const name = only ?? formerName;
      await deleteNamed(host, pool, name);
      const xml = definition(name, { bytes: 0, format: 'raw' });
      const volume = await host.client.call(volumes.create, { pool, xml, flags: 0 });
      if (data.length > 0) await writeBytes(host, volume, 0, data);
      if (!data.equals(await readBytes(host, volume, 0, 0)))
        throw new HostError(
          `the copy ${volume.key} differs from its original`,
          'refused',
          'Check the free space there.',
        );
    }
  };
  return inFolder(host.client, folder, write, { build: true });
}

/**
 * Also before a migration, which brings both up to date. QEMU writes the NVRAM that it has received only once the guest
 * runs, so a copy that is powered off before that would have none.
 */
export async function copyFirmwareState(context: DomainCopyContext, original: Element, copy: Element): Promise<void> {
  const targets = await storesOf(context, copy);
  for (const store of await storesOf(context.source, original)) {
    const target = targets.find(({ what }) => what === store.what);
    await context.step(`copy ${store.what}`, async () => {
      const files = await readStore(context.source, store);
      if (target && files.size > 0) await writeStore(context, target, files);
    });
  }
}

/**
 * Before a spare domain is undefined: stops the pools that a killed copy has left on its folders. Returns the flag that
 * deletes TPM state which is marked as persistent, since the machine has that on its other host.
 */
export async function releaseStores(host: Host, domain: DomainHandle): Promise<number> {
  const xml = await readDefinition(host, domain);
  for (const { folder } of await storesOf(host, xml))
    if (await exists(host, folder)) await inFolder(host.client, folder, async () => {});
  return attributeAt(xml, 'devices/tpm/backend', 'persistent_state') === 'yes' ? UNDEFINE_TPM : 0;
}
