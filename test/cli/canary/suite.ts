/** Runs every command in every format on a project full of canaries, and searches all that they print and write. */
import { expect } from 'vitest';
import { buildProgram } from '../../../src/cli/program.ts';
import { DRIVERS } from '../../../src/drivers/index.ts';
import { bytesUnder, tracesOf } from '../../state/canary.ts';
import { newProject } from '../../support/lab.ts';
import { ref } from '../../support/model.ts';
import { Planter, secretPaths } from './planting.ts';

const leaves = (command, above = []) =>
  command.commands.flatMap((one) => {
    const words = [...above, one.name()];
    return one.commands.length > 0 ? leaves(one, words) : [[words.join(' '), one.options.map(({ long }) => long)]];
  });

/** The flags of each command, by its words. */
const COMMANDS = new Map(leaves(buildProgram()));

const hasSecrets = ({ meta }) =>
  secretPaths(meta.schema).length > 0 || 'checksum' in meta.schema.shape || meta.secretAttributes !== undefined;

const echo = ['sh', '-c', 'echo "$T"; echo "key=$T" | base64 >&2; cat; sleep .1; exit "$STATUS"'];

/** Commands that print a declared secret, a secret of several lines, and secrets of their own. */
function commands(planter, project, STATUS) {
  const lines = `${planter.canary()}\n  short: ${planter.canary()} x\n`;
  project.env = { ...project.env, VMCTL_VAR_token: planter.canary(), VMCTL_VAR_lines: lines };
  const printing = (name) => {
    project.write(`${planter.canary()}\n`, `inputs/${name}`);
    return ['sh', '-c', `cat inputs/${name}; exit ${STATUS}`];
  };
  const kind = 'local.command';
  return {
    chatty: { kind, environment: { T: ref('vars.token'), STATUS }, stdin: ref('vars.lines'), create: echo },
    marked: { kind, create: printing('marked'), sensitive: true },
    wrapped: { kind, create: printing('wrapped') },
    copy: { kind: 'local.file', path: 'inputs/copy', content: ref('marked.stdout') },
    root: { kind: 'local.password' },
    key: { kind: 'local.ssh_key' },
  };
}

