import { execFileSync } from 'node:child_process';
import { chmodSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { run, start } from '../../fixtures/process.ts';
import { inventoryOf, inventoryToJson, inventoryToYaml } from '../../src/cli/render/ansible.ts';
import { renderMarkdown } from '../../src/cli/render/markdown.ts';
import type { Change, InventoryHost } from '../../src/engine/index.ts';
import { describeWithLab, newProject } from '../support/lab.ts';

const change = (text: string, impact: Change['impact'] = 'data-loss'): Change => ({
  address: text,
  kind: 'libvirt.domain',
  action: 'replace',
  impact,
  reason: text,
  fields: [
    { path: text, before: text, after: `${text}\n${text}`, unknown: false, sensitive: false, forcesReplacement: true },
  ],
});

/** As GitHub renders it, with the content of code left out. */
function outsideCode(markdown: string) {
  const extensions = ['table', 'autolink', 'strikethrough', 'tasklist'].flatMap((name) => ['-e', name]);
  return execFileSync('cmark-gfm', ['--unsafe', ...extensions], { input: markdown, encoding: 'utf8' }).replace(
    /(<code[^>]*>)[^<]*/g,
    '$1',
  );
}

const machine = (address: string, name: string, groups: string[], login: InventoryHost['login']): InventoryHost => ({
  ...{ address, name, groups, login },
  ...{ kind: 'libvirt.domain', id: name, provider: 'libvirt', ips: [login.host ?? ''] },
});

await describeWithLab('clients', 'what other programs make of the output', (lab) => {
  test("in Markdown, users' text stays text", async () => {
    const render = async (text: string) => {
      const diagnostics = [{ severity: 'warning' as const, message: text }];
      return outsideCode(await renderMarkdown({ changes: [change(text), change(text, 'restart')], diagnostics }));
    };
    const harmless = await render('x');
    const pieces = [
      '`',
      '``',
      '```',
      '````',
      '~~~',
      '\n',
      '\r',
      '\n\n',
      '\x1b',
      '\0',
      ' ',
      '\\',
      '|',
      '# ',
      '- ',
      '**',
      '\u2028',
    ];
    const more = ['</details>', '<img src=x>', '<!--', '[a](http://b)', '@team', 'www.example.org', '&lt;', 'x'];
    const text = fc
      .array(fc.constantFrom(...pieces, ...more), { minLength: 1, maxLength: 8 })
      .map((all) => all.join(''));
    await fc.assert(
      fc.asyncProperty(text, async (written) => {
        expect(await render(written)).toBe(harmless);
      }),
      { seed: 10, numRuns: 200 },
    );
  });

  test('a plan of thousands fits a comment, with data loss first', async () => {
    const many = Array.from({ length: 3000 }, (_, at) =>
      change(`${'é'.repeat(50)}[${at}]`, at % 2 ? 'live' : 'restart'),
    );
    const markdown = await renderMarkdown({ changes: [...many, change('precious')], diagnostics: [] });
    expect(Buffer.byteLength(markdown)).toBeLessThan(65_536);
    expect(markdown).toMatch(/^### Plan: 3001 to replace\.\n\n#### ⚠️ Data loss \(1\)\n\n- replace `precious`/);
    expect(outsideCode(markdown)).toMatch(/<\/pre>\n<p>\d+ more do not fit a comment.*\n<\/details>\n$/);
  });

  test.each(['hosts.yml', 'script'])('Ansible reads groups, addresses and the bastion from %s', async (name) => {
    const machines = [
      machine('gate', 'gate', ['gate'], { host: '2001:db8::1', port: 2222, bastion: 'root@hypervisor' }),
      machine('cluster.web[0]', 'no', ['cluster', 'cluster_web', 'all'], { host: '10.0.0.2', user: 'debian' }),
      machine('db["{{ 6 * 7 }}"]', 'twin', ['db', '1st tier'], { host: '10.0.0.3' }),
      machine('db["b:22"]', 'twin', ['db'], { host: '10.0.0.4' }),
    ];
    const inventory = inventoryOf(machines, { bastion: 'gate', user: 'ops' });
    const script = `#!/bin/sh\ncat <<'END'\n${JSON.stringify(inventoryToJson(inventory))}\nEND\n`;
    const project = newProject().write(name === 'script' ? script : inventoryToYaml(inventory), name);
    if (name === 'script') chmodSync(project.path(name), 0o755);
    // Ansible refuses the non-blocking pipes that Node gives it.
    const ansible = (command: string) =>
      start('sh', ['-c', `${command} -i ${name} </dev/null 2>&1 | cat`], lab.env, project.directory).finished;

    const listed = JSON.parse((await ansible('ansible-inventory --list')).stdout);
    expect(listed).toMatchObject({
      cluster_web: { hosts: ['no'] },
      all_group: { hosts: ['no'] },
      _1st_tier: { hosts: ['db_6_7'] },
      db: { hosts: expect.arrayContaining(['db_6_7', 'db_b_22']) },
    });
    expect(listed._meta.hostvars.gate.ansible_ssh_common_args).toBe('-o ProxyJump=root@hypervisor');
    expect(listed._meta.hostvars.no).toMatchObject({
      ansible_host: '10.0.0.2',
      ansible_user: 'debian',
      ansible_ssh_common_args: "-o 'ProxyJump=root@hypervisor,ops@[2001:db8::1]:2222'",
    });
    expect((await ansible('ansible db_6_7 -m debug -a var=vmctl_address')).stdout).toContain('{{ 6 * 7 }}');
  });

  const COMPLETIONS = {
    'vmctl inv': 'vmctl inventory ',
    'vmctl state rec': 'vmctl state recover ',
    'vmctl plan --mark': 'vmctl plan --markdown ',
    'vmctl apply --deny da': 'vmctl apply --deny data-loss ',
    'vmctl apply --deny=re': 'vmctl apply --deny=restart ',
    'vmctl -C inner plan --var no': 'vmctl -C inner plan --var nodes=',
    'vmctl -C inner taint web\\[': 'vmctl -C inner taint web\\[0\\] ',
    'vmctl apply revi': 'vmctl apply reviewed.plan ',
  };

  test('bash, zsh and fish complete commands, flags, values, addresses and files', async () => {
    const project = newProject().write('', 'reviewed.plan');
    project.write(
      { variables: { nodes: { default: 1 } }, resources: { web: { kind: 'local.random', count: 1 } } },
      'inner/vmctl.yaml',
    );
    await project.apply('-C', 'inner');
    const env = { ...project.env, ...lab.env };
    const typed = Object.keys(COMPLETIONS);
    for (const shell of ['bash', 'zsh']) {
      const lines = await run(
        'zsh',
        [join(import.meta.dirname, 'type-in-shell.zsh'), shell, ...typed],
        env,
        project.directory,
      );
      expect(lines.split('\n').slice(0, -1), shell).toEqual(Object.values(COMPLETIONS));
    }
    const ask = 'vmctl completion fish | source; for line in $argv; complete -C $line | cut -f1; end';
    const offered = await run('fish', ['--no-config', '-c', ask, ...typed], env, project.directory);
    const lastWords = Object.values(COMPLETIONS).map((line) => line.trim().split(' ').at(-1)?.replaceAll('\\', ''));
    expect(offered.trim().split('\n')).toEqual(lastWords);
  });
});
