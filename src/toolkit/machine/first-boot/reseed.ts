/** New first-boot data for a disk that has booted before, under `lifecycle.keep_data`. */
import { hasUnknown, type Planned, type Rule } from '../../../sdk/index.ts';
import type { CloudInit, GuestSpec } from '../fields.ts';
import { asMap, cloudConfigsIn } from './documents.ts';

/** Whether the user's own cloud-config overrides the `ssh_deletekeys: false` that a reseed adds. */
export function setsHostKeys(config: CloudInit | undefined): boolean {
  return cloudConfigsIn(config).some(({ ssh_deletekeys, ssh_keys }) => ssh_deletekeys === true || !!ssh_keys);
}

/** What a plan says about a reseed. */
export function reseedCaveats({ cloud_init }: Pick<Planned<GuestSpec>, 'cloud_init'>): string[] {
  if (cloud_init === undefined)
    return [
      'cloud-init finds no data, so in some images it runs again with its defaults, and the SSH host keys change',
    ];
  const again =
    'cloud-init runs again as for a new instance: host name, users, passwords, SSH keys, network, write_files, packages, runcmd and scripts';
  if (hasUnknown(cloud_init)) return [again, 'its SSH host keys stay, unless user_data sets them'];
  const config = cloud_init as CloudInit;
  if (asMap(config.meta_data ?? {})?.['instance-id'] !== undefined)
    return ['meta_data sets instance-id, so cloud-init runs again only if that changes', hostKeysCaveat(config)];
  return [again, hostKeysCaveat(config)];
}

function hostKeysCaveat(config: CloudInit): string {
  return setsHostKeys(config) ? 'its SSH host keys change, as user_data asks' : 'its SSH host keys stay';
}

/** The rule for `cloud_init` on a platform that can give a machine new data. */
export const reseedRule: Rule = {
  effect: 'replace',
  keepingData: 'restart',
  caveats: (_, spec) => reseedCaveats(spec),
};
