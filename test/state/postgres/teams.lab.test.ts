/** Several projects and runners on one real PostgreSQL. */
import { existsSync, readFileSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { actionContext } from '../../../fixtures/action-context.ts';
import { inventory, virsh } from '../../../fixtures/labs/libvirt/witness.ts';
import { run } from '../../../fixtures/process.ts';
import { handOverRecords } from '../../../src/engine/index.ts';
import { openStore } from '../../../src/state/open.ts';
import { file, project, ref, refusal } from '../../cli/teams/support.ts';
import { describeWithLabs } from '../../support/lab.ts';

await describeWithLabs(['postgres', 'libvirt'], 'teams', (postgres, libvirt) => {
  const on = (stack) => ({ ...postgres.env, ...libvirt.env, VMCTL_STACK: stack, VMCTL_PASSPHRASE: 'of a test' });
  async function checkout(remote, manifest, env) {
    const subject = project(manifest, env);
    await run(
      'sh',
      [
        '-c',
        `git init -q && git remote add origin ${remote} && git add . && git -c user.name=t -c user.email=t@example.org commit -qm t`,
      ],
      {},
      subject.directory,
    );
    return subject;
  }

  test('two projects apply the same stack name and addresses at once, and one reads the other', async () => {
    const waitFor = (other) => ({
      kind: 'local.command',
      create: ['sh', '-c', `touch started; until [ -f ${other.path('started')} ]; do sleep 0.1; done`],
    });
    const [network, shop] = [project({}, on('prod')), project({}, on('prod'))];
    network.write({
      project: 'network',
      resources: { a: file('a'), both: waitFor(shop) },
      outputs: { cidr: '10.1.0.0/16' },
    });
    shop.write({ project: 'shop', resources: { a: file('a'), both: waitFor(network) } });
    await Promise.all([network.apply(), shop.apply()]);
    await shop
      .write({
        project: 'shop',
        resources: { net: { kind: 'stack', project: 'network' }, a: file('a', ref('net.outputs.cidr')) },
      })
      .apply();
    expect([readFileSync(shop.path('a.txt'), 'utf8'), await network.actions()]).toEqual(['10.1.0.0/16', []]);
    expect(JSON.parse(await shop.ok('stack', 'list', '--all', '--json'))).toMatchObject([
      { project: 'network', stack: 'prod', objects: 2, current: false },
      { project: 'shop', stack: 'prod', objects: 1, current: true },
    ]);
    expect(await shop.ok('output', 'cidr', '--project', 'network')).toBe('10.1.0.0/16\n');
  });

  test('of two unnamed projects that race for a stack, the second is refused', async () => {
    const both = await Promise.all(
      ['one', 'two'].map((name) =>
        checkout(`git@example.org:${name}.git`, { resources: { [name]: file(name) } }, on('raced')),
      ),
    );
    const results = await Promise.all(both.map((one) => one.run('apply', '--auto-approve', '--lock-timeout', '1m')));
    expect(results.map(({ status }) => status).sort()).toEqual([0, 1]);
    expect(results.map(({ stderr }) => stderr).join()).toMatch(
      /belongs to example.org\/(one|two), and has no address in common/,
    );
    expect(both.filter((one, at) => existsSync(one.path(`${['one', 'two'][at]}.txt`)))).toHaveLength(1);
  });

  test('a name carries the stacks of its own project over, and no other', async () => {
    const resources = { key: { kind: 'local.password' } };
    const first = await checkout('https://example.org/first.git', { resources, outputs: { n: 1 } }, on('old'));
    await first.apply();
    const second = await checkout('https://example.org/second.git', { project: 'second', resources }, on('old'));
    expect(await second.actions()).toEqual(['create key']);

    expect(await first.write({ project: 'first', resources, outputs: { n: 1 } }).actions()).toEqual([]);
    expect(await first.ok('stack', 'list')).toContain('* old');
    await first.apply();
    expect(await second.ok('output', 'n', '--project', 'first')).toBe('1\n');
    expect(await refusal(second.write({ resources }), 'plan')).toContain('belongs to the project first');
    expect(await first.write({ resources }).actions()).toEqual([]);
    const head = (await run('git', ['rev-parse', 'HEAD'], {}, first.directory)).trim();
    expect(JSON.parse(await first.ok('history', '--json'))).toMatchObject([
      { commit: head, modified: true },
      { commit: head },
    ]);

    await second.write({ resources: { web: file('web') } }).apply('--stack', 'own');
    const handOver = ['state', 'mv', 'web', '--stack', 'own', '--to-stack', 'old'];
    expect(await refusal(second, ...handOver)).toContain('belongs to the project first');
    await first.ok('state', 'migrate', postgres.env.VMCTL_STATE, '--project', 'first', '--to-project', 'renamed');
    expect(await refusal(first.write({ project: 'first', resources }), 'plan')).toContain('has moved');
    expect(await second.write({ project: 'renamed', resources }).actions()).toEqual([]);
  });

  test('a machine is handed over with its disk, its secret and its mark, wherever the command is killed', async () => {
    const resources = {
      pool: { kind: 'libvirt.pool', name: 'default' },
      secret: { kind: 'local.password' },
      db: {
        kind: 'libvirt.domain',
        name: 'db',
        running: false,
        disks: [{ size: '8MiB', pool: 'default' }],
        description: ref('secret.value'),
      },
    };
    const only = (...names) => ({
      project: 'hand',
      resources: Object.fromEntries(names.map((name) => [name, resources[name]])),
    });
    const shop = project(only('pool', 'secret', 'db'), on('a'));
    await shop.apply();
    const [before, markOf] = [
      await inventory(libvirt),
      async () => /state="(.*?)"/.exec(await virsh(libvirt, 'dumpxml db'))[1],
    ];
    for (const [name, value] of Object.entries(shop.env)) vi.stubEnv(name, value);
    onTestFinished(() => void vi.unstubAllEnvs());
    const lineages = {};

    for (const [at, [from, to]] of [...'ababa'].map((stack) => (stack === 'a' ? 'ab' : 'ba')).entries()) {
      let commits = 0;
      const dying = (stack) => async (work) => {
        const store = await openStore({
          directory: shop.directory,
          project: 'hand',
          stack,
          state: postgres.env.VMCTL_STATE,
        });
        const lock = async (options) => {
          const state = await store.lock(options);
          lineages[stack] = (await state.read()).lineage;
          return {
            ...state,
            commit: (commit) => (commits++ > at ? Promise.reject(new Error('killed')) : state.commit(commit)),
          };
        };
        return work({ lock, read: () => store.read(), locks: store.locks }).finally(() => store.close());
      };
      const context = { ...actionContext(shop.directory, from), withStore: dying(from) };
      await expect(
        handOverRecords(context, {
          from: 'db',
          to: 'db',
          flags: `--stack ${from} --to-stack ${to}`,
          withTarget: dying(to),
        }),
      ).rejects.toThrow('killed');
      if (at < 2) {
        expect(await refusal(shop, 'destroy', '--auto-approve', '--stack', from, '--target', 'db')).toContain(
          `state mv 'db' --stack ${from} --to-stack ${to}`,
        );
        await shop.ok('state', 'mv', 'db', '--stack', from, '--to-stack', to);
        expect(await markOf()).not.toBe(lineages[from]);
      }
      // That kill comes in the step that rewrites the mark.
      if (at === 3) await shop.apply('--deny', 'live');
      expect(await inventory(libvirt)).toEqual(before);
    }
    await shop.ok('state', 'mv', 'secret', '--to-stack', 'b');
    expect(await shop.write(only('pool')).actions()).toEqual([]);
    expect(await shop.write(only('secret', 'db')).actions('--stack', 'b')).toEqual([]);
    await shop.apply('--stack', 'b');
    expect(await markOf()).toBe(lineages.b);
    await shop.destroy('--stack', 'b');
    await shop.destroy();
    expect(await inventory(libvirt)).toEqual([]);
  });
});
