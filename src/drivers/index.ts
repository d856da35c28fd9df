import type { DriverLoaders } from '../engine/catalog.ts';

export const DRIVERS: DriverLoaders = {
  libvirt: async () => (await import('./libvirt/driver.ts')).libvirt,
};
