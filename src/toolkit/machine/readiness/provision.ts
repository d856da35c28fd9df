import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { posix } from 'node:path';
import { Readable } from 'node:stream';
import { OutputTail } from '../../../model/output-tail.ts';
import type { Command, GuestShell, ObjectContext } from '../../../sdk/index.ts';
import { own } from '../../../util/json.ts';
import { TimedOut, withDeadline } from '../../../util/wait.ts';
import type { GuestNotes, GuestSpec, ProvisionStep } from '../fields.ts';
import { commandFor } from './command.ts';
import { digestOfUpload, entriesUnder } from './uploads.ts';
import { GuestFailure, tailOf } from './watch.ts';

type Context = Pick<
  ObjectContext<unknown, GuestSpec, GuestNotes>,
  'object' | 'spec' | 'signal' | 'step' | 'note' | 'notice' | 'progress'
>;

export interface NamedStep extends ProvisionStep {
  /** For messages. It holds none of the step's text, which may be secret. */
  readonly label: string;
  /** For the journal. */
  readonly journalName: string;
}

const ALREADY_THERE = 'inherited';
const REPORT_EVERY_MS = 250;

function effectOf(step: ProvisionStep, files: string | undefined): string {
  const env = Object.entries(step.env ?? {}).sort();
  return JSON.stringify([step.run, step.content, files, step.to, step.mode, step.sudo ?? false, env, step.interpreter]);
}

/** What each step of a stored spec does. In such a spec, `self` is not filled in. */
function storedEffects({ provision = [], uploads }: GuestSpec): string[] {
  return provision.map((step) => effectOf(step, step.upload && own(uploads, step.to ?? '')));
}

/** Salted, so that the journal cannot be used to confirm a guess at a secret in another state. */
async function digestOfStep(step: ProvisionStep, { object, signal }: Context): Promise<string> {
  const files = step.upload && (await digestOfUpload(step.upload, signal));
  return createHash('sha256').update(object.mark.token).update(effectOf(step, files)).digest('hex').slice(0, 10);
}

/**
 * The steps that have yet to run. A step is identified by a digest of what it does, not by its place in the list. If it
 * was edited and then changed back, it gets a new journal name, because the old name is recorded as done.
 */
export async function pendingSteps(context: Context, spec: GuestSpec): Promise<NamedStep[]> {
  const { done, notes, mark, adoptedWith } = context.object;
  const former = notes.provision ?? {};
  // For an imported or recovered machine, the steps that the manifest had at that time count as done.
  const earlier = adoptedWith && notes.provision === undefined ? storedEffects(adoptedWith) : [];
  const inherited = storedEffects(context.spec).map((effect) => earlier.includes(effect));
  if (inherited.includes(true))
    context.notice(`${mark.address} was taken over, so the provision steps that it had then count as done.`);
  const names: Record<string, string> = {};
  const steps: NamedStep[] = [];
  for (const [at, written] of (spec.provision ?? []).entries()) {
    const step = { ...written, upload: spec.upload_paths?.[at] ?? undefined };
    let digest = await digestOfStep(step, context);
    while (digest in names) digest += '+';
    const stem = `provision ${step.run === undefined ? 'upload' : 'run'} ${digest}`;
    let fresh = stem;
    for (let round = 2; done.includes(fresh); round++) fresh = `${stem} #${round}`;
    const journalName = inherited[at] ? ALREADY_THERE : (own(former, digest) ?? fresh);
    names[digest] = journalName;
    steps.push({ ...step, journalName, label: `provision step ${step.name ? `"${step.name}"` : at + 1}` });
  }
  if (JSON.stringify(names) !== JSON.stringify(former)) await context.note({ provision: names });
  return steps.filter(({ journalName }) => journalName !== ALREADY_THERE && !done.includes(journalName));
}

async function send(step: NamedStep, shell: GuestShell, signal: AbortSignal, run: (argv: string[]) => Promise<void>) {
  const { to = '', sudo, content } = step;
  const modeOf = (executable: boolean) => Number.parseInt(step.mode ?? (executable ? '755' : '644'), 8);
  const entries = step.upload === undefined ? [] : await entriesUnder(step.upload);
  const folders = entries.filter(({ file }) => !file).map(({ relative }) => posix.join(to, relative));
  folders.unshift(posix.dirname(to));
  for (let at = 0; at < folders.length; at += 200) await run(['mkdir', '-p', '--', ...folders.slice(at, at + 200)]);
  if (content !== undefined) {
    const data = Buffer.from(content);
    await shell.upload({
      to,
      sudo,
      signal,
      mode: modeOf(false),
      bytes: data.length,
      open: () => Readable.from([data]),
    });
  }
  for (const { path, relative, file } of entries) {
    if (!file) continue;
    const open = () => createReadStream(path);
    const mode = modeOf(file.executable);
    await shell.upload({ to: posix.join(to, relative), sudo, signal, mode, bytes: file.bytes, open });
  }
}

export async function runStep(context: Context, step: NamedStep, shell: GuestShell, overSsh: boolean): Promise<void> {
  const { label, sudo, timeout } = step;
  const printed = new OutputTail();
  let reportedAt = 0;
  const output = (text: string, stream?: string) => {
    if (step.hide_output) return;
    printed.add(text, stream);
    if (Date.now() - reportedAt < REPORT_EVERY_MS) return;
    reportedAt = Date.now();
    const line = tailOf(printed.wholeLines(), 1).trim();
    if (line) context.progress(`${label}: ${line}`);
  };
  const work = async (signal: AbortSignal) => {
    const run = async (command: Pick<Command, 'argv' | 'env' | 'verbatim'>) => {
      const status = await shell.exec({ sudo, signal, output, ...command });
      if (status !== 0) throw new GuestFailure(`it exited with status ${status}`);
    };
    if (step.run === undefined) return send(step, shell, signal, (argv) => run({ argv }));
    return run(commandFor({ ...step, run: step.run }, overSsh));
  };
  const expired = () => new TimedOut('it', timeout ?? 0, 'Raise its timeout. It may still be running in the guest.');
  context.progress(label);
  try {
    await context.step(step.journalName, () =>
      timeout === undefined ? work(context.signal) : withDeadline(timeout, context.signal, expired, work),
    );
  } catch (error) {
    if (!(error instanceof GuestFailure || error instanceof TimedOut)) throw error;
    // The output is added outside the step, so that it is not written to the journal.
    const tail = tailOf(error instanceof TimedOut ? printed.wholeLines() : printed.all(), 15);
    throw new GuestFailure(
      `${label} failed: ${error.message}${tail && `. Its output ended:\n${tail}`}`,
      error.remedy ?? 'Fix the step, or the guest, and apply again. Steps that passed are not repeated.',
    );
  }
}
