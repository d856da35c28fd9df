/** Every manifest that the repository shows passes both `validate` and the schema for editors. */
import { readdirSync, readFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { Ajv } from 'ajv';
import { expect, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { REPOSITORY } from '../../fixtures/project.ts';
import { manifestSchema } from '../../src/cli/explain/json-schema.ts';
import { DRIVERS } from '../../src/drivers/index.ts';
import { loadProject } from '../../src/engine/desired/project.ts';
import { validate } from '../../src/engine/plan/plan.ts';
import { diskFiles } from '../../src/manifest/project-files.ts';
import { mistakes } from './support.ts';

const schema = manifestSchema(await Promise.all(DRIVERS.map(({ load }) => load())));
const check = new Ajv({ strictTypes: false, code: { optimize: false }, inlineRefs: false }).compile(
  JSON.parse(JSON.stringify(schema)),
);
const read = (path: string) => readFileSync(join(REPOSITORY, path), 'utf8');
const under = (folder: string) =>
  readdirSync(join(REPOSITORY, folder), { recursive: true, encoding: 'utf8' }).map((name) => join(folder, name));

const editorComplaints = (text: string) =>
  parseAllDocuments(text, { merge: true }).flatMap((document) =>
    check(document.toJS())
      ? []
      : (check.errors ?? []).map(
          ({ instancePath, message, params }) => `${instancePath} ${message} ${JSON.stringify(params)}`,
        ),
  );

const manifests = under('examples').filter((path) => /(^|\.)vmctl\.ya?ml$/.test(basename(path)));
const folders = [...new Set(manifests.map(dirname))];

test.each(manifests)('an editor accepts %s', (path) => expect(editorComplaints(read(path))).toEqual([]));

test.each(folders.filter((folder) => !folders.some((outer) => folder.startsWith(`${outer}/`))))(
  '%s is valid',
  async (folder) => {
    const source = { directory: join(REPOSITORY, folder), stack: 'default', files: diskFiles, variables: {} };
    expect(validate(await loadProject(source, DRIVERS)).size).toBeGreaterThan(0);
  },
);

for (const page of ['README.md', ...under('docs').filter((path) => path.endsWith('.md'))]) {
  const blocks = [...read(page).matchAll(/^( *)```yaml\n(.*?)^\1```/gms)].map(([, indent, text]) =>
    text.replace(new RegExp(`^${indent}`, 'gm'), ''),
  );
  // A block whose first line is "# path" is that file, for the other blocks of its page.
  const files = Object.fromEntries(
    blocks.flatMap((text) => (/^# \S+\.\w+\n/.test(text) ? [[text.slice(2, text.indexOf('\n')), text]] : [])),
  );
  for (const [at, text] of blocks.entries()) {
    if (!/^resources:/m.test(text)) continue;
    test(`block ${at + 1} of ${page} is valid`, async () => {
      // Files that a page only names are replaced by an empty cloud-config.
      const named = [...text.matchAll(/\b(?:(?:file|template)\(["']|var_files: \[)([^"'\]]+)/g)].map(([, name]) => [
        join(name),
        '#cloud-config\n',
      ]);
      const stack = /^stacks:\n +(\w+)/m.exec(text)?.[1];
      expect(
        await mistakes(text, { stack, files: { ...Object.fromEntries(named), ...files, 'vmctl.yaml': text } }),
      ).toEqual([]);
      expect(editorComplaints(text)).toEqual([]);
    });
  }
}

const domain = (fields: string) => `resources: { vm: { kind: libvirt.domain, ${fields} } }`;

test.each([
  'name: 22.10, running: Yes, memory: 1 gib, vcpus: "2"',
  'name: a, vcpus: "${{ 1 }}", disks: "${{ [] }}", interfaces: ["${{ null }}"], lifecycle: { protect: "${{ true }}" }',
  'name: a, memory: null',
  'lookup: { id: x }',
])('an editor accepts %s', (fields) => expect(editorComplaints(domain(fields))).toEqual([]));

test.each([
  ['name: a, vcpu: 2', 'vcpu'],
  ['name: a, memory: 8192', '/memory'],
  ['name: a, running: maybe', '/running'],
  ['name: a, disks: [{ sise: 1G }]', 'sise'],
  ['name: a, lifecycle: { protekt: true }', 'protekt'],
  ['vcpus: 1', "'name'"],
])('an editor refuses %s', (fields, culprit) => expect(editorComplaints(domain(fields)).join()).toContain(culprit));
