/** clouds.yaml, secure.yaml and clouds-public.yaml, found where the official client looks for them. */
import { existsSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { parseDocument } from 'yaml';
import { messageOf, UserError } from '../../../util/errors.ts';
import { isRecord, own } from '../../../util/json.ts';
import { suggest } from '../../../util/suggest.ts';

/** Options by their name in clouds.yaml, with those under `auth` lifted to the top. */
export type Options = Readonly<Record<string, string | undefined>>;

function findFile(stem: string, variable?: string): string | undefined {
  const given = variable && process.env[variable];
  if (given) {
    // Falling back on another file could select another cloud.
    if (!existsSync(given))
      throw new UserError(`${variable} names ${given}, which does not exist`, 'Correct or unset it.');
    return given;
  }
  const homes = [process.env.XDG_CONFIG_HOME, join(homedir(), '.config')].flatMap((home) => home || []);
  const folders = [process.cwd(), ...homes.map((home) => join(home, 'openstack')), '/etc/openstack'];
  return folders
    .flatMap((folder) => ['yaml', 'yml', 'json'].map((end) => join(folder, `${stem}.${end}`)))
    .find(existsSync);
}

function readSettingFile(path: string): string {
  try {
    return readFileSync(path.replace(/^~(?=\/)/, homedir()), 'utf8');
  } catch (error) {
    throw new UserError(`cannot read ${path}: ${messageOf(error)}`, 'Check the path and its permissions.');
  }
}

function entriesIn(path: string | undefined, section: string): Record<string, unknown> {
  if (!path) return {};
  // Every scalar stays text, so that a password such as 007 survives.
  const document = parseDocument(readSettingFile(path), { schema: 'failsafe', merge: true, uniqueKeys: false });
  const [error] = document.errors;
  // The parser's own message quotes the line, which may hold a password.
  const invalid = (place: string) => new UserError(`${place} is not valid YAML`, 'Check its indentation and quotes.');
  if (error) throw invalid(`${path}:${error.linePos?.[0].line ?? 1}`);
  let content: unknown;
  try {
    content = document.toJS();
  } catch {
    throw invalid(path);
  }
  const entries = isRecord(content) ? content[section] : undefined;
  return isRecord(entries) ? entries : {};
}

function flatten(entry: unknown): Options {
  if (!isRecord(entry)) return {};
  const [region] = Array.isArray(entry.regions) ? entry.regions : [];
  const all = {
    region_name: isRecord(region) ? region.name : region,
    ...entry,
    ...(isRecord(entry.auth) && entry.auth),
  };
  return Object.fromEntries(
    Object.entries(all).flatMap(([name, value]) =>
      typeof value === 'string' && !/^(|null|~)$/.test(value) ? [[name.replaceAll('-', '_'), value]] : [],
    ),
  );
}

function regionValues(entry: unknown, name: string | undefined): Options {
  const regions: unknown[] = isRecord(entry) && Array.isArray(entry.regions) ? entry.regions : [];
  return flatten(regions.filter(isRecord).find((region) => region.name === name)?.values);
}

export function readCloud(name: string, region: string | undefined): Options {
  const path = findFile('clouds', 'OS_CLIENT_CONFIG_FILE');
  if (!path) {
    throw new UserError(
      `there is no clouds.yaml to find the cloud "${name}" in`,
      'Put it in ~/.config/openstack, or name it in OS_CLIENT_CONFIG_FILE.',
    );
  }
  const clouds = entriesIn(path, 'clouds');
  const entry = own(clouds, name);
  if (!entry) throw new UserError(`${path} has no cloud "${name}"`, suggest(name, Object.keys(clouds)));
  const secrets = own(entriesIn(findFile('secure', 'OS_CLIENT_SECURE_FILE'), 'clouds'), name);
  const options = { ...flatten(entry), ...flatten(secrets) };
  const profile = options.profile ?? options.cloud;
  const shared = profile ? own(entriesIn(findFile('clouds-public'), 'public-clouds'), profile) : undefined;
  return { ...flatten(shared), ...options, ...regionValues(entry, region ?? options.region_name) };
}
