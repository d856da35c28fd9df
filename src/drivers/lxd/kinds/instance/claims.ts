/** What only one instance can have: its name, the addresses of its NICs, and those that its proxies listen on. */
import { type Claim, known, type Planned } from '../../../../sdk/index.ts';
import { plannedDevices } from '../shared/devices.ts';
import { claimWithin } from '../shared/scope.ts';
import type { InstanceSpec } from './schema.ts';

export const NAME_CLAIM = 'instance name';

export interface DeviceClaim {
  readonly claim: Claim;
  /** The name of the device, and its key that holds the value. */
  readonly device: string;
  readonly key: string;
}

type Place = Pick<Planned<InstanceSpec>, 'project' | 'target'>;
type Device = Readonly<Record<string, unknown>>;

function claimsOf(device: Device, { project, target }: Place): [key: string, claim: Claim | undefined][] {
  // A bridge and a port belong to one member of a cluster.
  const member = target === undefined ? [] : [target];
  const inAnyProject = (what: string, ...names: unknown[]): Claim | undefined => {
    const claim = claimWithin(what, 'devices', undefined, ...member, ...names);
    return claim && { ...claim, mayRepeat: true };
  };
  if (device.type === 'proxy' && (device.bind ?? 'host') === 'host')
    return [['listen', inAnyProject('listen address of a proxy', device.listen)]];
  const network = device.network ?? (device.nictype === 'bridged' ? device.parent : undefined);
  if (device.type !== 'nic' || network === undefined) return [];
  return ['hwaddr', 'ipv4.address', 'ipv6.address'].flatMap((key) => {
    const value = device[key];
    if (typeof value !== 'string' || value === 'none') return [];
    const what = key === 'hwaddr' ? 'MAC' : 'address';
    const names = [network, ...(device.vlan === undefined ? [] : [device.vlan]), value.toLowerCase()];
    // A project may have its own network of this name, or share that of the others.
    const shared = project ? [inAnyProject(what, ...names)] : [];
    const all = [claimWithin(what, 'devices', project, ...member, ...names), ...shared];
    return all.map((claim): [string, Claim | undefined] => [key, claim]);
  });
}

export function deviceClaims(devices: Readonly<Record<string, Device | undefined>>, place: Place): DeviceClaim[] {
  return Object.entries(devices).flatMap(([device, keys = {}]) =>
    claimsOf(keys, place).flatMap(([key, claim]) => (claim ? [{ claim, device, key }] : [])),
  );
}

export function sameClaim(a: Claim, b: Claim): boolean {
  return a.what === b.what && a.value === b.value;
}

export function claims(spec: Planned<InstanceSpec>): (Claim | undefined)[] {
  const isStopped = known(spec.running) === false;
  // A stopped instance listens nowhere. It keeps its addresses, but LXD lets a stopped copy have them too.
  const held = deviceClaims(plannedDevices(spec.devices), spec).filter(({ key }) => !isStopped || key !== 'listen');
  return [
    claimWithin(NAME_CLAIM, 'name', spec.project, spec.name),
    ...held.map(({ claim }): Claim => (isStopped ? { ...claim, mayRepeat: true } : claim)),
  ];
}
