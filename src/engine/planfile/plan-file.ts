/** The file that `plan --out` writes and `apply FILE` reads. */
import { createHash } from 'node:crypto';
import * as z from 'zod';
import type { Module } from '../../manifest/load/declarations.ts';
import { credentialsInUrl, isCredentialName } from '../../model/credential-forms.ts';
import { mentionsSecret } from '../../model/redaction.ts';
import type { Snapshot } from '../../state/records.ts';
import { hintAbout, openWithPassphrase, sealWithPassphrase } from '../../state/secrets/passphrase.ts';
import { UserError } from '../../util/errors.ts';
import { isRecord } from '../../util/json.ts';
import type { Session } from '../desired/session.ts';
import { makePlan, type Plan, type PlanOptions } from '../plan/plan.ts';
import { type Inputs, inputsSchema } from './inputs.ts';
import { holdToPins, pinsOf, pinsSchema } from './pins.ts';

const FORMAT = 'vmctl-plan';
const FORMAT_VERSION = 1;
const PLAN_AGAIN = 'Make a new one with "vmctl plan --out FILE".';

const addresses = z.array(z.string()).optional();

const contentSchema = z.object({
  stack: z.string(),
  /** Empty if there was no state yet. */
  lineage: z.string(),
  serial: z.int(),
  options: z.object({
    destroy: z.boolean().optional(),
    keepProtected: z.boolean().optional(),
    target: addresses,
    exclude: addresses,
    replace: addresses,
    restore: z.boolean().optional(),
    chosen: z.record(z.string(), z.string()).optional(),
  }),
  inputs: inputsSchema,
  pins: pinsSchema,
  project: z.string().optional(),
  /** By the expression that read it: a digest of each output of another stack. */
  stack_reads: z.record(z.string(), z.string()).optional(),
  /** The plan as it was printed, with its secrets masked. */
  shown: z.object({ text: z.string(), warnings: z.string(), markdown: z.string(), json: z.unknown() }).optional(),
});

const envelopeSchema = z.object({
  format: z.literal(FORMAT),
  format_version: z.int(),
  sealed: z.string().optional(),
  content: z.unknown().optional(),
  sha256: z.string().optional(),
});

export type SavedPlan = z.output<typeof contentSchema>;

function hasSensitiveVariable(module: Module): boolean {
  return (
    [...module.variables.values()].some(({ sensitive }) => sensitive) ||
    [...module.resources.values()].some((resource) => resource.module && hasSensitiveVariable(resource.module))
  );
}

/** Catches credentials that nothing declares, by their names and their forms. */
export function holdsCredential(value: unknown): boolean {
  if (typeof value === 'string') return value.includes('PRIVATE KEY-----') || credentialsInUrl(value).length > 0;
  if (!Array.isArray(value) && !isRecord(value)) return false;
  return Object.entries(value).some(
    ([name, item]) => (typeof item === 'string' && isCredentialName(name)) || holdsCredential(item),
  );
}

/** Whether the file would contain a secret. A digest of one counts too, since a guess could be tested against it. */
export function holdsSecret({ project, providers }: Session, plan: Plan, inputs: Inputs): boolean {
  const texts = inputs.files.map(({ base64 = '' }) => Buffer.from(base64, 'base64').toString());
  const given = [texts, inputs.variables, inputs.environment, inputs.commands, inputs.stacks];
  return (
    hasSensitiveVariable(project.manifest) ||
    Object.values(inputs.stacks ?? {}).some((outputs) => Object.values(outputs).some(({ sensitive }) => sensitive)) ||
    [...plan.decisions.values()].some(({ desired }) => desired.sensitive.length > 0 || holdsCredential(desired.spec)) ||
    plan.reconciled.records.all().some(({ sensitive }) => sensitive.length > 0) ||
    [...plan.outputs.values()].some(({ sensitive }) => sensitive) ||
    providers.hasCredential() ||
    project.catalog.secretsWrittenIn(project.manifest).length > 0 ||
    holdsCredential([given, providers.all().map(({ settings }) => settings)]) ||
    mentionsSecret(given)
  );
}

const sha256 = (content: unknown) => createHash('sha256').update(JSON.stringify(content)).digest('hex');

