import {
  type CheckContext,
  capturedFrom,
  defineKind,
  type Effect,
  type FieldChange,
  growOnly,
  hasUnknown,
  known,
  type Observation,
  type Tracked,
} from '../../../../sdk/index.ts';
import { declarable, reportingAt } from '../../../../toolkit/checks.ts';
import { imageRules } from '../../../../toolkit/images/fields.ts';
import { deriveImage, expandImage, IMAGE_FIELDS, obtainImage, prepareImage } from '../../../../toolkit/images/image.ts';
import { isTrashName } from '../../../../toolkit/trash.ts';
import type { JsonObject } from '../../../../util/json.ts';
import { byId, type Host, listed, outlastLock, unlocked } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import type { Entity } from '../../api/entity.ts';
import { checkCapture, hasCaptureSnapshot } from '../shared/capture.ts';
import { descriptionRule } from '../shared/fields.ts';
import { descriptionAfter, markOn, withMark, withoutMark } from '../shared/marks.ts';
import { asWritten, checkName, domainNamed, domainsOf, matching } from '../shared/names.ts';
import { removeTemporaryVm } from '../shared/temporary-vm.ts';
import { staysKept } from '../shared/trash.ts';
import { refuseIfUsedByOthers, usersOfDisk, usesByOthers } from '../shared/users.ts';
import { snapshotsByDisk } from '../vm/snapshots.ts';
import { capture, cloneFor, expandCapture, removeClone, sourceDisk } from './capture.ts';
import { create } from './create.ts';
import { checkMove, moveDisk } from './move.ts';
import { checkDisk, type DiskNotes, type DiskSpec, NEEDS_SIZE, schema, sizeRule } from './schema.ts';
import { editDisk, ISO_REMEDY, isBlock, removeDisk } from './storage.ts';
import { unfinishedTransfer } from './transfer.ts';
import { trash } from './trash.ts';
import { verifyDisk } from './verify.ts';

const DOMAIN = 'storage_domains/storage_domain';

const isIso = (seen: Pick<Observation, 'attributes'> | undefined) => seen?.attributes.content === 'iso';
const ISO_IS_FIXED = { refuse: 'cannot change, because oVirt cannot edit an ISO', remedy: ISO_REMEDY };

/** An ISO gets a new name or description by being uploaded again. */
function labelEffect(_: FieldChange, seen: Observation | undefined, applied: JsonObject): Effect {
  if (!isIso(seen)) return 'none';
  return applied.image === undefined ? ISO_IS_FIXED : 'replace';
}

function sizeEffect(change: FieldChange, seen: Observation | undefined): Effect {
  return isIso(seen) && change.after !== undefined ? ISO_IS_FIXED : growOnly.effect(change);
}

/** A VM's delete takes along the disks that its snapshots hold. */
function goesWithVm(host: Host, id: string): boolean {
  return host.recorded().some(({ deleting, notes }) => deleting && [notes.takenAlong].flat().includes(id));
}

async function read(host: Host, disk: Entity, spec?: DiskSpec): Promise<Observation<DiskSpec>> {
  const format = disk.text('format') === 'cow' ? 'qcow2' : 'raw';
  const size = disk.number('provisioned_size');
  return {
    id: disk.id,
    mark: markOn(disk, 'description'),
    values: {
      name: disk.name,
      storage_domain: asWritten(await domainsOf(host), disk.link(DOMAIN), spec?.storage_domain),
      description: withoutMark(disk.text('description')),
      size,
      // A snapshot or a move changes these, which is no reason to replace a disk that we track.
      ...(!spec && { format, sparse: disk.flag('sparse'), shareable: disk.flag('shareable') }),
    },
    attributes: { capacity: size ?? null, content: disk.text('content_type') ?? 'data' },
  };
}

/** The engine locks a disk while it removes it, and leaves it illegal if that fails. A download locks it too. */
async function isBeingRemoved(host: Host, disk: Entity): Promise<boolean> {
  return disk.status !== 'ok' && (await unfinishedTransfer(host, disk.id))?.text('direction') !== 'download';
}

