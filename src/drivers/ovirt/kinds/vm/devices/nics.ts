/** A VM's network interfaces. */

import type { SeenAddress } from '../../../../../sdk/index.ts';
import { type Reference, referenceTo, sameTarget } from '../../../../../sdk/index.ts';
import { pairBy } from '../../../../../toolkit/matching.ts';
import { findAll } from '../../../../../util/xml.ts';
import { change, type Host, listed, remove } from '../../../api/calls.ts';
import type { Entity } from '../../../api/entity.ts';
import { Fault } from '../../../api/faults.ts';
import { clusterOf, matching, profileFor } from '../../shared/names.ts';
import { subcollectionOf } from '../../shared/subcollections.ts';
import { keptAs } from '../../shared/trash.ts';
import { ownersOf } from '../../shared/users.ts';
import type { VmStepContext } from '../contexts.ts';
import { isRunning, untilSteady } from '../power.ts';
import type { Interface, Nic } from '../schema.ts';

export async function nicsOf(host: Host, id: string, owners: 'vms' | 'templates' = 'vms'): Promise<Nic[]> {
  const nics = await subcollectionOf(host, owners, id, 'nics');
  if (nics.length === 0) return [];
  const [profiles, networks] = await Promise.all([listed(host, '/vnicprofiles'), listed(host, '/networks')]);
  const reference = (all: Entity[], id: string | undefined) =>
    id ? referenceTo(id, matching(all, id)[0]?.name) : undefined;
  return nics.map((nic) => {
    const profile = nic.link('vnic_profile');
    return {
      ...{ id: nic.id, name: nic.name, plugged: nic.flag('plugged'), mac: nic.text('mac/address')?.toLowerCase() },
      model: nic.text('interface') as Interface['model'],
      profile: reference(profiles, profile),
      network: reference(networks, profile && matching(profiles, profile)[0]?.link('network')),
    };
  });
}

/** Returns the id of the profile that a NIC had, or else of the one that has its name and its network's name now. */
export async function formerProfile(host: Host, machine: Entity, { profile, network }: Nic): Promise<string> {
  const [same] = matching(await listed(host, '/vnicprofiles'), profile?.$to ?? '');
  const byName = (reference?: Reference) => referenceTo(reference?.name ?? '');
  return (
    same?.id ?? profileFor(host, await clusterOf(host, machine), { profile: byName(profile), network: byName(network) })
  );
}

/** The addresses that the guest agent reports. It uses the guest's device names, so NICs are matched by MAC. */
export async function reportedAddresses(host: Host, vm: string): Promise<SeenAddress[]> {
  return (await subcollectionOf(host, 'vms', vm, 'reported_devices')).flatMap((device) =>
    findAll(device.xml, 'ips/ip/address').map(({ text }) => ({ address: text, mac: device.text('mac/address') })),
  );
}

/** The engine takes only ASCII here. Other letters become their code points, so that names stay distinct. */
export function engineName(name: string): string {
  const ascii = (letter: string) => (/\p{L}/u.test(letter) ? `u${letter.codePointAt(0)?.toString(16)}` : '-');
  return name.replace(/[^\w.-]/gu, ascii).slice(0, 50);
}

function connects({ profile, network }: Interface, nic: Nic): boolean {
  const agree = (wanted?: Reference, actual?: Reference) => !wanted || (!!actual && sameTarget(wanted, actual));
  return agree(profile, nic.profile) && agree(network, nic.network);
}

export const isNamedBy = (entry: Interface, nic: Nic) => engineName(entry.name) === nic.name;

const isRewired = ({ mac, model }: Interface, nic: Nic | undefined) =>
  (!!mac && mac !== nic?.mac) || (!!model && model !== nic?.model);

/**
 * Matches entries with NICs. A NIC from a template, or an imported one, has another name, so several tests are tried in
 * turn. One of `addedByHand` is not taken by an entry that would have to change it.
 */
export function pairUp(
  entries: readonly Interface[],
  nics: readonly Nic[],
  addedByHand: readonly Nic[] = [],
): Map<string, Nic> {
  const mayChange = (nic: Nic) => !addedByHand.some(({ id }) => id === nic.id);
  return pairBy(({ name }) => name, entries, nics, [
    isNamedBy,
    (entry, nic) => entry.mac === nic.mac,
    (entry, nic) => connects(entry, nic) && (mayChange(nic) || !isRewired(entry, nic)),
    (_, nic) => !nic.profile && mayChange(nic),
  ]);
}

