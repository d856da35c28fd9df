import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect } from 'vitest';
import { openStore } from '../../../src/state/open.ts';
import { conformance } from '../../support/conformance.ts';

const directory = mkdtempSync(join(tmpdir(), 'vmctl-local-'));
const lab = { directory, env: {}, stop: async () => {} };
const platform = { inventory: async () => readdirSync(directory).sort(), crashSample: 8 };
const path = join(directory, 'hosts ü.ini');
afterAll(() => rmSync(directory, { recursive: true }));

const holds =
  (content, mode, at = path) =>
  async () =>
    expect([readFileSync(at, 'utf8'), statSync(at).mode & 0o777]).toEqual([content, mode]);

conformance(lab, platform, {
  kind: 'local.file',
  fields: { path, content: 'één\n' },
  verify: holds('één\n', 0o600),
  edits: [
    { title: 'content', fields: { content: '' }, action: 'update', impact: 'none', verify: holds('', 0o600) },
    { title: 'mode', fields: { mode: 644 }, action: 'update', impact: 'none', verify: holds('één\n', 0o644) },
    {
      title: 'path',
      createBeforeDestroy: true,
      fields: { path: `${path}2` },
      action: 'replace',
      impact: 'none',
      async verify() {
        await holds('één\n', 0o600, `${path}2`)();
        expect(existsSync(path)).toBe(false);
      },
    },
  ],
  sampledChanges: ['create', 'content', 'path', 'path with create_before_destroy', 'delete'],
  drift: async () => writeFileSync(path, 'edited'),
  vanish: async () => rmSync(path),
  async namesake() {
    writeFileSync(path, 'mine');
    return async () => {
      expect(readFileSync(path, 'utf8')).toBe('mine');
      rmSync(path);
    };
  },
});

/** A generated value or a finished command exists only as a note in its record, so only there can it be lost. */
async function loseNotes(_lab, _id, project) {
  const store = await openStore({ directory: project.directory, stack: 'default' });
  const state = await store.lock({ command: 'test', timeoutMs: 0, signal: new AbortController().signal });
  const subject = (await state.read()).objects.filter(({ address }) => address === 'subject');
  await state.commit({ put: subject.map((object) => ({ ...object, notes: {} })) });
  await state.release();
}

const hasAttribute = (attribute, shape) => async (_lab, id, project) => {
  const { objects } = await (await openStore({ directory: project.directory, stack: 'default' })).read();
  expect(objects).toMatchObject([{ id, attributes: { [attribute]: expect.stringMatching(shape) } }]);
};

for (const [kind, attribute, shape, impact, fields, edited] of [
  ['local.random', 'hex', /^[\da-f]{16}$/, 'none', { bytes: 2 }, /^[\da-f]{4}$/],
  ['local.password', 'value', /^\w{24}$/, 'data-loss', { length: 9 }, /^\w{9}$/],
  ['local.ssh_key', 'public_key', /^ssh-ed25519 \S+$/, 'data-loss', { type: 'ecdsa' }, /^ecdsa-sha2-nistp256 /],
] as const) {
  conformance(lab, platform, {
    kind,
    fields: {},
    verify: hasAttribute(attribute, shape),
    edits: [
      { title: Object.keys(fields).join(), fields, action: 'replace', impact, verify: hasAttribute(attribute, edited) },
    ],
    sampledChanges: ['create', 'delete'],
    vanish: loseNotes,
  });
}

const marks = (name) => async () => expect(readdirSync(directory)).toEqual([name]);
const shell = (script) => ['sh', '-c', script];

conformance(lab, platform, {
  kind: 'local.command',
  fields: { directory, create: shell('touch $NAME'), destroy: shell('rm -f $NAME'), environment: { NAME: 'one' } },
  verify: marks('one'),
  edits: [
    {
      title: 'destroy',
      fields: { destroy: ['rm', '-f', 'one'] },
      action: 'update',
      impact: 'none',
      verify: marks('one'),
    },
    {
      title: 'environment',
      fields: { environment: { NAME: 'two' } },
      action: 'replace',
      impact: 'none',
      verify: marks('two'),
    },
  ],
  sampledChanges: ['create', 'environment', 'delete'],
  async vanish(...args) {
    rmSync(join(directory, 'one'));
    await loseNotes(...args);
  },
});
