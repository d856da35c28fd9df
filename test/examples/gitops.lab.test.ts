import { copyFileSync, existsSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { tinyGuest } from '../../fixtures/guests/tiny.ts';
import { pathWithVmctl } from '../../fixtures/labs/clients/lab.ts';
import { startLab } from '../../fixtures/labs/labs.ts';
import { inventory, virsh } from '../../fixtures/labs/libvirt/witness.ts';
import { tool } from '../../fixtures/labs/postgres/lab.ts';
import { type Environment, run, start } from '../../fixtures/process.ts';
import type { Project } from '../../fixtures/project.ts';
import { describeWithLab, newProject } from '../support/lab.ts';

const CANARY = 'canary-c0ffee-5150';
const STATE = 'state.db';

function filesUnder(folder: string): string[] {
  const paths = readdirSync(folder, { recursive: true, encoding: 'utf8' }).map((name) => join(folder, name));
  return paths.filter((path) => statSync(path).isFile());
}

/** Each job gets a fresh checkout and home, and only its artifacts outlive it. */
function pipeline(env: Environment) {
  const artifacts = newProject();
  const evidence: string[] = [];
  let edit = (manifest: string) => manifest;
  async function job<T>(work: (checkout: Project) => Promise<T>): Promise<T> {
    const checkout = newProject(env).copyExample('gitops');
    checkout.env = { ...checkout.env, HOME: checkout.path('..'), PATH: pathWithVmctl(checkout.path('..')) };
    checkout.write(edit(readFileSync(checkout.path('vmctl.yaml'), 'utf8')));
    const pass = (from: Project, to: Project) => {
      for (const name of [STATE, 'plan.vmctl', 'plan.md', 'drift.md']) {
        rmSync(to.path(name), { force: true });
        if (existsSync(from.path(name))) copyFileSync(from.path(name), to.path(name));
      }
    };
    pass(artifacts, checkout);
    const result = await work(checkout);
    evidence.push(
      JSON.stringify(result ?? ''),
      ...filesUnder(checkout.path('..')).map((path) => readFileSync(path, 'latin1')),
    );
    pass(checkout, artifacts);
    checkout.remove();
    return result;
  }
  return {
    job,
    evidence,
    ci: (step: string, more = {}) => job((it) => start(it.path('ci.sh'), [step], { ...it.env, ...more }).finished),
    read: (name: string) => readFileSync(artifacts.path(name), 'utf8'),
    commit(change: typeof edit) {
      edit = change;
    },
  };
}

await describeWithLab('libvirt', 'examples/gitops', (lab) => {
  const secrets = async () => ({
    ...lab.env,
    VMCTL_PASSPHRASE: 'the passphrase of a test',
    VMCTL_VAR_image: await tinyGuest(),
    VMCTL_VAR_join_token: CANARY,
  });

  test.each(['SQLite', 'PostgreSQL'])('plan, apply and drift on throwaway runners, with %s', async (store) => {
    const postgres = store === 'PostgreSQL' ? await startLab('postgres') : undefined;
    onTestFinished(() => postgres?.stop());
    const url = postgres?.env.VMCTL_STATE;
    const { ci, job, read, commit, evidence } = pipeline({
      ...(await secrets()),
      VMCTL_VAR_nodes: '1',
      VMCTL_STATE: url ?? STATE,
    });

    expect(await ci('plan')).toMatchObject({ status: 0 });
    expect(read('plan.md')).toContain('- create `node[0]`');
    commit((manifest) => manifest.replace('128MiB', '160MiB\n    ssh: { user: ops, bastion: jump.example.org }'));
    expect(await ci('apply', { VMCTL_VAR_join_token: undefined })).toMatchObject({ status: 0 });
    expect(await virsh(lab, 'dominfo', 'node-0')).toMatch(/Max memory: +131072 KiB/);
    expect(await ci('apply')).toMatchObject({ status: 1, stderr: expect.stringContaining('the saved plan is stale') });

    const hosts = parse(await job((it) => it.ok('inventory'))).all;
    expect(hosts.hosts['node-0']).toMatchObject({
      ansible_user: 'ops',
      ansible_ssh_common_args: '-o ProxyJump=jump.example.org',
    });
    expect(hosts.children.node).toEqual({ hosts: { 'node-0': {} } });
    expect(await virsh(lab, 'net-dhcp-leases', 'gitops')).toContain(`${hosts.hosts['node-0'].ansible_host}/24`);

    expect(await ci('drift')).toMatchObject({ status: 0 });
    await virsh(lab, 'autostart', 'node-0');
    expect(await ci('drift')).toMatchObject({ status: 2 });
    expect(read('drift.md')).toMatch(/Drift: 1 changed.*autostart: false → true/s);

    expect(await ci('plan', { VMCTL_VAR_nodes: '0' })).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('--deny data-loss'),
    });
    expect(read('plan.md')).toContain('Data loss (');
    expect(await ci('apply', { DENY: 'restart' })).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('--deny restart'),
    });
    expect(await virsh(lab, 'dominfo', 'node-0')).toMatch(/Max memory: +131072 KiB/);

    if (url) evidence.push(await run(tool('pg_dump'), [url]));
    await job((it) => it.destroy());
    expect(await inventory(lab)).toEqual([]);
    const decoded = evidence
      .flatMap((text) => text.match(/[\w+/]{24,}/g) ?? [])
      .map((word) => Buffer.from(word, 'base64').toString('latin1'));
    expect([...evidence, ...decoded].some((text) => text.includes(CANARY))).toBe(false);
  });

  test('re-imaging three nodes where the second fails leaves the third untouched', async () => {
    const project = newProject(await secrets()).copyExample('gitops');
    await project.apply();
    const identify = (name: string) => Promise.all(['domuuid', 'domid'].map((command) => virsh(lab, command, name)));
    const [first, third] = [await identify('node-0'), await identify('node-2')];
    // The host cannot give the second node this much memory, so it does not start.
    const manifest = readFileSync(project.path('vmctl.yaml'), 'utf8').replace('base-1', 'base-2');
    project.write(manifest.replace('128MiB', `\${{ ["128MiB", "4000TiB", "128MiB"][index] }}`));
    expect((await project.run('apply', '--auto-approve')).stderr).toContain('node[1]: create failed');
    expect(await identify('node-0')).not.toEqual(first);
    expect(await identify('node-2')).toEqual(third);
    expect(await project.statuses()).toMatchObject({ 'node[0]': 'ready', 'node[2]': 'ready' });
    await project.destroy();
    expect(await inventory(lab)).toEqual([]);
  });
});
