import * as z from 'zod';
import { reference } from '../../../../sdk/index.ts';
import { type ImageSpec, imageFields } from '../../../../toolkit/images/fields.ts';
import { sparseField } from '../disk/schema.ts';
import { descriptionField, objectName } from '../shared/fields.ts';
import { busField, firmwareField, osTypeField } from '../shared/hardware.ts';
import { LONGEST_TEMPLATE_NAME } from './trash.ts';

export const schema = z.strictObject({
  name: objectName(LONGEST_TEMPLATE_NAME).describe('Its name, which is unique in its data center.'),
  description: descriptionField,
  vm: reference('ovirt.vm')
    .optional()
    .describe(
      'A VM to copy once it is ready, with all its disks that are not shareable. It may be running. Give this or source.',
    ),
  ...imageFields,
  cluster: z.string().optional().describe('With source: the name of its cluster.'),
  storage_domain: z
    .string()
    .optional()
    .describe('With source: the name of the data domain for its disk. Under keep_data, a change copies it there.'),
  sparse: sparseField,
  interface: busField.optional().describe('With source: the bus of its disk. Defaults to virtio_scsi.'),
  os_type: osTypeField,
  firmware: firmwareField,
});

export type Spec = z.output<typeof schema> & ImageSpec;
