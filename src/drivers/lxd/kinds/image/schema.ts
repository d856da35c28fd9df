import * as z from 'zod';
import type { Tracked } from '../../../../sdk/index.ts';
import { localPath, reference, textLike } from '../../../../sdk/index.ts';
import { imageFields } from '../../../../toolkit/images/fields.ts';
import { instanceType } from '../instance/schema.ts';
import { projectField } from '../shared/fields.ts';
import type { ImportNotes } from '../shared/notes.ts';
import type { Sources } from './upload.ts';

export const schema = z.strictObject({
  name: textLike(/^(?!\.\.?$)[^:\s\p{Cc}]+$/u, 'An alias cannot be empty, . or .., or hold a colon or a space.')
    .optional()
    .describe('An alias for it.'),
  remote: z
    .string()
    .optional()
    .describe('An image for the server to pull, such as images:debian/12, instead of source.'),
  from_machine: reference('lxd.instance', 'project')
    .optional()
    .describe('An instance of the same project to capture once it is ready, instead of source. The image outlives it.'),
  type: instanceType.describe('Which variant of remote to pull.'),
  ...imageFields,
  source: imageFields.source.describe(
    'The path or URL of a unified tarball, or of a root: squashfs, tarball or qcow2.',
  ),
  metadata: localPath.optional().describe('The path or URL of the metadata tarball of a split image.'),
  metadata_checksum: imageFields.checksum.describe('Like checksum, for metadata.'),
  public: z.boolean().optional().describe('Whether clients that the server does not trust may download it.'),
  project: projectField,
});

export type Spec = z.output<typeof schema> & Sources;

export type ImageNotes = ImportNotes & {
  /** The short fingerprints of the images that others had put in the project before our pull. */
  foreign?: string[];
  /** Its instance may have the temporary snapshot that it is published from. */
  capturing?: boolean;
};

export type TrackedImage = Tracked<Spec, ImageNotes>;
