/** Lays the manifest's settings, OS_* and clouds.yaml over one another. */
import { UserError } from '../../../util/errors.ts';
import type { JsonObject } from '../../../util/json.ts';
import { type Options, readCloud } from './cloud-files.ts';
import type { Settings } from './settings.ts';

const ALIASES: Readonly<Record<string, string>> = {
  tenant_name: 'project_name',
  tenant_id: 'project_id',
  endpoint_type: 'interface',
  auth_token: 'token',
};

/** Ways to say one thing. The highest layer that uses any of them decides. */
const ALTERNATIVES = [
  ['project_id', 'project_name'],
  ['user_id', 'username'],
  ['user_domain_id', 'user_domain_name'],
  ['project_domain_id', 'project_domain_name'],
  ['application_credential_id', 'application_credential_name'],
  ['password', 'token', 'application_credential_secret'],
  ['insecure', 'verify'],
];

const REMEMBERED = [
  ...['cloud', 'auth_url', 'region_name', 'interface'],
  ...['project_id', 'project_name', 'project_domain_id', 'project_domain_name'],
];

function fromEnvironment(): Options {
  const variables = Object.entries(process.env).filter(([name]) => name.startsWith('OS_'));
  return Object.fromEntries(variables.map(([name, value]) => [name.slice(3).toLowerCase(), value]));
}

function overlay(lowestFirst: readonly Options[]): Record<string, string | undefined> {
  const result: Record<string, string | undefined> = {};
  for (const layer of lowestFirst) {
    const given = Object.entries(layer).flatMap(([name, value]) => (value ? [[ALIASES[name] ?? name, value]] : []));
    for (const [name = ''] of given)
      for (const rival of ALTERNATIVES.find((group) => group.includes(name)) ?? []) delete result[rival];
    Object.assign(result, Object.fromEntries(given));
  }
  return result;
}

function keystoneUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) {
    throw new UserError(
      'auth_url is not a plain http or https URL',
      'Write it like https://keystone.example.org:5000/v3.',
    );
  }
  return `${url.origin}${url.pathname.replace(/(\/v3|\/v2\.0)?\/*$/, '')}/v3`;
}

export function resolveOptions(settings: Settings): Options & { readonly auth_url: string } {
  const given: Options = Object.fromEntries(Object.entries(settings).map(([name, value]) => [name, value?.toString()]));
  const environment = fromEnvironment();
  const name = given.cloud ?? (environment.cloud || undefined);
  const region = given.region_name ?? (given.cloud ? undefined : environment.region_name || undefined);
  const cloud = name ? readCloud(name, region) : {};
  // The environment describes one cloud. Its credentials must not be sent to another.
  const target = given.auth_url ?? (given.cloud && cloud.auth_url);
  const suits = ({ auth_url }: Options) => !target || !auth_url || keystoneUrl(auth_url) === keystoneUrl(target);
  const ambient = { ...overlay([cloud, environment]), cloud: undefined };
  const layers = given.cloud ? [suits(environment) ? environment : {}, cloud] : suits(ambient) ? [ambient] : [];
  const options = overlay([...layers, given]);
  if (!options.auth_url) {
    throw new UserError(
      name ? `the cloud "${name}" has no auth_url` : 'no OpenStack cloud is configured',
      name ? 'Add it under auth in clouds.yaml.' : 'Set OS_CLOUD, source an openrc file, or set cloud under providers.',
    );
  }
  return { ...options, auth_url: keystoneUrl(options.auth_url), interface: options.interface?.replace(/URL$/, '') };
}

export function locate(settings: Settings): { endpoint: string; remember: JsonObject } {
  const options = resolveOptions(settings);
  const project = options.project_name ?? options.project_id;
  const scope = [project && `project ${project}`, options.region_name].filter(Boolean).join(', ');
  // OS_CLOUD is one machine's name for it, and the next machine may have another.
  const kept = REMEMBERED.filter((name) => options[name] && (name !== 'cloud' || settings.cloud));
  return {
    endpoint: scope ? `${options.auth_url} (${scope})` : options.auth_url,
    remember: Object.fromEntries(kept.map((name) => [name, options[name]])),
  };
}
