/** Restarts machines for a change to an object that they use, such as a profile. */
import type { Diagnostics } from '../../model/diagnostic.ts';
import { worst } from '../../model/impact.ts';
import { isReference } from '../../model/reference.ts';
import type { User } from '../../sdk/index.ts';
import type { StartedWith, StoredObject } from '../../state/records.ts';
import { reachable } from '../../util/graph.ts';
import { append, type JsonObject } from '../../util/json.ts';
import { spellings } from '../desired/compare.ts';
import { diff, revert, ruleFor } from '../desired/diff.ts';
import type { Catalog } from '../providers/catalog.ts';
import { hostOf } from '../providers/providers.ts';
import type { Reconciled } from '../records/reconcile-records.ts';
import type { Decision } from './decide.ts';

type Decisions = ReadonlyMap<string, Decision>;

/** What a shared object has now, if the plan changes a field of it that can restart its users. */
function beforeChange({ desired: { kind }, prior, seen, changes }: Decision): StartedWith | undefined {
  if (!prior || !changes.some(({ path }) => ruleFor(kind, path[0])?.restartsUser)) return undefined;
  const drift = diff(kind, prior.spec, [prior.spec], seen?.values);
  // Take changed values from the host, which may have chosen them, as for `auto`. Keep references as they are stored,
  // because the host cannot tell a replacement from an old object with the same name.
  const replacedValues = changes.filter(({ before }) => !isReference(before));
  return { key: prior.key, spec: revert(kind, prior.spec, [...drift, ...replacedValues]) as JsonObject };
}

/** Names the fields of `shared` that are to differ from what the machine was started with, and need a restart. */
function staleFields({ desired: { kind, address }, values }: Decision, user: User, started?: StartedWith): string[] {
  if (!started || !user.running) return [];
  const fields = diff(kind, values.spec, [started.spec], undefined).filter((change) => {
    const field = String(change.path[0]);
    const whole = { before: started.spec[field], after: values.spec[field] };
    return ruleFor(kind, field)?.restartsUser?.(change, user, whole);
  });
  return [...new Set(fields.map(({ path }) => `${address}.${spellings(kind, path)[0]}`))];
}

function withRestart(decision: Decision, fields: readonly string[]): Decision {
  const { action, impact, reason } = decision;
  const cause = `it takes ${fields.join(', ')} only at a restart`;
  return {
    ...decision,
    action: action === 'keep' ? 'update' : action,
    reason: reason ? `${reason}; ${cause}` : cause,
    impact: worst([impact, 'restart']),
    restartDue: true,
  };
}

function orderedAfter(decision: Decision, address: string): Decision {
  const { desired } = decision;
  if (desired.dependencies.has(address)) return decision;
  const dependencies = new Map(desired.dependencies).set(address, 'it is in use by this machine');
  return { ...decision, desired: { ...desired, dependencies } };
}

class IndirectRestarts {
  readonly decisions: Map<string, Decision>;
  /** The keys of the records of machines, by host and id. */
  private readonly machines = new Map<string, string>();

  constructor(
    direct: Decisions,
    private readonly reconciled: Reconciled,
    catalog: Catalog,
    private readonly diagnostics: Diagnostics,
  ) {
    this.decisions = new Map(direct);
    for (const { kind, connection, id, key } of reconciled.records.all())
      if (id && catalog.kind(kind).machine) this.machines.set(`${hostOf(connection)} ${id}`, key);
  }

  addFor(address: string): void {
    const shared = this.decisions.get(address);
    if (!shared?.seen?.users?.length || shared.action === 'replace') return;
    const before = beforeChange(shared);
    const upstream = reachable([address], (from) => this.decisions.get(from)?.desired.dependencies.keys() ?? []);
    const usersToRestart: string[] = [];
    const notRestarted = new Map<string, string[]>();

    for (const user of shared.seen.users) {
      const key = this.machines.get(`${hostOf(shared.desired.connection)} ${user.id}`);
      const record = this.reconciled.records.get(key ?? '');
      if (record && !upstream.has(record.address)) {
        if (this.addUser(shared, user, record, before)) usersToRestart.push(user.id);
      } else if (staleFields(shared, user, before).length > 0) {
        append(notRestarted, record ? `${address} depends on` : 'this state does not track', user.name);
      }
    }
    this.decisions.set(address, { ...shared, usersToRestart });
    for (const [why, names] of notRestarted) {
      const message = `this change needs a restart of machines that ${why}: ${names.join(', ')}`;
      const remedy = 'vmctl does not restart them. Do that after the apply.';
      this.diagnostics.add({ severity: 'warning', address, message, remedy, place: shared.desired.placeOf([]) });
    }
  }

  /**
   * The machine's record notes what it was started with before anything changes, even if this plan deletes it. A run
   * that stops halfway then still owes the restart, and a revert owes none. Returns whether the plan restarts or
   * replaces the machine while it is out of date.
   */
  private addUser(shared: Decision, user: User, record: StoredObject, before: StartedWith | undefined): boolean {
    const { startedWith = [], address } = record;
    const noted = startedWith.find(({ key }) => key === shared.prior?.key);
    const prior = !noted && before && user.running ? { ...record, startedWith: [...startedWith, before] } : record;
    if (prior !== record) this.reconciled.records.put(prior);

    const direct = this.decisions.get(address);
    if (direct?.restore?.prior?.key === record.key) {
      // It is only half kept, and still runs.
      const fields = staleFields(shared, user, noted ?? before);
      const restore = withRestart(direct.restore, fields);
      const ordered = orderedAfter(direct, shared.desired.address);
      if (fields.length > 0) this.decisions.set(address, { ...withRestart(ordered, fields), restore });
      return fields.length > 0;
    }
    if (direct?.prior?.key !== record.key) return false;
    const decision = { ...(shared.action === 'keep' ? direct : orderedAfter(direct, shared.desired.address)), prior };
    const fields = staleFields(shared, user, noted ?? before);
    const isReplaced = decision.action === 'replace';
    this.decisions.set(address, fields.length > 0 && !isReplaced ? withRestart(decision, fields) : decision);
    return fields.length > 0 && !(isReplaced && decision.desired.lifecycle.retain);
  }
}

/** Orders each machine after the shared objects that change under it, and adds a restart where it needs one. */
export function withIndirectRestarts(
  decisions: Decisions,
  reconciled: Reconciled,
  catalog: Catalog,
  diagnostics: Diagnostics,
): Decisions {
  const restarts = new IndirectRestarts(decisions, reconciled, catalog, diagnostics);
  for (const address of decisions.keys()) restarts.addFor(address);
  return restarts.decisions;
}
