/** The fields that make a volume a copy of a domain's disk. */
import * as z from 'zod';
import { type ExpandTools, known, type Planned, reference } from '../../../../../sdk/index.ts';
import { suggest } from '../../../../../util/suggest.ts';
import type { DomainSpec } from '../../domain/schema.ts';
import type { StorageSpec } from '../fields.ts';

/** Also stands for the first disk of a domain that has none of this name. */
export const ROOT = 'root';

export const captureFields = {
  from_machine: reference('libvirt.domain')
    .optional()
    .describe('Makes it a copy of a disk of this domain, taken once that is ready. The domain may be running.'),
  from_disk: z
    .string()
    .optional()
    .describe('With from_machine: the name of the disk, or its target, such as vdb. Defaults to the root disk.'),
};

export const noSuchDisk = (domain: string, name: string, names: readonly string[]) => ({
  message: `${domain} has no disk "${name}"`,
  remedy: names.length > 0 ? suggest(name, names) : 'Give it a disk.',
});

export function expandCapture(spec: Planned<StorageSpec>, { target, refuse }: ExpandTools): Planned<StorageSpec> {
  const { from_machine, from_disk = ROOT } = spec;
  if (from_machine === undefined) {
    const remedy = 'Add from_machine, or remove from_disk.';
    if (spec.from_disk !== undefined) refuse({ path: ['from_disk'], message: 'from_disk needs a machine', remedy });
    return spec;
  }
  const machine = target(from_machine);
  const names = known((machine?.spec as Planned<DomainSpec> | undefined)?.disks)?.map((disk) =>
    known(known(disk)?.name),
  );
  if (machine && typeof from_disk === 'string' && names?.every((name) => name !== undefined)) {
    const mayExist =
      names.includes(from_disk) || (from_disk === ROOT && names.length > 0) || /^[hsv]d[a-z]+$/.test(from_disk);
    if (!mayExist) refuse({ path: ['from_disk'], ...noSuchDisk(machine.address, from_disk, names) });
  }
  return { ...spec, from_disk };
}
