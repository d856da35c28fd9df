import type { DriverEntry } from '../../sdk/index.ts';

export const lxd: DriverEntry = {
  name: 'lxd',
  environment: { variables: /^(LXD|INCUS)_/ },
  load: async () => (await import('./driver.ts')).driver,
};
