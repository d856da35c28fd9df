/** Why a running domain cannot move live. */
import { isIPv4 } from 'node:net';
import { inSubnet } from '../../../../../util/cidr.ts';
import { pollFor } from '../../../../../util/wait.ts';
import { type Element, find, findAll, textAt } from '../../../../../util/xml.ts';
import { LibvirtError } from '../../../api/rpc/errors.ts';
import { connection, type DomainHandle, migration } from '../../../api/rpc/procedures.ts';
import { reservationsIn } from '../../network/entries.ts';
import { subnetOf } from '../../network/subnets.ts';
import type { TrackedVolume } from '../../volume/contexts.ts';
import { historyOf } from '../../volume/move/losses.ts';
import { chainOfVolume } from '../../volume/move/source.ts';
import { currentAddresses, leasesOnNetwork } from '../addresses.ts';
import { lackOfDevice } from '../checks/start.ts';
import { stallStateOf } from '../power.ts';
import { networkNamed, withMacs } from '../reservations.ts';
import { macOf } from '../xml/identity.ts';
import { interfacesIn } from '../xml/interfaces.ts';
import type { DomainAssessContext as Context } from './contexts.ts';
import { wantedNetworks } from './definition.ts';
import { disksToMigrate, type FileInUse, isCarried } from './media.ts';
import { jobOf, OLDEST_LIBVIRT, requestFor } from './migrate.ts';
import { cpuObstacle } from './platform.ts';

export interface RunningDomain {
  readonly domain: DomainHandle;
  readonly xml: Element;
  readonly files: readonly FileInUse[];
}

type Obstacle = (context: Context, running: RunningDomain) => Promise<string | undefined>;

/** The job of a killed run ends by itself, and must not make the next plan say `restart`. */
const JOB_ENDS_MS = 30_000;

export async function hasLastingJob({ source, signal }: Context, domain: DomainHandle): Promise<boolean> {
  return !(await pollFor(JOB_ENDS_MS, async () => !(await jobOf(source, domain)), { signal }));
}

const inHosts: Obstacle = async ({ client, source }) => {
  if (client.migration.migration_address === undefined)
    return 'the provider of the target has no migration_address, which says how the source reaches it';
  for (const host of [source.client, client])
    if ((await host.call(connection.version, undefined)) < OLDEST_LIBVIRT) return 'that needs libvirt 8 on both hosts';
  const [from, to] = await Promise.all([source.client.capabilities(), client.capabilities()]);
  if (textAt(from, 'host/uuid') !== textAt(to, 'host/uuid')) return undefined;
  return 'the hosts have the same UUID. Give one another host_uuid in libvirtd.conf';
};

const inDevices: Obstacle = async (context, { domain, xml, files }) => {
  const stall = await stallStateOf(context.source, domain);
  if (stall && stall !== 'paused') return `it is ${stall}`;
  if (find(xml, 'devices/filesystem')) return 'it has a shared folder';
  const dropped = files.find(({ destination }) => destination === 'dropped');
  if (dropped) return `the plan also takes away what its ${dropped.what} holds. Apply that first`;
  const shared = files.find((file) => isCarried(file) && find(file.device, 'shareable'));
  if (shared) return `its ${shared.what} is shareable`;
  const managed = wantedNetworks(xml, context.spec).map(({ device }) => device);
  for (const nic of findAll(xml, 'devices/interface').filter((device) => !managed.includes(device))) {
    const lack = await lackOfDevice(context, nic);
    if (lack) return lack.message.replace('the host', 'the target');
  }
  return undefined;
};

const inDisks: Obstacle = async ({ source, carried }) => {
  for (const record of source.recorded().filter(({ id }) => carried.some((one) => one.id === id))) {
    const volume = record as unknown as TrackedVolume;
    const history = await historyOf(source, volume, await chainOfVolume(source, volume));
    if (history) return `a migration would lose its ${history}`;
  }
  return undefined;
};

/** The guest keeps its addresses, so each must be right, and free, on the target. */
const inAddresses: Obstacle = async (context, { domain, xml }) => {
  const { source } = context;
  const nics = withMacs(source.object.spec, interfacesIn(xml));
  const addresses = await currentAddresses(source, domain, nics, source.object.spec.agent !== false, source.object);
  for (const { device, name = '' } of wantedNetworks(xml, context.spec)) {
    const mac = macOf(device);
    const address = addresses[nics.findIndex((nic) => nic.mac === mac)];
    const network = await networkNamed(context, name);
    if (!address || !isIPv4(address) || !find(network?.xml, 'ip/dhcp') || !network) continue;
    if (!findAll(network.xml, 'ip').some((ip) => [subnetOf(ip) ?? []].flat().some((one) => inSubnet(one, address))))
      return `its address ${address} is outside the network "${name}" of the target`;
    const holders = [
      ...reservationsIn(network.xml).map(({ xml: { attributes } }) => ({
        mac: attributes.mac,
        address: attributes.ip,
      })),
      ...(await leasesOnNetwork(context, name)),
    ];
    const other = holders.find((holder) => holder.address === address && holder.mac !== mac);
    if (other) return `${other.mac ?? 'another guest'} has its address ${address} on the target`;
  }
  return undefined;
};

/** Without the flag that protects a migration, Begin starts nothing. It only asks libvirt and QEMU for objections. */
const inQemu: Obstacle = async (context, { domain, files }) => {
  try {
    await context.source.client.call(migration.begin, { domain, ...requestFor(context, disksToMigrate(files)) });
    return undefined;
  } catch (error) {
    if (error instanceof LibvirtError)
      return error.message.replace(/^libvirt: (Requested operation is not valid: )?/, 'libvirt says: ');
    throw error;
  }
};

const inCpu: Obstacle = (context, { xml }) => cpuObstacle(context.source, context, xml);

export async function obstacleToMigration(context: Context, running: RunningDomain): Promise<string | undefined> {
  for (const look of [inHosts, inDevices, inDisks, inCpu, inAddresses, inQemu]) {
    const obstacle = await look(context, running);
    if (obstacle) return obstacle;
  }
  return undefined;
}
