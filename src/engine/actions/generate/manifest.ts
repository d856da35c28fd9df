/** `import --generate`: chooses the hosts to read, and writes a manifest for their untracked objects. */

import { existsSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { ProjectFiles } from '../../../manifest/project-files.ts';
import { toPrintableYaml } from '../../../model/data-text.ts';
import type { Connection } from '../../../state/records.ts';
import { messageOf, UserError } from '../../../util/errors.ts';
import { mapValues } from '../../../util/json.ts';
import { followLinks } from '../../../util/links.ts';
import { suggest } from '../../../util/suggest.ts';
import { loadProject } from '../../desired/project.ts';
import type { Session } from '../../desired/session.ts';
import { type ActionContext, withSession } from '../context.ts';
import { findFlaws } from './check.ts';
import { generateResources, type LeftOut } from './resources.ts';
import { GeneratedSecrets, secretsPathFor } from './secrets.ts';

const MANIFEST_NAME = /^([^.].*\.)?vmctl\.ya?ml$/;
const HEADER = '# Written by "vmctl import --generate". Delete what vmctl should not manage, then plan and apply.\n';
const SECRETS_HEADER = '# Written by "vmctl import --generate", for --var-file. Keep it out of version control.\n';

const toYaml = (value: unknown) =>
  toPrintableYaml(value, { lineWidth: 0, aliasDuplicateObjects: false, compat: 'yaml-1.1' });

export interface GenerateRequest {
  /** The name of a provider or of a driver. */
  readonly provider?: string;
  /** The file to write, or `-` to write none. By default it is a new manifest in the project. */
  readonly out?: string;
  /** The names of the environment variables that are set. They show which platforms the user has. */
  readonly environmentNames: readonly string[];
}

export interface GeneratedManifest {
  readonly text: string;
  readonly resourceCount: number;
  /** The file that was written, if any. */
  readonly path?: string;
}

const declaredConnections = ({ providers }: Session) => providers.all().map(({ connection }) => connection);

/** Returns the drivers that talk to a host. */
const hostDrivers = ({ project }: Session) => project.catalog.entries.filter(({ environment }) => environment);

/** Returns the connection that a driver uses when the manifest declares no provider for it. */
function defaultConnection({ providers }: Session, driver: string): Connection[] {
  const provider = providers.successorOf({ provider: driver, driver, endpoint: '', settings: {}, declared: false });
  return provider ? [provider.connection] : [];
}

/** `name` means a provider if there is one of that name, and otherwise all connections of a driver. */
function connectionsNamed(session: Session, name: string): Connection[] {
  const declared = declaredConnections(session);
  const byProvider = declared.filter(({ provider }) => provider === name);
  if (byProvider.length > 0) return byProvider;
  const byDriver = declared.filter(({ driver }) => driver === name);
  if (byDriver.length > 0) return byDriver;
  const drivers = hostDrivers(session).map((driver) => driver.name);
  if (drivers.includes(name)) return defaultConnection(session, name);
  const choices = new Set([...declared.map(({ provider }) => provider), ...drivers]);
  throw new UserError(`there is no provider or driver "${name}"`, suggest(name, [...choices]));
}

/** Tries the declared providers, then the drivers that the project uses, then those set up in the environment. */
function impliedConnections(session: Session, environmentNames: readonly string[]): Connection[] {
  const declared = declaredConnections(session);
  if (declared.length > 0) return declared;
  const drivers = hostDrivers(session);
  const kinds = [...session.project.manifest.resources.values(), ...session.snapshot.objects].map(({ kind }) => kind);
  const used = drivers.filter(({ name }) => kinds.some((kind) => kind.startsWith(`${name}.`)));
  const configured = drivers.filter(({ environment }) =>
    environmentNames.some((name) => (environment?.namesHost ?? environment?.variables)?.test(name)),
  );
  const chosen = used.length > 0 ? used : configured;
  if (chosen.length > 0) return chosen.flatMap(({ name }) => defaultConnection(session, name));
  const remedy = `Name one, as in "vmctl import --generate ${drivers[0]?.name}".`;
  throw new UserError('nothing says which host to read', remedy);
}

async function readHosts(session: Session, { provider, environmentNames }: GenerateRequest, leftOut: LeftOut) {
  const { diagnostics, manifest } = session.project;
  diagnostics.throwIfFailed();
  const connections =
    provider === undefined ? impliedConnections(session, environmentNames) : connectionsNamed(session, provider);
  const takenKeys = new Set(manifest.resources.keys());
  const resources = new Map<string, Record<string, unknown>>();
  const secrets = new GeneratedSecrets(manifest.variables);
  for (const connection of connections)
    for (const [key, fields] of await generateResources(session, connection, takenKeys, leftOut, secrets))
      resources.set(key, fields);
  const variables = mapValues(secrets.values, () => ({ type: 'string', sensitive: true }));
  const text = HEADER + toYaml({ ...(Object.keys(variables).length > 0 && { variables }), resources });
  return { text, resources, secrets: secrets.values };
}

/** Reads the hosts again without whatever a plan of the draft refuses, until it refuses nothing. */
async function draftManifest(context: ActionContext, session: Session, request: GenerateRequest) {
  const leftOut: LeftOut = { objects: new Set(), firstBoot: new Set() };
  for (;;) {
    const draft = await readHosts(session, request, leftOut);
    const flaws =
      draft.resources.size === 0 ? [] : await findFlaws(context, session, draft, [...draft.resources.keys()]);
    if (flaws.length === 0) return draft;
    for (const { key, why } of flaws) {
      const { kind, import: id, cloud_init, ignition } = draft.resources.get(key) ?? {};
      const blameFirstBoot = (cloud_init ?? ignition) !== undefined && !leftOut.firstBoot.has(key);
      context.notice(`The ${blameFirstBoot ? 'user data of the ' : ''}${kind} ${id} is left out: ${why}`);
      (blameFirstBoot ? leftOut.firstBoot : leftOut.objects).add(key);
    }
  }
}

/** Makes a folder with no manifest load as an empty project. Loading it would otherwise be an error. */
function withEmptyManifest(files: ProjectFiles): ProjectFiles {
  return { ...files, list: () => ['vmctl.yaml'], read: () => Buffer.from('{}') };
}

function writeNewFile(path: string, text: string, mode?: number): void {
  try {
    writeFileSync(followLinks(path), text, { flag: 'wx', mode });
  } catch (error) {
    throw new UserError(`cannot write ${path}: ${messageOf(error)}`, 'Name another file with --out.');
  }
}

/** Returns what to tell the user. */
function writeSecrets(manifest: string, secrets: Readonly<Record<string, string>>): string {
  const text = SECRETS_HEADER + toYaml(secrets);
  const path = secretsPathFor(manifest, text);
  if (!existsSync(path)) writeNewFile(path, text, 0o600);
  return (
    `User data and what looks secret is left out of the manifest, and is in ${path}: ${Object.keys(secrets).join(', ')}. ` +
    'Keep that file out of version control, and give it to plan and apply with --var-file.'
  );
}

/** Changes no host and no state. Returns undefined, and writes nothing, if every object is tracked already. */
export async function generateManifest(
  context: ActionContext,
  request: GenerateRequest,
): Promise<GeneratedManifest | undefined> {
  const source = context.projectSource();
  const { directory, files } = source;
  const isNew = existsSync(directory) && !files.list(directory).some((name) => MANIFEST_NAME.test(name));
  const defaultPath = join(directory, isNew ? 'vmctl.yaml' : 'imported.vmctl.yaml');
  const path = request.out === '-' ? undefined : (request.out ?? defaultPath);
  if (path !== undefined && existsSync(path))
    throw new UserError(`${path} exists`, 'Move it away, or name another with --out.');

  const project = await loadProject({ ...source, files: isNew ? withEmptyManifest(files) : files }, context.drivers);
  await project.catalog.load(project.catalog.driverNames);
  const { text, resources, secrets } = await withSession(context, project, (session) =>
    draftManifest(context, session, request),
  );
  if (resources.size === 0) return undefined;
  // The values come first, so that an interruption never leaves a manifest without them.
  if (Object.keys(secrets).length > 0) context.notice(writeSecrets(path ?? defaultPath, secrets));
  if (path !== undefined) writeNewFile(path, text);
  if (path !== undefined && !MANIFEST_NAME.test(basename(path)))
    context.notice(`Rename ${path} before you apply it: only vmctl.yaml and *.vmctl.yaml are read as manifests.`);
  return { text, resourceCount: resources.size, path };
}
