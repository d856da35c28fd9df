/** Catches at plan the first-boot data that a guest would silently ignore. Messages never quote the text. */
import { parseDocument } from 'yaml';
import type { ExpandTools, Maybe } from '../../../sdk/index.ts';
import { hasUnknown } from '../../../sdk/index.ts';
import { isRecord, type Path } from '../../../util/json.ts';
import type { CloudInit } from '../fields.ts';
import { typeOfContent } from './multipart.ts';

type Refuse = ExpandTools['refuse'];

const CLOUD_CONFIG_KEY = /^(users|packages|runcmd|bootcmd|write_files|ssh_authorized_keys|chpasswd|ssh_pwauth):/m;

function checkYaml(text: unknown, path: Path, refuse: Refuse): void {
  if (typeof text !== 'string') return;
  const [error] = parseDocument(text, { version: '1.1', uniqueKeys: false }).errors;
  if (!error) return;
  const fault = error.code.toLowerCase().replaceAll('_', ' ');
  refuse({
    path,
    message: `${path.at(-1)} is not valid YAML: ${fault} on its line ${error.linePos?.[0].line ?? 1}`,
    remedy: 'Mend it, or write it as a map, which needs no quoting or indenting by hand.',
  });
}

function checkUserData(data: unknown, path: Path, refuse: Refuse, declaredType?: unknown): void {
  for (const [at, part] of Array.isArray(data) ? data.entries() : []) {
    if (isRecord(part)) checkUserData(part.content, [...path, at, 'content'], refuse, part.type);
  }
  if (typeof data !== 'string') return;
  const type = declaredType ?? typeOfContent(data);
  if (type === 'text/cloud-config') checkYaml(data, path, refuse);
  // Other text may be meant for another reader of the same disc, such as Talos.
  if (type !== undefined || !CLOUD_CONFIG_KEY.test(data)) return;
  refuse({
    path,
    message: `cloud-init would ignore this ${path.at(-1)}: its first line does not say what it is`,
    remedy: 'Start it with "#cloud-config", or write it as a map.',
  });
}

export function checkCloudInit(config: Maybe<CloudInit> | undefined, refuse: Refuse): void {
  if (!isRecord(config)) return;
  for (const field of ['user_data', 'vendor_data'] as const)
    checkUserData(config[field], ['cloud_init', field], refuse);
  for (const field of ['meta_data', 'network_config'] as const) checkYaml(config[field], ['cloud_init', field], refuse);
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export function checkIgnition(given: unknown, refuse: Refuse): void {
  if (given === undefined || hasUnknown(given)) return;
  const config = typeof given === 'string' ? parseJson(given) : given;
  if (isRecord(config) && isRecord(config.ignition) && typeof config.ignition.version === 'string') return;
  const butane = typeof given === 'string' ? /^variant:/m.test(given) : isRecord(given) && 'variant' in given;
  refuse({
    path: ['ignition'],
    message: config === undefined ? 'ignition is not JSON' : 'ignition has no ignition.version',
    remedy: butane
      ? 'This is a Butane config. Give what the butane command makes of it.'
      : 'The least that Ignition takes is {"ignition": {"version": "3.4.0"}}.',
  });
}
