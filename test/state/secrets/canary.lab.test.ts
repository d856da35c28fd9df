import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { inventory } from '../../../fixtures/labs/libvirt/witness.ts';
import { administer } from '../../../fixtures/labs/postgres/lab.ts';
import { describeWithLabs, newProject } from '../../support/lab.ts';
import { ref } from '../../support/model.ts';
import { bytesUnder, newCanary, tracesOf } from '../canary.ts';

const token = ref('vars.token');
const vm = {
  kind: 'libvirt.domain',
  name: 'vm',
  memory: '64MiB',
  running: false,
  cloud_init: { user_data: `#cloud-config\nruncmd: [join ${token}]\npassword: ${ref('root.value')}\n` },
  lifecycle: { replace_on: [token] },
};
const echo = ['sh', '-c', 'echo "$T"; echo "key=$T" | base64 -w0 >&2'];
const resources = {
  pool: { kind: 'libvirt.pool', name: 'default' },
  root: { kind: 'local.password' },
  vm,
  // Its id is a path that holds its name.
  named: { kind: 'libvirt.volume', name: `${token}.img`, pool: ref('pool'), size: '1MiB' },
  chatty: { kind: 'local.command', environment: { T: token }, create: echo, destroy: echo },
};
const manifest = (more = {}) => ({
  variables: { token: { sensitive: true } },
  resources: { ...resources, ...more },
  outputs: { root: ref('root.value'), path: ref('named.id'), said: ref('chatty.stdout') },
});

await describeWithLabs(['libvirt', 'postgres'], 'canaries', (libvirt, postgres) => {
  test.each(['SQLite', 'PostgreSQL'])(
    'reach the host, and no state, backup, plan file or output: %s',
    async (store) => {
      const [canary, passphrase, shared] = [newCanary(), newCanary(), store === 'PostgreSQL'];
      const project = newProject({ ...libvirt.env, ...(shared && postgres.env), VMCTL_VAR_token: canary });
      let printed = '';
      const vmctl = async (status: number, ...args: string[]) => {
        const { stdout, stderr, ...ended } = await project.run(...args);
        printed += stdout + stderr;
        expect(ended, stdout + stderr).toEqual({ status });
        return stdout + stderr;
      };
      project.write(manifest());
      if (shared) {
        expect(await vmctl(1, 'apply', '--auto-approve')).toContain('requires VMCTL_PASSPHRASE');
        expect(await inventory(libvirt)).toEqual([]);
        project.env = { ...project.env, VMCTL_PASSPHRASE: passphrase };
        await vmctl(0, 'plan', '--out', 'reviewed.plan', '--markdown');
        await vmctl(0, 'apply', 'reviewed.plan', '--json');
      } else await vmctl(0, 'apply', '--auto-approve', '--verbose');

      const password = (await project.ok('output', 'root')).trim();
      const images = bytesUnder(join(libvirt.directory, 'lib', 'images'));
      for (const secret of [canary, password]) expect(images).toContain(secret);
      expect(await project.actions()).toEqual([]);

      // libvirt quotes the path that it cannot make.
      project.write(manifest({ broken: { kind: 'libvirt.pool', name: 'broken', path: `/proc/${token}` } }));
      expect(await vmctl(1, 'apply', '--auto-approve')).toMatch(/libvirt: .*\/proc\/\(sensitive\)/);
      await vmctl(0, 'plan', '--json', '--replace', 'vm');

      project.env = { ...project.env, VMCTL_VAR_token: undefined };
      const shown = (await project.list()).map(({ address }) => ['state', 'show', address]);
      const reports = [['state', 'list'], ['history', '--json'], ['output'], ['state', 'backup', 'saved.db'], ...shown];
      await Promise.all(reports.map((args) => vmctl(0, ...args)));
      const kept = bytesUnder(project.path('..'));
      await vmctl(0, 'destroy', '--auto-approve', '--verbose');
      expect(await inventory(libvirt)).toEqual([]);

      if (shared) await administer(postgres.directory, 'CHECKPOINT');
      const server = ['base', 'pg_wal'].map((name) => join(postgres.directory, 'data', name));
      const stored = shared
        ? [...server.map((path) => bytesUnder(path)), readFileSync(join(postgres.directory, 'log'), 'latin1')]
        : [];
      const places = [printed, kept, bytesUnder(project.path('..')), ...stored];
      // Addresses are not sealed, which shows that the search can see the state.
      expect((stored[0] ?? kept).includes('chatty')).toBe(true);
      for (const secret of [canary, password, passphrase, new URL(postgres.env.VMCTL_STATE ?? '').password])
        expect(places.flatMap((text) => tracesOf(secret, text))).toEqual([]);
    },
  );
});
