/** A domain with a managed save resumes with the definition that it was saved with, whatever has been defined since. */
import type { PowerPolicy } from '../../../../../toolkit/machine/power/policy.ts';
import { HostError } from '../../../../../util/errors.ts';
import { LibvirtError } from '../../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { type Host, listing } from '../../shared/lookup.ts';

const LIST_SAVED = 1 << 8;

export async function hasSavedMemory(host: Host, domain: DomainHandle): Promise<boolean> {
  if (host.bulk) return (await listing(host, domains, LIST_SAVED)).byUuid.has(domain.uuid);
  return (await host.client.call(domains.hasSavedMemory, { domain, flags: 0 })) === 1;
}

/** Comes before a shutdown, so that the guest can write out what it has in memory. Returns whether it was saved. */
export async function resumeIfSaved(host: Host, domain: DomainHandle, power: PowerPolicy): Promise<boolean> {
  if (!(await hasSavedMemory(host, domain))) return false;
  await power.start().catch((error: unknown) => {
    if (!(error instanceof LibvirtError)) throw error;
    const remedy = `It must resume from its saved memory before it can shut down. To drop that memory instead, run "virsh managedsave-remove ${domain.name}".`;
    throw new HostError(error.message, 'refused', remedy);
  });
  return true;
}
