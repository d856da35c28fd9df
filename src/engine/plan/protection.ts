import type { Scope } from '../../manifest/eval/evaluation.ts';
import type { Diagnostics } from '../../model/diagnostic.ts';
import type { Decision } from './decide.ts';
import { type Operation, removalsIn } from './order/operations.ts';

export function isProtected(operation: Operation): boolean {
  return operation.type === 'remove' && operation.removal?.protected === true;
}

/** Reports each operation that would remove an object with `lifecycle.protect`. */
export function refuseProtected(
  operations: readonly Operation[],
  decisions: ReadonlyMap<string, Decision>,
  destroy: boolean,
  diagnostics: Diagnostics,
): void {
  for (const operation of operations.filter(isProtected)) {
    const { address } = operation;
    const decision = decisions.get(address);
    const outcome = decision ? `replaced (${decision.reason})` : 'deleted';
    const remedy = destroy
      ? 'Use "destroy --keep-protected" to remove the rest, or set lifecycle.protect to false.'
      : 'To allow it, declare the resource with lifecycle.protect set to false, and apply that.';
    diagnostics.error(`it is protected, but would be ${outcome}`, decision?.desired.placeOf([]), remedy, address);
  }
}

/** A manifest with no `resources` key has more likely lost a file than asked for everything to go. */
export function refuseUnasked(
  operations: readonly Operation[],
  scopes: readonly Scope[],
  diagnostics: Diagnostics,
): void {
  for (const { prefix, module, caller } of scopes) {
    const count = removalsIn(operations).filter(({ record }) => record.address.startsWith(prefix)).length;
    if (count === 0) continue;
    diagnostics.error(
      `no manifest in ${module.directory} has a "resources" key, so ${count === 1 ? '1 object' : `${count} objects`} would be removed`,
      caller?.declaration.place,
      'Restore the file that is missing or empty. To remove them on purpose, write "resources: {}", or run "vmctl destroy".',
    );
  }
}
