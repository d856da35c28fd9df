import * as z from 'zod';
import { claim, defineKind, type ExpandTools, known, type Planned } from '../../../engine/contract.ts';
import { imageFields, imageRules } from '../../../images/fields.ts';
import { deriveImage, expandImage, prepareImage } from '../../../images/image.ts';
import { pointer, size } from '../../../manifest/fields.ts';
import { nameOf } from '../../../manifest/pointer.ts';
import type { LibvirtClient } from '../client.ts';
import { findByNameOrUuid, listing, objectName } from '../objects.ts';
import { pools } from '../rpc/procedures.ts';
import { observationOf, poolRule, type StorageSpec, sizeRule, storageBehaviour } from './behaviour.ts';
import { findVolume, volumesIn } from './find.ts';

export const storageFields = {
  pool: pointer('libvirt.pool').optional().describe('Its pool. Defaults to that of its base, then to "default".'),
  size: size.optional().describe('What a guest sees. It can grow in place, but not shrink.'),
  format: z.enum(['qcow2', 'raw']).optional().describe('For a blank volume. Defaults to qcow2.'),
  base: pointer('libvirt.volume', 'base_pool').optional().describe('Makes it an overlay on this volume.'),
  base_pool: pointer('libvirt.pool').optional().describe('Where to find a base that is given by name.'),
};

const rules = {
  ...imageRules,
  name: 'replace',
  stem: 'replace',
  pool: poolRule,
  size: sizeRule,
  format: 'replace',
  base: 'replace',
  base_pool: poolRule,
} as const;

function expand(spec: Planned<StorageSpec>, { refuse, target, named }: ExpandTools): Planned<StorageSpec> {
  const { source, base, format } = spec;
  if (source !== undefined && base !== undefined) {
    refuse({
      path: ['base'],
      message: 'source and base cannot be used together',
      remedy: 'Upload the image as one volume, and overlay it with another.',
    });
  } else if (source === undefined && base === undefined && spec.size === undefined) {
    refuse({ path: [], message: 'a blank disk needs a size', remedy: 'Add size, or base, or source.' });
  } else if (base !== undefined && format === 'raw') {
    refuse({ path: ['format'], message: 'an overlay cannot be raw', remedy: 'Remove format.' });
  } else if (source !== undefined && format !== undefined) {
    refuse({ path: ['format'], message: 'an image keeps the format that it has', remedy: 'Remove format.' });
  }
  const basePool = (target(base)?.spec as Planned<StorageSpec> | undefined)?.pool ?? spec.base_pool;
  const pool =
    spec.pool ??
    basePool ??
    (base === undefined || spec.name !== undefined ? named('libvirt.pool', 'default') : undefined);
  return expandImage({ ...spec, pool, format: source === undefined ? (format ?? 'qcow2') : undefined });
}

export const volume = defineKind<LibvirtClient, StorageSpec>({
  ...storageBehaviour,
  name: 'libvirt.volume',
  description: 'A disk that outlives the machines that use it: blank, from an image, or an overlay.',
  schema: z.strictObject({ name: objectName.describe('Its name in the pool.'), ...storageFields, ...imageFields }),
  rules,
  parent: 'pool',
  preferCreateFirst: true,
  expand,
  derive: deriveImage,
  prepare: prepareImage,

  claims({ name, pool }) {
    const poolName = known(pool) && nameOf(known(pool) ?? { $to: '' });
    return [
      typeof name === 'string' && typeof poolName === 'string'
        ? claim('volume name', 'name', `${poolName}/${name}`)
        : undefined,
    ];
  },

  async search(host, text, spec) {
    const wanted = known(spec.pool);
    const poolName = wanted && known(nameOf(wanted));
    const where = wanted
      ? [poolName && (await findByNameOrUuid(host, pools, poolName))]
      : (await listing(host, pools)).all;
    const found = await Promise.all(
      where.map(async (pool) => {
        if (!pool || (await findVolume(host, pool, text ?? '')) === 'inactive') return [];
        const handles = [...(await volumesIn(host, pool)).values()].filter(
          ({ name, key }) => text === undefined || text === name || text === key,
        );
        const all = await Promise.all(handles.map(({ name }) => findVolume(host, pool, name)));
        return all.flatMap((facts) => (typeof facts === 'object' ? [observationOf(facts, pool)] : []));
      }),
    );
    return found.flat();
  },
});

export const disk = defineKind<LibvirtClient, StorageSpec>({
  ...storageBehaviour,
  name: 'libvirt.disk',
  description: 'A disk that a domain owns. Its file name holds its token.',
  partOnly: true,
  schema: z.strictObject(storageFields),
  rules,
  expand,
});
