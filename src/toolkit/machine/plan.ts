/** What a kind of machine calls from its `expand` and `derive`. */

import { basename } from 'node:path';
import { type ExpandTools, hasUnknown, known, type Planned, UNKNOWN, Unknown } from '../../sdk/index.ts';
import { isRecord, type Path } from '../../util/json.ts';
import { type Conditions, conditionsOf, type GuestSpec, type ProvisionStep, usesSelf } from './fields.ts';
import { checkCloudInit, checkIgnition } from './first-boot/check.ts';
import { lacksScheme, parseHttpUrl, URL_REMEDY } from './readiness/http-url.ts';
import { digestOfUpload } from './readiness/uploads.ts';

type Refuse = ExpandTools['refuse'];
type Report = Pick<ExpandTools, 'refuse' | 'warn'>;

/** What is known of the machine at plan. It is used to refuse a wait that could never end. */
export interface Abilities {
  /** Leave it out when they are unknown, or may come from a template or profile. */
  readonly interfaces?: readonly { readonly name?: unknown; readonly mac?: unknown }[];
  /** Why `wait_for: agent` cannot work, and what to do about it. */
  readonly noAgent?: string;
  /** The machine has a `shell`, so commands need no network. */
  readonly shell?: boolean;
}

const ACTIONS = ['run', 'upload', 'content'] as const;
const ONLY_FOR_RUN = ['env', 'interpreter', 'hide_output'] as const;
const ONLY_FOR_FILES = ['to', 'mode'] as const;

function checkStep(step: Planned<ProvisionStep>, at: number, refuse: Refuse): void {
  const path = ['provision', at];
  const actions = ACTIONS.filter((action) => step[action] !== undefined);
  if (actions.length !== 1) {
    const message = `a provision step needs exactly one of run, upload and content`;
    refuse({ path, message, remedy: 'Give each command and each file a step of its own.' });
    return;
  }
  const [action] = actions;
  for (const field of action === 'run' ? ONLY_FOR_FILES : ONLY_FOR_RUN) {
    if (step[field] === undefined) continue;
    refuse({
      path: [...path, field],
      inKey: true,
      message: `${field} means nothing to ${action}`,
      remedy: 'Remove it.',
    });
  }
  if (action !== 'run' && step.to === undefined)
    refuse({ path, message: `${action} needs "to"`, remedy: 'Add the path that it gets in the guest.' });
  if (typeof step.to === 'string' && /^~|\/$/.test(step.to)) {
    const remedy = "Give the whole path, with the file's own name. A relative one starts in the user's home.";
    refuse({ path: [...path, 'to'], message: 'to cannot start with ~ or end with /', remedy });
  }
  checkVariables(step.env, path, refuse);
}

function checkVariables(env: unknown, path: Path, refuse: Refuse): void {
  for (const name of Object.keys(known(env) ?? {}).filter((key) => !/^[a-z_]\w*$/i.test(key))) {
    const remedy = 'Use letters, digits and underscores.';
    refuse({ path: [...path, 'env', name], inKey: true, message: `"${name}" cannot name a variable`, remedy });
  }
}

function checkHttp(http: Conditions['http'], { refuse, warn }: Report): void {
  const text = typeof http === 'object' ? http.url : http;
  if (text === undefined) return;
  const path = ['wait_for', 'http', ...(text === http ? [] : ['url'])];
  const url = parseHttpUrl(text);
  if (usesSelf(text) ? lacksScheme(text) : !url)
    refuse({ path, message: 'wait_for.http needs an http or https URL', remedy: URL_REMEDY });
  else if (url && /^(localhost|127\.[\d.]+|\[::1]|0\.0\.0\.0)$/.test(url.hostname)) {
    warn({
      path,
      message: `${url.hostname} is not the guest: vmctl asks this URL from outside, so something else may answer it`,
      remedy:
        'Unless that port is forwarded to the guest, use ${{ self.ip }}, or ask from inside with wait_for.command.',
    });
  }
}

