/** Names every device, and turns inline disks and first-boot data into owned parts. */
import { basename } from 'node:path';
import type * as z from 'zod';
import {
  type ExpandTools,
  instanceAddress,
  known,
  type Maybe,
  nameOf,
  type Planned,
  type Reference,
  UNKNOWN,
  Unknown,
} from '../../../../sdk/index.ts';
import { expandGuest } from '../../../../toolkit/machine/plan.ts';
import { recordedFormat, storageDefaults } from '../volume/fields.ts';
import { seedContent } from '../volume/seed.ts';
import { validate } from './checks/validate.ts';
import type { diskSchema } from './device-fields.ts';
import { type Disk, type DomainSpec, firstBootField } from './schema.ts';

type Spec = Planned<DomainSpec>;
type WrittenDisk = Planned<z.output<typeof diskSchema>>;

function eachKnown<Item, Result>(items: Unknown | (Item | Unknown)[], change: (item: Item, at: number) => Result) {
  return items instanceof Unknown
    ? items
    : items.map((item, at) => (item instanceof Unknown ? item : change(item, at)));
}

function nameIn(reference: Maybe<Reference> | undefined): Maybe<string> | undefined {
  return reference instanceof Unknown ? reference : reference && nameOf(reference);
}

function stemFor({ name }: Spec, part: string): Maybe<string> {
  return typeof name === 'string' ? `${name}-${part}`.replace(/[^\w.-]/g, '_').slice(-200) : UNKNOWN;
}

function withPreset(spec: Spec): Spec {
  if (spec.preset !== 'windows') return spec;
  const uefi = spec.firmware !== 'bios';
  return {
    ...(uefi && { firmware: 'uefi', secure_boot: true, tpm: {} }),
    hyperv: true,
    clock: 'localtime',
    tablet: true,
    ...spec,
    disks: eachKnown(spec.disks, (disk) => ({ bus: 'sata' as const, ...disk })),
    interfaces: eachKnown(spec.interfaces, (nic) => ({ model: 'e1000e', ...nic })),
  };
}

function expandDisks(spec: Spec, tools: ExpandTools): Spec['disks'] {
  let hasOwned = false;
  return eachKnown(spec.disks as Unknown | (WrittenDisk | Unknown)[], (disk, at): Maybe<Disk> => {
    const { name: given, volume, path, pool, size, format, base, base_pool, clone, ...options } = disk;
    const refuse = (field: string[], message: string, remedy: string) =>
      tools.refuse({ path: ['disks', at, ...field], message, remedy });
    if (volume !== undefined || path !== undefined) {
      const others = { size, base, base_pool, clone, ...(volume === undefined ? { pool } : { path }) };
      const extra = Object.entries(others).find(([, value]) => value !== undefined)?.[0];
      if (extra) {
        const remedy = 'Remove it. How a volume is made is set on the volume itself.';
        refuse([extra], `${extra} cannot be used with ${volume === undefined ? 'path' : 'volume'}`, remedy);
      }
      const name = given ?? nameIn(volume) ?? (typeof path === 'string' ? basename(path) : UNKNOWN);
      return { name, volume, path, pool, format: format ?? recordedFormat(tools.target(volume)), ...options };
    }
    const name = given ?? (hasOwned ? undefined : 'root');
    hasOwned = true;
    if (name === undefined)
      refuse([], 'this disk needs a name', 'Only the first disk that a domain owns is named for you.');
    if (typeof name !== 'string') return UNKNOWN;
    const storage = { pool, size, format, base, base_pool, clone, stem: stemFor(spec, name) };
    const part = tools.own(instanceAddress('disks', name), 'libvirt.disk', withoutUndefined(storage));
    return { name, owned: true, volume: part, format: storageDefaults(storage, tools).format, ...options };
  });
}

function withoutUndefined<T extends object>(fields: T): T {
  const result = {} as T;
  for (const key in fields) if (fields[key] !== undefined) result[key] = fields[key];
  return result;
}

/** The seed goes into the pool of the first disk. If that disk is undeclared, the pool is looked up at apply. */
function seedPlace(spec: Spec, tools: ExpandTools) {
  if (spec.seed_pool) return { pool: spec.seed_pool };
  const first = known(known(spec.disks)?.[0]) as WrittenDisk | undefined;
  const original = first?.volume ?? first?.base ?? first?.clone;
  const { pool } = storageDefaults({ pool: first?.pool, base_pool: first?.base_pool, base: original }, tools);
  return pool ? { pool } : { beside: original };
}

function ownSeed(spec: Spec, tools: ExpandTools): Spec['seed'] {
  const field = firstBootField(spec);
  if (!field) return undefined;
  const place = seedPlace(spec, tools);
  return tools.own(field, 'libvirt.seed', { ...place, stem: stemFor(spec, field), ...seedContent(spec) });
}

function expandTpm(tpm: Spec['tpm'] | boolean): Spec['tpm'] {
  if (!tpm || tpm instanceof Unknown) return tpm || undefined;
  return { version: 2, ...(tpm === true ? {} : tpm) };
}

export function expand(written: Spec, tools: ExpandTools): Spec {
  const given = withPreset(written);
  const disks = expandDisks(given, tools);
  const interfaces = eachKnown(given.interfaces, (nic) => ({
    ...nic,
    user: nic.user || undefined,
    name: nic.name ?? nic.mac ?? nameIn(nic.network) ?? nic.bridge ?? nic.macvtap ?? 'user',
  }));
  const spec: Spec = withoutUndefined({
    ...given,
    firmware: given.firmware ?? (given.secure_boot === true || given.loader !== undefined ? 'uefi' : undefined),
    tpm: expandTpm(given.tpm),
    disks: eachKnown(disks, withoutUndefined),
    cdroms: given.cdroms && eachKnown(given.cdroms, (drive, at) => ({ ...drive, name: drive.name ?? `cd${at}` })),
    interfaces: eachKnown(interfaces, withoutUndefined),
    seed: ownSeed(given, tools),
  });
  validate(spec, tools);
  return expandGuest(spec, tools, {
    interfaces: known(interfaces)?.map((nic) => known(nic) ?? { name: UNKNOWN }),
    noAgent: spec.agent === false ? 'Remove "agent: false".' : undefined,
  });
}
