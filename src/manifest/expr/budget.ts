import type { Place } from '../../model/source-location.ts';
import type { Value } from '../../model/value.ts';
import { formatLimit, LIMITS, LimitError, weightOf, withinNesting } from '../limits.ts';

/** Copying an item takes far less time than an operation of the interpreter. */
const ITEMS_PER_OPERATION = 16;
/** Remembering every small value would slow a large project down, and counting one twice hardly matters. */
const MIN_REMEMBERED_WEIGHT = 32;

/** Bounds the time and memory of a whole evaluation. Values that are each within their limits can add up without end. */
export class Budget {
  private operations = 0;
  private steps = 0;
  private weight = 0;
  /** The part of `weight` that the named value which is being computed has added. */
  private ownWeight = 0;
  private readonly instances = new Set<string>();
  private readonly weightByLabel = new Map<string, number>();

  constructor(private readonly enforced: boolean) {}

  /** Counts one operation, which goes through `steps` items. */
  spend(steps: number, place: Place, operations = 1): void {
    this.steps += steps;
    this.operations += operations + steps / ITEMS_PER_OPERATION;
    const { totalOperations: total, operationsPerInstance: each } = LIMITS;
    if (this.operations <= total + each * this.instances.size || !this.enforced) return;
    const message = `the expressions of a project can take at most ${formatLimit(total)} operations in all, plus ${formatLimit(each)} for each instance`;
    throw new LimitError(message, place, 'Compute what all instances share once, in the locals of the top level.');
  }

  allocate(weight: number, place: Place): void {
    this.weight += weight;
    this.ownWeight += weight;
    if (this.weight <= LIMITS.totalWeight || !this.enforced) return;
    const message = `the values of a project can hold at most ${formatLimit(LIMITS.totalWeight)} items in all`;
    throw new LimitError(
      message,
      place,
      'Look for a large value that count or for_each repeats, or split the project.',
    );
  }

  /** Counts what `compute` builds. A value that it only passes on is shared, and takes few steps and no memory. */
  building(place: Place, compute: () => Value): Value {
    const before = this.steps;
    const value = withinNesting(compute(), place);
    this.allocate(Math.min(weightOf(value), this.steps - before), place);
    return value;
  }

  /** Computes the value called `label`. It counts once, however often it is computed. */
  named(label: string, compute: () => Value): Value {
    const outer = this.ownWeight;
    const earlier = this.weightByLabel.size > 0 ? (this.weightByLabel.get(label) ?? 0) : 0;
    this.weight -= earlier;
    this.ownWeight = 0;
    try {
      return compute();
    } finally {
      if (earlier > 0 || this.ownWeight >= MIN_REMEMBERED_WEIGHT) this.weightByLabel.set(label, this.ownWeight);
      this.ownWeight = outer;
    }
  }

  /** A resource's field counts in full, shared or not, because the plan and the state each get a copy. */
  field(address: string, name: string, place: Place, compute: () => Value): Value {
    this.instances.add(address);
    return this.named(`${address}.${name}`, () => {
      const value = compute();
      this.allocate(weightOf(value) - this.ownWeight, place);
      return value;
    });
  }
}
