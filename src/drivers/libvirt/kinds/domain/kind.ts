import { defineKind } from '../../../../sdk/index.ts';
import { machineCapabilities } from '../../../../toolkit/machine/capabilities.ts';
import { deriveGuest } from '../../../../toolkit/machine/plan.ts';
import { PowerPolicy } from '../../../../toolkit/machine/power/policy.ts';
import { find, findAll } from '../../../../util/xml.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { type DomainHandle, domains } from '../../api/rpc/procedures.ts';
import { type Host, searchObjects } from '../shared/lookup.ts';
import { writeMark } from '../shared/mark.ts';
import { adoption } from './adoption.ts';
import { check } from './check.ts';
import { claims, release } from './claims.ts';
import type { DomainNotes } from './contexts.ts';
import { create } from './create.ts';
import { detach } from './detach.ts';
import { expand } from './expand.ts';
import { jumpHostOf, openMachine } from './machine.ts';
import { relocation } from './move/capability.ts';
import { releaseStores } from './move/firmware-state.ts';
import { dropRenamedNvram } from './move/rename.ts';
import { findDomain, switchOff } from './move/spare.ts';
import { describe, observe } from './observe.ts';
import { powerOf } from './power.ts';
import { reserve } from './reservations.ts';
import { rules } from './rules.ts';
import { type DomainSpec, schema } from './schema.ts';
import { snapshots } from './snapshots/capability.ts';
import { storedExtras } from './storage/extras.ts';
import { trash } from './trash/capability.ts';
import { dropSpareNvram } from './trash/nvram.ts';
import { update } from './update.ts';
import { define, handleOf, readDefinition, readLive } from './xml/definition.ts';
import { addedByHand } from './xml/extras.ts';
import { identityOf, labelDevices } from './xml/identity.ts';

/** Flags that also delete a managed save, snapshot and checkpoint metadata, and NVRAM. TPM state needs no flag. */
const UNDEFINE_ALL = 1 | 2 | 4 | 16;

/** Whether it has a writable disk that it does not own. The running domain also shows those attached by hand. */
async function writesToOtherDisks(host: Host, handle: DomainHandle, spec: DomainSpec): Promise<boolean> {
  if (spec.disks.some(({ owned, readonly }) => !owned && !readonly)) return true;
  const live = handle.id === -1 ? undefined : await unlessMissing(readLive(host, handle));
  if (live) labelDevices(live, spec);
  return findAll(live, 'devices/disk').some((disk) => !find(disk, 'readonly') && identityOf(disk)?.role !== 'own');
}

export const domain = defineKind<LibvirtClient, DomainSpec, DomainNotes>({
  meta: {
    name: 'libvirt.domain',
    description: 'A virtual machine.',
    schema,
    attributes: {
      ip: 'The first of ips.',
      ips: 'An address for each interface that has one, in their order.',
      macs: 'The MAC of each interface.',
    },
    rules,
    removal: 'restart',
  },

  plan: {
    expand,
    derive: deriveGuest,

    claims,
  },

  read: {
    observe,
    check,

    extras: async (host, object, { id }) => [
      ...(await storedExtras(host, handleOf({ spec: object.spec, id }))),
      ...(await addedByHand(host, object, id)),
    ],

    search: (host, text) =>
      searchObjects(host, domains, text, (handle) =>
        unlessMissing(readDefinition(host, handle).then((xml) => describe(host, handle, xml))),
      ),
  },

  write: {
    create,
    update,
    detach,
    release,

    async rewriteMark(context) {
      const xml = await readDefinition(context, handleOf(context));
      labelDevices(xml, context.spec, context.object.mark);
      writeMark(xml, context.object.mark);
      await context.step('mark', () => define(context, xml));
    },

    async delete(context) {
      const { object, client } = context;
      const handle = await findDomain(context, object);
      if (handle && object.spare) await switchOff(context, handle);
      else if (handle) {
        const disksOutliveIt = await writesToOtherDisks(context, handle, object.spec);
        await new PowerPolicy(context, powerOf(context, handle), object.spec).stopForDelete({ disksOutliveIt });
      }
      await reserve(context, []);
      if (!handle) return;
      await dropRenamedNvram(context);
      if (object.kept) await dropSpareNvram(context, await readDefinition(context, handle));
      const flags = UNDEFINE_ALL | (object.spare ? await releaseStores(context, handle) : 0);
      await context.step('undefine', () => unlessMissing(client.call(domains.undefine, { domain: handle, flags })));
    },
  },

  ...machineCapabilities({ open: openMachine, jumpHost: jumpHostOf }),

  adoption,
  trash,
  snapshots,
  relocation,
});