/** `samples` gives resources, among them one of each kind of these drivers that has a secret field or takes a URL. */
export async function proveNoCanaryShows(env, driverNames, samples) {
  const drivers = await Promise.all(DRIVERS.map((entry) => entry.load()));
  const kinds = drivers.filter(({ name }) => [...driverNames, 'local'].includes(name)).flatMap(({ kinds }) => kinds);
  const project = newProject({ ...env, no_proxy: '127.0.0.1' });
  const planter = new Planter(project);
  const web = await planter.serve();
  project.env = { ...project.env, VMCTL_PASSPHRASE: planter.canary(), VMCTL_NEW_PASSPHRASE: undefined };

  const write = (status, more = {}) => {
    const given = { ...commands(planter, project, status), ...samples(planter) };
    const sampled = Object.values(given).map(({ kind }) => kind);
    expect(sampled).toEqual(expect.arrayContaining(kinds.filter(hasSecrets).map(({ meta }) => meta.name)));
    const resources = {};
    for (const [key, fields] of Object.entries(given)) {
      const { schema } = kinds.find(({ meta }) => meta.name === fields.kind).meta;
      resources[key] = { ...planter.plant(schema, fields), ...(fields.kind !== 'local.command' && more.fields) };
    }
    const generated = { root: ref('root.value'), key: ref('key.private_key') };
    const outputs = { ...generated, marked: ref('marked.stdout'), wrapped: ref('sensitive(trim(wrapped.stdout))') };
    for (const [key, { ssh }] of Object.entries(resources)) if (ssh) outputs[key] = ref(`${key}.ssh.password`);
    const variables = { ...planter.variables, token: { sensitive: true }, lines: { sensitive: true } };
    project.write({ undo: { keep: '1d' }, variables, providers: more.providers, resources, outputs });
  };

  const ran = new Set();
  const traces = (text) => planter.canaries.flatMap((canary) => tracesOf(canary, text));
  let printed = '';
  const once = async (status, command, ...args) => {
    ran.add(command);
    const result = await project.run(...command.split(' '), ...args, '--verbose');
    const text = result.stdout + result.stderr;
    expect([result.status, traces(text)], `${command} ${args.join(' ')}\n${text}`).toEqual([status, []]);
    printed += text;
  };
  const formatsOf = (command) => [
    [],
    ...['--json', '--markdown'].filter((flag) => COMMANDS.get(command).includes(flag)).map((flag) => [flag]),
  ];
  const run = async (status, command, ...args) => {
    for (const format of formatsOf(command)) await once(status, command, ...args, ...format);
  };
  const searchFiles = () => {
    const own = [project.path('vmctl.yaml'), project.path('inputs')];
    const stored = bytesUnder(project.path('..'), (path) => !own.some((one) => path.startsWith(one)));
    expect(stored).toContain('chatty');
    expect(traces(stored)).toEqual([]);
  };

  // Everything works.
  write(0);
  await Promise.all([run(0, 'validate'), run(0, 'graph'), run(0, 'plan'), run(0, 'doctor')]);
  await once(0, 'plan', '--out', 'reviewed.plan');
  await run(0, 'show', 'reviewed.plan');
  await once(0, 'apply', 'reviewed.plan');
  // The canaries did arrive, and these secrets are only now known.
  expect(planter.canaries).toContain((await project.ok('output', 'marked')).trim());
  planter.canaries.push(
    (await project.ok('output', 'root')).trim(),
    (await project.ok('output', 'key')).split('\n')[3],
  );
  expect(traces(printed)).toEqual([]);
  const addresses = (await project.list()).map(({ address }) => address);
  await Promise.all(addresses.map((address) => run(0, 'state show', address)));
  await Promise.all(['output', 'inventory', 'state list', 'cache list', 'explain'].map((command) => run(0, command)));
  await Promise.all([once(0, 'completion', 'bash'), once(0, 'state backup', 'saved.db'), run(0, 'plan', '--drift')]);
  await once(0, '__complete', 'state', 'show', '');
  // The machines are stopped first, so that no command probes a guest's address.
  await run(0, 'stop', '--all');
  const [{ address: machine }] = JSON.parse(await project.ok('status', '--json'));
  await Promise.all([run(0, 'status'), once(0, 'ssh-config'), once(1, 'init'), once(1, 'console', machine)]);
  await Promise.all([once(255, 'ssh', machine), once(255, 'exec', machine, '--', 'true')]);
  await Promise.all([once(0, 'logs', machine), once(1, 'screenshot', machine, '--out', 'screen.png')]);
  await run(0, 'snapshot list');
  await run(1, 'snapshot create', 'no name');
  for (const command of ['snapshot revert', 'snapshot delete']) await run(1, command, 'missing', '--auto-approve');
  await run(0, 'restart', '--all');
  await run(1, 'start', 'chatty');
  await once(0, 'taint', 'chatty');
  await once(0, 'untaint', 'chatty');
  await once(0, 'state mv', 'root', 'moved');
  await once(0, 'state restore', 'saved.db');
  searchFiles();

  // Every value has changed, the commands fail, and the web server quotes the requests that it refuses.
  write(3);
  await run(1, 'apply', '--auto-approve', '--target', 'chatty', '--target', 'marked', '--target', 'wrapped');
  planter.refusing = true;
  await run(1, 'plan');
  await Promise.all([run(0, 'history'), run(0, 'stack list')]);
  await once(1, 'undo');
  await once(1, 'import', 'chatty', 'nothing');

  // Every resource has a mistake beside its canaries.
  write(0, { fields: { mistake: 1 } });
  await run(1, 'validate');

  // Every provider has wrong credentials.
  const endpoints = { openstack: { auth_url: `${web}/v3` } };
  const providers = Object.fromEntries(
    drivers
      .filter(
        ({ name, settings }) => secretPaths(settings).length > 0 && (driverNames.includes(name) || endpoints[name]),
      )
      .map(({ name, settings }) => [name, planter.plant(settings, endpoints[name] ?? {})]),
  );
  write(0, { providers });
  await run(1, 'doctor');
  await once(1, 'import', '--generate', '--out', '-');
  searchFiles();

  planter.refusing = false;
  write(0);
  await once(0, 'state rm', 'key');
  await run(0, 'state recover', '--auto-approve');
  project.env = { ...project.env, VMCTL_NEW_PASSPHRASE: planter.canary() };
  await once(0, 'state rekey');
  project.env = { ...project.env, VMCTL_PASSPHRASE: project.env.VMCTL_NEW_PASSPHRASE };
  await run(0, 'destroy', '--auto-approve');
  await run(0, 'trash list');
  searchFiles();
  await run(0, 'trash empty', '--auto-approve');
  await once(0, 'state migrate', project.path('moved.db'));
  searchFiles();
  await run(0, 'cache prune', '--all');
  expect([...ran].sort()).toEqual([...COMMANDS.keys()].sort());
}
