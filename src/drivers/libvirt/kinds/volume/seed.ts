/** The volume that carries a domain's first-boot data. */

import { createHash } from 'node:crypto';
import * as z from 'zod';
import type { Reference } from '../../../../sdk/index.ts';
import { defineKind, hasUnknown, type Planned, UNKNOWN } from '../../../../sdk/index.ts';
import type { CloudInit, GuestSpec } from '../../../../toolkit/machine/fields.ts';
import { planIgnition, renderCloudInit } from '../../../../toolkit/machine/first-boot/documents.ts';
import { seedIso } from '../../../../toolkit/machine/first-boot/iso.ts';
import { isRecord } from '../../../../util/json.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { storageBehaviour } from './behaviour.ts';
import type { VolumeNotes } from './contexts.ts';
import { choosePool, makeVolume, upload } from './create.ts';
import { type StorageSpec, storageFields } from './fields.ts';
import { resolveVolume } from './find.ts';
import { relocation } from './move/capability.ts';
import { seedTrash } from './trash/capability.ts';

interface SeedSpec extends StorageSpec {
  /** The seed goes into the pool of this volume. */
  beside?: Reference;
  content?: { name: string; cloud_init: CloudInit } | string;
  /**
   * A digest of the manifest's values, not of the rendered bytes, so a release that renders differently replaces
   * nothing. It has two words: a digest with the domain's name, as release 0.1.0 stored it, and one without, which
   * survives a rename.
   */
  digest?: string;
}

const sortKeys = (_: string, value: unknown) =>
  isRecord(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;

export function seedContent(machine: Planned<GuestSpec & { name: string; combustion?: string }>): Planned<SeedSpec> {
  const { name, cloud_init, ignition, combustion } = machine;
  const inputs = [name, cloud_init, ignition ?? combustion];
  const digestOf = (values: unknown[]) => createHash('sha256').update(JSON.stringify(values, sortKeys)).digest('hex');
  return {
    content: cloud_init === undefined ? (combustion ?? planIgnition(ignition ?? '')) : { name, cloud_init },
    digest: hasUnknown(inputs) ? UNKNOWN : `${digestOf(inputs)} ${digestOf(inputs.slice(1))}`,
  };
}

const shareWord = (a: unknown, b: unknown) =>
  String(a)
    .split(' ')
    .some((word) => String(b).includes(word));

export const seed = defineKind<LibvirtClient, SeedSpec, VolumeNotes>({
  meta: {
    ...storageBehaviour.meta,
    name: 'libvirt.seed',
    description: 'The first-boot data of a domain. Its file name holds its token.',
    partOnly: true,
    sameObjectsAs: 'libvirt.volume',
    schema: z.strictObject({ pool: storageFields.pool }),
    rules: {
      ...storageBehaviour.meta.rules,
      beside: 'none',
      content: 'transient',
      digest: { effect: 'replace', same: shareWord },
    },
    removal: 'none',
  },

  read: storageBehaviour.read,
  trash: seedTrash,
  relocation,

  write: {
    ...storageBehaviour.write,

    async create(context) {
      const { content = '', beside } = context.spec;
      const reseed = context.ownerStays ? context.object.mark.token : undefined;
      const data =
        typeof content === 'string'
          ? Buffer.from(content)
          : seedIso(renderCloudInit(content.cloud_init, content.name, reseed));
      const pool = await choosePool(context, beside && (await resolveVolume(context, beside, undefined)));
      const volume = await makeVolume(context, pool, { bytes: data.length, format: 'raw' }, true);
      await upload(context, pool, volume, data.length, async function* () {
        yield { offset: 0, length: data.length, data };
      });
    },
  },
});
