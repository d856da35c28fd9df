/** clouds.yaml, secure.yaml and clouds-public.yaml, found where the official client looks for them. */

import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseDocument } from 'yaml';
import { inHome } from '../../../util/account.ts';
import { expandHome } from '../../../util/directories.ts';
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
  const { XDG_CONFIG_HOME, XDG_CONFIG_DIRS, SNAP_REAL_HOME } = process.env;
  const isMac = process.platform === 'darwin';
  const parents = [
    isMac ? inHome('Library/Application Support') : XDG_CONFIG_HOME,
    SNAP_REAL_HOME ? join(SNAP_REAL_HOME, '.config') : inHome('.config'),
    ...(isMac ? ['/Library/Application Support'] : (XDG_CONFIG_DIRS || '/etc/xdg').split(':')),
    '/etc',
  ];
  const folders = [process.cwd(), ...parents.flatMap((parent) => (parent ? join(parent, 'openstack') : []))];
  return folders
    .flatMap((folder) => ['yaml', 'yml', 'json'].map((end) => join(folder, `${stem}.${end}`)))
    .find(existsSync);
}

function readSettingFile(path: string): string {
  const expanded = expandHome(path);
  try {
    return readFileSync(expanded, 'utf8');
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

/** A list of texts, as `interface` may be, is joined with commas. */
function flatten(entry: unknown): Options {
  if (!isRecord(entry)) return {};
  const { regions: _, auth, ...rest } = entry;
  return Object.fromEntries(
    Object.entries({ ...rest, ...(isRecord(auth) && auth) }).flatMap(([name, given]) => {
      const value = Array.isArray(given) && given.every((item) => typeof item === 'string') ? given.join() : given;
      return typeof value === 'string' && !/^(|null|Null|NULL|~)$/.test(value)
        ? [[name.replaceAll('-', '_'), value]]
        : [];
    }),
  );
}

/** The first is the default. `regions` outranks `region_name`. */
function regionsOf(entry: unknown): { readonly name?: unknown; readonly values?: unknown }[] {
  const listed =
    isRecord(entry) && Array.isArray(entry.regions) ? entry.regions : flatten(entry).region_name?.split(',');
  return (listed ?? []).map((region: unknown) => (isRecord(region) ? region : { name: region }));
}

/** The cloud that the official client uses when nothing names one: that of a file with just one. */
export function onlyCloud(): string | undefined {
  const names = Object.keys(entriesIn(findFile('clouds', 'OS_CLIENT_CONFIG_FILE'), 'clouds'));
  return names.length === 1 ? names[0] : undefined;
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
  const secrets = own(entriesIn(findFile('secure', 'OS_CLIENT_SECURE_FILE'), 'clouds'), name);
  if (!entry && !secrets) throw new UserError(`${path} has no cloud "${name}"`, suggest(name, Object.keys(clouds)));
  const { cloud, profile = cloud, ...options } = { ...flatten(entry), ...flatten(secrets) };
  const shared = profile ? own(entriesIn(findFile('clouds-public'), 'public-clouds'), profile) : undefined;
  const regions = [secrets, entry, shared].map(regionsOf).find((listed) => listed.length > 0) ?? [];
  const chosen = region === undefined ? regions[0] : regions.find((listed) => listed.name === region);
  return {
    // `profile` stays only if it was not found, so that it is reported.
    ...(shared ? flatten(shared) : { profile }),
    ...options,
    ...flatten(chosen?.values),
    ...flatten({ region_name: region ?? chosen?.name }),
  };
}
