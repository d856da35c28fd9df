/** Moves a domain to another host. */
import type { RelocationCapability } from '../../../../../sdk/index.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import type { DomainNotes } from '../contexts.ts';
import type { DomainSpec } from '../schema.ts';
import { assess } from './assess.ts';
import { copy, standDown } from './copy.ts';
import { hasTakenOver } from './spare.ts';

export const relocation: RelocationCapability<LibvirtClient, DomainSpec, DomainNotes> = {
  lasting: ['id', 'macs'],
  localNotes: ['copiedAs', 'reservations', 'old_leases', 'brought', 'uuid', 'renamedNvram'],
  carries: ({ disks }) =>
    disks.flatMap(({ volume, owned, readonly }) =>
      volume?.address !== undefined && !owned && !readonly ? volume : [],
    ),
  assess,
  standDown,
  copy,
  hasTakenOver,
};
