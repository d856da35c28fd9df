import type { DriverEntry } from '../../sdk/index.ts';

export const libvirt: DriverEntry = {
  name: 'libvirt',
  environment: { variables: /^LIBVIRT_/, namesHost: /^LIBVIRT_DEFAULT_URI$/ },
  load: async () => (await import('./driver.ts')).driver,
};
