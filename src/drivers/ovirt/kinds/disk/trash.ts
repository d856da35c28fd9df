import type { KeptObject, Mark, TrashCapability } from '../../../../sdk/index.ts';
import { trashName } from '../../../../toolkit/trash.ts';
import { byId, type Host, listed, sound } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import type { Entity } from '../../api/entity.ts';
import { markOn, withMark } from '../shared/marks.ts';
import { bytesOf, keptIn, withLabel } from '../shared/trash.ts';
import type { DiskNotes, DiskSpec } from './schema.ts';
import { domainOf, editDisk } from './storage.ts';

const LONGEST_DESCRIPTION = 500;

/** The name under which the VM with the mark `owner` has the disk inline, if it has. */
export function inlineName(disk: Mark | undefined, owner: Mark | undefined): string | undefined {
  if (!disk || disk.state !== owner?.state || !disk.address.startsWith(owner.address)) return undefined;
  return /^\.disks\["(.+)"\]$/.exec(disk.address.slice(owner.address.length))?.[1];
}

export async function keptDisk(
  host: Host,
  disk: Entity,
  { mark, name, until, owner }: Pick<KeptObject, 'mark' | 'until' | 'owner'> & { name: string },
): Promise<KeptObject> {
  const storage_domain = (await domainOf(host, disk))?.name ?? '';
  const spec = { name, storage_domain, shareable: disk.flag('shareable'), size: disk.number('provisioned_size') ?? 0 };
  return { kind: 'ovirt.disk', id: disk.id, mark, owner, until, spec, bytes: bytesOf([disk]) };
}

function refusalOf(disk: Entity): string | undefined {
  if (disk.text('content_type') === 'iso') return 'oVirt cannot rename or label an ISO';
  return disk.status === 'illegal' ? 'it is in status illegal' : undefined;
}

export const trash: TrashCapability<OvirtClient, DiskSpec, DiskNotes> = {
  async assess(host, { id }) {
    const disk = await byId(host, '/disks', id);
    return disk ? { refusal: refusalOf(disk), bytes: bytesOf([disk]) } : {};
  },

  async keep(context) {
    const { id, spec, object } = context;
    const text = (await sound(context, `/disks/${id}`, 'the disk')).text('description');
    const choices = [withLabel(text, context), withLabel('', context)];
    const description =
      choices.find(({ length }) => length <= LONGEST_DESCRIPTION) ?? withLabel('', { ...context, spec: { name: '' } });
    if (description !== choices[0]) await context.note({ description: object.notes.description ?? text });
    const alias = trashName(spec.name, object.mark);
    await context.step('label', () => editDisk(context, id, object.mark, { alias, description }));
  },

  async restore(context) {
    const { id, spec, object } = context;
    const text = object.notes.description ?? (await sound(context, `/disks/${id}`, 'the disk')).text('description');
    const description = withMark(text, object.mark, id);
    await context.step('remove label', () => editDisk(context, id, object.mark, { alias: spec.name, description }));
    if (object.notes.description) await context.note({ description: undefined });
  },

  async find(host) {
    const all = await keptIn(host, '/disks', 'description');
    const machines = all.length > 0 ? (await listed(host, '/vms')).map((vm) => markOn(vm, 'comment')) : [];
    const ownerOf = (mark: Mark) => machines.find((machine) => inlineName(mark, machine))?.address;
    return Promise.all(all.map((one) => keptDisk(host, one.entity, { ...one, owner: ownerOf(one.mark) })));
  },
};
