import type { CreateContext } from '../../../../sdk/index.ts';
import { obtainImage } from '../../../../toolkit/images/image.ts';
import { UserError } from '../../../../util/errors.ts';
import { formatSize } from '../../../../util/units.ts';
import { sound } from '../../api/calls.ts';
import type { OvirtClient } from '../../api/client.ts';
import type { Entity } from '../../api/entity.ts';
import { AWAITS_UPLOAD, withMark } from '../shared/marks.ts';
import { domainNamed } from '../shared/names.ts';
import type { DiskNotes, DiskSpec } from './schema.ts';
import { domainOf, editDisk, ensureDisk, holderOf } from './storage.ts';
import { upload } from './upload.ts';

type Context = CreateContext<OvirtClient, DiskSpec, DiskNotes>;

/** After `state restore`, a disk may have been finished and written to, although its record says otherwise. */
async function wasUploaded(context: Context, disk: Entity): Promise<boolean> {
  if (context.object.notes.flagged) return !disk.text('description')?.includes(AWAITS_UPLOAD);
  return (await holderOf(context, disk)) !== undefined;
}

export async function create(context: Context): Promise<void> {
  const { spec, object, client } = context;
  const { token: id } = object.mark;
  const path = `/disks/${id}`;
  const image = spec.source === undefined ? undefined : await obtainImage(spec, context);
  if (image && spec.size !== undefined && (spec.size < image.virtualBytes || image.format === 'iso')) {
    const why =
      image.format === 'iso'
        ? 'an ISO keeps its size'
        : `size is less than the ${formatSize(image.virtualBytes)} of its image`;
    throw new UserError(why, 'Leave size out.');
  }
  const flagged = !!image && image.format !== 'iso';
  if (flagged && !context.resumed) await context.note({ flagged });
  const existing = context.resumed ? await client.get(path) : undefined;
  const request = {
    ...{ ...spec, id, image, alias: spec.name },
    description: withMark(spec.description, object.mark, id) + (flagged ? AWAITS_UPLOAD : ''),
    // If the manifest now names another domain, the update that follows moves the disk.
    domain: (existing && (await domainOf(context, existing))) ?? (await domainNamed(context, spec.storage_domain)),
  };
  await context.make('create', () => ensureDisk(context, request));
  if (!image) return void (await sound(context, path, 'the new disk'));
  await context.step('upload', async () => {
    if (!existing || !(await wasUploaded(context, existing))) await upload(context, request, image);
  });
  if (!flagged) return;
  await context.step(spec.size === undefined ? 'mark' : 'resize', async () => {
    const description = withMark((await client.get(path))?.text('description'), object.mark, id);
    await editDisk(context, id, object.mark, { description, size: spec.size });
  });
}
