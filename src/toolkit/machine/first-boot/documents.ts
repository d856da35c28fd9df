/** Renders first-boot documents. All of it is pure, and equal input gives equal bytes. */
import { createHash } from 'node:crypto';
import { parse, YAMLParseError } from 'yaml';
import { toYaml } from '../../../model/data-text.ts';
import type { Maybe } from '../../../sdk/index.ts';
import { hasUnknown, UNKNOWN, type Unknown } from '../../../sdk/index.ts';
import { isRecord } from '../../../util/json.ts';
import type { CloudInit, GuestSpec, Part, UserData } from '../fields.ts';
import { multipart, type TextPart, typeOfContent } from './multipart.ts';
import { readAsPyYaml } from './pyyaml.ts';

export type CloudInitDocuments = {
  readonly user_data: string;
  readonly meta_data: string;
  readonly network_config?: string;
  readonly vendor_data?: string;
};

type Document = Part['content'];

const ADD_WITHOUT_REPLACING = 'list(append)+dict(no_replace,recurse_list)+str()';
const EMPTY_CONFIG = '#cloud-config\n{}\n';

function asText(document: Document): string {
  return typeof document === 'string' ? document : toYaml(document, true);
}

function asCloudConfig(document: Document): string {
  return typeof document === 'string' ? document : `#cloud-config\n${asText(document)}`;
}

function partsOf(data: UserData): TextPart[] {
  const parts = Array.isArray(data) ? data : [{ content: data }];
  return parts.map((part) => ({ ...part, content: asCloudConfig(part.content) }));
}

function render(data: UserData): string {
  return Array.isArray(data) ? multipart(partsOf(data)) : asCloudConfig(data);
}

export function keysIn(ssh_keys: readonly string[] = []): string[] {
  return ssh_keys.flatMap((text) => text.split('\n').map((line) => line.trim())).filter((line) => /^[^#]/.test(line));
}

function shortcutsOf({ hostname, user, ssh_keys }: CloudInit): Record<string, unknown> {
  const keys = keysIn(ssh_keys);
  return {
    ...(hostname && { hostname: hostname.split('.')[0] }),
    ...(hostname?.includes('.') && { fqdn: hostname }),
    ...(user && { user: { name: user } }),
    ...(keys.length > 0 && { ssh_authorized_keys: keys }),
  };
}

/** Adds `hostname`, `user` and `ssh_keys` to the user data. Its own settings win, and the lists of keys are joined. */
function userDataOf(config: CloudInit, isReseed: boolean): string {
  const data = config.user_data === '' ? undefined : config.user_data;
  // Text that cloud-init does not know is for another reader of the same disc, and must stay as it is.
  const keepsHostKeys = isReseed && (typeof data !== 'string' || typeOfContent(data) !== undefined);
  const shortcuts: Record<string, unknown> = {
    ...shortcutsOf(config),
    ...(keepsHostKeys && { ssh_deletekeys: false }),
  };
  if (Object.keys(shortcuts).length === 0) return data === undefined ? EMPTY_CONFIG : render(data);
  if (typeof data === 'string' || Array.isArray(data)) {
    const added = { content: asCloudConfig(shortcuts), filename: 'vmctl.cfg', merge_type: ADD_WITHOUT_REPLACING };
    return multipart([...partsOf(data), added]);
  }
  const keys = [data?.ssh_authorized_keys ?? [], shortcuts.ssh_authorized_keys ?? []].flat();
  return asCloudConfig({ ...shortcuts, ...data, ...(keys.length > 0 && { ssh_authorized_keys: keys }) });
}

export function asMap(document: Document): Record<string, unknown> | undefined {
  if (typeof document !== 'string') return document;
  try {
    const value: unknown = parse(document, { version: '1.1', logLevel: 'error' }) ?? {};
    return isRecord(value) ? value : undefined;
  } catch (error) {
    // Text with a repeated key passes unchanged, as it always has: new bytes would replace the machine.
    if (!(error instanceof YAMLParseError) || error.code === 'DUPLICATE_KEY') return undefined;
    const { value } = readAsPyYaml(document);
    return isRecord(value) ? value : undefined;
  }
}

function metaDataOf(given: Document, defaults: Record<string, string>): string {
  const map = asMap(given);
  const complete = !map || Object.keys(defaults).every((key) => key in map);
  return asText(complete ? given : { ...defaults, ...map });
}

/** The cloud-config documents in the user data, as far as they can be read. */
export function cloudConfigsIn(config: CloudInit | undefined): Record<string, unknown>[] {
  return partsOf(config?.user_data ?? []).map(({ content }) => asMap(content) ?? {});
}

/**
 * `name` is the machine's. A platform with meta data of its own leaves `meta_data` unused. For a disk that has booted
 * before, give a `reseed` that no earlier data of that disk had. cloud-init then runs again, and keeps the host keys.
 */
export function renderCloudInit(config: CloudInit, name: string, reseed?: string): CloudInitDocuments {
  const documents = {
    user_data: userDataOf(config, reseed !== undefined),
    ...(config.network_config !== undefined && { network_config: asText(config.network_config) }),
    ...(config.vendor_data !== undefined && { vendor_data: render(config.vendor_data) }),
  };
  // cloud-init runs once for each instance-id. Deriving the id from the data makes new data run on a disk that was kept.
  const digest = createHash('sha256').update(JSON.stringify([name, documents, asText(config.meta_data ?? '')]));
  const defaults = {
    'instance-id': `vmctl-${digest
      .update(reseed ?? '')
      .digest('hex')
      .slice(0, 16)}`,
    'local-hostname': config.hostname ?? name.replace(/[^a-z\d.-]+/gi, '-'),
  };
  return { ...documents, meta_data: metaDataOf(config.meta_data ?? {}, defaults) };
}

/** For `expand`: unknown until every input is known. */
export function planCloudInit(config: Maybe<CloudInit>, name: Maybe<string>): CloudInitDocuments | Unknown {
  return hasUnknown([config, name]) ? UNKNOWN : renderCloudInit(config as CloudInit, name as string);
}

type Ignition = NonNullable<GuestSpec['ignition']>;

/** Text passes through unchanged. */
export function renderIgnition(config: Ignition): string {
  return typeof config === 'string' ? config : JSON.stringify(config);
}

export function planIgnition(config: Maybe<Ignition>): string | Unknown {
  return hasUnknown(config) ? UNKNOWN : renderIgnition(config as Ignition);
}
