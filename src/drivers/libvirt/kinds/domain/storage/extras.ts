/** The state of a domain that is in none of its volumes, and that goes when it is undefined. */

import type { Extra } from '../../../../../sdk/index.ts';
import { tolerating } from '../../../../../util/tolerate.ts';
import { attributeAt, type Element, find, findAll, textAt } from '../../../../../util/xml.ts';
import { CODE, hasCode, unlessMissing } from '../../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import type { Host } from '../../shared/lookup.ts';
import { readOutline } from '../outline.ts';
import { hasSavedMemory } from './saved-memory.ts';

export interface Snapshot {
  readonly name: string;
  readonly isExternal: boolean;
  readonly memoryFile?: string;
  /** It was taken while the domain was on. */
  readonly hasMemory: boolean;
  readonly createdAt: number;
  /** That of the domain at the time. */
  readonly definition: Element | undefined;
  /** The one that a revert stores. It differs from `definition` if the domain was on. */
  readonly storedDefinition: Element | undefined;
}

const unlessUnsupported = <T>(call: Promise<T>) => tolerating((error) => hasCode(error, CODE.unsupported), call);

export function snapshotsOf(host: Host, domain: DomainHandle): Promise<Snapshot[]> {
  const read = async (snapshot: { name: string; domain: DomainHandle }) => {
    const xml = await host.client.xml(domains.snapshotXml, { snapshot, flags: 0 });
    const memoryFile = attributeAt(xml, 'memory', 'file');
    const hasOverlays = findAll(xml, 'disks/disk').some(({ attributes }) => attributes.snapshot === 'external');
    return {
      name: snapshot.name,
      isExternal: hasOverlays || memoryFile !== undefined,
      memoryFile,
      hasMemory: /^(running|paused)$/.test(textAt(xml, 'state') ?? ''),
      createdAt: Number(textAt(xml, 'creationTime')) * 1000,
      definition: find(xml, 'domain'),
      storedDefinition: find(xml, 'inactiveDomain') ?? find(xml, 'domain'),
    };
  };
  return host.once(`snapshots ${domain.uuid}`, async () => {
    const all = await unlessUnsupported(host.client.call(domains.snapshots, { domain, wanted: 1, flags: 0 }));
    return Promise.all((all ?? []).toSorted((a, b) => a.name.localeCompare(b.name)).map(read));
  });
}

export function firmwareStateIn(xml: Element): Extra[] {
  const hasNvram = find(xml, 'os/nvram') || attributeAt(xml, 'os', 'firmware') === 'efi';
  const hasTpmState = findAll(xml, 'devices/tpm/backend').some(
    ({ attributes }) => attributes.type === 'emulator' && attributes.persistent_state !== 'yes',
  );
  return [
    ...(hasNvram ? [{ what: 'NVRAM (UEFI boot entries and keys)', own: true } as const] : []),
    ...(hasTpmState ? [{ what: 'TPM state (keys that may unlock its disks)', own: true } as const] : []),
  ];
}

async function read(host: Host, domain: DomainHandle): Promise<Extra[]> {
  const [xml, snapshots, checkpoints = [], isSaved] = await Promise.all([
    readOutline(host, domain),
    snapshotsOf(host, domain),
    unlessUnsupported(host.client.call(domains.checkpoints, { domain, wanted: 1, flags: 0 })),
    hasSavedMemory(host, domain),
  ]);
  const added = [
    ...snapshots.map(
      ({ name, isExternal }) => `${isExternal ? 'external' : 'internal'} snapshot ${JSON.stringify(name)}`,
    ),
    ...checkpoints.map(({ name }) => `checkpoint ${JSON.stringify(name)}`).sort(),
    ...(isSaved ? ['saved memory'] : []),
  ];
  return [...added.map((what) => ({ what })), ...firmwareStateIn(xml)];
}

export async function storedExtras(host: Host, domain: DomainHandle): Promise<Extra[]> {
  return (await unlessMissing(read(host, domain))) ?? [];
}
