import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect } from 'vitest';
import { conformance } from '../support/conformance.ts';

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
      fields: { path: `${path}2` },
      action: 'replace',
      impact: 'none',
      async verify() {
        await holds('één\n', 0o600, `${path}2`)();
        expect(existsSync(path)).toBe(false);
      },
    },
  ],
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
