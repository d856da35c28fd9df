/** Samples whose subject holds other objects, which a rename must detach. They are for changes of course only. */
import { expect } from 'vitest';
import { query } from '../../../fixtures/labs/lxd/witness.ts';
import type { Sample } from '../../support/conformance.ts';
import { boxMarker, holds, runs, shows, update } from './samples.ts';

const renamed = (need, name, impact, verify) => ({
  ...update(`a renamed ${need}`, {}, impact, verify({ [need]: name })),
  needs: { [need]: { name } },
});

const isAttached =
  ({ profile = 'small', network = 'net0', volume = 'data' }) =>
  async (lab) => {
    const { ephemeral, profiles, devices } = await query(lab, 'instances/box');
    expect({ ephemeral, profiles, devices }).toEqual({
      ephemeral: true,
      profiles: [profile],
      devices: {
        eth0: { type: 'nic', network },
        data: { type: 'disk', path: '/mnt', pool: 'default', source: volume },
      },
    });
    await holds('grep -c " /mnt " /proc/mounts; ip -4 address show eth0 | grep -c inet', '1\n1')(lab);
  };

const hasAcl = ({ acl = 'open' }) => shows('networks/net0', { config: { 'security.acls': acl } });

const hasDevices = ({ network = 'net0', volume = 'data' }) =>
  shows('profiles/small', { devices: { eth0: { network }, data: { source: volume } } });

const addresses = { 'ipv4.address': '10.41.0.1/24', 'ipv6.address': 'none' };
const network = { kind: 'lxd.network', name: 'net0', config: addresses };
const volume = { kind: 'lxd.volume', name: 'data' };
const devices = {
  eth0: { type: 'nic', network: '${{ network }}' },
  data: { type: 'disk', path: '/mnt', source: '${{ volume }}' },
};

export const attachedSamples: Sample[] = [
  {
    kind: 'lxd.instance',
    title: 'an ephemeral instance with attachments',
    needs: {
      network,
      volume,
      profile: { kind: 'lxd.profile', name: 'small', devices: { root: { type: 'disk', path: '/', pool: 'default' } } },
    },
    fields: { name: 'box', image: 'busybox', ephemeral: true, profiles: ['${{ profile }}'], devices, wait_for: 'ip' },
    verify: isAttached({}),
    edits: [
      renamed('profile', 'tiny', 'restart', isAttached),
      renamed('network', 'net1', 'restart', isAttached),
      renamed('volume', 'data2', 'live', isAttached),
    ],
    marker: boxMarker,
    sampledChanges: ['a renamed profile'],
    vanish: runs('delete --force box'),
  },
  {
    kind: 'lxd.profile',
    title: 'a profile with attachments',
    needs: { network, volume },
    fields: { name: 'small', devices },
    verify: hasDevices({}),
    edits: [renamed('network', 'net1', 'live', hasDevices), renamed('volume', 'data2', 'live', hasDevices)],
    sampledChanges: ['a renamed volume'],
    vanish: runs('profile delete small'),
  },
  {
    kind: 'lxd.network',
    title: 'a network with an ACL',
    needs: { acl: { kind: 'lxd.network_acl', name: 'open' } },
    fields: { name: 'net0', config: { ...addresses, 'security.acls': '${{ acl.name }}' } },
    verify: hasAcl({}),
    edits: [{ ...renamed('acl', 'wide', 'live', hasAcl), third: renamed('acl', 'third', 'live', hasAcl) }],
    vanish: runs('network delete net0'),
  },
];
