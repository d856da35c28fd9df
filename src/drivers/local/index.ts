import type { DriverEntry } from '../../sdk/index.ts';

export const local: DriverEntry = {
  name: 'local',
  load: async () => (await import('./driver.ts')).driver,
};
