import * as z from 'zod';
import type { FieldRule } from '../engine/contract.ts';
import { localPath } from '../manifest/fields.ts';

/** The words of every kind that takes image bytes. */
export const imageFields = {
  source: localPath.optional().describe('The path of a disk image.'),
  checksum: z.string().optional().describe('sha256:HEX of the file.'),
};

export interface ImageSpec {
  source?: string;
  checksum?: string;
  /** Identifies the content. It is all that the state keeps of `source` and `checksum`. */
  image?: string;
}

export const imageRules = {
  source: 'transient',
  checksum: 'transient',
  image: { effect: 'replace', from: ['source', 'checksum'] },
} as const satisfies Record<keyof ImageSpec, FieldRule>;
