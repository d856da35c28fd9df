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

export type Action = 'create' | 'update' | 'replace' | 'delete' | 'resume' | 'import' | 'move' | 'forget';

export interface ShownField {
  readonly path: string;
  readonly before: Value;
  /** May hold unknowns. */
  readonly after: Value;
  readonly unknown: boolean;
  /** Both values are then withheld. */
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
  const [was, willBe] = sensitive ? [null, null] : [present(schema, before), present(schema, after)];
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

/** `moves` gives the old address by the new. */
export function changesOf(
  operations: readonly Operation[],
  moves: ReadonlyMap<string, string>,
  decisions: ReadonlyMap<string, Decision>,
): Change[] {
  const changes: Change[] = [];
  const forgotten = new Set(
    operations.flatMap((operation) =>
      operation.type === 'remove' && operation.removal?.action === 'forget' ? operation.removal.object.key : [],
    ),
  );
  for (const operation of operations) {
    const { address } = operation;
    if (operation.type === 'put') {
      const { desired, prior, imported } = operation.decision;
      const action = imported && operation.decision.action !== 'replace' ? 'import' : operation.decision.action;
      if (action === 'keep') continue;
      const reason = action === 'import' ? `it exists as ${prior?.id}` : operation.decision.reason;
      const retained = forgotten.has(prior?.key ?? '');
      changes.push({
        address,
        kind: desired.kind.meta.name,
        action,
        impact: retained ? 'none' : operation.decision.impact,
        reason: retained ? `${reason}; lifecycle.retain leaves the old one on the host` : reason,
        movedFrom: moves.get(address),
        fields: fieldsOf(operation.decision),
      });
    } else if (operation.type === 'remove' && operation.removal) {
      const { object, action, impact, reason } = operation.removal;
      if (decisions.get(address)?.prior?.key !== object.key)
        changes.push({ address, kind: object.kind, action, impact, reason, fields: [] });
    }
  }
  const shownAsMoved = new Set(changes.filter(({ movedFrom }) => movedFrom).map(({ address }) => address));
  for (const [address, movedFrom] of moves) {
    const kind = decisions.get(address)?.desired.kind.meta.name ?? '';
    if (!shownAsMoved.has(address))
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
