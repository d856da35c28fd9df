/** The plan of `vmctl trash empty`. */
import { isWithin } from '../../../model/address.ts';
import { reachable } from '../../../util/graph.ts';
import { append } from '../../../util/json.ts';
import type { Session } from '../../desired/session.ts';
import { limitTakeovers } from '../../records/reconcile-records.ts';
import { changesOf } from '../changes.ts';
import type { Decision } from '../decide.ts';
import { orderOperations } from '../order/order.ts';
import type { Plan } from '../plan.ts';
import { preflight } from '../preflight.ts';
import { checkSelection, leaveOut } from '../select.ts';
import { findUnreachable, reportUnreachable } from '../unreachable.ts';
import { purges } from './expiry.ts';

/** With no `scopes`, all of it goes. Otherwise what is within them, and what cannot do without that. */
export async function planEmptying(session: Session, scopes: readonly string[]): Promise<Plan> {
  const { hosts, snapshot } = session;
  const { catalog, diagnostics } = session.project;
  const addresses = snapshot.objects.flatMap(({ kept, address }) => (kept ? address : []));
  checkSelection({ target: scopes }, addresses, diagnostics, (scope) => `the trash has nothing at ${scope}`);
  diagnostics.throwIfFailed();
  const reconciled = limitTakeovers(await session.reconcileRecords(), () => false);
  const { records } = reconciled;
  // Only the trash changes. What the refresh found out about other objects is for the next plan to tell.
  records.apply({ put: snapshot.objects.filter(({ kept }) => !kept) });

  const needers = new Map<string, string[]>();
  for (const { key, kept } of records.kept()) for (const need of kept.needs) append(needers, need, key);
  const named = records
    .kept()
    .filter(({ address }) => scopes.length === 0 || scopes.some((one) => isWithin(address, one)));
  const partsOf = (key: string) => records.get(key)?.kept?.needs.filter((need) => records.get(need)?.owner) ?? [];
  const chosen = reachable(
    named.map(({ key }) => key),
    (key) => [...(needers.get(key) ?? []), ...partsOf(key)],
  );
  const removals = purges(
    records.kept().filter(({ key }) => chosen.has(key)),
    catalog,
    false,
  );

  const decisions = new Map<string, Decision>();
  const ordered = orderOperations({ decisions, removals, records, catalog, diagnostics });
  const unreachable = findUnreachable(ordered, reconciled, diagnostics);
  const feasible = leaveOut(ordered, [...unreachable.keys()]);
  const context = { catalog, hosts, reconciled, lineage: snapshot.lineage, diagnostics };
  const { unchecked, extras, blank } = await preflight(feasible, context);
  diagnostics.throwIfFailed();
  const planned = { operations: leaveOut(feasible, [...unchecked.keys()]), decisions, extras, blank, reconciled };
  return {
    ...planned,
    ...{ destroy: true, expiry: [], values: new Map(), outputs: new Map(), outputChanges: [] },
    changes: changesOf(planned, new Map()),
    diagnostics: [...diagnostics.all(), ...reportUnreachable(new Map([...unreachable, ...unchecked]))],
  };
}
