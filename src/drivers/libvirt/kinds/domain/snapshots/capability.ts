/** The internal snapshots of a domain, which are stored in its qcow2 disks. */

import type { SnapshotCapability } from '../../../../../sdk/index.ts';
import { isDefinite } from '../../../../../util/errors.ts';
import { element, serialise } from '../../../../../util/xml.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import { domains } from '../../../api/rpc/procedures.ts';
import type { DomainNotes } from '../contexts.ts';
import { powerOf } from '../power.ts';
import type { DomainSpec } from '../schema.ts';
import { snapshotsOf } from '../storage/extras.ts';
import { hasSavedMemory } from '../storage/saved-memory.ts';
import { handleOf, readDefinition } from '../xml/definition.ts';
import { loadLabels } from '../xml/identity.ts';
import { check } from './check.ts';
import { freeze, thawIfFrozen } from './freeze.ts';
import { revivedBy } from './reverted.ts';

const REVERT_PAUSED = 2;

export const snapshots: SnapshotCapability<LibvirtClient, DomainSpec, DomainNotes> = {
  check,

  async list(host, object) {
    const all = await snapshotsOf(host, handleOf(object));
    return all.map(({ name, createdAt }) => ({ name, createdAt })).sort((a, b) => a.createdAt - b.createdAt);
  },

  async create(context, name) {
    const { client, signal } = context;
    const domain = handleOf(context);
    await thawIfFrozen(context, domain);
    const quiesced = await freeze(context, domain);
    const frozen = `Its file systems are frozen: after "virsh snapshot-revert", run "virsh domfsthaw".`;
    const xml = serialise(
      element('domainsnapshot', {}, element('name', {}, name), quiesced && element('description', {}, frozen)),
    );
    try {
      await context.step('snapshot', () =>
        client.callWithoutTimeout(domains.createSnapshot, { domain, xml, flags: 0 }, signal),
      );
    } catch (error) {
      if (isDefinite(error)) await thawIfFrozen(context, domain);
      throw error;
    }
    await thawIfFrozen(context, domain);
    return { quiesced };
  },

  async revert(context, name) {
    const { client, signal } = context;
    const domain = handleOf(context);
    const { hasMemory, storedDefinition } = (await snapshotsOf(context, domain)).find((one) => one.name === name) ?? {};
    if (await hasSavedMemory(context, domain))
      await context.step('drop saved memory', () => client.call(domains.dropSavedMemory, { domain, flags: 0 }));
    const now = await readDefinition(context, domain);
    await context.note({
      reverted: true,
      revived: revivedBy(loadLabels(storedDefinition ?? now), now, context.object),
      frozen: hasMemory || undefined,
      changedLive: undefined,
      refusedLive: undefined,
    });
    await context.step('revert', async () => {
      // libvirt loads the memory too. The guest stays paused, so it never runs from there.
      const flags = hasMemory ? REVERT_PAUSED : 0;
      await client.callWithoutTimeout(domains.revertSnapshot, { snapshot: { name, domain }, flags }, signal);
      await powerOf(context, domain).powerOff();
    });
    await context.note({ frozen: undefined });
  },

  async delete(context, name) {
    const { client, signal } = context;
    const snapshot = { name, domain: handleOf(context) };
    await thawIfFrozen(context, snapshot.domain);
    await context.step('delete snapshot', () =>
      client.callWithoutTimeout(domains.deleteSnapshot, { snapshot, flags: 0 }, signal),
    );
  },
};
