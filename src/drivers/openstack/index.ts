import type { DriverEntry } from '../../sdk/index.ts';

export const openstack: DriverEntry = {
  name: 'openstack',
  environment: { variables: /^OS_/ },
  load: async () => (await import('./driver.ts')).driver,
};
