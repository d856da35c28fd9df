import { readdirSync, readFileSync, statSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { startLab } from '../../fixtures/labs/labs.ts';
import { inventory, virsh, virshLines } from '../../fixtures/labs/libvirt/witness.ts';
import { describeWithLab, newProject } from '../support/lab.ts';

const NODE = `variables:
  name: { type: string }
resources:
  vm:
    kind: libvirt.domain
    name: \${{ vars.name }}
    memory: 64MiB
    running: false
    disks: [{ size: 8MiB }]
outputs:
  id: \${{ vm.id }}
`;

const SITE = `variables:
  nodes: { type: list(string) }
resources:
  pool: { kind: libvirt.pool, name: default }
  node:
    kind: module
    source: ./node
    for_each: \${{ vars.nodes }}
    inputs:
      name: \${{ each.key }}
outputs:
  ids: \${{ node.transformMap(name, one, one.id) }}
`;

const FLEET = `variables:
  uris: { type: map(string) }
  machines: { type: map(string) }
providers:
  hosts:
    driver: libvirt
    for_each: \${{ vars.uris }}
    uri: \${{ each.value }}
outputs:
  ids: \${{ merge(values(site).map(one, one.ids)) }}
resources:
  site:
    kind: module
    source: ./site
    for_each: \${{ vars.uris }}
    provider: \${{ hosts[each.key] }}
    inputs:
      nodes: \${{ vars.machines.filter(name, vars.machines[name] == each.key) }}
`;

const LONER = `  loner:
    kind: libvirt.domain
    provider: hosts["east"]
    name: loner
    memory: 64MiB
    running: false
    disks: [{ size: 8MiB }]
`;

const LONER_IN_A_MODULE = `  wrapped:
    kind: module
    source: ./site/node
    provider: hosts["east"]
    moved_from: { vm: loner }
    inputs: { name: loner }
`;

await describeWithLab('libvirt', 'the language on real libvirt', (east) => {
  test('a repeated, nested module places machines on two hosts from a map', async () => {
    const west = await startLab('libvirt');
    onTestFinished(() => west.stop());
    const uris = { east: east.env.LIBVIRT_DEFAULT_URI, west: west.env.LIBVIRT_DEFAULT_URI };
    const project = newProject({ VMCTL_VAR_uris: JSON.stringify(uris) });
    project
      .write(FLEET + LONER)
      .write(SITE, 'site/vmctl.yaml')
      .write(NODE, 'site/node/vmctl.yaml');
    const machines = (map: object) => {
      project.write(map, 'fleet.yaml');
      return ['--var-file', 'fleet.yaml'];
    };
    /** Each domain's definition, without vmctl's mark, which holds the address. */
    const definitions = async (lab) => {
      const names = await virshLines(lab, 'list', '--all', '--name');
      const read = async (name) => [name, (await virsh(lab, 'dumpxml', name)).replace(/<metadata>.*<\/metadata>/s, '')];
      return Object.fromEntries(await Promise.all(names.map(read)));
    };

    await project.apply(...machines({ machines: { a: 'east', b: 'west', c: 'west' } }));
    const [onEast, { b, ...onWest }] = [await definitions(east), await definitions(west)];
    expect([Object.keys(onEast).sort(), Object.keys(onWest), b]).toEqual([['a', 'loner'], ['c'], expect.any(String)]);
    expect((await project.outputs()).ids).toMatchObject({
      a: await virsh(east, 'domuuid', 'a'),
      b: await virsh(west, 'domuuid', 'b'),
    });

    const withoutMiddle = machines({ machines: { a: 'east', c: 'west' } });
    const gone = 'site["west"].node["b"].vm';
    expect((await project.actions(...withoutMiddle)).sort()).toEqual([
      `delete ${gone}`,
      `delete ${gone}.disks["root"]`,
    ]);
    await project.apply(...withoutMiddle);
    expect([await definitions(east), await definitions(west)]).toEqual([onEast, onWest]);

    const objects = await inventory(east);
    project.write(FLEET + LONER_IN_A_MODULE);
    expect(new Set((await project.plan(...withoutMiddle)).map(({ action }) => action))).toEqual(new Set(['move']));
    await project.apply(...withoutMiddle);
    expect([await definitions(east), await inventory(east), await project.actions(...withoutMiddle)]).toEqual([
      onEast,
      objects,
      [],
    ]);
    expect(await project.statuses()).toHaveProperty(['wrapped.vm'], 'ready');

    await project.destroy(...withoutMiddle);
    expect([await inventory(east), await inventory(west)]).toEqual([[], []]);
  });

  test("a generated password stays the same, reaches the guest's seed, and is nowhere in .vmctl or the output", async () => {
    const manifest = (autostart: boolean) => ({
      resources: {
        pool: { kind: 'libvirt.pool', name: 'default' },
        root: { kind: 'local.password' },
        vm: {
          kind: 'libvirt.domain',
          name: 'vm',
          running: false,
          autostart,
          cloud_init: { user_data: { password: '${{ root.value }}' } },
        },
      },
      outputs: { password: '${{ root.value }}' },
    });
    const project = newProject(east.env).write(manifest(false));
    const inSeed = async () => {
      const [, path] = (await virshLines(east, 'domblklist', 'vm'))[0].split(/\s+/);
      await virsh(east, 'vol-download', path, project.path('seed.iso'));
      return /password: "?(\w{24})/.exec(readFileSync(project.path('seed.iso'), 'latin1'))?.[1];
    };
    const runs = [await project.run('apply', '--auto-approve', '--verbose')];
    const password = await inSeed();
    expect(password).toHaveLength(24);

    project.write(manifest(true));
    for (const command of [
      'plan --replace vm',
      'plan --json --replace vm',
      'apply --auto-approve --json --replace vm',
      'state show root',
      'state show vm',
      'history',
      'output',
    ])
      runs.push(await project.run(...command.split(' ')));
    expect(runs.map(({ status }) => status)).toEqual(runs.map(() => 0));
    expect([await inSeed(), await project.actions()]).toEqual([password, []]);

    const paths = readdirSync(project.path('.vmctl'), { recursive: true }).map((name) => project.path('.vmctl', name));
    const stored = paths.filter((path) => statSync(path).isFile()).map((path) => readFileSync(path, 'latin1'));
    const everything = [...stored, ...runs.flatMap(({ stdout, stderr }) => [stdout, stderr])].join('\n');
    const inBase64 = [0, 1, 2].map((skip) => Buffer.from(password.slice(skip, skip + 21)).toString('base64'));
    expect(paths).toContain(project.path('.vmctl', 'default.db'));
    expect([password, ...inBase64].filter((form) => everything.includes(form))).toEqual([]);
    await project.destroy();
  });
});
