import type { DriverEntry } from '../../sdk/index.ts';

export const lxd: DriverEntry = {
  name: 'lxd',
  environment: { variables: /^(LXD_|INCUS_|LXC_REMOTE$)/ },
  load: async () => (await import('./driver.ts')).driver,
};
