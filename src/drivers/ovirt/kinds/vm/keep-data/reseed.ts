/** New first-boot data for a VM that has run. The engine gives a new instance-id to each start that asks for the data. */

import { hasUnknown, known, type Planned, type Rule } from '../../../../../sdk/index.ts';
import { forgetReplacedHostKey } from '../../../../../toolkit/machine/access/known-host.ts';
import { cloudConfigsIn } from '../../../../../toolkit/machine/first-boot/documents.ts';
import { reseedCaveats, reseedRule } from '../../../../../toolkit/machine/first-boot/reseed.ts';
import type { VmUpdateContext } from '../contexts.ts';
import { nicsOf } from '../devices/nics.ts';
import { initializationOf, usesCloudInit } from '../first-boot.ts';
import { editVm } from '../next-run.ts';
import { untilSteady } from '../power.ts';
import type { VmSpec } from '../schema.ts';

const NETWORK_FIELDS = ['addressing', 'dns', 'dns_search'] as const;
export const SEED_FIELDS = ['cloud_init', ...NETWORK_FIELDS] as const;

/** For a VM that somebody started in the engine, or whose start a killed run did not record. */
export const UNDELIVERED = {
  reason: 'it may not have had its new first-boot data',
  restart: true,
  usable: true,
} as const;

function caveatsOf(field: unknown, spec: Planned<VmSpec>): string[] {
  if (field === 'cloud_init' && !usesCloudInit(spec))
    return ['cloud-init does not run again, so what it has set up stays, and so do its SSH host keys'];
  const { cloud_init = {} } = spec;
  const configs = hasUnknown(cloud_init) ? [] : cloudConfigsIn(cloud_init as VmSpec['cloud_init']);
  return [
    ...reseedCaveats({ cloud_init }),
    ...(configs.some((config) => 'ssh_pwauth' in config && 'disable_root' in config)
      ? []
      : ['oVirt allows root and password logins again, unless user_data sets disable_root and ssh_pwauth']),
    ...(known(spec.running) === false ? ['only a start by vmctl delivers the new data'] : []),
  ];
}

export const seedRule: Rule = {
  ...reseedRule,
  caveats: ({ path }, spec) => caveatsOf(path[0], spec as Planned<VmSpec>),
};

/** Stores the new data, and notes that a start must deliver it. */
export async function reseed(context: VmUpdateContext): Promise<void> {
  const { id, spec } = context;
  // Dropping the last static address must put the guest back on DHCP.
  const rewritesNetwork = context.changed(...NETWORK_FIELDS);
  const runsAgain = usesCloudInit(spec) || rewritesNetwork;
  await context.step('first-boot data', async () => {
    const vm = await untilSteady(context, id);
    const fields = initializationOf(spec, (await nicsOf(context, id)).length, rewritesNetwork);
    // The engine merges this with what it has, so only an empty text takes a value away.
    const { dns_servers = '', dns_search = '' } = fields;
    // Before 4.5.7, the engine writes `regenerate_ssh_keys: false` as text, which is true to cloud-init. The last key wins.
    const custom_script = `ssh_deletekeys: false\n${String(fields.custom_script)}`;
    const initialization = runsAgain
      ? { ...fields, dns_servers, dns_search, custom_script, regenerate_ssh_keys: false }
      : {};
    await editVm(context, vm, { initialization });
  });
  if (runsAgain) await forgetReplacedHostKey(context, spec);
  await context.note({ reseeding: runsAgain || undefined });
}
