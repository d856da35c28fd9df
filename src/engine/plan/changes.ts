import { present } from '../../manifest/schema/present.ts';
import { follow } from '../../manifest/schema/walk.ts';
import { compareAddresses } from '../../model/address.ts';
import type { Impact } from '../../model/impact.ts';
import { isReference } from '../../model/reference.ts';
import { hasUnknown, type Value } from '../../model/value.ts';
import type { FieldChange, Kind } from '../../sdk/index.ts';
import { spellings } from '../desired/compare.ts';
import { ruleFor } from '../desired/diff.ts';
import type { Decision } from './decide.ts';
import type { Operation } from './order/operations.ts';
import { forgottenKeys, type Put, type Remove } from './order/operations.ts';

export type Action = 'create' | 'update' | 'replace' | 'delete' | 'resume' | 'import' | 'move' | 'forget';

export interface ShownField {
  readonly path: string;
  readonly before: Value;
  /** May hold unknowns. */
  readonly after: Value;
  readonly unknown: boolean;
  /** If set, `before` and `after` are null. */
  readonly sensitive: boolean;
  readonly forcesReplacement: boolean;
}

/** One entry of a plan, as people and programs see it. */
export interface Change {
  readonly address: string;
  readonly kind: string;
  readonly action: Action;
  readonly impact: Impact;
  readonly reason?: string;
  readonly movedFrom?: string;
  readonly fields: readonly ShownField[];
}

export function showField(
  kind: Kind,
  secretFields: readonly string[],
  { path, before, after }: FieldChange,
  forcesReplacement: boolean,
): ShownField {
  const names = [String(path[0]), ...(ruleFor(kind, path[0])?.from ?? [])];
  const sensitive = secretFields.some((field) => names.includes(field));
  const { schema } = follow(kind.meta.schema, path);
  const show = (value: unknown) => present(schema, ruleFor(kind, path[0])?.show?.(value, path) ?? value);
  const [was, willBe] = sensitive ? [null, null] : [show(before), show(after)];
  const unknown = hasUnknown(isReference(after) ? after.$to : willBe);
  return { path: spellings(kind, path)[0] ?? '', before: was, after: willBe, unknown, sensitive, forcesReplacement };
}

function fieldsOf(decision: Decision): ShownField[] {
  const { desired, action, changes, prior } = decision;
  const show = (change: FieldChange, forcesReplacement: boolean) =>
    showField(desired.kind, [...desired.sensitive, ...(prior?.sensitive ?? [])], change, forcesReplacement);
  if (action !== 'create') return changes.map((change) => show(change, change.effect === 'replace'));
  return Object.entries(desired.spec)
    .filter(
      ([field, value]) =>
        field in desired.kind.meta.schema.shape && value !== undefined && !(Array.isArray(value) && value.length === 0),
    )
    .map(([field, after]) => show({ path: [field], before: undefined, after }, false));
}

function putChange({ address, decision }: Put, forgotten: ReadonlySet<string>, movedFrom?: string): Change | undefined {
  const { desired, prior, imported } = decision;
  const action = imported && decision.action !== 'replace' ? 'import' : decision.action;
  if (action === 'keep') return undefined;
  const reason = action === 'import' ? `it exists as ${prior?.id}` : decision.reason;
  const retained = forgotten.has(prior?.key ?? '');
  return {
    address,
    kind: desired.kind.meta.name,
    action,
    impact: retained ? 'none' : decision.impact,
    reason: retained ? `${reason}; lifecycle.retain leaves the old one on the host` : reason,
    movedFrom,
    fields: fieldsOf(decision),
  };
}

/** The delete of a replaced object is shown as part of its replacement. */
function removeChange({ address, removal }: Remove, decisions: ReadonlyMap<string, Decision>): Change | undefined {
  if (!removal || decisions.get(address)?.prior?.key === removal.record.key) return undefined;
  const { record, action, impact, reason } = removal;
  return { address, kind: record.kind, action, impact, reason, fields: [] };
}

/** `moves` maps new addresses to old. A move has an entry of its own only if its resource has no other change. */
export function changesOf(
  operations: readonly Operation[],
  moves: ReadonlyMap<string, string>,
  decisions: ReadonlyMap<string, Decision>,
): Change[] {
  const forgotten = forgottenKeys(operations);
  const changes = operations.flatMap((operation) => {
    if (operation.type === 'put') return putChange(operation, forgotten, moves.get(operation.address)) ?? [];
    return (operation.type === 'remove' && removeChange(operation, decisions)) || [];
  });
  const shownAsMoved = new Set(changes.filter(({ movedFrom }) => movedFrom).map(({ address }) => address));
  for (const [address, movedFrom] of moves) {
    if (shownAsMoved.has(address)) continue;
    const kind = decisions.get(address)?.desired.kind.meta.name ?? '';
    changes.push({
      address,
      kind,
      action: 'move',
      impact: 'none',
      reason: `it was ${movedFrom}`,
      movedFrom,
      fields: [],
    });
  }
  return changes.sort((a, b) => compareAddresses(a.address, b.address));
}
