import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { DRIVERS } from '../../drivers/index.ts';
import { generateResources } from '../../engine/actions/generate.ts';
import type { Session } from '../../engine/desired/session.ts';
import { diskFiles, type ProjectFiles } from '../../manifest/project-files.ts';
import type { Connection } from '../../state/records.ts';
import { messageOf, UserError } from '../../util/errors.ts';
import { suggest } from '../../util/suggest.ts';
import type { Invocation } from '../invocation.ts';
import { withSession } from '../planning.ts';
import { openProject } from '../project-access.ts';
import { withStore } from '../state-access.ts';
import type { ImportFlags } from './import.ts';

const MANIFEST_NAME = /^([^.].*\.)?vmctl\.ya?ml$/;
const HEADER = '# Written by "vmctl import --generate". Delete what vmctl should not manage, then plan and apply.\n';

const emptyProject: ProjectFiles = { ...diskFiles, list: () => ['vmctl.yaml'], read: () => Buffer.from('{}') };

function chooseConnections({ providers, snapshot, project }: Session, wanted: string | undefined): Connection[] {
  const declared = providers.all().map(({ connection }) => connection);
  const drivers = DRIVERS.filter(({ environment }) => environment).map(({ name }) => name);
  const byDefault = (driver: string) => {
    const stub = { provider: driver, driver, endpoint: '', settings: {}, declared: false };
    return providers.successorOf(stub)?.connection ?? [];
  };
  const choices = [...new Set([...declared.map(({ provider }) => provider), ...drivers])];
  if (wanted !== undefined) {
    const named = declared.filter(({ provider }) => provider === wanted);
    const found = named.length > 0 ? named : declared.filter(({ driver }) => driver === wanted);
    if (found.length > 0 || drivers.includes(wanted)) return found.length > 0 ? found : [wanted].flatMap(byDefault);
    throw new UserError(`there is no provider or driver "${wanted}"`, suggest(wanted, choices));
  }
  if (declared.length > 0) return declared;
  const kinds = [...project.manifest.resources.values(), ...snapshot.objects].map(({ kind }) => kind);
  const used = drivers.filter((driver) => kinds.some((kind) => kind.startsWith(`${driver}.`)));
  const configured = DRIVERS.filter(({ environment }) =>
    Object.keys(process.env).some((name) => (environment?.namesHost ?? environment?.variables)?.test(name)),
  ).map(({ name }) => name);
  if (used.length + configured.length > 0) return (used.length > 0 ? used : configured).flatMap(byDefault);
  throw new UserError('nothing says which host to read', `Name one, as in "vmctl import --generate ${drivers[0]}".`);
}

export async function generate(invocation: Invocation<ImportFlags>, provider: string | undefined): Promise<number> {
  const { options, out, err } = invocation;
  const isNew = existsSync(options.chdir) && !diskFiles.list(options.chdir).some((name) => MANIFEST_NAME.test(name));
  const path = options.out ?? join(options.chdir, isNew ? 'vmctl.yaml' : 'imported.vmctl.yaml');
  if (path !== '-' && existsSync(path))
    throw new UserError(`${path} exists`, 'Move it away, or name another with --out.');
  const project = await openProject(options, isNew ? emptyProject : diskFiles);
  await project.catalog.load(project.catalog.driverNames);

  const resources = new Map<string, unknown>();
  await withStore(invocation, async (store) =>
    withSession(invocation, { project, store, snapshot: await store.read() }, async (session) => {
      project.diagnostics.throwIfFailed();
      const taken = new Set(project.manifest.resources.keys());
      for (const connection of chooseConnections(session, provider))
        for (const [key, fields] of await generateResources(session, connection, taken)) resources.set(key, fields);
    }),
  );
  if (resources.size === 0) {
    err.prose('There is nothing to import: the state tracks all that was found.');
    return 0;
  }
  const text = HEADER + stringify({ resources }, { lineWidth: 0, aliasDuplicateObjects: false, compat: 'yaml-1.1' });
  if (path === '-') {
    out.verbatim(text.trimEnd());
    return 0;
  }
  try {
    writeFileSync(path, text, { flag: 'wx' });
  } catch (error) {
    throw new UserError(`cannot write ${path}: ${messageOf(error)}`, 'Name another file with --out.');
  }
  err.prose(`Wrote ${resources.size} resources to ${path}. Nothing is imported until you apply them.`);
  return 0;
}
