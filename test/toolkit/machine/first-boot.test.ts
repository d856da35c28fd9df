import { spawnSync } from 'node:child_process';
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import * as z from 'zod';
import { sha256 } from '../../../fixtures/image-server.ts';
import { decode } from '../../../src/manifest/schema/decode.ts';
import type { Problem } from '../../../src/model/diagnostic.ts';
import { UNKNOWN, type ValueMap } from '../../../src/model/value.ts';
import { guestFields } from '../../../src/toolkit/machine/fields.ts';
import { planCloudInit, renderCloudInit, renderIgnition } from '../../../src/toolkit/machine/first-boot/documents.ts';
import { seedIso } from '../../../src/toolkit/machine/first-boot/iso.ts';
import { type Abilities, expandGuest } from '../../../src/toolkit/machine/plan.ts';

const KEY = 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPlaceholder ann';
const asCloudInitReads = (text = '') => parse(text, { version: '1.1' });

test('a map becomes cloud-config that YAML 1.1 reads back, whatever its key order', () => {
  const user_data = { timezone: 'no', bootcmd: ['on', '0644', null], ssh_authorized_keys: ['first'] };
  const network_config = { version: 2, ethernets: { a: { match: { macaddress: '52:54:00:12:34:56' } } } };
  const config = { user_data, network_config, hostname: 'web.example.org', user: 'ann', ssh_keys: [`${KEY}\n`] };
  const documents = renderCloudInit(config, 'vm');
  expect(documents.user_data).toMatch(/^#cloud-config\n/);
  expect(asCloudInitReads(documents.user_data)).toEqual({
    ...user_data,
    hostname: 'web',
    fqdn: 'web.example.org',
    user: { name: 'ann' },
    ssh_authorized_keys: ['first', KEY],
  });
  expect(asCloudInitReads(documents.network_config)).toEqual(network_config);
  const reversed = Object.fromEntries(Object.entries(user_data).reverse());
  expect(renderCloudInit({ ...config, user_data: reversed }, 'vm')).toEqual(documents);
});

test('text passes through, and the instance id follows the data unless it is given', () => {
  const user_data = '## template: jinja\n#cloud-config\nruncmd: [echo $HOME {{ v1.distro }}]';
  const documents = renderCloudInit({ user_data }, 'my_vm');
  expect(documents.user_data).toBe(user_data);
  const meta = asCloudInitReads(documents.meta_data);
  expect(meta['local-hostname']).toBe('my-vm');
  expect(renderCloudInit({ user_data: `${user_data}\n` }, 'my_vm').meta_data).not.toContain(meta['instance-id']);
  expect(asCloudInitReads(renderCloudInit({ meta_data: 'instance-id: mine' }, 'vm').meta_data)).toEqual({
    'instance-id': 'mine',
    'local-hostname': 'vm',
  });
  expect(renderIgnition('{ "ignition": {} }')).toBe('{ "ignition": {} }');
  expect(planCloudInit({ user_data: { runcmd: [UNKNOWN] } }, 'vm')).toBe(UNKNOWN);
});

test.skipIf(spawnSync('python3', ['-V']).error)("multipart data is read back by Python's mail parser", () => {
  const inner = renderCloudInit({ user_data: [{ content: '#!/bin/sh\necho größe\n' }] }, 'vm').user_data;
  const parts = [{ content: { packages: ['git'] } }, { content: inner }, { content: '--x\n', type: 'text/x-mine' }];
  const script = `import email, json, sys
message = email.message_from_string(sys.stdin.read())
print(json.dumps([[p.get_content_type(), p.get_payload(decode=True).decode()] for p in message.walk() if not p.is_multipart()]))`;
  const input = renderCloudInit({ user_data: parts, user: 'ann' }, 'vm').user_data;
  expect(JSON.parse(spawnSync('python3', ['-c', script], { input }).stdout.toString())).toEqual([
    ['text/cloud-config', '#cloud-config\npackages:\n  - git\n'],
    ['text/x-shellscript', '#!/bin/sh\necho größe\n'],
    ['text/x-mine', '--x\n'],
    ['text/cloud-config', '#cloud-config\nuser:\n  name: ann\n'],
  ]);
});

test('the seed disc stays the same byte for byte, since a change would rebuild every machine', () => {
  const config = { user_data: '#!/bin/sh\ntrue\n', user: 'ann', network_config: { version: 2 }, vendor_data: { a: 1 } };
  expect(sha256(seedIso(renderCloudInit(config, 'vm')))).toMatchInlineSnapshot(
    `"7131c0830279c6cd685792cdb217ed184ff680ae95bd2133f11881805b0df336"`,
  );
});

describe('at plan', () => {
  function plan(fields: ValueMap, abilities?: Abilities) {
    const problems: Problem[] = [];
    const report = (problem: Problem) => void problems.push(problem);
    const { value } = decode(z.strictObject(guestFields), fields, { what: 'vm', directory: '/project', report });
    const spec = expandGuest(value, { refuse: report, warn: report }, abilities);
    // As in Diagnostics, a problem that is reported twice counts once.
    const lines = problems.map(({ path, message, remedy }) => `${path.join('.')}: ${message}. ${remedy}`);
    return { spec, problems: [...new Set(lines)] };
  }

  test.each<[ValueMap, RegExp]>([
    [{ cloud_init: { user_data: 'packages: [git]' } }, /^cloud_init.user_data: cloud-init would ignore/],
    [{ cloud_init: { user_data: '#cloud-config\na: 1\n b: 2' } }, /not valid YAML.*line 2/],
    [{ cloud_init: { ssh_keys: ['~/.ssh/id_ed25519.pub'] } }, /^cloud_init.ssh_keys.0: .*not an SSH public key/],
    [{ ignition: 'variant: fcos\nversion: 1.5.0' }, /not JSON.*Butane/],
    [{ ignition: { ignition: { version: '3.4.0' } }, cloud_init: {} }, /cannot be used together/],
    [{ wait_for: 'cloudinit' }, /^wait_for: .*cloud_init/],
    [{ wait_for: { ip: { interface: 'back' } } }, /no interface "back". Choose from: front/],
    [{ wait_for: { http: 'web:8080/healthy' } }, /^wait_for.http: .*needs an http or https URL/],
    [{ wait_for: { command: { run: 'true', env: { 'a b': 'c' } } } }, /cannot name a variable/],
    [{ wait_for: { http: '"${{ self.ip }}:8080/x"' } }, /needs an http or https URL/],
    [{ wait_for: { http: 'http://localhost:8080/' } }, /localhost is not the guest.*self\.ip/],
    [{ wait_for: ['ip', { port: 22 }] }, /^wait_for.1: .*write a map/],
    [{ wait_for: ['ip', 'agent'] }, /no guest agent.*Add one/],
    [{ provision: [{ run: 'a', content: 'b' }] }, /^provision.0: .*exactly one of/],
    [{ provision: [{ content: 'b' }] }, /needs "to"/],
    [{ provision: [{ run: 'a', env: { 'A=B': 'c' } }] }, /cannot name a variable/],
  ])('%j is refused', (fields, message) => {
    const { problems } = plan(fields, { interfaces: [{ name: 'front' }], noAgent: 'Add one.' });
    expect(problems).toEqual([expect.stringMatching(message)]);
  });

  test('a machine without an interface can be provisioned only through a shell of the platform', () => {
    const fields = { provision: [{ run: 'true' }] };
    expect(plan(fields, { interfaces: [] }).problems).toEqual([expect.stringContaining('it has no interface')]);
    expect(plan(fields, { interfaces: [], shell: true }).problems).toEqual([]);
  });

  test("unknown values, and data for another reader, pass; a runner's path leaves the stored fields", () => {
    const provision = [UNKNOWN, { run: UNKNOWN }, { upload: 'files/app.conf', to: '/etc/app.conf' }];
    const cloud_init = { user_data: 'version: v1alpha1\nmachine: {}', ssh_keys: [UNKNOWN] };
    const { spec, problems } = plan({ cloud_init, wait_for: { port: UNKNOWN }, provision });
    expect(problems).toEqual([]);
    expect(spec.upload_paths).toEqual([null, null, '/project/files/app.conf']);
    expect(JSON.stringify(spec.provision)).not.toContain('/project');
  });
});
