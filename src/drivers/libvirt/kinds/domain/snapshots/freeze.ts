/** Freezes a guest's file systems through its agent. A note says that they may be frozen, so a crash cannot hide that. */

import type { StepContext } from '../../../../../sdk/index.ts';
import { HostError } from '../../../../../util/errors.ts';
import { findAll } from '../../../../../util/xml.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import { LibvirtError, unlessRefused } from '../../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../../api/rpc/procedures.ts';
import type { VolumeNotes } from '../../volume/contexts.ts';
import { isActive, powerOf, stallStateOf } from '../power.ts';
import { readLive } from '../xml/definition.ts';

/** That of the domain, or of a volume that is captured from it. */
type Context = StepContext<LibvirtClient, unknown, { frozen?: boolean }>;

const ALL = { mountPoints: [], flags: 0 };

async function hasAgent(context: Context, domain: DomainHandle): Promise<boolean> {
  const targets = findAll(await readLive(context, domain), 'devices/channel/target').map(
    ({ attributes }) => attributes,
  );
  return targets.some(({ name, state }) => name === 'org.qemu.guest_agent.0' && state === 'connected');
}

/** Returns whether the agent did it. One that failed may have frozen some, so `thawIfFrozen` is due either way. */
export async function freeze(context: Context, domain: DomainHandle): Promise<boolean> {
  if (!(await isActive(context, domain)) || (await stallStateOf(context, domain))) return false;
  if (!(await hasAgent(context, domain))) return false;
  await context.note({ frozen: true });
  let frozen: number | undefined;
  await context.step('freeze', async () => {
    frozen = await unlessRefused(context.client.call(domains.freeze, { domain, ...ALL }));
  });
  return frozen !== undefined;
}

/** A capture has its note on the volume, which is applied only after the domain. */
function mayBeFrozen({ object, recorded }: Context, { uuid }: DomainHandle): boolean {
  const isByCapture = ({ frozen, mirror }: VolumeNotes) => frozen && mirror?.domain === uuid;
  return !!object.notes.frozen || (object.id === uuid && recorded().some(({ notes }) => isByCapture(notes)));
}

export async function thawIfFrozen(context: Context, domain: DomainHandle): Promise<void> {
  if (!mayBeFrozen(context, domain)) return;
  const thaw = async () => {
    if (await stallStateOf(context, domain)) await powerOf(context, domain).resume();
    if (!(await hasAgent(context, domain))) return;
    await context.client.call(domains.thaw, { domain, ...ALL }).catch((error: unknown) => {
      if (!(error instanceof LibvirtError)) throw error;
      // An agent that lacks the command, or may not run it, has frozen nothing.
      if (/not (been )?found|disabled|not supported/i.test(error.message)) return;
      throw new HostError(
        error.message,
        'refused',
        'Its file systems may be frozen. Apply to try again, or power it off.',
      );
    });
  };
  if (await isActive(context, domain)) await context.step('thaw', thaw);
  await context.note({ frozen: undefined });
}
