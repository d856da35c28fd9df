import { expect, test } from 'vitest';
import { buildProgram } from '../../src/cli/program.ts';
import { newProject } from '../support/lab.ts';

function withDescendants(command, words = 'vmctl') {
  const inner = command.commands.filter((it) => command.createHelp().visibleCommands(command).includes(it));
  return [[words, command], ...inner.flatMap((it) => withDescendants(it, `${words} ${it.name()}`))];
}

const commands = withDescendants(buildProgram());

test('subcommands are among those that are checked', () =>
  expect(commands.map(([words]) => words)).toEqual(expect.arrayContaining(['vmctl cache', 'vmctl state recover'])));

test.each(commands)('%s --help fits 80 columns, and has an example whose flags exist', (words, command) => {
  let help = '';
  command.configureOutput({ writeOut: (text) => (help += text), getOutHelpWidth: () => 80 }).outputHelp();
  expect(help.split('\n').filter(({ length }) => length > 80)).toEqual([]);
  const [usage, example = ''] = help.split('\nExample:\n');
  expect(example).toMatch(new RegExp(`^ {2}${words}\\b`));
  for (const flag of example.replace(/\|.*/g, '').match(/(?<= )--?[a-zA-Z][\w-]*/g) ?? [])
    expect(usage).toContain(flag);
});

test('a mistake in the flags points at the help of that command', async () => {
  expect(await newProject().run('state', 'list', '-json')).toMatchObject({
    status: 1,
    stderr: `error: unknown option '-json'\n  See "vmctl state list --help".\n`,
  });
});

test('explain takes a kind without its driver, where only one driver has it', async () => {
  const project = newProject();
  expect(await project.ok('explain', 'domain')).toMatch(/^libvirt\.domain\n/);
  expect((await project.run('explain', 'pool')).stderr).toContain('Choose from: libvirt.pool, lxd.pool.');
});

test('completion offers kinds to explain', async () =>
  expect(await newProject().ok('__complete', '--', 'explain', 'libvirt.d')).toBe('libvirt.domain\n'));
