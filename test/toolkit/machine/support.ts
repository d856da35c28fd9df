import type { RunningLab } from '../../../fixtures/labs/labs.ts';

/** The lab as a remote hypervisor, which is also the only way to its guests. */
export function overSsh({ env }: RunningLab) {
  const query = `keyfile=${env.LAB_SSH_KEY}&known_hosts=${env.LAB_KNOWN_HOSTS}`;
  return { ...env, LIBVIRT_DEFAULT_URI: `qemu+ssh://root@127.0.0.1:${env.LAB_SSH_PORT}/system?${query}` };
}
