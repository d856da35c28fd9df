import type { DriverEntry } from '../sdk/index.ts';
import { libvirt } from './libvirt/index.ts';
import { local } from './local/index.ts';
import { lxd } from './lxd/index.ts';
import { openstack } from './openstack/index.ts';
import { ovirt } from './ovirt/index.ts';

export const DRIVERS: readonly DriverEntry[] = [libvirt, lxd, ovirt, openstack, local];
