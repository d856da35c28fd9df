import { afterEach, expect, test, vi } from 'vitest';
import { loginRequest } from '../../../src/drivers/openstack/api/keystone.ts';
import { locate, resolveOptions } from '../../../src/drivers/openstack/api/settings.ts';
import { newProject } from '../../support/lab.ts';

const CLOUDS = `
clouds:
  one: &one
    auth: { auth_url: "http://127.0.0.1:1/v2.0", username: ann, password: 007, tenant_name: first }
    regions: [north, { name: south, values: { interface: internalURL } }]
  two:
    <<: *one
    auth: { auth_url: "http://127.0.0.1:2/identity/", username: bob, project_id: abc }
`;

function given(variables: Record<string, string>, clouds = CLOUDS) {
  const files = newProject().write(clouds, 'clouds.yaml').write('clouds: {}', 'secure.yaml');
  for (const name of Object.keys(process.env)) if (name.startsWith('OS_')) vi.stubEnv(name, undefined);
  const paths = { OS_CLIENT_CONFIG_FILE: files.path('clouds.yaml'), OS_CLIENT_SECURE_FILE: files.path('secure.yaml') };
  for (const [name, value] of Object.entries({ ...paths, ...variables })) vi.stubEnv(name, value);
}

afterEach(() => vi.unstubAllEnvs());

test('an entry is read with its old spellings, its anchors, and its password as text', () => {
  given({ OS_CLOUD: 'one' });
  expect(resolveOptions({})).toMatchObject({
    auth_url: 'http://127.0.0.1:1/v3',
    password: '007',
    project_name: 'first',
    region_name: 'north',
  });
  expect(resolveOptions({ cloud: 'two', region_name: 'south' })).toMatchObject({
    auth_url: 'http://127.0.0.1:2/identity/v3',
    interface: 'internal',
  });
});

test('OS_* overrides the cloud that OS_CLOUD names, but only fills the gaps of one that the manifest names', () => {
  given({ OS_CLOUD: 'two', OS_PROJECT_NAME: 'other', OS_PASSWORD: 'from-outside' });
  expect(loginRequest(resolveOptions({}))).toMatchObject({ auth: { scope: { project: { name: 'other' } } } });
  expect(loginRequest(resolveOptions({ cloud: 'two' }))).toMatchObject({
    auth: {
      identity: { password: { user: { name: 'bob', password: 'from-outside' } } },
      scope: { project: { id: 'abc' } },
    },
  });
});

test("one cloud's password is never sent to another", () => {
  given({ OS_AUTH_URL: 'http://127.0.0.1:1', OS_PASSWORD: 'from-outside' });
  expect(resolveOptions({ cloud: 'two' }).password).toBeUndefined();
  for (const variables of [{ OS_CLOUD: 'one' }, { OS_CLOUD: 'one', OS_PASSWORD: 'from-outside' }]) {
    given(variables as Record<string, string>);
    expect(resolveOptions({ auth_url: 'http://127.0.0.1:3' }).password).toBeUndefined();
  }
});

test('what is remembered holds no credential, and leads back to the same place', () => {
  given({ OS_CLOUD: 'one' });
  const { endpoint, remember } = locate({});
  expect(remember).toEqual({ auth_url: 'http://127.0.0.1:1/v3', project_name: 'first', region_name: 'north' });
  expect(locate(remember).endpoint).toBe(endpoint);
  expect(resolveOptions(remember).password).toBe('007');
});

test('mistakes are named with their place, and without the line that may hold a password', () => {
  given({});
  expect(() => resolveOptions({})).toThrow('no OpenStack cloud is configured');
  expect(() => resolveOptions({ cloud: 'oen' })).toThrow(expect.objectContaining({ remedy: 'Did you mean "one"?' }));
  expect(() => resolveOptions({ auth_url: 'keystone:5000' })).toThrow('not a plain http or https URL');
  given({ OS_CLOUD: 'one' }, 'clouds:\n  one:\n    password: a: secret\n');
  expect(() => resolveOptions({})).toThrow(/^\S+clouds\.yaml:3 is not valid YAML$/);
});
