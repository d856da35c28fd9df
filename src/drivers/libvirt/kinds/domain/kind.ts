import { claim, defineKind, known, nameOf, referencesIn } from '../../../../sdk/index.ts';
import { machineCapabilities } from '../../../../toolkit/machine/capabilities.ts';
import { deriveGuest } from '../../../../toolkit/machine/plan.ts';
import { PowerPolicy } from '../../../../toolkit/machine/power/policy.ts';
import { equal } from '../../../../util/json.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { findByUuid, searchFamily, writeMark } from '../../api/objects.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { domains } from '../../api/rpc/procedures.ts';
import { adoption } from './adoption.ts';
import { check } from './check.ts';
import type { DomainNotes } from './contexts.ts';
import { expand } from './expand.ts';
import { jumpHostOf, openMachine } from './guest.ts';
import { describe, observe } from './observe.ts';
import { powerOf } from './power.ts';
import { reserve } from './reservations.ts';
import { rules } from './rules.ts';
import { type DomainSpec, schema } from './schema.ts';
import { bringUp, detach, handleOf, update } from './update.ts';
import { define, defineAfresh, readDefinition } from './xml/definition.ts';
import { recognise } from './xml/identity.ts';

/** Managed saves, snapshot records, NVRAM and checkpoint records go with the domain. So does TPM state, unasked. */
const UNDEFINE_ALL = 1 | 2 | 4 | 16;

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

    claims: ({ name, interfaces }) => [
      claim('domain name', 'name', name),
      ...(known(interfaces) ?? []).flatMap((item) => {
        const { network, ip, mac } = known(item) ?? {};
        const joined = known(network);
        const where = joined && known(nameOf(joined));
        return [
          claim('MAC', 'interfaces', mac),
          claim('address', 'interfaces', where && known(ip) && `${ip} on ${where}`),
        ];
      }),
    ],
  },

  read: {
    observe,
    check,

    search: (host, text) =>
      searchFamily(host, domains, text, (handle) =>
        unlessMissing(readDefinition(host, handle).then((xml) => describe(host, handle, xml))),
      ),
  },

  write: {
    update,
    detach,

    async create(context) {
      const { spec, object } = context;
      const id = await context.make('define', async () => (await defineAfresh(context, object.mark.token)).uuid);
      const found = context.resumed ? await findByUuid(context, domains, id) : handleOf({ spec, id });
      // An earlier definition may be gone, or name things that were replaced since. The update that follows mends it.
      const isStale = context.resumed && found?.id === -1 && !equal(referencesIn(spec), referencesIn(object.spec));
      if (found && !isStale) await bringUp(context, found);
    },

    async rewriteMark(context) {
      const xml = await readDefinition(context, handleOf(context));
      recognise(xml, context.spec);
      writeMark(xml, context.object.mark);
      await context.step('mark', () => define(context, xml));
    },

    async delete(context) {
      const { object, client } = context;
      const handle = await findByUuid(context, domains, object.id ?? object.mark.token);
      const disksOutliveIt = object.spec.disks.some(({ owned, readonly }) => !owned && !readonly);
      if (handle)
        await new PowerPolicy(context, powerOf(context, handle), object.spec).stopForDelete({ disksOutliveIt });
      await reserve(context, []);
      if (!handle) return;
      await context.step('undefine', () =>
        unlessMissing(client.call(domains.undefine, { domain: handle, flags: UNDEFINE_ALL })),
      );
    },
  },

  ...machineCapabilities({ open: openMachine, jumpHost: jumpHostOf }),

  adoption,
});
