/** What the commands that make a plan share. */

import type { Project } from '../engine/desired/project.ts';
import { Session } from '../engine/desired/session.ts';
import type { Change } from '../engine/plan/changes.ts';
import type { Plan, PlanOptions } from '../engine/plan/plan.ts';
import { normaliseAddress } from '../model/address.ts';
import type { Diagnostic } from '../model/diagnostic.ts';
import { worst } from '../model/impact.ts';
import type { Snapshot } from '../state/records.ts';
import type { StateStore } from '../state/store.ts';
import { UserError } from '../util/errors.ts';
import type { Invocation } from './invocation.ts';
import type { Options } from './options.ts';
import { renderDiagnostics } from './render/diagnostics.ts';

const MOST_NAMED = 5;

export function planOptions(options: Options, destroy: boolean): PlanOptions {
  const [target, exclude, replace] = [options.target, options.exclude, options.replace].map((list) =>
    list?.map(normaliseAddress),
  );
  return { destroy, keepProtected: options.keepProtected, target, exclude, replace };
}

export async function withSession<T>(
  { err, signal }: Invocation,
  { project, store, snapshot }: { project: Project; store: StateStore; snapshot: Snapshot },
  work: (session: Session) => Promise<T>,
): Promise<T> {
  const notice = (message: string) => err.prose(renderDiagnostics([{ severity: 'notice', message }], err));
  const session = new Session(project, snapshot, { locks: store.locks, signal, notice });
  try {
    return await work(session);
  } finally {
    await session.close();
  }
}

export function reportDiagnostics({ err }: Invocation, diagnostics: readonly Diagnostic[]): void {
  if (diagnostics.length > 0) err.prose(`${renderDiagnostics(diagnostics, err)}\n`);
}

/** Some host could not be asked. */
export function isPartial({ diagnostics }: { readonly diagnostics: readonly Diagnostic[] }): boolean {
  return diagnostics.some(({ severity }) => severity === 'error');
}

/** The errors come first, and a long plan scrolls them away. */
export function warnIfPartial({ err }: Invocation, plan: Pick<Plan, 'diagnostics' | 'changes'>): void {
  if (isPartial(plan) && plan.changes.length > 0)
    err.prose(err.paint('yellow', 'This is incomplete: it leaves out what the errors above are about.'));
}

/** `--deny` covers the impact that it names, and all that are worse. */
export function refuseDenied({ deny = [] }: Options, changes: readonly Change[]): void {
  for (const limit of deny) {
    const denied = changes.filter(({ impact }) => worst([impact, limit]) === impact);
    if (denied.length === 0) continue;
    const named = denied.slice(0, MOST_NAMED).map(({ action, address }) => `${action} ${address}`);
    const more = denied.length > MOST_NAMED ? ` and ${denied.length - MOST_NAMED} more` : '';
    throw new UserError(
      `--deny ${limit} refuses this plan: ${named.join(', ')}${more}`,
      'Nothing was changed. Take the edit back, leave it out with --exclude, or drop --deny to allow it.',
    );
  }
}
