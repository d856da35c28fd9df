/** The one of a move's two domains that is not the machine: the copy until it takes over, and the source from then on. */
import type { Located } from '../../../../../sdk/index.ts';
import { UserError } from '../../../../../util/errors.ts';
import { type Element, element, find } from '../../../../../util/xml.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import { unlessMissing } from '../../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { findByUuid, type Host } from '../../shared/lookup.ts';
import { markIn } from '../../shared/mark.ts';
import { findOrAdd, put } from '../../shared/xml/edit.ts';
import type { DomainNotes, DomainStepContext, TrackedDomain } from '../contexts.ts';
import { isActive, powerOf } from '../power.ts';
import type { DomainSpec } from '../schema.ts';
import { hasSavedMemory } from '../storage/saved-memory.ts';
import { readDefinition } from '../xml/definition.ts';

const MARK = 'metadata/vmctl:mark';
/** In the definition of a copy whose guest has never run. It outlasts a restart of the host, as a power state would not. */
const ARRIVING = 'vmctl:arriving';

export function withArriving(xml: Element, isArriving: boolean): Element {
  put(findOrAdd(xml, MARK), ARRIVING, isArriving && element(ARRIVING));
  return xml;
}

export const uuidIsTaken = ({ name }: DomainHandle) =>
  new UserError(`the domain "${name}" on the target has its UUID`, 'Undefine that one first.');

/** A copy has the UUID of its source, and of every earlier copy, so only its token tells it from those. */
export async function findDomain(
  host: Host,
  { id, notes, mark, spare }: TrackedDomain,
): Promise<DomainHandle | undefined> {
  const domain = await findByUuid(host, domains, id ?? notes.uuid ?? mark.token);
  if (!domain || spare !== 'copy') return domain;
  const xml = await unlessMissing(readDefinition(host, domain));
  return xml && markIn(xml)?.token === mark.token ? domain : undefined;
}

/**
 * The guest is resumed only after the answer to the takeover. So a takeover that completes after this has said no
 * leaves a copy that has never run.
 */
export async function hasTakenOver(
  _: unknown,
  copy: Located<LibvirtClient, DomainSpec, DomainNotes>,
): Promise<boolean> {
  const domain = await findDomain(copy, copy.object);
  if (!domain) throw new UserError('its copy has been removed from the target, and may have run before that');
  return !find(await readDefinition(copy, domain), `${MARK}/${ARRIVING}`);
}

/** Its guest is never asked to shut down, since it would have to run for that. */
export async function switchOff(context: DomainStepContext, domain: DomainHandle): Promise<void> {
  if (await isActive(context, domain)) await context.step('power off', () => powerOf(context, domain).powerOff());
  if (await hasSavedMemory(context, domain))
    await context.step('drop saved memory', () => context.client.call(domains.dropSavedMemory, { domain, flags: 0 }));
}
