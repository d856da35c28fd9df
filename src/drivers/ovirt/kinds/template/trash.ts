import type { Reference, TrashCapability } from '../../../../sdk/index.ts';
import { needsOf, trashName } from '../../../../toolkit/trash.ts';
import { change, type Host, listed, sound } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import type { Entity } from '../../api/entity.ts';
import type { CaptureNotes } from '../disk/schema.ts';
import type { TransferNotes } from '../disk/transfer.ts';
import { withMark } from '../shared/marks.ts';
import { protectionOf, throwIfRefused } from '../shared/protection.ts';
import { bytesOf, keptIn, noted, putBack, withLabel } from '../shared/trash.ts';
import { attachmentsOf } from '../vm/devices/disks.ts';
import { formerProfile, nicsOf } from '../vm/devices/nics.ts';
import type { Nic } from '../vm/schema.ts';

export const LONGEST_TEMPLATE_NAME = 40;

export type TemplateNotes = TransferNotes &
  CaptureNotes & {
    /** While it is kept: its interfaces, with the profiles that they had. */
    nics?: Nic[];
  };

const sizeOf = async (host: Host, id: string) =>
  bytesOf((await attachmentsOf(host, id, 'templates')).map(({ disk }) => disk));

/** The versions of a template share one name, which the others still need. */
async function hasOtherVersions(host: Host, template: Entity): Promise<boolean> {
  const baseOf = (one: Entity) => one.link('version/base_template') ?? one.id;
  return (await listed(host, '/templates')).some((one) => one.id !== template.id && baseOf(one) === baseOf(template));
}

export const trash: TrashCapability<OvirtClient, { name: string; vm?: Reference }, TemplateNotes> = {
  onlyIfNeeded: true,

  // Without its VM among its needs, it would come back in the place of a copy of a new VM.
  assess: async (host, { id, spec }) => ({ bytes: await sizeOf(host, id), needs: needsOf('ovirt.vm', spec.vm) }),

  async keep(context) {
    const { id, spec, object } = context;
    const path = `/templates/${id}`;
    const found = await sound(context, path, 'the template');
    throwIfRefused(protectionOf(found));
    const connected = (await nicsOf(context, id, 'templates')).filter(({ profile }) => profile);
    if (connected.length > 0) await context.note({ nics: noted(object.notes.nics, connected) });
    for (const nic of connected)
      await context.step(`disconnect ${nic.name}`, () =>
        change(context, 'PUT', `${path}/nics/${nic.id}`, { nic: { vnic_profile: {} } }),
      );
    const template = {
      name: (await hasOtherVersions(context, found))
        ? undefined
        : trashName(spec.name, object.mark, LONGEST_TEMPLATE_NAME),
      comment: withLabel(found.text('comment'), context),
    };
    await context.step('label', () => change(context, 'PUT', path, { template }));
  },

  async restore(context) {
    const { id, spec, object } = context;
    const path = `/templates/${id}`;
    const found = await sound(context, path, 'the template');
    const template = { name: spec.name, comment: withMark(found.text('comment'), object.mark, id) };
    await context.step('remove label', () => change(context, 'PUT', path, { template }));
    for (const nic of object.notes.nics ?? []) {
      const failure = `The interface ${nic.name} of ${spec.name} could not be connected again`;
      await putBack(context, `connect ${nic.name}`, failure, async () => {
        const vnic_profile = { id: await formerProfile(context, found, nic) };
        await change(context, 'PUT', `${path}/nics/${nic.id}`, { nic: { vnic_profile } });
      });
    }
    if (object.notes.nics) await context.note({ nics: undefined });
  },

  async find(host) {
    const all = await keptIn(host, '/templates');
    return Promise.all(
      all.map(async ({ id, mark, name, until }) => ({
        id,
        mark,
        until,
        spec: { name },
        bytes: await sizeOf(host, id),
      })),
    );
  },
};