/** With a passphrase, the whole content is encrypted. Without one, a plan that holds a secret is refused. */
export function writePlanFile(
  session: Session,
  plan: Plan,
  { options, inputs, shown }: { readonly options: PlanOptions } & Pick<SavedPlan, 'inputs' | 'shown'>,
  passphrase: string | undefined,
): string {
  const { project, snapshot } = session;
  if (passphrase === undefined && holdsSecret(session, plan, inputs)) {
    throw new UserError(
      'this plan holds a secret, so it was not saved',
      'Set VMCTL_PASSPHRASE, here and where it is applied. The file is then encrypted.',
    );
  }
  const { lineage, serial } = snapshot;
  const pins = pinsOf(plan, project.manifest.directory);
  const lookups = [...plan.values.values()].filter(({ pin, awaits }) => pin && !awaits);
  const chosen = Object.fromEntries(lookups.map(({ address, attributes }) => [address, attributes.id]));
  const content = contentSchema.parse({
    stack: project.stack,
    lineage,
    serial,
    options: { ...options, chosen },
    inputs,
    pins,
    project: project.manifest.project,
    stack_reads:
      project.stackReads.size > 0
        ? Object.fromEntries([...project.stackReads].map(([name, { digest }]) => [name, digest]))
        : undefined,
    shown,
  });
  const body =
    passphrase === undefined
      ? { sha256: sha256(content), content }
      : { sealed: sealWithPassphrase(JSON.stringify(content), passphrase, FORMAT) };
  return `${JSON.stringify({ format: FORMAT, format_version: FORMAT_VERSION, ...body }, undefined, 1)}\n`;
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function unseal(sealed: string, name: string, passphrase: string | undefined): unknown {
  const remedy = 'Set VMCTL_PASSPHRASE to what it was when the plan was made.';
  if (passphrase === undefined) throw new UserError(`${name} is encrypted`, remedy);
  const text = openWithPassphrase(sealed, passphrase, FORMAT);
  if (text === undefined)
    throw new UserError(
      `the passphrase does not open ${name}, or the file was altered`,
      remedy + hintAbout(passphrase),
    );
  return parseJson(text);
}

export function isPlanFile(text: string): boolean {
  return envelopeSchema.safeParse(parseJson(text)).success;
}

/** `name` is for messages. */
export function readPlanFile(
  text: string,
  name: string,
  passphrase: string | undefined,
): SavedPlan & { sealed: boolean } {
  const envelope = envelopeSchema.safeParse(parseJson(text)).data;
  if (!envelope) {
    const remedy = `${PLAN_AGAIN} To apply the manifests in a folder, use -C.`;
    throw new UserError(`${name} is not a saved plan, or was cut short`, remedy);
  }
  if (envelope.format_version > FORMAT_VERSION)
    throw new UserError(`${name} was saved by a newer vmctl`, 'Upgrade this one.');
  const { sealed, content = null } = envelope;
  const isIntact = sealed !== undefined || sha256(content) === envelope.sha256;
  const saved =
    isIntact && contentSchema.safeParse(sealed === undefined ? content : unseal(sealed, name, passphrase)).data;
  if (!saved) throw new UserError(`${name} was altered after it was saved`, PLAN_AGAIN);
  return { ...saved, sealed: sealed !== undefined };
}

function checkStateUnchanged({ lineage, serial }: SavedPlan, snapshot: Snapshot): void {
  const remedy = `Nothing was changed. ${PLAN_AGAIN}`;
  // A plan made before the state existed has no lineage to compare.
  if (lineage !== '' && lineage !== snapshot.lineage)
    throw new UserError('the saved plan was made against another state', `Check -C and --state. ${remedy}`);
  if (serial !== snapshot.serial)
    throw new UserError('the saved plan is stale: the state has changed since it was made', remedy);
}

/** Call it after the plan, which does the reading. */
function checkStacksUnchanged({ stack_reads = {} }: SavedPlan, { project: { stackReads } }: Session): void {
  const changed = Object.entries(stack_reads).flatMap(([name, digest]) =>
    (stackReads.get(name)?.digest ?? digest) === digest ? [] : name,
  );
  if (changed.length > 0)
    throw new UserError(
      `the saved plan is stale: ${changed.join(', ')} has changed since it was made`,
      `Nothing was changed. ${PLAN_AGAIN}`,
    );
}

/** Plans again from the saved inputs, and checks the result against what was reviewed. The state must be locked. */
export async function remakePlan(session: Session, saved: SavedPlan): Promise<Plan> {
  checkStateUnchanged(saved, session.snapshot);
  const plan = await makePlan(session, saved.options).finally(() => checkStacksUnchanged(saved, session));
  return holdToPins(plan, saved.pins, session.project.manifest.directory);
}