async function templateDisks(host: Host): Promise<string[]> {
  const templates = await listed(host, '/templates');
  const lists = await Promise.all(templates.map(({ id }) => listed(host, `/templates/${id}/diskattachments`)));
  return lists.flat().map(({ id }) => id);
}

/** Apply checks each disk before its delete. It asks the disk for its VMs, so that it does not list all VMs each time. */
async function usersOf(host: Host, { id, mark, attributes }: Tracked<DiskSpec, DiskNotes>): Promise<Entity[]> {
  const [disk, inDrives] = [id ?? mark.token, isIso({ attributes })];
  // A disk shows its VMs only to administrators.
  if (host.bulk || inDrives || !(await host.client.isAdministrator())) return usersOfDisk(host, disk, inDrives);
  const ids = (await host.client.get(`/disks/${disk}?all_content=true`))?.links('vms/vm') ?? [];
  return (await Promise.all(ids.map((vm) => byId(host, '/vms', vm)))).flatMap((vm) => vm ?? []);
}

/** A disk that was copied from a VM needs no size once it exists, so only the check of a new one can ask for that. */
async function checkOrigin(context: CheckContext<OvirtClient, DiskSpec, DiskNotes>): Promise<void> {
  const { source, size, from_machine, from_disk } = context.spec;
  if ([source, size, from_machine].every((field) => field === undefined)) context.refuse(NEEDS_SIZE);
  const vm = await checkCapture(context, 'from_machine', from_machine);
  if (vm && !hasUnknown(from_disk))
    await reportingAt(context, ['from_disk'], () =>
      sourceDisk(context, vm.id, { from_disk: known(from_disk), size: known(size) }),
    );
}

