import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import type { RunningLab } from '../../../../fixtures/labs/labs.ts';
import { inventory, sdk } from '../../../../fixtures/labs/openstack/sdk.ts';
import { cloudEntry, newTenant, withCloudEntry } from '../../../../fixtures/labs/openstack/tenants.ts';
import { run } from '../../../../fixtures/process.ts';
import { newProject } from '../../../support/lab.ts';
import { converge, failure, NETWORK, projectWith, proxied } from '../support.ts';

const { net } = NETWORK;
const GROUP = { kind: 'openstack.server_group', name: 'group', policy: 'affinity' };

export function connecting(base: RunningLab) {
  test('a password in secure.yaml, OS_* alone, a token and an application credential all reach the same project', async () => {
    const lab = await newTenant(base);
    const { password = '', ...auth } = cloudEntry(lab).auth;
    const project = projectWith(withCloudEntry(lab, { auth }), { net });
    const start = project.env;
    expect(await failure(project, 'plan')).toMatch(/lacks password/);
    project.write({ clouds: { lab: { auth: { password } } } }, 'secrets.yaml');
    project.env = { ...start, OS_CLIENT_SECURE_FILE: project.path('secrets.yaml') };
    await project.apply();

    const user = await sdk<string>(lab, 'session.get_user_id');
    const credential = (name: string, where: RunningLab) =>
      sdk(where, 'identity.create_application_credential', user, name);
    const using = ({ id, secret }: Record<string, unknown>) => ({
      OS_AUTH_TYPE: 'v3applicationcredential',
      OS_APPLICATION_CREDENTIAL_ID: String(id),
      OS_APPLICATION_CREDENTIAL_SECRET: String(secret),
    });
    const logIn = (variables: object) => {
      project.env = { ...start, OS_CLOUD: '', OS_AUTH_URL: auth.auth_url?.replace('/v3', ''), ...variables };
      return project;
    };
    const scope = { OS_PROJECT_NAME: auth.project_name, OS_INTERFACE: 'internal' };
    const ours = using(await credential(lab.projectId, lab));
    for (const variables of [
      { ...scope, OS_USERNAME: auth.username, OS_PASSWORD: password },
      { ...scope, OS_TOKEN: await sdk<string>(lab, 'session.get_token') },
      ours,
    ]) {
      expect(await logIn(variables).actions()).toEqual([]);
    }
    await logIn(ours).apply();
    const theirs = using(await credential(`not ${lab.projectId}`, base));
    expect(await failure(logIn(theirs), 'plan')).toMatch(/it is in the project \w+, but these credentials/);
    const refused = await failure(
      logIn({ ...scope, OS_USERNAME: auth.username, OS_PASSWORD: 'not-the-password' }),
      'plan',
    );
    expect(refused).toMatch(/Keystone answered 401/);
    expect(await failure(logIn({ ...ours, OS_INTERFACE: 'admin' }), 'plan')).toMatch(/Neutron has no admin endpoint/);
    expect(await failure(logIn({ ...ours, OS_REGION_NAME: 'RegionOen' }), 'plan')).toMatch(/Did you mean "RegionOne"/);
    expect(readFileSync(project.path('.vmctl', 'default.db'), 'latin1')).not.toContain(password);
  });

  test('TLS is verified, against cacert if it is given', async () => {
    const project = newProject().write({ resources: { net } });
    const [cert, key] = [project.path('cert.pem'), project.path('key.pem')];
    await run('openssl', [
      ...['req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:prime256v1', '-nodes', '-subj', '/CN=lab'],
      ...['-addext', 'subjectAltName=IP:127.0.0.1', '-out', cert, '-keyout', key],
    ]);
    const keystone = await proxied(base, 'identity', {
      cert: readFileSync(cert, 'utf8'),
      key: readFileSync(key, 'utf8'),
    });
    project.env = { ...project.env, ...keystone.lab.env };
    expect(await failure(project, 'plan')).toMatch(/self.signed certificate/);
    expect(keystone.lines).toEqual([]);
    project.env = { ...project.env, OS_CACERT: cert };
    expect(await project.actions()).toEqual(['create net']);
  });

  test('a create that is throttled or meets a stale token is sent again, and one that fails with 500 is not', async () => {
    const lab = await newTenant(base);
    const keystone = await proxied(lab, 'identity');
    const neutron = await proxied(keystone.lab, 'network');
    const faults = [429, 503, 401].map((status) => ({ status, headers: { 'retry-after': '1' } }));
    const sentAt: number[] = [];
    neutron.intercept = ({ line }) => (line.startsWith('POST') && sentAt.push(Date.now()) ? faults.shift() : undefined);
    const project = projectWith(neutron.lab, { net }, { settle_time: '1s' });
    keystone.lines.length = 0;
    await project.apply();
    expect(sentAt).toHaveLength(4);
    expect(Number(sentAt[2]) - Number(sentAt[0])).toBeGreaterThanOrEqual(1990);
    expect(keystone.lines).toHaveLength(2);

    neutron.lines.length = 0;
    neutron.intercept = ({ line }) => (line.startsWith('POST') ? { status: 500 } : undefined);
    expect(await failure(project, 'apply', '--auto-approve', '--replace', 'net')).toMatch(/Neutron answered 500/);
    expect(neutron.lines.filter((line) => line.startsWith('POST'))).toHaveLength(1);
    expect(await project.statuses()).toEqual({ net: 'pending' });
    neutron.intercept = () => undefined;
    await converge(project);
    expect(await inventory(lab, 'network')).toEqual(['network net']);

    neutron.intercept = () => ({ status: 404, body: '<html>no such route</html>' });
    expect(await failure(project, 'plan')).toMatch(/404: no such route/);
  });

  test("Nova's microversion is the highest that both sides know", async () => {
    const nova = await proxied(await newTenant(base), 'compute');
    const project = projectWith(nova.lab, { group: GROUP });
    const asked = new Set<unknown>();
    const offer = (version: string) => {
      asked.clear();
      nova.intercept = async ({ line, request, forward }) => {
        if (line !== 'GET /v2.1/') return void asked.add(request.headers['openstack-api-version']);
        const reply = await forward();
        return { ...reply, body: reply.body.toString().replace(/"version": "2\.\d+"/, `"version": "${version}"`) };
      };
    };
    for (const [offered, used] of [
      ['2.100', '2.79'],
      ['2.72', '2.72'],
    ] as const) {
      offer(offered);
      await project.apply();
      expect([...asked]).toEqual([`compute ${used}`]);
    }
    offer('2.60');
    expect(await failure(project, 'plan')).toMatch(/Nova offers microversions 2.1 to 2.60/);
  });
}
