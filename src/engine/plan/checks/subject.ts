/** What a check sees of one object: `self` and `change`. */
import type { Evaluation } from '../../../manifest/eval/evaluation.ts';
import { present } from '../../../manifest/schema/present.ts';
import { childOf } from '../../../manifest/schema/walk.ts';
import type { Place } from '../../../model/source-location.ts';
import { Lazy, Secret, type Value, type ValueMap } from '../../../model/value.ts';
import type { Kind } from '../../../sdk/index.ts';
import type { StoredObject } from '../../../state/records.ts';
import { groupBy, own } from '../../../util/json.ts';
import { type ResourceValues, recordedValues } from '../../desired/resource-values.ts';
import type { Catalog } from '../../providers/catalog.ts';
import { type Change, isRemoval } from '../changes.ts';
import type { Decision } from '../decide.ts';
import { type Operation, removalsIn } from '../order/operations.ts';

export interface Subject {
  readonly address: string;
  readonly kind: string;
  /** Absent if the manifest no longer has it. */
  readonly place?: Place;
  readonly change: ValueMap;
  self(evaluation: Evaluation, valuesAt: (address: string) => ResourceValues | undefined): Value;
}

/** For an object that has no declaration of its own: an owned part, or what the state has. */
class Values extends Lazy {
  readonly label: string;

  constructor(
    private readonly kind: Kind,
    private readonly values: ResourceValues,
  ) {
    super();
    this.label = `${kind.meta.name} ${values.address}`;
  }

  keys(): readonly string[] {
    return [...new Set([...Object.keys(this.values.attributes), ...Object.keys(this.kind.meta.schema.shape)])];
  }

  get(name: string): Value | undefined {
    const { spec, attributes, sensitive } = this.values;
    const schema = childOf(this.kind.meta.schema, name);
    const value =
      schema && (spec[name] !== undefined || !Object.hasOwn(attributes, name))
        ? present(schema, spec[name])
        : own(attributes, name);
    return value !== undefined && sensitive.includes(name) ? new Secret(value) : value;
  }
}

interface Planned {
  readonly operations: readonly Operation[];
  readonly changes: readonly Change[];
}

/**
 * One for each resource and part that the plan covers, and for each object that it removes. A replaced one counts only if
 * its kind or its provider changes, since a check on the old ones would otherwise miss it.
 */
export function subjectsOf({ operations, changes }: Planned, catalog: Catalog): Subject[] {
  const byAddress = groupBy(changes, ({ address }) => address);
  const recorded = (record: StoredObject) =>
    new Values(catalog.kind(record.kind), recordedValues(catalog.kind(record.kind), record));
  const describe = (
    address: string,
    kind: string,
    change: Change | undefined,
    prior: StoredObject | undefined,
    provider: string,
  ) => ({
    ...{ address, kind, provider },
    action: change?.action ?? 'none',
    impact: change?.impact ?? 'none',
    undoable: change?.undoable ?? false,
    fields: change?.fields.map(({ path }) => path) ?? [],
    before: prior ? recorded(prior) : null,
  });

  const ofDecision = ({ desired, prior, values }: Decision): Subject => {
    const { address, kind, owner, connection, lifecycle } = desired;
    const change = byAddress.get(address)?.find((one) => !isRemoval(one));
    const { protect, retain, keep_data } = lifecycle;
    return {
      ...{ address, kind: kind.meta.name, place: desired.placeOf([]) },
      change: {
        ...describe(address, kind.meta.name, change, prior, connection.provider),
        lifecycle: { protect, retain, keep_data },
      },
      self: ({ instances }, valuesAt) =>
        (!owner && instances.get(address)) || new Values(kind, valuesAt(address) ?? values),
    };
  };
  const declared = operations.flatMap((one) => (one.type === 'put' ? ofDecision(one.decision) : []));
  const successors = new Map(declared.map(({ address, change }) => [address, change]));
  const removed = removalsIn(operations).flatMap(({ record }): Subject | [] => {
    const { address, kind, connection, lifecycle } = record;
    const next = successors.get(address);
    const isUnlike = next && (next.kind !== kind || next.provider !== connection.provider);
    const change = byAddress.get(address)?.find(isRemoval) ?? (isUnlike ? byAddress.get(address)?.[0] : undefined);
    if (!change) return [];
    const { protect, retain, keepData: keep_data = false } = lifecycle;
    const described = describe(address, kind, change, record, connection.provider);
    return {
      address,
      kind,
      change: { ...described, lifecycle: { protect, retain, keep_data } },
      self: () => recorded(record),
    };
  });
  return [...declared, ...removed];
}
