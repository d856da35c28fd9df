import * as z from 'zod';
import type { ExpandTools, Planned, Rule } from '../../../../sdk/index.ts';
import { growOnly, reference, size } from '../../../../sdk/index.ts';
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
  from_machine: reference('ovirt.vm')
    .optional()
    .describe(
      'A VM to copy a disk of, once it is ready. It may be running. The copy does not depend on it afterwards.',
    ),
  from_disk: z
    .string()
    .optional()
    .describe(
      "With from_machine: the disk's name under its disks, or its alias in an undeclared VM. Defaults to root.",
    ),
  ...storageFields,
});

export type DiskSpec = z.output<typeof schema> &
  ImageSpec & {
    /** The id or alias of the disk that `from_disk` names, if the VM is declared with it. */
    from_id?: string;
  };

export type CaptureNotes = {
  /** The id of the VM that it is copied from, for as long as that may have the temporary snapshot. */
  capturing?: string;
};

export type DiskNotes = TransferNotes &
  CaptureNotes & {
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

export const NEEDS_SIZE = {
  path: [],
  message: 'a blank disk needs a size',
  remedy: 'Add a size above 0, a source or from_machine.',
};

export function checkDisk({ source, size, format, shareable }: Planned<DiskSpec>, { refuse }: ExpandTools): void {
  if (source === undefined && size === 0) {
    refuse(NEEDS_SIZE);
  } else if (source !== undefined && format !== undefined) {
    refuse({ path: ['format'], message: 'an image keeps the format that it has', remedy: 'Remove format.' });
  } else if (shareable === true && format === 'qcow2') {
    refuse({ path: ['format'], message: 'a shareable disk must be raw', remedy: 'Remove format.' });
  }
}
