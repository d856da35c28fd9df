/** Checks a planned network against the host. */

import { type CheckContext, claim, known, type Mark } from '../../../../sdk/index.ts';
import { recordOf } from '../../../../toolkit/records.ts';
import { formatSubnet, overlap, parseSubnet } from '../../../../util/cidr.ts';
import { UserError } from '../../../../util/errors.ts';
import { attributeAt, type Element, findAll } from '../../../../util/xml.ts';
import type { LibvirtClient } from '../../api/client.ts';
import { unlessMissing } from '../../api/rpc/errors.ts';
import { type NetworkHandle, networks } from '../../api/rpc/procedures.ts';
import { identityOf, linkOf } from '../domain/xml/identity.ts';
import { lacksNetworkDevice } from '../shared/host-lacks.ts';
import { type Host, listing } from '../shared/lookup.ts';
import { type DomainUser, describeUsers, domainsOn } from '../shared/usage.ts';
import { LIST_ACTIVE, readNetwork } from './entries.ts';
import type { NetworkSpec } from './schema.ts';
import { subnetOf } from './subnets.ts';

type Context = CheckContext<LibvirtClient, NetworkSpec>;

const IN_USE_REMEDY = 'Move or remove what uses it, or keep it with "lifecycle: { retain: true }".';

/** The domains on the network, running or not, and those that name its bridge. */
async function guestsOf(host: Host, network: NetworkHandle): Promise<DomainUser[]> {
  const xml = await unlessMissing(readNetwork(host, network));
  const ownsBridge = attributeAt(xml, 'forward', 'mode') !== 'bridge';
  return domainsOn(host, network.name, ownsBridge ? attributeAt(xml, 'bridge', 'name') : undefined);
}

async function checkUnused(context: Context): Promise<void> {
  const { object, leaving } = context;
  if (object?.id === undefined) return;
  const { name } = object.spec;
  const isByHand = (nic: Element) => linkOf(nic) === name && !identityOf(nic);
  const staysOnIt = ({ domain: { uuid }, stored }: DomainUser) =>
    !context.tracks('libvirt.domain', uuid) ||
    context.keepsField(uuid, 'interfaces') ||
    findAll(stored, 'devices/interface').some(isByHand);
  const guests = await guestsOf(context, { name, uuid: object.id });
  const others = guests.filter((guest) => !leaving.has(guest.domain.uuid) && staysOnIt(guest));
  const users = describeUsers(others, []);
  if (users) context.refuse({ path: [], message: `the network "${name}" is used by ${users}`, remedy: IN_USE_REMEDY });
}

/** Somebody may have put a domain on the network since the plan was made. A copy of ours has our mark, but no record. */
export async function ensureUnused(host: Host, network: NetworkHandle, { state }: Mark): Promise<void> {
  const isRecorded = (id: string) => recordOf(host, id) !== undefined;
  const isOurs = ({ domain, mark }: DomainUser) =>
    mark?.state === state ? isRecorded(domain.uuid) || mark.token === domain.uuid : !mark && isRecorded(domain.uuid);
  const others = (await guestsOf(host, network)).filter((user) => !isOurs(user));
  const users = describeUsers(others, []);
  if (users) throw new UserError(`the network "${network.name}" is used by ${users}`, IN_USE_REMEDY);
}

/** libvirt starts such a network, and fails only when a guest joins it. */
async function checkHostBridge(context: Context): Promise<void> {
  const { mode, bridge } = context.spec;
  const lack = mode === 'bridge' && typeof bridge === 'string' && (await lacksNetworkDevice(context, bridge));
  if (!lack) return;
  const stopsGuests = context.action === 'replace' && !context.followsChange('bridge');
  (stopsGuests ? context.refuse : context.warn)({ path: ['bridge'], ...lack });
}

export async function check(context: Context): Promise<void> {
  const { spec, object, leaving } = context;
  if (context.action === 'delete') return checkUnused(context);
  if (context.changed('mode', 'bridge')) await checkHostBridge(context);
  const subnets = (known(spec.addresses) ?? []).map((text) => parseSubnet(known(text) ?? ''));
  if (!context.changed('addresses', 'bridge') || (subnets.length === 0 && spec.bridge === undefined)) return;
  const [{ all }, active] = await Promise.all([listing(context, networks), listing(context, networks, LIST_ACTIVE)]);
  for (const other of all) {
    if (other.uuid === (object?.id ?? object?.mark.token) || other.name === spec.name || leaving.has(other.uuid))
      continue;
    const xml = await unlessMissing(readNetwork(context, other));
    if (!xml) continue;
    // Networks with overlapping subnets can both be defined, but only one of them can run.
    const report = active.byUuid.has(other.uuid) && spec.running === true ? context.refuse : context.warn;
    const theirs = findAll(xml, 'ip').flatMap((ip) => subnetOf(ip) ?? []);
    for (const [at, subnet] of subnets.entries()) {
      const clash = subnet && theirs.find((one) => overlap(one, subnet));
      const message = clash && `${formatSubnet(subnet)} overlaps ${formatSubnet(clash)} of the network "${other.name}"`;
      if (message) report({ path: ['addresses', at], message, remedy: 'Choose another subnet.' });
    }
    const owns = attributeAt(xml, 'forward', 'mode') !== 'bridge' && spec.mode !== 'bridge';
    const isTaken = spec.bridge !== undefined && attributeAt(xml, 'bridge', 'name') === spec.bridge;
    if (owns && isTaken && !context.isFreed(claim('bridge name', 'bridge', spec.bridge))) {
      const message = `the network "${other.name}" has the bridge ${spec.bridge}`;
      context.refuse({ path: ['bridge'], message, remedy: 'Choose another name, or remove bridge.' });
    }
  }
}
