/** The one of a move's two domains that is not the machine: the copy until it takes over, and the source from then on. */

import type { Located } from '../../../../../sdk/index.ts';
import { reportingAt } from '../../../../../toolkit/checks.ts';
import { UserError } from '../../../../../util/errors.ts';
import { type Element, element, find } from '../../../../../util/xml.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import { unlessMissing } from '../../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import { findByUuid, type Host } from '../../shared/lookup.ts';
import { markIn } from '../../shared/mark.ts';
import { findOrAdd, put } from '../../shared/xml/edit.ts';
import { findFile } from '../../volume/files.ts';
import { fingerprintOf } from '../../volume/trash/copy.ts';
import type { DomainCheckContext, DomainNotes, DomainStepContext, TrackedDomain } from '../contexts.ts';
import { isActive, powerOf, showsItHasRun } from '../power.ts';
import type { DomainSpec } from '../schema.ts';
import { hasSavedMemory } from '../storage/saved-memory.ts';
import { isParked } from '../trash/parking.ts';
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
 * leaves a copy that has never run. Somebody may also have resumed the copy of a killed run by hand.
 */
export async function hasTakenOver(
  _: unknown,
  copy: Located<LibvirtClient, DomainSpec, DomainNotes>,
): Promise<boolean> {
  const domain = await findDomain(copy, copy.object);
  if (!domain) throw new UserError('its copy has been removed from the target, and may have run before that');
  return !find(await readDefinition(copy, domain), `${MARK}/${ARRIVING}`) || showsItHasRun(copy, domain);
}

async function writtenSinceCopy(host: Host, { notes }: TrackedDomain): Promise<string | undefined> {
  for (const [path, fingerprint] of Object.entries(notes.copiedAs ?? {})) {
    const file = await findFile(host, path);
    if (typeof file === 'object' && fingerprintOf(file) !== fingerprint) return path;
  }
  return undefined;
}

/** Somebody may have started a spare by hand, and only they know which of the two then has the data that counts. */
async function refuseIfInUse(host: Host, object: TrackedDomain, domain: DomainHandle): Promise<void> {
  if (isParked(await readDefinition(host, domain))) return;
  const isRunning = (await powerOf(host, domain).state()) === 'running';
  const written = await writtenSinceCopy(host, object);
  if (!isRunning && !written) return;
  const { name } = domain;
  if (object.spare === 'copy')
    throw new UserError(
      'somebody has started the unfinished copy of its move',
      `Save what you need from that guest, and run "virsh destroy ${name}" on its host. The source is still the machine.`,
    );
  const sign = isRunning ? 'is running' : `has written to ${written} since it was copied`;
  const undefine = `virsh undefine ${name} --nvram --managed-save --snapshots-metadata --checkpoints-metadata`;
  const commands = `${(await isActive(host, domain)) ? `"virsh destroy ${name}" and ` : ''}"${undefine}"`;
  throw new UserError(
    `the source of its move ${sign}, so it may have the newest data`,
    `To give that up, run ${commands} on the host that it has left. To go on with it instead, run ` +
      `"vmctl state rm '${object.mark.address}' --provider KEY" with the provider that it has moved to, do the same for ` +
      'each declared volume that it writes to, and delete those objects there by hand.',
  );
}

export async function checkSpare(context: DomainCheckContext): Promise<void> {
  const { object } = context;
  // The source of a move that this plan has yet to make is still the machine.
  if (!object?.spare || !context.recorded().some(({ mark, spare }) => spare && mark.token === object.mark.token))
    return;
  const domain = await findDomain(context, object);
  if (domain) await reportingAt(context, [], () => refuseIfInUse(context, object, domain));
}

/** Its guest is never asked to shut down, since it would have to run for that. */
export async function switchOff(context: DomainStepContext, domain: DomainHandle): Promise<void> {
  await refuseIfInUse(context, context.object, domain);
  if (await isActive(context, domain)) await context.step('power off', () => powerOf(context, domain).powerOff());
  if (await hasSavedMemory(context, domain))
    await context.step('drop saved memory', () => context.client.call(domains.dropSavedMemory, { domain, flags: 0 }));
}
