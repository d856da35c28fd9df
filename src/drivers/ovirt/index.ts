import type { DriverEntry } from '../../sdk/index.ts';

export const ovirt: DriverEntry = {
  name: 'ovirt',
  environment: { variables: /^OVIRT_/ },
  load: async () => (await import('./driver.ts')).driver,
};
