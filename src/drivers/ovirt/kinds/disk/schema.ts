import * as z from 'zod';
import type { ExpandTools, Planned, Rule } from '../../../../sdk/index.ts';
import { growOnly, size } from '../../../../sdk/index.ts';
import { type ImageSpec, imageFields } from '../../../../toolkit/images/fields.ts';
import { MiB } from '../../../../util/units.ts';
import { descriptionField, objectName } from '../shared/fields.ts';
import type { TransferNotes } from './transfer.ts';

export const sparseField = z
  .boolean()
  .optional()
  .describe('Whether space is taken only as it is used. Defaults to true, except for raw on block storage.');

export const formatField = z.enum(['qcow2', 'raw']).optional();

/** A disk that a VM owns has these fields too. */
export const storageFields = {
  size: size.optional().describe('What a guest sees. It can grow in place, but not shrink.'),
  format: formatField.describe('For a blank disk. Defaults to qcow2, or to raw if it is shareable.'),
  sparse: sparseField,
  ...imageFields,
};

export const schema = z.strictObject({
  name: objectName(255).describe('Its alias, which the engine does not keep unique.'),
  storage_domain: z.string().describe('The name of a data domain. Changing it moves the disk.'),
  description: descriptionField,
  shareable: z.boolean().default(false).describe('Whether several VMs can have it at once.'),
  ...storageFields,
});

export type DiskSpec = z.output<typeof schema> & ImageSpec;

export type DiskNotes = TransferNotes & {
  /** It was created with `AWAITS_UPLOAD`. An ISO is not, because the engine cannot edit one. Nor did 0.1.0 do this. */
  flagged?: true;
  /** A delete is the last task that vmctl gave it. */
  removing?: true;
  /** While it is kept: its description, if that left no room for the label. */
  description?: string;
};

export const sizeRule: Rule = {
  ...growOnly,
  // Hosts round a size up.
  same: (wanted, seen) => Number(seen) >= Number(wanted) && Number(seen) - Number(wanted) < MiB,
};

export function checkDisk({ source, size, format, shareable }: Planned<DiskSpec>, { refuse }: ExpandTools): void {
  if (source === undefined && !size) {
    refuse({ path: [], message: 'a blank disk needs a size', remedy: 'Add a size above 0, or a source.' });
  } else if (source !== undefined && format !== undefined) {
    refuse({ path: ['format'], message: 'an image keeps the format that it has', remedy: 'Remove format.' });
  } else if (shareable === true && format === 'qcow2') {
    refuse({ path: ['format'], message: 'a shareable disk must be raw', remedy: 'Remove format.' });
  }
}