function checkWaits(spec: Planned<GuestSpec>, { interfaces, noAgent, shell }: Abilities, report: Report): void {
  const { refuse } = report;
  if (hasUnknown(spec.wait_for)) return;
  const { ip, agent, port, ssh, cloud_init, http, command } = conditionsOf(spec as GuestSpec);
  checkHttp(http, report);
  if (typeof command === 'object') checkVariables(command.env, ['wait_for', 'command'], refuse);
  const path = [spec.wait_for === undefined ? 'provision' : 'wait_for'];
  if (agent && noAgent) refuse({ path, message: 'it has no guest agent to wait for', remedy: noAgent });
  const runsCommands = cloud_init || command || known(spec.provision)?.length;
  const connects = ssh || port !== undefined || (runsCommands && (!shell || spec.ssh));
  const hasHost = spec.ssh instanceof Unknown || spec.ssh?.host !== undefined;
  if (interfaces?.length === 0 && (ip || (connects && !hasHost) || /\bself\.ip/.test(JSON.stringify(http ?? '')))) {
    const remedy = `Add one, or remove ${path[0]}.`;
    refuse({ path, message: 'it can never have an address: it has no interface', remedy });
  }
  const wanted = typeof ip === 'object' && !usesSelf(ip) ? ip.interface : undefined;
  if (wanted === undefined || !interfaces?.length || interfaces.some(({ name, mac }) => hasUnknown([name, mac])))
    return;
  if (interfaces.some(({ name, mac }) => name === wanted || mac === wanted.toLowerCase())) return;
  refuse({
    path: ['wait_for', 'ip', 'interface'],
    message: `it has no interface "${wanted}"`,
    remedy: `Choose from: ${interfaces.map(({ name }) => name).join(', ')}.`,
  });
}

/** Checks the shared fields, and moves local paths out of what the state keeps. */
export function expandGuest<Spec extends Planned<GuestSpec>>(
  spec: Spec,
  { refuse, warn }: Report,
  abilities: Abilities = {},
): Spec {
  checkCloudInit(spec.cloud_init, { refuse, warn });
  checkIgnition(spec.ignition, refuse);
  if (spec.cloud_init !== undefined && spec.ignition !== undefined && !hasUnknown([spec.cloud_init, spec.ignition])) {
    const remedy = 'Keep the one that the image reads.';
    refuse({ path: ['ignition'], inKey: true, message: 'cloud_init and ignition cannot be used together', remedy });
  }
  checkWaits(spec, abilities, { refuse, warn });

  const steps = known((spec as Planned<GuestSpec>).provision) ?? [];
  for (const [at, step] of steps.entries()) if (!(step instanceof Unknown)) checkStep(step, at, refuse);
  const paths = steps.map((step) => known(step)?.upload ?? null);
  if (paths.every((path) => path === null)) return spec;
  const provision = steps.map((step) =>
    isRecord(step) && typeof step.upload === 'string' ? { ...step, upload: basename(step.upload) } : step,
  );
  return { ...spec, provision, upload_paths: paths, uploads: UNKNOWN };
}

/** A kind's `derive`. It digests each upload, so that a changed file shows in the plan. */
export function deriveGuest(spec: Planned<GuestSpec>) {
  const targets = known(spec.provision)?.map((step) => known(step)?.to);
  if (spec.upload_paths === undefined || hasUnknown([spec.upload_paths, targets])) return undefined;
  const paths = spec.upload_paths as (string | null)[];
  return async (signal: AbortSignal): Promise<Pick<GuestSpec, 'uploads'>> => {
    const uploads = new Map<string, string>();
    for (const [at, path] of paths.entries()) {
      const to = String(targets?.[at]);
      if (path !== null) uploads.set(to, (uploads.get(to) ?? '') + (await digestOfUpload(path, signal)));
    }
    return { uploads: Object.fromEntries(uploads) };
  };
}
