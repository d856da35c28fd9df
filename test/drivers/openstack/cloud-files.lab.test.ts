import { expect, onTestFinished, test, vi } from 'vitest';
import { run } from '../../../fixtures/process.ts';
import { OpenStackClient } from '../../../src/drivers/openstack/api/client.ts';
import { describeWithLab, newProject } from '../../support/lab.ts';
import { mockCloud } from './mock-cloud.ts';

const CALL_NEUTRON = `
import openstack, sys
for name in sys.argv[1:]:
    openstack.connect(cloud=name).network.get('/networks')
`;

/** Entries of clouds.yaml, each with the endpoint that it leads to. */
const entries = (origin: string) => [
  ['neutron/north/public', { region_name: 'north' }],
  ['neutron/north/internal', { region_name: 'north', network_interface: 'internal' }],
  ['neutron/north/public', { region_name: 'north', interface: 'internal', network_endpoint_type: 'publicURL' }],
  ['neutron/north/public', { region_name: 'north', compute_interface: 'internal' }],
  ['neutron/north/internal', { region_name: 'north', endpoint_type: 'internalURL' }],
  ['neutron/north/internal', { region_name: 'north', interface: ['admin', 'internal', 'public'] }],
  ['neutron/south/public', { region_name: 'north', network_region_name: 'south' }],
  ['neutron/south/public', { region_name: 'south,north' }],
  ['neutron/south/public', { region_name: 'north', regions: ['south', 'north'] }],
  ['neutron/south/internal', { profile: 'shared' }],
  ['second/north/public', { region_name: 'north', network_service_name: 'second' }],
  ['custom/north/public', { region_name: 'north', network_service_type: 'sdn' }],
  ['old', { region_name: 'north', network_endpoint: `${origin}/old` }],
  ['north/p', { region_name: 'north', network_endpoint_override: `${origin}/{region_name}/%(project_id)s` }],
];

await describeWithLab('clients', 'clouds.yaml', () => {
  test('leads vmctl to the Keystone and the Neutron that it leads openstacksdk to', async () => {
    const cloud = await mockCloud();
    const auth = { username: 'ann', password: 'not-a-password', project_id: 'p', user_domain_id: 'default' };
    const common = { auth_type: 'v3password', auth: { ...auth, auth_url: `${cloud.origin}/{region_name}/v3` } };
    const cases = entries(cloud.origin);
    const clouds = Object.fromEntries(cases.map(([, entry], at) => [`c${at}`, { ...common, ...entry }]));
    const shared = { regions: [{ name: 'south', values: { interface: 'internal' } }] };
    const home = newProject()
      .write({ clouds }, 'openstack/clouds.yaml')
      .write({ clouds: {} }, 'openstack/secure.yaml')
      .write({ 'public-clouds': { shared } }, 'openstack/clouds-public.yaml');
    onTestFinished(() => void vi.unstubAllEnvs());
    for (const name of Object.keys(process.env)) if (/^OS_|_proxy$/i.test(name)) vi.stubEnv(name, undefined);
    vi.stubEnv('XDG_CONFIG_HOME', home.directory);
    const calls = () =>
      cloud.lines
        .splice(0)
        .filter((line) => /\/(tokens|networks)$/.test(line))
        .map((line) => line.replace('/v2.0', ''));

    await run('/usr/bin/python3', ['-c', CALL_NEUTRON, ...Object.keys(clouds)]);
    const theirs = calls();
    expect(theirs.filter((line) => line.startsWith('GET'))).toEqual(cases.map(([path]) => `GET /${path}/networks`));
    for (const name of Object.keys(clouds)) {
      const client = await OpenStackClient.connect({ cloud: name }, new AbortController().signal, expect.unreachable);
      await client.call('Neutron', 'GET', 'networks').finally(() => client.close());
    }
    expect(calls()).toEqual(theirs);
  });
});
