import type { DriverLoaders } from '../engine/providers/catalog.ts';

export const DRIVERS: DriverLoaders = {
  libvirt: async () => (await import('./libvirt/driver.ts')).libvirt,
  lxd: async () => (await import('./lxd/driver.ts')).lxd,
  ovirt: async () => (await import('./ovirt/driver.ts')).ovirt,
  openstack: async () => (await import('./openstack/driver.ts')).openstack,
  local: async () => (await import('./local/driver.ts')).local,
};
