import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { REPOSITORY } from '../../fixtures/project.ts';
import { GENERATED_FOLDERS, generatedFiles } from '../../src/cli/explain/files.ts';
import { DRIVERS } from '../../src/drivers/index.ts';
import { newProject } from '../support/lab.ts';

const drivers = await Promise.all(DRIVERS.map(({ load }) => load()));

test('schemas/ and docs/reference/ are fresh (if not: npm run generate)', () => {
  const wanted = generatedFiles(drivers);
  const paths = GENERATED_FOLDERS.flatMap((folder) =>
    readdirSync(join(REPOSITORY, folder)).map((name) => `${folder}/${name}`),
  );
  expect(paths.sort()).toEqual(Object.keys(wanted).sort());
  expect(paths.filter((path) => readFileSync(join(REPOSITORY, path), 'utf8') !== wanted[path])).toEqual([]);
});

test('explain prints a kind, a field and a function, and corrects a typo', async () => {
  const project = newProject();
  expect(await project.ok('explain', 'local.password')).toMatch(
    /length {2}\(whole number; default: 24; change: replace\)[\s\S]*Attributes[\s\S]*hash/,
  );
  const field = await project.ok('explain', 'libvirt.domain.disks');
  expect([field.includes('disks[].size'), field.includes('vcpus')]).toEqual([true, false]);
  expect(await project.ok('explain', 'cidrhost')).toContain('cidrhost("10.0.0.0/23", 300) → "10.0.1.44"');
  expect(await project.run('explain', 'libvirt.domian')).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('Did you mean "libvirt.domain"?'),
  });
});

test('graph gives each edge its reason, in DOT and in Mermaid, with keys as text', async () => {
  const project = newProject().write({
    resources: {
      old: { kind: 'libvirt.pool', lookup: { name: 'old' } },
      disk: { kind: 'libvirt.volume', name: 'disk', pool: '${{ old }}', size: '1GiB' },
      id: { kind: 'local.random', for_each: ['a"<b>'], depends_on: ['disk'] },
    },
  });
  const dot = await project.ok('graph');
  expect(dot).toContain('"old" [label="old\\nlibvirt.pool lookup"];');
  expect(dot).toContain('"disk" -> "old" [label="reference in pool"];');
  expect(dot).toContain(String.raw`"id[\"a\\\"<b>\"]" -> "disk" [label="depends_on"];`);
  expect(await project.ok('graph', '--format', 'mermaid')).toBe(`flowchart RL
  n0["disk<br>libvirt.volume"]
  n1["id[#34;a#92;#34;#60;b#62;#34;]<br>local.random"]
  n2["old<br>libvirt.pool lookup"]
  n0 -->|"reference in pool"| n2
  n1 -->|"depends_on"| n0
`);
});
