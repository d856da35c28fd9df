import { basename } from 'node:path';
import * as z from 'zod';
import { claim, defineKind, type ExpandTools, known, nameOf, type Planned } from '../../../../sdk/index.ts';
import { imageFields } from '../../../../toolkit/images/fields.ts';
import { deriveImage, expandImage, IMAGE_FIELDS, prepareImage } from '../../../../toolkit/images/image.ts';
import { isTrashName } from '../../../../toolkit/trash.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { pools } from '../../api/rpc/procedures.ts';
import { objectName } from '../shared/fields.ts';
import { findByNameOrUuid, listing } from '../shared/lookup.ts';
import { adoption } from './adoption.ts';
import { storageBehaviour } from './behaviour.ts';
import { captureFields, expandCapture } from './capture/fields.ts';
import { isBlank } from './chain/contents.ts';
import type { VolumeNotes } from './contexts.ts';
import {
  lacksSize,
  NEEDS_SIZE,
  ORIGINS,
  recordedFormat,
  type StorageSpec,
  storageDefaults,
  storageFields,
} from './fields.ts';
import { findUnlisted, findVolume, volumesIn } from './find.ts';
import { relocation } from './move/capability.ts';
import { observationOf } from './observe.ts';
import { diskTrash, volumeTrash } from './trash/capability.ts';

function expand(spec: Planned<StorageSpec>, tools: ExpandTools): Planned<StorageSpec> {
  const { refuse } = tools;
  const { source, base, format } = spec;
  const [first, second] = ORIGINS.filter((field) => spec[field] !== undefined);
  if (second) {
    refuse({
      path: [second],
      message: `${first} and ${second} cannot be used together`,
      remedy: 'Upload the image as one volume, and overlay or clone it with another.',
    });
  } else if (lacksSize(spec) && spec.name === undefined) {
    refuse(NEEDS_SIZE);
  } else if (base !== undefined && format === 'raw') {
    refuse({ path: ['format'], message: 'an overlay cannot be raw', remedy: 'Remove format.' });
  } else if (source !== undefined && format !== undefined) {
    refuse({ path: ['format'], message: 'an image keeps the format that it has', remedy: 'Remove format.' });
  }
  return expandImage({
    ...expandCapture(spec, tools),
    ...storageDefaults(spec, tools),
    base_format: recordedFormat(tools.target(base ?? spec.clone)),
  });
}

export const volume = defineKind<LibvirtClient, StorageSpec, VolumeNotes>({
  meta: {
    ...storageBehaviour.meta,
    name: 'libvirt.volume',
    description:
      'A disk that outlives the machines that use it: blank, an image or ISO, an overlay, a clone, or a golden image.',
    schema: z.strictObject({
      name: objectName.describe('Its name in the pool.'),
      ...storageFields,
      ...imageFields,
      ...captureFields,
    }),
    parent: 'pool',
    preferCreateFirst: true,
  },

  plan: {
    expand,
    derive: deriveImage,

    claims({ name, pool }) {
      const poolName = known(pool) && nameOf(known(pool) ?? { $to: '' });
      return [
        typeof name === 'string' && typeof poolName === 'string'
          ? claim('volume name', 'name', `${poolName}/${name}`)
          : undefined,
      ];
    },
  },

  read: {
    ...storageBehaviour.read,
    prepare: prepareImage,
    preparedFrom: IMAGE_FIELDS,

    async search(host, text, spec) {
      const wanted = known(spec.pool);
      const poolName = wanted && known(nameOf(wanted));
      const where = wanted
        ? [poolName && (await findByNameOrUuid(host, pools, poolName))]
        : (await listing(host, pools)).all;
      const found = await Promise.all(
        where.map(async (pool) => {
          if (!pool || (await findVolume(host, pool, text ?? '')) === 'inactive') return [];
          const handles = [...(await volumesIn(host, pool)).values()].filter(({ name, key }) =>
            text === undefined ? !isTrashName(name) : text === name || text === key,
          );
          const all = await Promise.all(handles.map(({ name }) => findVolume(host, pool, name)));
          if (all.length === 0 && text !== undefined) {
            const unlisted = await findUnlisted(host, pool, basename(text));
            if (unlisted && [unlisted.handle.name, unlisted.path].includes(text)) all.push(unlisted);
          }
          return all.flatMap((facts) => (typeof facts === 'object' ? [observationOf(facts, pool)] : []));
        }),
      );
      return found.flat();
    },
  },

  write: storageBehaviour.write,
  trash: volumeTrash,
  relocation,
  adoption,
});

export const disk = defineKind<LibvirtClient, StorageSpec, VolumeNotes>({
  meta: {
    ...storageBehaviour.meta,
    name: 'libvirt.disk',
    description: 'A disk that a domain owns. Its file name holds its token.',
    partOnly: true,
    sameObjectsAs: 'libvirt.volume',
    schema: z.strictObject(storageFields),
  },

  plan: { expand },

  read: { ...storageBehaviour.read, isBlank },
  write: storageBehaviour.write,
  trash: diskTrash,
  relocation,
});