export const disk = defineKind<OvirtClient, DiskSpec, DiskNotes>({
  meta: {
    name: 'ovirt.disk',
    description: 'A disk that outlives the VMs that use it: blank, from an image or a VM, or an ISO for a CD drive.',
    schema,
    attributes: { capacity: 'Its size in bytes, as a guest sees it.', content: 'data or iso.' },
    rules: {
      ...imageRules,
      name: { effect: labelEffect },
      storage_domain: 'live',
      description: { ...descriptionRule, effect: labelEffect },
      shareable: 'replace',
      size: { ...sizeRule, effect: sizeEffect, affects: ['capacity'] },
      format: 'replace',
      sparse: 'replace',
      from_machine: capturedFrom,
      from_disk: capturedFrom,
      from_id: 'transient',
    },
    removal: 'data-loss',
    namesRepeat: true,
    preferCreateFirst: true,
  },

  plan: {
    derive: deriveImage,

    expand(spec, tools) {
      checkDisk(spec, tools);
      return expandImage({ ...spec, from_id: expandCapture(spec, tools) });
    },
  },

  read: {
    prepare: prepareImage,
    preparedFrom: IMAGE_FIELDS,

    async observe(host, object) {
      const { id, mark, spec, deleting, notes } = object;
      const found = await byId(host, '/disks', id ?? mark.token);
      const entity =
        found?.status === 'locked' && goesWithVm(host, found.id)
          ? await outlastLock(host, `/disks/${found.id}`)
          : found;
      if (!entity) {
        const hasTraces = notes.capturing && ((await cloneFor(host, mark)) ?? (await hasCaptureSnapshot(host, object)));
        return hasTraces ? { traces: true } : undefined;
      }
      const beingDeleted = deleting && notes.removing && (await isBeingRemoved(host, entity));
      const seen = await read(host, entity, spec);
      // An ISO keeps the mark of the state that uploaded it, which is no sign of a takeover.
      return { ...seen, mark: isIso(seen) && seen.mark?.state !== mark.state ? undefined : seen.mark, beingDeleted };
    },

    async search(host, text) {
      const images = matching(await listed(host, '/disks'), text).filter((one) => one.link(DOMAIN));
      return Promise.all(images.map((one) => read(host, one)));
    },

    extras: async (host, object) => usesByOthers(host, await usersOf(host, object)),

    async check(context) {
      // The engine deletes a disk that is attached to a stopped VM, whoever's that is.
      if (context.action === 'delete' && context.object)
        refuseIfUsedByOthers(context, 'disk', await usersOf(context, context.object));
      const isRestored = context.action !== 'delete' && context.object?.kept;
      for (const vm of isRestored && context.object ? await usersOf(context, context.object) : [])
        if (staysKept(context, vm) && (await snapshotsByDisk(context, vm.id)).has(context.object?.id ?? ''))
          context.refuse({
            path: [],
            message: `a snapshot ties it to the kept VM ${vm.name}, whose expiry would delete it`,
            remedy: 'Restore that VM too, or delete its snapshots and detach the disk in the engine.',
          });
      const grows = context.action === 'update' && context.changed('size');
      for (const { name, status } of grows && context.object ? await usersOf(context, context.object) : []) {
        const message = `it cannot grow while the VM ${name} is paused`;
        if (status === 'paused')
          context.refuse({ path: ['size'], message, remedy: 'Resume that VM in the engine first.' });
      }
      if (context.action === 'create' || context.action === 'replace') await checkOrigin(context);
      if (!context.changed('storage_domain')) return;
      const { storage_domain, format, sparse } = context.spec;
      const domain = await checkName(context, ['storage_domain'], storage_domain, (name) => domainNamed(context, name));
      if (domain && isBlock(domain) && format === 'raw' && sparse === true) {
        const remedy = 'Remove sparse, or use qcow2.';
        context.refuse({ path: ['sparse'], message: 'block storage cannot hold a sparse raw disk', remedy });
      }
      const { object } = context;
      const moved = context.action === 'update' && object?.id && (await byId(context, '/disks', object.id));
      if (moved && domain) await checkMove(context, moved, await usersOf(context, object), domain);
    },
  },

  write: {
    create: (context) => (context.spec.from_machine || context.object.notes.capturing ? capture : create)(context),

    async update(context) {
      const { id, spec, object, changed } = context;
      if (object.notes.removing) await context.note({ removing: undefined });
      if (changed('name', 'description', 'size')) {
        const description = changed('description') ? withMark(descriptionAfter(context), object.mark, id) : undefined;
        await context.step('edit', () =>
          editDisk(context, id, object.mark, { alias: spec.name, description, size: spec.size }),
        );
      }
      if (changed('storage_domain'))
        await context.step('move', async () => moveDisk(context, id, await domainNamed(context, spec.storage_domain)));
    },

    async rewriteMark(context) {
      const { id, object, client } = context;
      // An ISO cannot be edited. Its id still finds it, and only a recovery of lost state would have used the mark.
      if (isIso(object)) return;
      const description = withMark((await client.get(`/disks/${id}`))?.text('description'), object.mark, id);
      await context.step('mark', () => editDisk(context, id, object.mark, { description }));
    },

    async delete(context) {
      const { mark, notes, id = mark.token } = context.object;
      await removeClone(context);
      // Wait before the step, so that another task's lock is never taken for that of this delete.
      if (!(await unfinishedTransfer(context, id, notes.transfer))) await unlocked(context, `/disks/${id}`);
      await context.note({ removing: true });
      await context.step('delete', async () => {
        if (context.client.old) await removeTemporaryVm(context, mark);
        await removeDisk(context, id, notes.transfer);
      });
    },
  },

  trash,

  adoption: {
    async declare(host, { id, values, attributes }) {
      const isKept = [values, ...(await usersOfDisk(host, id, false))].some(({ name }) => isTrashName(name ?? ''));
      return isKept || attributes.content !== 'data' || (await templateDisks(host)).includes(id)
        ? undefined
        : { fields: declarable(schema, values) };
    },

    async verify(host, { id, mark }, spec) {
      if (spec.source === undefined || hasUnknown([spec.source, spec.checksum])) return undefined;
      return verifyDisk(host, id, await obtainImage(spec as DiskSpec, host), mark !== undefined);
    },
  },
});
