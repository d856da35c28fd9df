/** Notes each change of a plan in the history: its fields as it begins, and its result as it ends. */

import { redactJson } from '../../../model/redaction.ts';
import { hasUnknown } from '../../../model/value.ts';
import type { RecordedField } from '../../../state/history.ts';
import { groupBy } from '../../../util/json.ts';
import { compare } from '../../desired/compare.ts';
import type { Desired } from '../../desired/desired.ts';
import { ruleFor } from '../../desired/diff.ts';
import { type Change, fieldsOf, isRemoval } from '../../plan/changes.ts';
import type { Decision } from '../../plan/decide.ts';
import type { Operation } from '../../plan/order/operations.ts';
import type { Plan } from '../../plan/plan.ts';
import { fieldToJson, type ShownField } from '../../plan/show-field.ts';
import type { Run } from '../run.ts';

export class HistoryNotes {
  private readonly byAddress: Map<string, Change[]>;
  private readonly begun = new Set<Change>();

  constructor(
    private readonly run: Run,
    private readonly plan: Plan,
  ) {
    this.byAddress = groupBy(plan.changes, ({ address }) => address);
  }

  /** The delete of a replaced object, and a move, are the beginning of the change that their put finishes. */
  private changeOf({ type, address }: Pick<Operation, 'type' | 'address'>): Change | undefined {
    const all = this.byAddress.get(address) ?? [];
    return (type === 'remove' ? all.find(isRemoval) : undefined) ?? all.find((one) => !isRemoval(one));
  }

  private note(change: Change, fields: readonly ShownField[]): void {
    const { address, action, kind, reason, movedFrom } = change;
    // The plan of a create also shows the fields that the state never holds, such as paths on the runner.
    const isStored = ({ path, before }: ShownField) =>
      before !== null || ruleFor(this.run.session.project.catalog.kind(kind), path);
    const recorded = redactJson(fields.filter(isStored).map(fieldToJson)) as RecordedField[];
    this.begun.add(change);
    this.run.note({ address, action, kind, reason, moved_from: movedFrom, fields: recorded });
  }

  begin(operation: Operation): void {
    const change = this.changeOf(operation);
    const { expired, record } = (operation.type === 'remove' && operation.removal) || {};
    if (expired) this.run.note({ address: operation.address, action: 'expire', kind: record?.kind });
    else if (change && !this.begun.has(change)) this.note(change, change.fields);
  }

  /** `desired` has the values that were unknown at plan. */
  beginPut(decision: Decision, desired: Desired): void {
    const change = this.changeOf({ type: 'put', address: desired.address });
    if (!change) return;
    const { prior, seen } = decision;
    const changes = () => (prior?.kind === desired.kind.meta.name ? compare(desired, prior, seen).changes : []);
    const known = hasUnknown(decision.desired.spec) ? fieldsOf({ ...decision, desired, changes: changes() }) : [];
    const fields = change.fields.map(
      (field) => (field.unknown && known.find(({ path }) => path === field.path)) || field,
    );
    this.note(change, fields);
  }

  end(operation: Operation, succeeded: boolean): void {
    const { address, type } = operation;
    const change = this.changeOf(operation);
    const result = succeeded ? 'done' : 'failed';
    if (this.plan.expiry.includes(operation)) this.run.note({ address, action: 'expire', result });
    else if (change && this.begun.has(change) && (type === 'put' || isRemoval(change) || !succeeded))
      this.run.note({ address, action: change.action, result });
  }
}