function withNic(
  context: VmStepContext,
  vm: string,
  step: string,
  nic: Nic,
  unplug: boolean,
  work: (path: string) => Promise<unknown>,
) {
  const path = `/vms/${vm}/nics/${nic.id}`;
  return context.step(step, async () => {
    if (isRunning(await untilSteady(context, vm)) && unplug && nic.plugged)
      await change(context, 'PUT', path, { nic: { plugged: false } });
    await work(path);
  });
}

/** Clears the NIC's profile, so that the NIC and its MAC are kept while its network is replaced. */
export function disconnect(context: VmStepContext, vm: string, nic: Nic): Promise<void> {
  return withNic(context, vm, `disconnect ${nic.name}`, nic, false, (path) =>
    change(context, 'PUT', path, { nic: { vnic_profile: {} } }),
  );
}

/** Gives the NIC a locally administered address made from its id, and leaves it unplugged until its update. */
const withoutMac = ({ id }: Nic) => ({
  nic: { mac: { address: `02${id.slice(-10).replace(/../g, ':$&')}` }, plugged: false },
});

export function releaseMac(context: VmStepContext, vm: string, nic: Nic): Promise<void> {
  return withNic(context, vm, `release the MAC of ${nic.name}`, nic, true, (path) =>
    change(context, 'PUT', path, withoutMac(nic)),
  );
}

/** A kept VM holds on to a MAC from the pool, until the manifest gives that to another VM. */
async function takingMac(context: VmStepContext, mac: string | undefined, call: () => Promise<unknown>): Promise<void> {
  try {
    await call();
  } catch (error) {
    if (!mac || !(error instanceof Fault) || !/MAC Address .* in use/.test(error.detail)) throw error;
    const holders = await ownersOf(context, 'vms', 'nics', (one) => one.text('mac/address')?.toLowerCase() === mac);
    const kept = holders.find((vm) => vm.status === 'down' && keptAs(vm)?.mark.state === context.object.mark.state);
    const nic = kept && (await nicsOf(context, kept.id)).find((one) => one.mac === mac);
    if (!nic) throw error;
    await change(context, 'PUT', `/vms/${kept.id}/nics/${nic.id}`, withoutMac(nic));
    await call();
  }
}

/**
 * Adds and changes NICs, and removes those that only `former` specs name. With `'all'`, for a new VM, it removes the
 * template's other NICs too.
 */
export async function syncNics(
  context: VmStepContext,
  vm: string,
  cluster: Entity,
  wanted: readonly Interface[],
  former: readonly Interface[] | 'all',
  addedByHand: readonly Nic[] = [],
) {
  const nics = await nicsOf(context, vm);
  const pairs = pairUp([...wanted, ...(former === 'all' ? [] : former)], nics, addedByHand);
  const kept = wanted.map(({ name }) => pairs.get(name));
  for (const nic of former === 'all' ? nics : pairs.values()) {
    if (!kept.includes(nic))
      await withNic(context, vm, `remove ${nic.name}`, nic, true, (path) => remove(context, path));
  }
  for (const { name, mac } of wanted) {
    const holder = kept.find((nic) => nic && nic.mac === mac && nic !== pairs.get(name));
    if (holder) await releaseMac(context, vm, holder);
  }
  const current = kept.some(Boolean) ? await nicsOf(context, vm) : [];
  for (const entry of wanted) {
    const nic = current.find(({ id }) => id === pairs.get(entry.name)?.id);
    const { mac, model } = entry;
    const rewired = isRewired(entry, nic);
    if (nic?.plugged && !rewired && connects(entry, nic)) continue;
    const profile = await profileFor(context, cluster, entry);
    const step = `connect ${entry.name} (${profile})`;
    const fields = {
      name: engineName(entry.name),
      interface: model,
      mac: mac && { address: mac },
      vnic_profile: { id: profile },
    };
    if (nic) {
      await withNic(context, vm, step, nic, rewired, (path) =>
        takingMac(context, mac, () => change(context, 'PUT', path, { nic: { ...fields, plugged: true } })),
      );
    } else {
      await context.step(step, async () => {
        await untilSteady(context, vm);
        const body = { nic: { ...fields, interface: model ?? 'virtio' } };
        await takingMac(context, mac, () => change(context, 'POST', `/vms/${vm}/nics`, body));
      });
    }
  }
}
