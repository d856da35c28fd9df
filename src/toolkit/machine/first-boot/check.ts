/** Catches at plan the first-boot data that a guest would silently ignore. Messages never quote the text. */
import type { ExpandTools, Maybe } from '../../../sdk/index.ts';
import { hasUnknown } from '../../../sdk/index.ts';
import { isRecord, type Path } from '../../../util/json.ts';
import type { CloudInit } from '../fields.ts';
import { typeOfContent } from './multipart.ts';
import { readAsPyYaml } from './pyyaml.ts';

type Refuse = ExpandTools['refuse'];
type Report = Pick<ExpandTools, 'refuse' | 'warn'>;

const CLOUD_CONFIG_KEY = /^(users|packages|runcmd|bootcmd|write_files|ssh_authorized_keys|chpasswd|ssh_pwauth):/m;

const MEND_YAML = 'Mend it, or write it as a map, which needs no quoting or indenting by hand.';
const JINJA_LINE = /^\s*## *template: *jinja.*\n/i;

/** `expected` is what cloud-init needs at the top of the document. */
function checkYaml(text: unknown, path: Path, { refuse, warn }: Report, expected: 'map' | 'list' = 'map'): void {
  if (typeof text !== 'string') return;
  const name = path.at(-1);
  const { value, fault } = readAsPyYaml(text);
  if (fault) {
    const verdict = fault.isCertain ? 'is not valid YAML' : 'has YAML that cloud-init is likely to reject';
    const message = `${name} ${verdict}: ${fault.what} on its line ${fault.line}`;
    (fault.isCertain ? refuse : warn)({ path, message, remedy: MEND_YAML });
  } else if (value !== null && value !== undefined && !(expected === 'map' ? isRecord(value) : Array.isArray(value)))
    warn({ path, message: `cloud-init would ignore this ${name}: it is not a ${expected}`, remedy: MEND_YAML });
}

/** cloud-init reads text as MIME only if this header is near its start. */
function isMime(text: string): boolean {
  return /^(?:(?:From |[\w-]+:|[ \t]).*\r?\n)*?mime-version:/i.test(text.slice(0, 4096));
}

/**
 * Returns why cloud-init would ignore text that looks meant for it, and the remedy. Text that is `alone` must show its
 * own type. As a MIME part it has one declared.
 */
function whyIgnored(text: string, type: unknown, alone: boolean): [why: string, remedy: string] | undefined {
  if (type === 'text/x-shellscript' && /^\s+#!/.test(text))
    return ['a script must start with "#!"', 'Remove the blank or the byte-order mark before it.'];
  if (type === 'text/jinja2' && !/^\s*(#(!|cloud-)|\{[%#{])/i.test(text.replace(JINJA_LINE, '')))
    return ['the line after its jinja header does not say what it is', 'Put "#cloud-config" or "#!" there.'];
  if (/^\s*H4sI[A-Za-z\d+/\s]{16,}=*\s*$/.test(text))
    return ['it is gzip in base64, which would not be decoded', 'Give the text itself.'];
  if (!alone || type === undefined) return undefined;
  if (/^\s*\ufeff/.test(text)) return ['it starts with a byte-order mark', 'Read it with file(), which drops that.'];
  if (type === 'text/jinja2' && !/^\s*## template: jinja/i.test(text))
    return ['its jinja header is misspelt', 'Write exactly "## template: jinja".'];
  if (type === 'multipart/mixed' && !isMime(text))
    return ['it does not start with headers that include MIME-Version', 'Put "MIME-Version: 1.0" on its first line.'];
  return undefined;
}

function checkUserData(data: unknown, path: Path, report: Report, alone: boolean, declaredType?: unknown): void {
  for (const [at, part] of Array.isArray(data) ? data.entries() : []) {
    if (isRecord(part)) checkUserData(part.content, [...path, at, 'content'], report, false, part.type);
  }
  if (typeof data !== 'string' || (alone && isMime(data))) return;
  const type = declaredType ?? typeOfContent(data);
  if (type === 'text/cloud-config') checkYaml(data, path, report);
  if (type === 'text/cloud-config-archive') checkYaml(data, path, report, 'list');
  const ignored = `cloud-init would ignore this ${path.at(-1)}`;
  const [why, remedy] = whyIgnored(data, type, alone) ?? [];
  if (why && remedy) report.warn({ path, message: `${ignored}: ${why}`, remedy });
  // Other text may be meant for another reader of the same disc, such as Talos.
  if (type !== undefined || !CLOUD_CONFIG_KEY.test(data)) return;
  report.refuse({
    path,
    message: `${ignored}: its first line does not say what it is`,
    remedy: 'Start it with "#cloud-config", or write it as a map.',
  });
}

export function checkCloudInit(config: Maybe<CloudInit> | undefined, report: Report): void {
  if (!isRecord(config)) return;
  const hasShortcuts = [config.hostname, config.user, config.ssh_keys].some(Boolean);
  checkUserData(config.user_data, ['cloud_init', 'user_data'], report, !hasShortcuts);
  checkUserData(config.vendor_data, ['cloud_init', 'vendor_data'], report, true);
  for (const field of ['meta_data', 'network_config'] as const) checkYaml(config[field], ['cloud_init', field], report);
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
